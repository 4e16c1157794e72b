"""A matrix product in tiles, whose size `tegula.autotune` chooses."""

import functools

import numpy as np

import tegula
import tegula.warp as wp


@functools.cache
def product_kernel(size: int) -> wp.Kernel:
    @wp.kernel
    def product(a: wp.array2d[float], b: wp.array2d[float], c: wp.array2d[float]) -> None:
        i, j = wp.tid()
        total = wp.tile_zeros((size, size))
        # Tiles read zeros past an edge, so no extent need be a multiple of theirs.
        for k in range(0, a.shape[1], size):
            left = wp.tile_load(a, (size, size), offset=(i * size, k))
            right = wp.tile_load(b, (size, size), offset=(k, j * size))
            wp.tile_matmul(left, right, total)
        wp.tile_store(c, total, offset=(i * size, j * size))

    return product


@tegula.autotune(size=[16, 32, 64])
def matmul(a: wp.array, b: wp.array, size: int) -> wp.array:
    c = wp.empty((a.shape[0], b.shape[1]))
    wp.launch_tiled(product_kernel(size), [-(-extent // size) for extent in c.shape], [a, b, c], block_dim=128)
    return c


random = np.random.default_rng(0)
a, b = random.normal(size=(150, 70)), random.normal(size=(70, 90))
c = matmul(wp.array(a, dtype=float), wp.array(b, dtype=float))

np.testing.assert_allclose(c.numpy(), a @ b, atol=1e-4)
print("the product agrees with NumPy's, with", *matmul.choices.values())
