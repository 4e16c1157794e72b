"""Four kernels to take gradients through. `gradients_versus_warp.py` runs this one file with each module as `wp`."""

# Kernels are translated from their source, and no stubs describe them well enough to check them.
# mypy: ignore-errors

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import warp as wp
from numpy.typing import NDArray

SIDE, BODIES = 32, 2048


@wp.kernel
def matmul(a: wp.array2d[float], b: wp.array2d[float], c: wp.array2d[float]) -> None:
    i, j = wp.tid()
    total = wp.tile_zeros(shape=(SIDE, SIDE), dtype=float)
    for k in range(a.shape[1] // SIDE):
        left = wp.tile_load(a, shape=(SIDE, SIDE), offset=(i * SIDE, k * SIDE))
        right = wp.tile_load(b, shape=(SIDE, SIDE), offset=(k * SIDE, j * SIDE))
        wp.tile_matmul(left, right, total)
    wp.tile_store(c, total, offset=(i * SIDE, j * SIDE))


@wp.kernel
def softmax(x: wp.array2d[float], out: wp.array2d[float]) -> None:
    i = wp.tid()
    row = wp.tile_load(x[i], shape=1024)
    weights = wp.tile_map(wp.exp, row - wp.tile_broadcast(wp.tile_max(row), shape=(1024,)))
    wp.tile_store(out[i], weights / wp.tile_sum(weights)[0])


@wp.func
def relu(x: float) -> float:
    return wp.max(x, 0.0)


@wp.kernel
def mlp_layer(
    x: wp.array2d[float], weights: wp.array2d[float], bias: wp.array2d[float], out: wp.array2d[float]
) -> None:
    i = wp.tid()
    rows = wp.tile_load(x, shape=(SIDE, 64), offset=(i * SIDE, 0))
    shift = wp.tile_broadcast(wp.tile_load(bias, shape=(1, 64)), shape=(SIDE, 64))
    products = wp.tile_matmul(rows, wp.tile_load(weights, shape=(64, 64)))
    wp.tile_store(out, wp.tile_map(relu, products + shift), offset=(i * SIDE, 0))


@wp.func
def pull(own: wp.vec3, other: wp.vec3) -> wp.vec3:
    gap = other - own
    squared = wp.dot(gap, gap) + 0.01
    return gap * (1.0 / (squared * wp.sqrt(squared)))


@wp.kernel
def n_body(places: wp.array[wp.vec3], pulls: wp.array[wp.vec3]) -> None:
    i = wp.tid()
    own, total = places[i], wp.vec3()
    for j in range(places.shape[0]):
        total += pull(own, places[j])
    pulls[i] = total


class Workload(NamedTuple):
    kernel: Any
    grid: Sequence[int]
    is_tiled: bool
    #: The last is the gradient of the output.
    operands: Sequence[NDArray[Any]]
    #: From those, in f64, the gradients of the inputs.
    reference: Callable[..., list[NDArray[Any]]]

    def prepare(self) -> tuple[Callable[[], None], float]:
        """What launches it on a tape and goes back, and the largest error of a gradient, over the largest value."""
        dtypes = [own.dtype for own in self.kernel.func.__annotations__.values() if own is not None]
        arrays = [
            wp.array(x, dtype, device="cpu", requires_grad=True) for x, dtype in zip(self.operands, dtypes, strict=True)
        ]
        seed, launch = wp.clone(arrays[-1], requires_grad=False), wp.launch_tiled if self.is_tiled else wp.launch

        def step() -> None:
            with wp.Tape() as tape:
                launch(self.kernel, dim=list(self.grid), inputs=arrays, block_dim=1, device="cpu")
            tape.backward(grads={arrays[-1]: seed})

        step()
        expected = self.reference(*(x.astype(np.float64) for x in self.operands))
        errors = [abs(a.grad.numpy() - own).max() / abs(own).max() for a, own in zip(arrays, expected, strict=False)]
        return step, max(errors)


def of_softmax(x: NDArray, seed: NDArray) -> list[NDArray]:
    shares = np.exp(x) / np.exp(x).sum(axis=1, keepdims=True)
    return [shares * (seed - (shares * seed).sum(axis=1, keepdims=True))]


def of_mlp_layer(x: NDArray, weights: NDArray, bias: NDArray, seed: NDArray) -> list[NDArray]:
    inner = seed * (x @ weights + bias > 0)
    return [inner @ weights.T, x.T @ inner, inner.sum(axis=0, keepdims=True)]


def of_n_body(places: NDArray, seed: NDArray) -> list[NDArray]:
    gaps, seeds = places - places[:, None], seed[:, None]
    squared = (gaps**2).sum(axis=2, keepdims=True) + 0.01
    terms = seeds / squared**1.5 - 3 * gaps * (gaps * seeds).sum(axis=2, keepdims=True) / squared**2.5
    return [terms.sum(axis=0) - terms.sum(axis=1)]


def workloads() -> dict[str, Workload]:
    random = np.random.default_rng(0)

    def noise(*shapes: tuple[int, ...]) -> list[NDArray]:
        # Their products sum without rounding, so none is on the wrong side of an activation's kink.
        return [(random.integers(-128, 128, shape) / 128).astype(np.float32) for shape in shapes]

    listed = [
        Workload(matmul, [16, 16], True, noise(*[(512, 512)] * 3), lambda a, b, seed: [seed @ b.T, a.T @ seed]),
        Workload(softmax, [2048], True, noise(*[(2048, 1024)] * 2), of_softmax),
        Workload(mlp_layer, [512], True, noise((16384, 64), (64, 64), (1, 64), (16384, 64)), of_mlp_layer),
        Workload(n_body, [BODIES], False, noise(*[(BODIES, 3)] * 2), of_n_body),
    ]
    return {workload.kernel.key: workload for workload in listed}
