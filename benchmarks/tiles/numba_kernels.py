"""The workloads in Numba, as loops for one thread. It has no FFT, and its factorisations are SciPy's LAPACK."""

# mypy: ignore-errors

import numba
import numpy as np
from numpy import float32
from numpy.typing import NDArray

# Numba at its best: it may reorder sums, and does not check divisions.
compiled = numba.njit(fastmath=True, error_model="numpy")


@compiled
def matmul(a: NDArray, b: NDArray, c: NDArray) -> None:
    for i in range(a.shape[0]):
        c[i] = 0
        for k in range(a.shape[1]):
            factor = a[i, k]
            for j in range(b.shape[1]):
                c[i, j] += factor * b[k, j]


@compiled
def softmax(x: NDArray, out: NDArray) -> None:
    for i in range(x.shape[0]):
        largest, total = x[i].max(), float32(0)
        for j in range(x.shape[1]):
            out[i, j] = np.exp(x[i, j] - largest)
            total += out[i, j]
        for j in range(x.shape[1]):
            out[i, j] /= total


@compiled
def sort(keys: NDArray, values: NDArray, ordered: NDArray, carried: NDArray) -> None:
    for i in range(keys.shape[0]):
        for j, source in enumerate(np.argsort(keys[i])):
            ordered[i, j], carried[i, j] = keys[i, source], values[i, source]


@compiled
def stencil(x: NDArray, out: NDArray) -> None:
    for i in range(1, x.shape[0] - 1):
        for j in range(1, x.shape[1] - 1):
            out[i, j] = x[i - 1, j] + x[i + 1, j] + x[i, j - 1] + x[i, j + 1] - float32(4) * x[i, j]


@compiled
def n_body(places: NDArray, pulls: NDArray) -> None:
    xs, ys, zs = places[:, 0].copy(), places[:, 1].copy(), places[:, 2].copy()
    for i in range(len(xs)):
        along_x = along_y = along_z = float32(0)
        for j in range(len(xs)):
            x, y, z = xs[j] - xs[i], ys[j] - ys[i], zs[j] - zs[i]
            squared = x * x + y * y + z * z + float32(0.01)
            weight = float32(1) / (squared * np.sqrt(squared))
            along_x, along_y, along_z = along_x + x * weight, along_y + y * weight, along_z + z * weight
        pulls[i] = along_x, along_y, along_z


@compiled
def mandelbrot(counts: NDArray) -> None:
    for i in range(counts.shape[0]):
        for j in range(counts.shape[1]):
            real, imaginary = float32(j * 3 / 1024 - 2), float32(i * 3 / 1024 - 1.5)
            x, y, count = float32(0), float32(0), 0
            while count < 256 and x * x + y * y <= 4:
                x, y, count = x * x - y * y + real, float32(2) * x * y + imaginary, count + 1
            counts[i, j] = count


@compiled
def gated_norm(x: NDArray, gates: NDArray, out: NDArray) -> None:
    for i in range(x.shape[0]):
        squares = float32(0)
        for j in range(x.shape[1]):
            squares += x[i, j] * x[i, j]
        scale = float32(1 / np.sqrt(squares / x.shape[1] + 1e-6))
        for j in range(x.shape[1]):
            out[i, j] = x[i, j] * scale * gates[i, j] / (float32(1) + np.exp(-gates[i, j]))


@compiled
def histogram(x: NDArray, counts: NDArray) -> None:
    for i in range(len(x)):
        counts[np.uint32(np.int32((x[i] + float32(1)) * float32(128)))] += 1
