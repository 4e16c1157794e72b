"""Variables, which carry a name's value through branches and round loops. Elsewhere, a name is simply bound again."""

import dataclasses
from collections.abc import Iterator, Mapping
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
        yield from (thing.chosen, *thing.origin, *(size for axis in thing.axes for size in (axis.extent, axis.step)))
    elif isinstance(thing, tuple):
        for item in thing:
            yield from _values_in(item)


def has_tiles(thing: Any) -> bool:
    return any(isinstance(value, Tile) for value in _values_in(thing))


def _has_local_array(thing: Any) -> bool:
    parts = thing.arrays.values() if isinstance(thing, Value) else thing if isinstance(thing, tuple) else ()
    return isinstance(thing, ArrayView) and thing.is_local or any(map(_has_local_array, parts))


def owned(thing: Any) -> Any:
    """The same, with tiles and local arrays that no other name has."""
    if type(thing) is tuple:
        return tuple(map(owned, thing))
    return thing.owned() if isinstance(thing, Tile | ArrayView) else thing


def _with_values(thing: Any, values: Iterator[Any]) -> Any:
    """The same, with those parts replaced."""
    if isinstance(thing, ArrayView):
        chosen, origin = next(values), tuple(next(values) for _ in thing.origin)
        axes = tuple(Axis(next(values), axis.along, next(values)) for axis in thing.axes)
        return dataclasses.replace(thing, chosen=chosen, origin=origin, axes=axes)
    if isinstance(thing, tuple):
        return tuple(_with_values(item, values) for item in thing)
    return next(values) if isinstance(thing, Value | Tile) else thing


def _placement(view: ArrayView) -> Any:
    return view.is_scattered, len(view.origin), [axis.along for axis in view.axes]


def _form(thing: Any) -> Any:
    """The rest, which all values of one variable must share."""
    if isinstance(thing, ArrayView):
        return thing.parameters, thing.is_plain, _placement(thing)
    if isinstance(thing, tuple):
        return tuple(map(_form, thing))
    if isinstance(thing, Value):
        return thing.type, {path: id(view) for path, view in thing.arrays.items()}
    return thing.type if isinstance(thing, Tile) else thing


def _recorded(thing: Any) -> Any:
    return (
        tuple(map(_recorded, thing)) if isinstance(thing, tuple) else as_value(thing) if is_constant(thing) else thing
    )


def declare_like(thing: Value | Tile) -> Value | Tile:
    if isinstance(thing, Tile):
        return Tile.over(thing.dtype, thing.shape, declare(thing.dtype, thing.shape))
    return Value(thing.type, [Builder.declare(leaf._name_, ()) for leaf in thing.type._leaves_], thing.arrays)


def _assign(moves: list[tuple[int, int]]) -> None:
    for target, source in moves:
        if target != source:
            effect(("Assign",), (target, source))


class Variable:
    """It takes its type from its first value."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._example: Any = None
        self._places: list[Value | Tile] | None = None
        self._undefined: list[int] = []
        #: Whether code that is recorded already may see a later value.
        self.is_in_loop = False

    @staticmethod
    def holding(name: str, first: Any, may_reuse: bool = False) -> "Variable":
        """With `may_reuse`, a tile is its own variable, so that what is written to it shows in its views."""
        variable = Variable(name)
        if may_reuse and isinstance(first, Tile) and not first.is_view:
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

    @property
    def has_tiles(self) -> bool:
        return has_tiles(self._example)

    def define(self) -> None:
        """Records its definition, which must come before the code that uses it. That may have been recorded already."""
        for reg in self._undefined:
            Builder.push(("Zero",), (), (), (reg,))

    def _place_for(self, value: Value | Tile) -> Value | Tile:
        place = declare_like(value)
        for reg in place.regs:
            Builder.make_mutable(reg)
        self._undefined += place.regs
        return place

    def set(self, thing: Any) -> None:
        _assign(self.moves(thing))

    def moves(self, thing: Any) -> list[tuple[int, int]]:
        """Each of its registers, and the one that is to be assigned to it. A view is read at once."""
        thing = _recorded(thing)
        if _has_local_array(thing):
            raise WarpCodegenError(
                f"{self.name} cannot be a local array that a branch, a loop or an early `return` gives"
            )
        if self._places is None:
            self._example, self._places = thing, [self._place_for(value) for value in _values_in(thing)]
        elif type_in_kernel(thing) != type_in_kernel(self._example):
            raise WarpCodegenTypeError(f"{self.name} is {describe(self._example)}, and cannot become {describe(thing)}")
        elif _form(thing) != _form(self._example):
            self._widen(thing)
        pairs: list[tuple[int, int]] = []
        for place, value in zip(self._places, _values_in(thing), strict=True):
            if isinstance(place, Tile) and isinstance(value, Tile):
                place.ragged_if(value.is_ragged).storage.is_detached |= value.is_view and value.storage.is_named
                value = value.copy() if value.is_view else value
            pairs += zip(place.regs, value.regs, strict=True)
        return pairs

    def _widen(self, view: Any) -> None:
        """Lets it stand for one of several arrays."""
        if self.is_in_loop or not isinstance(view, ArrayView) or _placement(view) != _placement(self._example):
            raise WarpCodegenError(f"{self.name} must stand for the same array, function or type on every path")
        parameters = tuple(sorted({*self._example.parameters, *view.parameters}))
        self._example = dataclasses.replace(self._example, parameters=parameters, is_plain=False)

    def get(self) -> Any:
        def current(place: Value | Tile) -> Value | Tile:
            if isinstance(place, Tile):
                place.storage.is_named = True
                return place.view(place.shape, place.strides) if place.storage.is_detached else place
            copies = (
                define(("Copy",), (reg,), leaf) for reg, leaf in zip(place.regs, place.type._leaves_, strict=True)
            )
            return Value(place.type, list(copies), place.arrays)

        return _with_values(self._example, map(current, self._places or ()))


class Carried(dict[str, Variable]):
    """The variables of one branch or loop, by their names.

    A number is assigned to its variable at once. A tile waits for the end of the arm or the trip, since until then a
    view may show the earlier one.
    """

    def __init__(self) -> None:
        #: Those whose definitions are not yet recorded.
        self.fresh: list[Variable] = []

    def hand_over(self, names: Mapping[str, Any]) -> None:
        """Assigns the tiles that have waited, all at once."""
        waiting = {name: names[name] for name in self if name in names and not isinstance(names[name], Variable)}
        _assign([move for name, thing in waiting.items() for move in self[name].moves(thing)])

    def define(self) -> None:
        """Comes after the construct's code is recorded, and before that is added to the open region."""
        for variable in self.fresh:
            variable.define()
