"""Atomic operations on arrays' elements, and searching."""

from __future__ import annotations

from typing import Any

from .._errors import WarpCodegenTypeError
from .._language.arrays import ArrayView, Element
from .._language.functions import builtin, register
from .._language.places import is_summed
from .._language.values import Value, as_index, as_value, constant, describe, join, repeat_while
from .._language.variables import Variable
from .._scalars import INTEGERS, NUMBERS
from .checks import ALL_KINDS, refuse, require
from .operators import negate


def add_atomically(element: Element, value: Value) -> Value:
    """Gives what the element was. Each scalar is added on its own."""
    parts = zip(value.parts, element.read().parts, strict=True)
    earlier = (
        element.atomic("Add", leaf, own) if is_summed(own.scalar, value.type) else old
        for leaf, (own, old) in enumerate(parts)
    )
    return join(value.type, earlier)


def _arguments(
    name: str, count: int, arr: ArrayView, rest: tuple[Any, ...], named: dict[str, Any]
) -> tuple[Element, list[Value]]:
    """After the array come its indices, and then `count` values."""
    given = [*rest, *(named[key] for key in ("i", "j", "k", "l", "compare", "value") if key in named)]
    if len(given) != arr.ndim + count or len(given) != len(rest) + len(named):
        raise WarpCodegenTypeError(f"wp.{name} of {describe(arr)} takes {arr.ndim} indices and {count} more arguments")
    values = [as_value(value) for value in given[arr.ndim :]]
    if any(value.type is not arr.dtype for value in values):
        refuse(name, arr, *values)
    return arr.element(given[: arr.ndim]), values


def _atomic(name: str, kind: str) -> None:
    def apply(arr: ArrayView, *rest: Any, **named: Any) -> Value:
        element, (value,) = _arguments(name, 1, arr, rest, named)
        if kind != "Add" or value.kind != "struct":
            require(name, ALL_KINDS, INTEGERS if kind in ("And", "Or", "Xor") else NUMBERS, value)
        if kind == "Add":
            return add_atomically(element, negate(value) if name == "atomic_sub" else value)
        return join(value.type, (element.atomic(kind, leaf, part) for leaf, part in enumerate(value.parts)))

    register(name, apply)


_atomic("atomic_add", "Add")
_atomic("atomic_sub", "Add")
_atomic("atomic_min", "Min")
_atomic("atomic_max", "Max")
_atomic("atomic_exch", "Exchange")
_atomic("atomic_and", "And")
_atomic("atomic_or", "Or")
_atomic("atomic_xor", "Xor")


@builtin
def atomic_cas(arr: ArrayView, *rest: Any, **named: Any) -> Value:
    element, (expected, value) = _arguments("atomic_cas", 2, arr, rest, named)
    require("atomic_cas", ["scalar"], NUMBERS, value)
    return element.atomic("CompareExchange", 0, value, expected)


@builtin
def lower_bound(arr: ArrayView, *rest: Any, arr_begin: Any = None, arr_end: Any = None, value: Any = None) -> Value:
    """The first position whose element is not less than the value, or else the last position."""
    rest += tuple(named for named in (arr_begin, arr_end, value) if named is not None)
    if arr.ndim != 1 or len(rest) not in (1, 3) or (value := as_value(rest[-1])).type is not arr.dtype:
        refuse("lower_bound", arr, *rest)
    start, end = map(as_index, rest[:2]) if len(rest) == 3 else (constant(0), arr.shape[0])
    low, high = Variable.holding("low", start), Variable.holding("high", end - 1)

    def halve() -> None:
        middle = low.get() + (high.get() - low.get()) / 2
        is_less = arr.element([middle]).read().lt(value)
        low.set(is_less.choose(middle + 1, low.get()))
        high.set(is_less.choose(high.get(), middle))

    repeat_while(lambda: low.get().lt(high.get()), halve)
    return as_value(low.get())
