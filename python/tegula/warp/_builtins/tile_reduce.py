"""Reductions, scans and sorting."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from .._errors import WarpCodegenTypeError, WarpCodegenValueError
from .._language.functions import BUILTINS, builtin, call, register
from .._language.tiles import Tile, apply, generate, per_element, presence
from .._language.values import Value, as_value, binary, constant, describe, join, zero
from .._scalars import NUMBERS, int32
from .._scalars import bool as boolean
from .._structs import struct
from .checks import refuse
from .operators import add, total


def _reduction(a: Tile, axis: int | None) -> tuple[int, int, tuple[int, ...]]:
    """The extent that is folded, the size of the axes after it, and the result's shape."""
    if axis is None:
        return a.size, 1, (1,)
    if not 0 <= axis < len(a.shape):
        raise WarpCodegenValueError(f"a tile of shape {a.shape} has no axis {axis}")
    return a.shape[axis], math.prod(a.shape[axis + 1 :]), a.shape[:axis] + a.shape[axis + 1 :] or (1,)


def _fold(a: Tile, axis: int | None, combine: Callable[[Value, Value], Any]) -> Tile:
    extent, inner, shape = _reduction(a, axis)

    def checked(x: Value, y: Value) -> Value:
        if (result := as_value(combine(x, y))).type is not a.dtype:
            raise WarpCodegenTypeError(
                f"a reduction of {describe(a)} must give its elements' type, not {describe(result)}"
            )
        return result

    if not a.is_ragged:
        folded: Tile = per_element(("Reduce", extent, inner), [a], [a.dtype] * 2, shape, checked)
        return folded
    # There may be no identity, so each term says whether it is there.
    term = struct(type("Term", (), {"__annotations__": {"exists": boolean, "value": a.dtype}}))

    def value_of(own: Value) -> Value:
        return Value(a.dtype, own.regs[1:])

    def merge(x: Value, y: Value) -> Value:
        both = join(term, [x.parts[0], checked(value_of(x), value_of(y))])
        return x.parts[0].choose(y.parts[0].choose(both, x), y)

    is_present = presence(a)
    terms = generate(a.shape, lambda number, own: join(term, [is_present(number), own]), a)
    return apply(value_of, _fold(terms, axis, merge))


def _reduce_by(name: str, function: str, a: Tile, axis: int | None = None) -> Tile:
    if a.dtype._kind_ == "struct" or a.dtype._wp_scalar_type_ not in NUMBERS or function != "Add" and a.dtype._shape_:
        refuse(name, a)
    if a.is_ragged and function != "Add":
        return _fold(a, axis, lambda x, y: binary(function, x, y))
    if a.is_ragged:
        is_present = presence(a)
        a = generate(a.shape, lambda number, own: is_present(number).choose(own, zero(own.type)), a)
    extent, inner, shape = _reduction(a, axis)
    return Tile.made_by(("ReduceBy", function, extent, inner), ([reg] for reg in a.regs), a.dtype, shape)


@builtin
def tile_sum(a: Tile, axis: int | None = None) -> Tile:
    return _fold(a, axis, add) if a.dtype._kind_ == "struct" else _reduce_by("tile_sum", "Add", a, axis)


@builtin
def tile_dot(a: Tile, b: Tile) -> Tile:
    if a.type != b.type or a.dtype._kind_ == "struct":
        refuse("tile_dot", a, b)
    return _reduce_by("tile_dot", "Add", apply(lambda x, y: total((x * y).parts), a, b))


@builtin
def tile_min(a: Tile) -> Tile:
    return _reduce_by("tile_min", "Min", a)


@builtin
def tile_max(a: Tile) -> Tile:
    return _reduce_by("tile_max", "Max", a)


def _position_of(a: Tile, best: Tile) -> Tile:
    """The first, or 0 if all are NaN."""
    value, is_present = best.at(constant(0)), presence(a)
    places = generate(a.shape, lambda number, own: (own.eq(value) & is_present(number)).choose(number, a.size), a)
    return apply(lambda first: first % a.size, tile_min(places))


@builtin
def tile_argmin(a: Tile) -> Tile:
    return _position_of(a, _reduce_by("tile_argmin", "Min", a))


@builtin
def tile_argmax(a: Tile) -> Tile:
    return _position_of(a, _reduce_by("tile_argmax", "Max", a))


@builtin
def tile_reduce(op: Any, a: Tile, axis: int | None = None) -> Tile:
    for name in ("add", "mul", "min", "max"):
        if op is BUILTINS[name] and a.dtype in NUMBERS:
            return _reduce_by("tile_reduce", name.title(), a, axis)
    return _fold(a, axis, lambda x, y: call(op, (x, y)))


def scan(name: str, function: str, a: Tile) -> Tile:
    if a.dtype not in NUMBERS:
        refuse(name, a)
    return Tile.made_by(("ScanBy", function), [a.regs], a.dtype, a.shape).ragged_if(a.is_ragged)


def _scanner(name: str, function: str) -> None:
    def run(a: Tile) -> Tile:
        return scan(name, function, a)

    register(name, run)


_scanner("tile_scan_inclusive", "Add")
_scanner("tile_scan_max_inclusive", "Max")
_scanner("tile_scan_min_inclusive", "Min")


@builtin
def tile_scan_exclusive(a: Tile) -> Tile:
    sums = scan("tile_scan_exclusive", "Add", a)
    # Before the first element, a tile reads as zero.
    return generate(a.shape, lambda number: sums.at(number - 1)).ragged_if(a.is_ragged)


@builtin
def tile_sort(keys: Tile, values: Tile) -> None:
    """It is stable, and NaN comes last."""
    if keys.dtype not in NUMBERS or keys.size != values.size:
        refuse("tile_sort", keys, values)
    order = Tile.made_by(("Argsort",), [keys.regs], int32, keys.shape)
    arranged = [apply(Tile.over(own.dtype, own.shape, own.regs).at, order) for own in (keys, values)]
    keys.assign(arranged[0])
    values.assign(arranged[1])
