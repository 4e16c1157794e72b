"""A block's stack, to which each lane pushes one value at a time."""

from __future__ import annotations

import dataclasses
from typing import Any

from .._annotations import StackType
from .._language.functions import BUILTINS, Builtin, builtin
from .._language.threads import block
from .._language.tiles import Tile, apply, as_shape, of_lanes
from .._language.values import Value, constant, truth
from .._scalars import canonical, int32
from .checks import DType, refuse
from .tile_reduce import scan


@dataclasses.dataclass(eq=False)
class Stack:
    slots: Tile
    #: It is a tile, so that all lanes share it.
    count: Tile

    @property
    def type(self) -> StackType:
        return StackType(self.slots.dtype, len(self.slots))


def tile_stack(capacity: int, dtype: DType) -> Stack:
    return Stack(Tile.zeros(dtype, as_shape(capacity)), Tile.zeros(int32, (1,)))


class _StackBuiltin(Builtin):
    """`wp.tile_stack` is an annotation too."""

    def __call__(self, capacity: Any = Any, dtype: Any = Any) -> StackType:
        return StackType(canonical(dtype), capacity)


BUILTINS["tile_stack"] = _StackBuiltin("tile_stack", tile_stack)


@builtin
def tile_stack_count(s: Any) -> Value:
    if not isinstance(s, Stack):
        refuse("stack operation", s)
    return s.count.at(constant(0))


def _ranks(takes_part: Value) -> tuple[Tile, Tile, Value]:
    """Whether each lane takes part, how many do up to and with it, and how many do in all."""
    flags = of_lanes(takes_part.cast(int32))
    ends = scan("stack operation", "Add", flags)
    return flags, ends, ends.at(constant(len(ends) - 1))


@builtin
def tile_stack_push(s: Any, value: Value, has_value: Value) -> Value:
    """Gives the lane's slot, or -1 if it had no value or found no room. Lanes take slots in order."""
    count, capacity = tile_stack_count(s), len(s.slots)
    if value.type is not s.slots.dtype:
        refuse("tile_stack_push", s, value)
    flags, ends, pushed = _ranks(truth(has_value))
    slots = apply(lambda flag, end: (flag.ne(0) & (count + end).le(capacity)).choose(count + end - 1, -1), flags, ends)
    s.slots.scatter(slots, of_lanes(value))
    s.count.assign(apply(lambda own: (own + pushed).min(capacity), s.count))
    return slots.at(block().lane)


@builtin
def tile_stack_pop(s: Any) -> tuple[Value, Value]:
    """Gives the lane's value and its slot, which is -1 if the stack ran out. The first lane gets the top."""
    count, (_, ends, popped) = tile_stack_count(s), _ranks(constant(1))
    slot = (count - ends.at(block().lane)).max(-1)
    s.count.assign(apply(lambda own: (own - popped).max(0), s.count))
    return s.slots.at(slot), slot


@builtin
def tile_stack_clear(s: Any) -> None:
    tile_stack_count(s)
    s.count.assign(Tile.zeros(int32, (1,)))
