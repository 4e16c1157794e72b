"""Tiles to and from arrays. Past an array's edge, on either side, a load gives zero and a store does nothing.

So `bounds_check` and `aligned` have no effect.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..._native import Builder
from .._annotations import TileType
from .._errors import WarpCodegenTypeError, WarpCodegenValueError
from .._language.arrays import NOWHERE, ArrayView, Element
from .._language.functions import builtin
from .._language.tiles import Shape, Tile, declare, generate, presence
from .._language.values import Value, as_index, describe, effect, unflatten, zero
from .._scalars import bool as boolean
from .._scalars import int32
from .checks import refuse
from .memory import add_atomically


def offsets(offset: Any, rank: int) -> list[Value]:
    given = (0,) * rank if offset is None else offset if isinstance(offset, tuple | list) else (offset,)
    if len(given) != rank:
        raise WarpCodegenValueError(f"the offset needs {rank} coordinates, not {len(given)}")
    return [as_index(coordinate) for coordinate in given]


def _origin(a: ArrayView, shape: Shape, offset: Any, tile: Tile | None = None) -> list[Value]:
    if a.is_local:
        raise WarpCodegenTypeError("a tile cannot be loaded from a local array, or stored to one")
    if len(shape) != a.ndim:
        raise WarpCodegenTypeError(f"a tile of shape {shape} does not have the {a.ndim} axes of {describe(a)}")
    if tile is not None and tile.dtype is not a.dtype:
        raise WarpCodegenTypeError(f"{describe(a)} cannot hold the elements of {describe(tile)}")
    return offsets(offset, a.ndim)


def _each_element(
    a: ArrayView, shape: Shape, offset: Any, visit: Callable[..., Value | None], tile: Tile | None = None,
    picked: tuple[Tile, int] | None = None,
) -> Tile:  # fmt: skip
    """The way for any view. `visit` takes a place, and the tile's element. `picked` are the indices along one axis."""
    origin, is_present = _origin(a, shape, offset, tile), presence(tile)
    if picked is not None:
        indices, axis = picked
        if not 0 <= axis < len(shape) or indices.type != TileType(int32, (shape[axis],)):
            raise WarpCodegenTypeError(
                f"axis {axis} of a tile of shape {shape} cannot be indexed by {describe(indices)}"
            )

    def element(number: Value, *own: Value) -> Value | None:
        index = unflatten(number, shape)
        if picked is not None:
            index[axis] = indices.at(indices.position([index[axis]]))
        index = [start + at for start, at in zip(origin, index, strict=True)]
        exists = a.contains(index) & is_present(number)
        *row, last = a.locate(index)
        return visit(Element(a, [*row, exists.choose(last, NOWHERE)]), *own)

    return generate(shape, element, *([] if tile is None else [tile]))


def _write(element: Element, value: Value) -> None:
    element.write(range(len(value.regs)), value)


@builtin
def tile_load(
    a: ArrayView,
    shape: Shape,
    offset: Any = None,
    storage: str = "register",
    bounds_check: bool = True,
    aligned: bool = False,
) -> Tile:
    if not a.is_plain:
        return _each_element(a, shape, offset, Element.read)
    start = [coordinate.reg for coordinate in a.locate(_origin(a, shape, offset))]
    made = Tile.over(a.dtype, shape, declare(a.dtype, shape))
    for field, (padding, reg) in enumerate(zip(zero(a.dtype).regs, made.regs, strict=True)):
        Builder.push(("Load", *a.parameters, field), [padding, *start], (), (reg,))
    return made


@builtin
def tile_store(a: ArrayView, t: Tile, offset: Any = None, bounds_check: bool = True, aligned: bool = False) -> None:
    if not a.is_plain or t.is_ragged:
        _each_element(a, t.shape, offset, _write, t)
        return
    start = [coordinate.reg for coordinate in a.locate(_origin(a, t.shape, offset, t))]
    for field, reg in enumerate(t.regs):
        effect(("Store", *a.parameters, field), [reg, *start])


def _require_sums(name: str, t: Tile) -> None:
    if t.dtype._kind_ != "struct" and t.dtype._wp_scalar_type_ is boolean:
        refuse(name, t)


@builtin
def tile_atomic_add(a: ArrayView, t: Tile, offset: Any = None, bounds_check: bool = True) -> Tile:
    _require_sums("tile_atomic_add", t)
    return _each_element(a, t.shape, offset, add_atomically, t)


@builtin
def tile_load_indexed(
    a: ArrayView, indices: Tile, shape: Shape, offset: Any = None, axis: int = 0, storage: str = "register"
) -> Tile:
    return _each_element(a, shape, offset, Element.read, None, (indices, axis))


@builtin
def tile_store_indexed(a: ArrayView, indices: Tile, t: Tile, offset: Any = None, axis: int = 0) -> None:
    _each_element(a, t.shape, offset, _write, t, (indices, axis))


@builtin
def tile_atomic_add_indexed(a: ArrayView, indices: Tile, t: Tile, offset: Any = None, axis: int = 0) -> Tile:
    _require_sums("tile_atomic_add_indexed", t)
    return _each_element(a, t.shape, offset, add_atomically, t, (indices, axis))
