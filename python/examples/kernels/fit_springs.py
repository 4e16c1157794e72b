"""Finds the stiffness of each spring in a chain from how the chain gives under loads, through a Cholesky solve."""

import numpy as np

import tegula.warp as wp

SPRINGS, LOADS = 8, 4


@wp.kernel
def misfit(
    log_stiffness: wp.array[float], forces: wp.array2d[float], measured: wp.array2d[float], loss: wp.array[float]
) -> None:
    # Spring `i` joins mass `i` to the one before it, and the first mass to a wall.
    matrix = wp.tile_zeros((SPRINGS, SPRINGS), dtype=float)
    for i in range(SPRINGS):
        stiffness = wp.exp(log_stiffness[i])
        matrix[i, i] = stiffness
        if i > 0:
            matrix[i - 1, i - 1] = matrix[i - 1, i - 1] + stiffness
            matrix[i, i - 1] = -stiffness
    shifts = wp.tile_cholesky_solve(wp.tile_cholesky(matrix), wp.tile_load(forces, (SPRINGS, LOADS)))
    errors = shifts - wp.tile_load(measured, (SPRINGS, LOADS))
    wp.tile_store(loss, wp.tile_sum(errors * errors))


random = np.random.default_rng(0)
truth, forces = random.uniform(0.5, 3, SPRINGS), random.normal(size=(SPRINGS, LOADS))
# A spring carries the forces on all the masses beyond it.
measured = np.cumsum(np.cumsum(forces[::-1], axis=0)[::-1] / truth[:, None], axis=0)

guess, loss = wp.zeros(SPRINGS, requires_grad=True), wp.zeros(1, requires_grad=True)
data, optimiser = [wp.array(own, dtype=float) for own in (forces, measured)], wp.optim.Adam([guess], lr=0.05)
for _ in range(1500):
    with wp.Tape() as tape:
        wp.launch_tiled(misfit, dim=[1], inputs=[guess, *data, loss], block_dim=32)
    tape.backward(loss)
    optimiser.step([tape.gradients[guess]])
    tape.zero()

np.testing.assert_allclose(np.exp(guess.numpy()), truth, rtol=0.01)
print("the stiffnesses are within 1% of the true ones")
