"""Ten workloads: five that use tile operations, and five kernels as people first write them.

`versus_warp.py` runs this one file with each module as `wp`. `crates/tegula/benches/tiles/` has them in Rust.
"""

# Kernels are translated from their source, and no stubs describe them well enough to check them.
# mypy: ignore-errors

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import warp as wp
from numpy.testing import assert_allclose, assert_array_equal
from numpy.typing import NDArray

wp.set_module_options({"enable_backward": False})

BATCH = 2048


@wp.kernel
def matmul(a: wp.array2d[float], b: wp.array2d[float], c: wp.array2d[float]) -> None:
    i, j = wp.tid()
    total = wp.tile_zeros(shape=(32, 32), dtype=float)
    for k in range(a.shape[1] // 32):
        left = wp.tile_load(a, shape=(32, 32), offset=(i * 32, k * 32))
        right = wp.tile_load(b, shape=(32, 32), offset=(k * 32, j * 32))
        wp.tile_matmul(left, right, total)
    wp.tile_store(c, total, offset=(i * 32, j * 32))


@wp.kernel
def softmax(x: wp.array2d[float], out: wp.array2d[float]) -> None:
    i = wp.tid()
    row = wp.tile_load(x[i], shape=1024)
    weights = wp.tile_map(wp.exp, wp.tile_map(wp.sub, row, wp.tile_max(row)[0]))
    wp.tile_store(out[i], weights / wp.tile_sum(weights)[0])


@wp.kernel
def cholesky(a: wp.array3d[float], y: wp.array2d[float], x: wp.array2d[float]) -> None:
    i = wp.tid()
    lower = wp.tile_cholesky(wp.tile_load(a[i], shape=(16, 16)))
    wp.tile_store(x[i], wp.tile_cholesky_solve(lower, wp.tile_load(y[i], shape=16)))


@wp.kernel
def fft(x: wp.array2d[wp.vec2f], out: wp.array2d[wp.vec2f]) -> None:
    i = wp.tid()
    row = wp.tile_load(x, shape=(1, 256), offset=(i, 0))
    wp.tile_fft(row)
    wp.tile_store(out, row, offset=(i, 0))


@wp.kernel
def sort(
    keys: wp.array2d[float], values: wp.array2d[int], ordered: wp.array2d[float], carried: wp.array2d[int]
) -> None:
    i = wp.tid()
    key_tile = wp.tile_load(keys[i], shape=256, storage="shared")
    value_tile = wp.tile_load(values[i], shape=256, storage="shared")
    wp.tile_sort(key_tile, value_tile)
    wp.tile_store(ordered[i], key_tile)
    wp.tile_store(carried[i], value_tile)


@wp.kernel
def stencil(x: wp.array2d[float], out: wp.array2d[float]) -> None:
    i, j = wp.tid()
    if i > 0 and j > 0 and i < x.shape[0] - 1 and j < x.shape[1] - 1:
        out[i, j] = x[i - 1, j] + x[i + 1, j] + x[i, j - 1] + x[i, j + 1] - 4.0 * x[i, j]


@wp.kernel
def n_body(places: wp.array[wp.vec3], pulls: wp.array[wp.vec3]) -> None:
    i = wp.tid()
    own, pull = places[i], wp.vec3()
    for j in range(places.shape[0]):
        gap = places[j] - own
        squared = wp.dot(gap, gap) + 0.01
        pull += gap * (1.0 / (squared * wp.sqrt(squared)))
    pulls[i] = pull


@wp.kernel
def mandelbrot(counts: wp.array2d[int]) -> None:
    i, j = wp.tid()
    real, imaginary = float(j) * (3.0 / 1024.0) - 2.0, float(i) * (3.0 / 1024.0) - 1.5
    x, y, count = float(0.0), float(0.0), int(0)  # noqa: UP018, RUF046
    while count < 256 and x * x + y * y <= 4.0:
        following = x * x - y * y + real
        y = 2.0 * x * y + imaginary
        x = following
        count += 1
    counts[i, j] = count


@wp.kernel
def gated_norm(x: wp.array2d[float], gates: wp.array2d[float], out: wp.array2d[float]) -> None:
    i, width = wp.tid(), x.shape[1]
    squares = float(0.0)  # noqa: UP018
    for j in range(width):
        squares += x[i, j] * x[i, j]
    scale = 1.0 / wp.sqrt(squares / float(width) + 1e-6)
    for j in range(width):
        gate = gates[i, j]
        out[i, j] = x[i, j] * scale * gate / (1.0 + wp.exp(-gate))


@wp.kernel
def histogram(x: wp.array[float], counts: wp.array[int]) -> None:
    wp.atomic_add(counts, int((x[wp.tid()] + 1.0) * 128.0), 1)


class Workload(NamedTuple):
    kernel: Any
    grid: Sequence[int]
    is_tiled: bool
    operands: Sequence[NDArray[Any]]
    #: It takes the operands after one launch.
    check: Callable[..., None]

    def prepare(self) -> Callable[[], None]:
        """Launches it once, checks the result, and gives what launches it again."""
        dtypes = [
            annotation.dtype for annotation in self.kernel.func.__annotations__.values() if annotation is not None
        ]
        arrays = [wp.array(x, dtype=dtype, device="cpu") for x, dtype in zip(self.operands, dtypes, strict=True)]
        record = wp.launch_tiled if self.is_tiled else wp.launch
        command = record(self.kernel, dim=list(self.grid), inputs=arrays, block_dim=1, device="cpu", record_cmd=True)
        command.launch()
        self.check(*(array.numpy() for array in arrays))
        return lambda: (command.launch(), arrays)


def noise(seed: int, *shape: int) -> NDArray[np.float32]:
    """Values in [-1, 1), by the formula that the Rust side uses."""
    words = np.arange(np.prod(shape), dtype=np.uint32) + np.uint32(seed << 24)
    for _ in range(3):
        words = (words ^ (words >> 15)) * np.uint32(2654435761)
    return ((words >> 8) / 2**23 - 1).astype(np.float32).reshape(shape)


def check_matmul(a: NDArray, b: NDArray, c: NDArray) -> None:
    assert_allclose(c, a.astype(np.float64) @ b, rtol=0, atol=1e-3)


def check_softmax(x: NDArray, out: NDArray) -> None:
    weights = np.exp(x.astype(np.float64))
    assert_allclose(out, weights / weights.sum(axis=1, keepdims=True), rtol=0, atol=1e-8)


def check_cholesky(a: NDArray, y: NDArray, x: NDArray) -> None:
    assert_allclose(x, np.linalg.solve(a.astype(np.float64), y[..., None])[..., 0], rtol=0, atol=1e-5)


def check_fft(x: NDArray, out: NDArray) -> None:
    assert_allclose(out @ [1, 1j], np.fft.fft(x @ [1, 1j]), rtol=0, atol=1e-4)


def check_sort(keys: NDArray, _: NDArray, ordered: NDArray, carried: NDArray) -> None:
    assert_array_equal(ordered, np.sort(keys))
    assert_array_equal(keys.ravel()[carried], ordered)


def check_stencil(x: NDArray, out: NDArray) -> None:
    expected = x[:-2, 1:-1] + x[2:, 1:-1] + x[1:-1, :-2] + x[1:-1, 2:] - 4 * x[1:-1, 1:-1]
    assert_allclose(out, np.pad(expected, 1), rtol=0, atol=1e-5)


def check_n_body(places: NDArray, pulls: NDArray) -> None:
    gaps = places.astype(np.float64) - places[::64, None]
    expected = (gaps / ((gaps**2).sum(axis=2, keepdims=True) + 0.01) ** 1.5).sum(axis=1)
    assert_allclose(pulls[::64], expected, rtol=0, atol=0.1)


def check_mandelbrot(counts: NDArray) -> None:
    # The set's area is 1.507, of the picture's 9. Rounding decides single pixels.
    assert_allclose((counts == 256).mean() * 9, 1.507, rtol=0.03)


def check_gated_norm(x: NDArray, gates: NDArray, out: NDArray) -> None:
    roots = np.sqrt((x.astype(np.float64) ** 2).mean(axis=1, keepdims=True) + 1e-6)
    assert_allclose(out, x / roots * gates / (1 + np.exp(-gates)), rtol=0, atol=1e-5)


def check_histogram(x: NDArray, counts: NDArray) -> None:
    assert_array_equal(counts, np.bincount(((x + 1) * 128).astype(np.int32)))


def workloads() -> dict[str, Workload]:
    def zeros(*shape: int, dtype: type = np.float32) -> NDArray:
        return np.zeros(shape, dtype)

    below = np.tril(noise(4, BATCH, 16, 16), -1)
    systems = below + below.transpose(0, 2, 1) + 16 * np.eye(16, dtype=np.float32)
    sides = np.einsum("bij,bj->bi", systems, noise(5, BATCH, 16))
    numbers, rows = np.arange(BATCH * 256, dtype=np.int32).reshape(BATCH, 256), (BATCH, 1024)
    listed = [
        Workload(matmul, [16, 16], True, [noise(1, 512, 512), noise(2, 512, 512), zeros(512, 512)], check_matmul),
        Workload(softmax, [BATCH], True, [noise(3, *rows), zeros(*rows)], check_softmax),
        Workload(cholesky, [BATCH], True, [systems, sides, zeros(BATCH, 16)], check_cholesky),
        Workload(fft, [BATCH], True, [noise(6, BATCH, 256, 2), zeros(BATCH, 256, 2)], check_fft),
        Workload(sort, [BATCH], True, [noise(7, BATCH, 256), numbers, zeros(BATCH, 256), numbers * 0], check_sort),
        Workload(stencil, [2048, 2048], False, [noise(8, 2048, 2048), zeros(2048, 2048)], check_stencil),
        Workload(n_body, [4096], False, [noise(9, 4096, 3), zeros(4096, 3)], check_n_body),
        Workload(mandelbrot, [1024, 1024], False, [zeros(1024, 1024, dtype=np.int32)], check_mandelbrot),
        Workload(gated_norm, [BATCH], False, [noise(10, *rows), noise(11, *rows), zeros(*rows)], check_gated_norm),
        Workload(histogram, [1 << 22], False, [noise(12, 1 << 22), zeros(256, dtype=np.int32)], check_histogram),
    ]
    return {workload.kernel.key: workload for workload in listed}
