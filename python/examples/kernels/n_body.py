"""The pull of gravity on each of many bodies. Each thread has one, and its block reads the others a tile at a time."""

import numpy as np

import tegula.warp as wp

TILE = 64
SOFTENING = 0.01


@wp.struct
class Body:
    place: wp.vec3
    mass: float


@wp.func
def pull(place: wp.vec3, other: Body) -> wp.vec3:
    gap = other.place - place
    squared = wp.length_sq(gap) + SOFTENING
    return gap * (other.mass / (squared * wp.sqrt(squared)))


@wp.kernel
def attract(bodies: wp.array[Body], pulls: wp.array[wp.vec3]) -> None:
    i = wp.tid()
    place, total = bodies[i].place, wp.vec3()
    for start in range(0, len(bodies), TILE):
        # Past the last body, a tile holds ones with no mass.
        others = wp.tile_load(bodies, TILE, offset=start)
        for j in range(TILE):
            total += pull(place, others[j])
    pulls[i] = total


random, count = np.random.default_rng(0), 300
bodies = wp.zeros(count, Body, device="cpu").numpy()
bodies["place"], bodies["mass"] = random.normal(size=(count, 3)), random.random(count)
pulls = wp.empty(count, wp.vec3)
wp.launch(attract, dim=count, inputs=[wp.array(bodies, dtype=Body), pulls], block_dim=TILE)

gaps = bodies["place"].astype(float) - bodies["place"][:, None]
weights = bodies["mass"] / ((gaps**2).sum(axis=2) + SOFTENING) ** 1.5
np.testing.assert_allclose(pulls.numpy(), np.einsum("ij,ijk->ik", weights, gaps), atol=1e-3)
print("the pulls agree with NumPy's")
