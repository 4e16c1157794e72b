"""Reductions, scans and sorting. `dim=None` stands for all axes, and `keepdim` keeps them with extent 1."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .._native import apply, apply_many
from .._typing import Axes, Extent

if TYPE_CHECKING:
    from .._tensor import Tensor


def sum(x: Tensor, dim: Axes = None, keepdim: bool = False) -> Tensor:
    """The sum. That of bools, and of integers other than `uint64`, is `int64`."""
    return apply("sum", x, dim, keepdim)


def prod(x: Tensor, dim: Axes = None, keepdim: bool = False) -> Tensor:
    """The product."""
    return apply("prod", x, dim, keepdim)


def mean(x: Tensor, dim: Axes = None, keepdim: bool = False) -> Tensor:
    """The mean, as a float."""
    return apply("mean", x, dim, keepdim)


def amax(x: Tensor, dim: Axes = None, keepdim: bool = False) -> Tensor:
    """The greatest value, or NaN if there is one."""
    return apply("amax", x, dim, keepdim)


def amin(x: Tensor, dim: Axes = None, keepdim: bool = False) -> Tensor:
    """The least value, or NaN if there is one."""
    return apply("amin", x, dim, keepdim)


def any(x: Tensor, dim: Axes = None, keepdim: bool = False) -> Tensor:
    """Whether any element is non-zero."""
    return apply("any", x, dim, keepdim)


def all(x: Tensor, dim: Axes = None, keepdim: bool = False) -> Tensor:
    """Whether every element is non-zero."""
    return apply("all", x, dim, keepdim)


def logsumexp(x: Tensor, dim: Axes = None, keepdim: bool = False) -> Tensor:
    """`log(sum(exp(x)))`, without overflow."""
    return apply("logsumexp", x, dim, keepdim)


def var(x: Tensor, dim: Axes = None, *, correction: int = 1, keepdim: bool = False) -> Tensor:
    """The variance: the sum of squared deviations over their count less `correction`."""
    return apply("var", x, dim, correction, keepdim)


def std(x: Tensor, dim: Axes = None, *, correction: int = 1, keepdim: bool = False) -> Tensor:
    """The standard deviation: the root of `var`."""
    return apply("std", x, dim, correction, keepdim)


def vector_norm(x: Tensor, ord: float = 2, dim: Axes = None, keepdim: bool = False) -> Tensor:
    """`sum(abs(x) ** ord) ** (1 / ord)`, for a positive order. An infinite one gives the greatest magnitude."""
    return apply("vector_norm", x, ord, dim, keepdim)


def _position(name: str, x: Tensor, dim: int | None, keepdim: bool) -> Tensor:
    if dim is not None:
        return apply(name, x, dim, keepdim)
    return apply(name, x.flatten(), 0, False).reshape([1] * x.ndim if keepdim else [])


def argmax(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The position of the first greatest value, or of the first NaN."""
    return _position("argmax", x, dim, keepdim)


def argmin(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The position of the first least value, or of the first NaN."""
    return _position("argmin", x, dim, keepdim)


def max(x: Tensor, dim: int, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    """`amax` and `argmax` along one axis."""
    values, positions = apply_many("max", x, dim, keepdim)
    return values, positions


def min(x: Tensor, dim: int, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    """`amin` and `argmin` along one axis."""
    values, positions = apply_many("min", x, dim, keepdim)
    return values, positions


def cumsum(x: Tensor, dim: int) -> Tensor:
    """The running sum."""
    return apply("cumsum", x, dim)


def cumprod(x: Tensor, dim: int) -> Tensor:
    """The running product."""
    return apply("cumprod", x, dim)


def sort(x: Tensor, dim: int = -1, descending: bool = False) -> tuple[Tensor, Tensor]:
    """The values in order, and the positions that they came from. The sort is stable, and NaN counts as greatest."""
    values, positions = apply_many("sort", x, dim, descending)
    return values, positions


def argsort(x: Tensor, dim: int = -1, descending: bool = False) -> Tensor:
    """The positions of `sort`."""
    return apply("argsort", x, dim, descending)


def topk(x: Tensor, k: Extent, dim: int = -1, largest: bool = True) -> tuple[Tensor, Tensor]:
    """The first `k` values and positions of `sort`."""
    values, positions = apply_many("topk", x, k, dim, largest)
    return values, positions
