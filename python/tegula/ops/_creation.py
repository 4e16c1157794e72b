"""Ops that make a tensor from nothing. `pinned_for` asks for page-locked memory that a GPU reaches directly."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from .._arrays import dtype_name, number_or_tensor, tensor
from .._dtypes import DType
from .._native import Dim, TensorBase, apply, apply_in_place
from .._typing import DTypeLike, Extent, Operand, Shape, Target

if TYPE_CHECKING:
    from .._tensor import Tensor


def _own_dtype(value: Operand | None) -> DTypeLike:
    if isinstance(value, bool):
        return DType.bool
    if isinstance(value, int | Dim):
        return DType.uint64 if isinstance(value, int) and value >= 2**63 else DType.int64
    if value is None or type(value) is float:
        return DType.float32
    if isinstance(value, np.generic):
        return value.dtype
    held = value if isinstance(value, TensorBase) else number_or_tensor(value)
    return held._dtype_name if isinstance(held, TensorBase) else DType.float32


def _fill_value(value: Operand | None, dtype: DTypeLike) -> Operand | None:
    """A list goes straight to the type. An integer beyond 64 bits stays, to be refused, if that type would wrap."""
    if isinstance(value, list | tuple):
        return tensor(value, dtype)
    if not isinstance(value, int) or -(2**63) <= value < 2**64 or "int" in dtype_name(dtype):
        return value
    try:
        return float(value)
    except OverflowError:
        return np.inf if value > 0 else -np.inf


def empty(
    shape: Shape, dtype: DTypeLike = DType.float32, *, device: Target = None, pinned_for: Target = None
) -> Tensor:
    """A tensor whose memory is not written, so its cost does not grow with its size. Its values are arbitrary."""
    return apply("empty", shape, (dtype, device, pinned_for))


def full(
    shape: Shape,
    fill_value: Operand | None,
    dtype: DTypeLike | None = None,
    *,
    device: Target = None,
    pinned_for: Target = None,
) -> Tensor:
    """A tensor filled with a number, or with a tensor that broadcasts to the shape. Either is `cast` to `dtype`.

    Without one, the value keeps its kind: `bool`, `int64` (`uint64` from 2**63 on), `float32`, or a tensor's own.
    """
    dtype = _own_dtype(fill_value) if dtype is None else dtype
    return apply("full", shape, _fill_value(fill_value, dtype), (dtype, device, pinned_for))


def fill_(x: Tensor, value: Operand | None) -> None:
    """Overwrites every element, as `full` would write it."""
    apply_in_place("fill", x, _fill_value(value, x.dtype))


def zeros(
    shape: Shape, dtype: DTypeLike = DType.float32, *, device: Target = None, pinned_for: Target = None
) -> Tensor:
    """`full` of 0."""
    return full(shape, 0, dtype, device=device, pinned_for=pinned_for)


def ones(shape: Shape, dtype: DTypeLike = DType.float32, *, device: Target = None, pinned_for: Target = None) -> Tensor:
    """`full` of 1."""
    return full(shape, 1, dtype, device=device, pinned_for=pinned_for)


def full_like(x: Tensor, fill_value: Operand) -> Tensor:
    """`full` with the shape, the type and the device of `x`."""
    return full(x.shape, fill_value, x.dtype, device=x.device)


def zeros_like(x: Tensor) -> Tensor:
    """`full_like` of 0."""
    return full_like(x, 0)


def ones_like(x: Tensor) -> Tensor:
    """`full_like` of 1."""
    return full_like(x, 1)


def empty_like(x: Tensor) -> Tensor:
    """`empty` with the shape, the type and the device of `x`."""
    return empty(x.shape, x.dtype, device=x.device)


def arange(
    start: Operand,
    end: Operand | None = None,
    step: Operand = 1,
    dtype: DTypeLike | None = None,
    *,
    device: Target = None,
) -> Tensor:
    """`start`, `start + step` and so on, short of `end`. With one bound, from 0 to that."""
    bounds = (0, start, step) if end is None else (start, end, step)
    if dtype is None:
        dtype = DType.float32 if any("float" in dtype_name(_own_dtype(it)) for it in bounds) else DType.int64
    return apply("arange", *bounds, (dtype, device, None))


def linspace(
    start: float, end: float, steps: Extent, dtype: DTypeLike = DType.float32, *, device: Target = None
) -> Tensor:
    """Evenly spaced values from `start` to `end`, both included."""
    return apply("linspace", start, end, steps, (dtype, device, None))


def eye(n: Extent, m: Extent | None = None, dtype: DTypeLike = DType.float32, *, device: Target = None) -> Tensor:
    """A matrix with ones on its diagonal."""
    return apply("eye", n, n if m is None else m, (dtype, device, None))


def rand(shape: Shape, dtype: DTypeLike = DType.float32, *, device: Target = None, seed: int | None = None) -> Tensor:
    """Floats drawn evenly from [0, 1). A seed fixes the values; without one, each call and each run draws anew."""
    return apply("rand", shape, seed, (dtype, device, None))


def randn(shape: Shape, dtype: DTypeLike = DType.float32, *, device: Target = None, seed: int | None = None) -> Tensor:
    """As `rand`, from the standard normal distribution."""
    return apply("randn", shape, seed, (dtype, device, None))


def size(x: Tensor, dim: int) -> Tensor:
    """The extent of one axis as a 0-D `int64` tensor. It reads none of `x`, so it never waits."""
    return apply("size", x, dim)
