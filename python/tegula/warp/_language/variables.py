"""Variables, which carry a name's value through branches and round loops. Elsewhere, a name is simply bound again."""

import dataclasses
from collections.abc import Iterator
from typing import Any

from ..._native import Builder
from .._errors import WarpCodegenError, WarpCodegenTypeError
from .arrays import ArrayView, Axis
from .tiles import Tile, declare
from .values import Value, as_value, define, describe, effect, is_constant, region, type_in_kernel


def _values_in(thing: Any) -> Iterator[Value | Tile]:
    """The parts that are not known until the kernel runs."""
    if isinstance(thing, Value | Tile):
        yield thing
    elif isinstance(thing, ArrayView):
        yield from (*thing.origin, *(size for axis in thing.axes for size in (axis.extent, axis.step)))
    elif isinstance(thing, tuple):
        for item in thing:
            yield from _values_in(item)


def _with_values(thing: Any, values: Iterator[Any]) -> Any:
    """The same, with those parts replaced."""
    if isinstance(thing, ArrayView):
        origin = tuple(next(values) for _ in thing.origin)
        return dataclasses.replace(
            thing, origin=origin, axes=tuple(Axis(next(values), a.along, next(values)) for a in thing.axes)
        )
    if isinstance(thing, tuple):
        return tuple(_with_values(item, values) for item in thing)
    return next(values) if isinstance(thing, Value | Tile) else thing


def _form(thing: Any) -> Any:
    """The rest, which all values of one variable must share."""
    if isinstance(thing, ArrayView):
        return thing.type, thing.parameter, thing.is_plain, [axis.along for axis in thing.axes]
    if isinstance(thing, tuple):
        return tuple(map(_form, thing))
    if isinstance(thing, Value):
        return thing.type, {path: id(view) for path, view in thing.arrays.items()}
    return thing.type if isinstance(thing, Tile) else thing


def _recorded(thing: Any) -> Any:
    return (
        tuple(map(_recorded, thing)) if isinstance(thing, tuple) else as_value(thing) if is_constant(thing) else thing
    )


class Variable:
    """It takes its type from its first value."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._example: Any = None
        self._places: list[Value | Tile] | None = None
        self._undefined: list[int] = []

    @staticmethod
    def holding(name: str, first: Any, may_reuse: bool = False) -> "Variable":
        """With `may_reuse`, a tile is its own variable, so that its views see what is assigned."""
        variable = Variable(name)
        if may_reuse and isinstance(first, Tile) and first.offset is None:
            first.writable()
            variable._example, variable._places = first, [first]
        else:
            assignment = region(lambda: variable.set(first))
            variable.define()
            Builder.extend(assignment)
        return variable

    @property
    def is_set(self) -> bool:
        return self._places is not None

    def define(self) -> None:
        """Records its definition, which must come before the code that uses it. That may have been recorded already."""
        for reg in self._undefined:
            Builder.push(("Zero",), (), (), (reg,))

    def _place_for(self, value: Value | Tile) -> Value | Tile:
        if isinstance(value, Tile):
            place: Value | Tile = Tile.over(value.dtype, value.shape, declare(value.dtype, value.shape))
        else:
            place = Value(value.type, [Builder.declare(leaf._name_, ()) for leaf in value.type._leaves_], value.arrays)
        for reg in place.regs:
            Builder.make_mutable(reg)
        self._undefined += place.regs
        return place

    def set(self, thing: Any) -> None:
        thing = _recorded(thing)
        if self._places is None:
            self._example, self._places = thing, [self._place_for(value) for value in _values_in(thing)]
        elif type_in_kernel(thing) != type_in_kernel(self._example):
            raise WarpCodegenTypeError(f"{self.name} is {describe(self._example)}, and cannot become {describe(thing)}")
        elif _form(thing) != _form(self._example):
            raise WarpCodegenError(f"{self.name} must stand for the same array, function or type on every path")
        for place, value in zip(self._places, _values_in(thing), strict=True):
            for pair in zip(place.regs, value.regs, strict=True):
                if pair[0] != pair[1]:
                    effect(("Assign",), pair)
            if isinstance(place, Tile) and isinstance(value, Tile):
                place.is_ragged |= value.is_ragged
                place.is_detached |= value.offset is not None and value.is_named

    def get(self) -> Any:
        def current(place: Value | Tile) -> Value | Tile:
            if isinstance(place, Tile):
                place.is_named = True
                return place
            copies = (
                define(("Copy",), (reg,), leaf) for reg, leaf in zip(place.regs, place.type._leaves_, strict=True)
            )
            return Value(place.type, list(copies), place.arrays)

        return _with_values(self._example, map(current, self._places or ()))
