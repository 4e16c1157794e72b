"""Kernels of the package's own, which treat the elements of arrays of any shape alike."""

# Kernels are translated from their source, and no stubs describe them well enough to check them.
# mypy: ignore-errors

from typing import Any

from ._array import array
from ._builtins import BUILTINS
from ._creation import copy
from ._kernel import Kernel, kernel
from ._launch import launch

sqrt, tid = BUILTINS["sqrt"], BUILTINS["tid"]


def over_elements(own: Kernel, arrays: list[array], values: list[Any]) -> None:
    """Launches a kernel that takes arrays of one axis, and then values. It may write to all but the first array."""
    dense = [a.contiguous() for a in arrays]
    launch(own, arrays[0].size, [*(a.flatten() for a in dense), *values], device=arrays[0].device, record_tape=False)
    for a, changed in zip(arrays[1:], dense[1:], strict=True):
        if changed is not a:
            copy(a, changed)


@kernel(module="unique")
def _add(terms: array[Any], sums: array[Any]) -> None:
    i = tid()
    sums[i] = sums[i] + terms[i]


def accumulate(sums: array, terms: array) -> None:
    over_elements(_add, [terms, sums], [])


@kernel(module="unique")
def sgd_step(
    g: array[Any], x: array[Any], velocity: array[Any], lr: Any, decay: Any, momentum: Any, fresh: Any, nesterov: bool
) -> None:
    i = tid()
    own = type(lr)(x[i])
    slope = type(lr)(g[i]) + decay * own
    if momentum != type(lr)(0):
        smoothed = momentum * velocity[i] + fresh * slope
        velocity[i] = smoothed
        slope = slope + momentum * smoothed if nesterov else smoothed
    x[i] = x.dtype(own - lr * slope)


@kernel(module="unique")
def adam_step(
    g: array[Any], x: array[Any], m: array[Any], v: array[Any], rate: Any, rest1: Any, rest2: Any, scale: Any, eps: Any
) -> None:
    i = tid()
    slope = type(rate)(g[i])
    mean = m[i] + rest1 * (slope - m[i])
    square = v[i] + rest2 * (slope * slope - v[i])
    m[i] = mean
    v[i] = square
    x[i] = x.dtype(type(rate)(x[i]) - rate * mean / (sqrt(square * scale) + eps))
