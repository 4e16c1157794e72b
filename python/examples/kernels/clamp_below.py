"""The smallest tile kernel: a tile of 2.0, and the greater of it and the input."""

import tegula.warp as wp


@wp.kernel
def clamp_below(x: wp.array[float], out: wp.array[float]) -> None:
    floor = wp.tile_full(4, 2.0)
    wp.tile_store(out, wp.tile_map(wp.max, wp.tile_load(x, 4), floor))


x = wp.array([1.0, 2.0, 3.0, 4.0], dtype=float)
out = wp.empty_like(x)
wp.launch_tiled(clamp_below, dim=1, inputs=[x, out], block_dim=2)

print(out.list())
assert out.list() == [2.0, 2.0, 3.0, 4.0]
