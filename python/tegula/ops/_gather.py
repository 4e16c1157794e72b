"""Ops that read and write elements by position or by mask."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

from .._native import apply, apply_in_place
from .._typing import Extent, Operand

if TYPE_CHECKING:
    from .._tensor import Tensor

_Reduction = Literal["sum", "prod", "amax", "amin"]


def index_select(x: Tensor, dim: int, index: Tensor) -> Tensor:
    """Picks whole positions of an axis. The axes of `index` take its place."""
    return apply("index_select", x, dim, index)


def embedding(index: Tensor, weight: Tensor) -> Tensor:
    """The rows of `weight` that `index` names."""
    return index_select(weight, 0, index)


def gather(x: Tensor, dim: int, index: Tensor) -> Tensor:
    """Picks single elements: for axis 1, `result[i, j, k] = x[i, index[i, j, k], k]`."""
    return apply("gather", x, dim, index)


def scatter_(x: Tensor, dim: int, index: Tensor, values: Operand, *, reduce: _Reduction | None = None) -> None:
    """The reverse of `gather`. With `reduce`, values are combined with what is there; without, the last one stays."""
    apply_in_place("scatter", x, dim, index, values, reduce)


def index_put_(x: Tensor, indices: Sequence[Tensor], values: Operand, *, reduce: _Reduction | None = None) -> None:
    """`x[*indices] = values`, with `reduce` as in `scatter_`."""
    apply_in_place("index_put", x, list(indices), values, reduce)


def nonzero(x: Tensor) -> Tensor:
    """The coordinates of the non-zero elements in row-major order, as `int64[count, x.ndim]`."""
    return apply("nonzero", x)


def masked_select(x: Tensor, mask: Tensor) -> Tensor:
    """The elements where the mask, which broadcasts to `x`, is true, in one row."""
    return apply("masked_select", x, mask)


def masked_fill(x: Tensor, mask: Tensor, value: Operand) -> Tensor:
    """`x`, with `value` where the mask is true."""
    return apply("masked_fill", x, mask, value)


def one_hot(index: Tensor, num_classes: Extent) -> Tensor:
    """An `int64` tensor with a new last axis, which is 1 at each index and 0 elsewhere."""
    return apply("one_hot", index, num_classes)


def tril(x: Tensor, diagonal: Extent = 0) -> Tensor:
    """Zeroes each matrix above the given diagonal, 0 being the main one."""
    return apply("tril", x, diagonal)


def triu(x: Tensor, diagonal: Extent = 0) -> Tensor:
    """Zeroes each matrix below the given diagonal, 0 being the main one."""
    return apply("triu", x, diagonal)
