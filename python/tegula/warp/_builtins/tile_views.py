"""Views of tiles, and their single elements."""

from __future__ import annotations

import math
from typing import Any

from .._errors import WarpCodegenIndexError, WarpCodegenTypeError, WarpCodegenValueError
from .._language.functions import builtin
from .._language.places import Place, gather
from .._language.tiles import Shape, Tile, apply, as_shape
from .._language.values import as_constant, as_value, check_index, describe, truth, when
from .._memory import dense_strides
from .checks import converted, refuse
from .operators import total, update
from .tile_memory import offsets


def _box(t: Tile, offset: Any, shape: Shape) -> Tile:
    start = offsets(offset, len(t.shape))
    room = [extent - size + 1 for extent, size in zip(t.shape, shape, strict=False)]
    fits = len(shape) == len(t.shape) and all(
        0 <= (at.known() or 0) < last for at, last in zip(start, room, strict=True)
    )
    if not fits:
        raise WarpCodegenIndexError(f"a tile of shape {shape} does not fit at this offset in one of shape {t.shape}")
    check_index(start, room)
    return t.view(shape, t.strides, total([at * stride for at, stride in zip(start, t.strides, strict=True)]))


@builtin
def tile_view(t: Tile, offset: Any, shape: Shape | None = None) -> Tile:
    key = offset if isinstance(offset, tuple) else (offset,)
    return t.part(key) if shape is None else _box(t, key + (0,) * (len(t.shape) - len(key)), shape)


@builtin
def tile_slice_indexed(t: Tile, indices: Any) -> Tile:
    key = indices if isinstance(indices, tuple) else (indices,)
    if not any(isinstance(part, Tile) for part in key):
        refuse("tile_slice_indexed", t, indices)
    return gather(t, key)


@builtin
def tile_assign(dst: Tile, src: Tile, offset: Any = None) -> None:
    if src.dtype is not dst.dtype:
        if "struct" in (src.dtype._kind_, dst.dtype._kind_) or src.dtype._shape_ != dst.dtype._shape_:
            refuse("tile_assign", dst, src)
        src = apply(lambda x: converted(x, dst.dtype._wp_scalar_type_), src)
    _box(dst, offset, src.shape).assign(src)


@builtin
def tile_transpose(a: Tile) -> Tile:
    if len(a.shape) != 2:
        raise WarpCodegenTypeError(f"only a tile with two axes has a transpose, not {describe(a)}")
    return a.view(a.shape[::-1], a.strides[::-1])


@builtin
def tile_broadcast(a: Tile, shape: Shape) -> Tile:
    added = len(shape) - len(a.shape)
    if added < 0 or any(own not in (1, wanted) for own, wanted in zip(a.shape, shape[added:], strict=True)):
        raise WarpCodegenValueError(f"a tile of shape {a.shape} cannot be broadcast to {shape}")
    return a.view(shape, [0] * added + [stride * (own > 1) for own, stride in zip(a.shape, a.strides, strict=True)])


@builtin
def tile_squeeze(t: Tile, axis: Any = None) -> Tile:
    rank, named = len(t.shape), as_constant(axis, "`axis`")
    axes = (
        [own for own in range(rank) if t.shape[own] == 1]
        if named is None
        else named
        if isinstance(named, tuple)
        else [named]
    )
    if not all(isinstance(own, int) and -rank <= own < rank and t.shape[own] == 1 for own in axes):
        raise WarpCodegenValueError(f"a tile of shape {t.shape} has no axes {named} of extent 1")
    kept = [own for own in range(rank) if own not in axes and own - rank not in axes]
    return t.view(as_shape([t.shape[own] for own in kept]), [t.strides[own] for own in kept])


@builtin
def tile_reshape(t: Tile, shape: Any) -> Tile:
    wanted = as_constant(shape if isinstance(shape, tuple) else (shape,), "a tile's shape")
    rest = math.prod(as_shape([1 if extent == -1 else extent for extent in wanted]))
    extents = tuple(t.size // rest if extent == -1 else extent for extent in wanted)
    if math.prod(extents) != t.size or wanted.count(-1) > 1:
        raise WarpCodegenValueError(f"a tile of shape {t.shape} cannot be reshaped to {wanted}")
    if not t.is_dense():
        raise WarpCodegenValueError("a view with gaps, or in another order than its source, cannot be reshaped")
    return t.view(extents, dense_strides(extents, 1))


def _element(name: str, a: Tile, index: tuple[Any, ...]) -> Place:
    """Further indices pick from the element. A negative index is out of range."""
    rank = len(a.shape)
    if len(index) < rank:
        raise WarpCodegenIndexError(f"wp.{name} of {describe(a)} needs {rank} indices, not {len(index)}")
    place = Place.of(a.element(index[:rank], wraps=False), a.dtype)
    return place.subscript(index[rank:]) if index[rank:] else place


def _in_order(rest: tuple[Any, ...], named: dict[str, Any], names: tuple[str, ...]) -> tuple[Any, ...]:
    if unknown := named.keys() - {*names}:
        raise WarpCodegenTypeError(f"there is no parameter `{unknown.pop()}`")
    return (*rest, *(named[name] for name in names if name in named))


@builtin
def tile_extract(a: Tile, *index: Any, **named: Any) -> Any:
    return _element("tile_extract", a, _in_order(index, named, (*"ijklmn",))).read()


def _scatter(name: str, a: Tile, rest: tuple[Any, ...], named: dict[str, Any], adds: bool) -> None:
    given, rank = _in_order(rest, named, (*"ijkl", "value", "has_value", "atomic")), len(a.shape)
    if len(given) - rank not in (2, 2 + adds):
        raise WarpCodegenTypeError(f"wp.{name} of {describe(a)} takes {rank} indices, a value and `has_value`")
    value = as_value(given[rank])

    def write() -> None:
        place = _element(name, a, given[:rank])
        update(place, "add", value) if adds else place.write(value)

    when(truth(given[rank + 1]), write)


@builtin
def tile_scatter_add(a: Tile, *rest: Any, **named: Any) -> None:
    _scatter("tile_scatter_add", a, rest, named, adds=True)


@builtin
def tile_scatter_masked(a: Tile, *rest: Any, **named: Any) -> None:
    _scatter("tile_scatter_masked", a, rest, named, adds=False)
