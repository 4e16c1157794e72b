"""Trains a small network to draw a surface. One kernel computes its loss, and a tape takes the gradients."""

import numpy as np

import tegula.warp as wp

BATCH, HIDDEN, SAMPLES = 32, 16, 256


@wp.func
def dense(x: wp.tile[float, BATCH, HIDDEN], weights: wp.array2d[float]) -> wp.tile[float, BATCH, HIDDEN]:
    return wp.tile_map(wp.tanh, wp.tile_matmul(x, wp.tile_load(weights, (HIDDEN, HIDDEN))))


@wp.kernel
def squared_error(
    points: wp.array2d[float], heights: wp.array2d[float], first: wp.array2d[float], middle: wp.array3d[float],
    last: wp.array2d[float], loss: wp.array[float],
) -> None:  # fmt: skip
    start = wp.tid() * BATCH
    x = wp.tile_load(points, (BATCH, 3), offset=(start, 0))
    hidden = wp.tile_map(wp.tanh, wp.tile_matmul(x, wp.tile_load(first, (3, HIDDEN))))
    # Each trip overwrites `hidden`, and the gradient needs all that it has held.
    for layer in range(middle.shape[0]):
        hidden = dense(hidden, middle[layer])
    guesses = wp.tile_matmul(hidden, wp.tile_load(last, (HIDDEN, 1)))
    errors = guesses - wp.tile_load(heights, (BATCH, 1), offset=(start, 0))
    wp.tile_atomic_add(loss, wp.tile_sum(errors * errors) / float(SAMPLES))


random = np.random.default_rng(0)
x, y = random.uniform(-1, 1, (2, SAMPLES))
surface = np.sin(2 * x) * y
# The column of ones gives the first layer its biases.
data = [wp.array(np.stack([x, y, np.ones(SAMPLES)], axis=1), dtype=float), wp.array(surface[:, None], dtype=float)]
weights = [
    wp.array(random.normal(size=shape) / np.sqrt(shape[-2]), dtype=float, requires_grad=True)
    for shape in [(3, HIDDEN), (2, HIDDEN, HIDDEN), (HIDDEN, 1)]
]
optimiser, loss = wp.optim.Adam(weights, lr=0.01), wp.zeros(1, requires_grad=True)

for _ in range(300):
    loss.zero_()
    with wp.Tape() as tape:
        wp.launch_tiled(squared_error, dim=[SAMPLES // BATCH], inputs=[*data, *weights, loss], block_dim=64)
    tape.backward(loss)
    optimiser.step([tape.gradients[own] for own in weights])
    tape.zero()

unexplained = loss.numpy()[0] / surface.var()
assert unexplained < 0.01, unexplained
print(f"the network explains all but {unexplained:.2%} of the surface's variance")
