"""Ops that rearrange elements. Most give views, which copy nothing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

from .._errors import invalid
from .._native import apply, apply_many
from .._typing import Axes, Extent, Operand, Shape

if TYPE_CHECKING:
    from .._tensor import Tensor


def reshape(x: Tensor, shape: Shape) -> Tensor:
    """The same elements in the same row-major order. One extent may be -1, for whatever is left."""
    return apply("reshape", x, shape)


def broadcast_to(x: Tensor, shape: Shape) -> Tensor:
    """Repeats axes of extent 1, and adds leading axes, to reach the shape."""
    return apply("broadcast_to", x, shape)


def contiguous(x: Tensor) -> Tensor:
    """The same values, row-major in memory. No op needs this for its result."""
    return apply("contiguous", x)


def permute(x: Tensor, dims: Sequence[int]) -> Tensor:
    """Axis `i` of the result is axis `dims[i]` of `x`."""
    return apply("permute", x, dims)


def transpose(x: Tensor, dim0: int, dim1: int) -> Tensor:
    """Swaps two axes."""
    return apply("transpose", x, dim0, dim1)


def flatten(x: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """Merges a run of axes into one."""
    return apply("flatten", x if x.ndim else reshape(x, 1), start_dim, end_dim)


def squeeze(x: Tensor, dim: Axes = None) -> Tensor:
    """Removes the given axes, which must have extent 1, or else all that do."""
    return apply("squeeze", x, dim)


def unsqueeze(x: Tensor, dim: int) -> Tensor:
    """Adds an axis of extent 1, which becomes axis `dim` of the result."""
    return apply("unsqueeze", x, dim)


def narrow(x: Tensor, dim: int, start: Extent, length: Extent) -> Tensor:
    """`length` positions of an axis, from `start` on. They must all exist."""
    return apply("narrow", x, dim, start, length)


def select(x: Tensor, dim: int, index: Extent) -> Tensor:
    """One position of an axis, which is removed."""
    return apply("select", x, dim, index)


def split(x: Tensor, lengths: Sequence[Extent], dim: int = 0) -> tuple[Tensor, ...]:
    """Cuts an axis into parts of the given lengths, which must add up to its extent."""
    return tuple(apply_many("split", x, dim, lengths))


def chunk(x: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    """Cuts an axis into exactly `chunks` parts of one length, but for shorter ones at the end."""
    return tuple(apply_many("chunk", x, dim, chunks))


def flip(x: Tensor, dims: int | Sequence[int]) -> Tensor:
    """Reverses the order along each of the axes."""
    return apply("flip", x, dims)


def roll(x: Tensor, shift: Extent, dim: int) -> Tensor:
    """Moves the positions of an axis on by `shift`, those at the end coming round to the start."""
    return apply("roll", x, dim, shift)


def tile(x: Tensor, repeats: Shape) -> Tensor:
    """Repeats the whole tensor, so many times along each axis."""
    return apply("tile", x, repeats)


def repeat_interleave(x: Tensor, repeats: Extent, dim: int) -> Tensor:
    """Repeats each position of an axis, with the copies side by side."""
    return apply("repeat_interleave", x, dim, repeats)


def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Joins tensors along an axis that they have."""
    return apply("cat", list(tensors), dim)


def stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Joins tensors of one shape along a new axis."""
    return apply("stack", list(tensors), dim)


def pad(
    x: Tensor,
    pad: Sequence[Extent],
    mode: Literal["constant", "reflect", "replicate", "circular"] = "constant",
    value: Operand = 0,
) -> Tensor:
    """Adds positions before and after the last axis, then the one before it, and so on. A negative count removes."""
    if len(pad) % 2:
        raise invalid(f"pad: {len(pad)} counts are not two for each axis")
    return apply("pad", x, pad[-2::-2], pad[::-2], mode, value)
