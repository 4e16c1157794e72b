"""The operators, for values and for tiles. No type converts to another unasked."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

from .._language import tiles
from .._language.arrays import ArrayView
from .._language.functions import builtin, register
from .._language.places import Choice, Place, is_summed
from .._language.tiles import Tile
from .._language.values import Sign, Value, as_value, binary, is_constant, join, truth
from .._scalars import FLOATS, INTEGERS, NUMBERS, Primitive, float32, float64, int32
from .._scalars import bool as boolean
from .checks import ALL_KINDS, library, matrix_of, refuse, require, vector_of

#: The compound assignments that lose no update to an element of an array or a tile, and the function of each.
ATOMIC = {"add": "Add", "sub": "Add", "bit_and": "And", "bit_or": "Or", "bit_xor": "Xor"}


def _over_tiles(name: str, function: Callable[..., Value], with_values: bool = False) -> None:
    """Offers a function of values. It takes tiles too, and `with_values` a tile and a value."""

    def apply(*operands: Any) -> Value | Tile:
        are_tiles = [isinstance(operand, Tile) for operand in operands]
        if not any(are_tiles):
            return function(*map(as_value, operands))
        if not (all(are_tiles) or with_values):
            refuse(name, *operands)
        return tiles.apply(function, *(x if isinstance(x, Tile) else as_value(x) for x in operands))

    forms = {"neg": lambda x: apply(x), "pos": lambda x: apply(x), "invert": lambda a: apply(a)}
    register(name, forms.get(name, lambda a, b: apply(a, b)))


def _additive(name: str, function: Callable[..., Value]) -> Callable[..., Value]:
    def apply(first: Value, *others: Value) -> Value:
        if first.kind != "struct":
            require(name, ALL_KINDS, NUMBERS, first, *others)
        elif any(other.type is not first.type for other in others):
            refuse(name, first, *others)
        if first.kind == "scalar":
            return function(first, *others)
        return first.map(lambda own, *rest: function(own, *rest) if is_summed(own.scalar, first.type) else own, *others)

    return apply


add, subtract, negate = _additive("+", operator.add), _additive("-", operator.sub), _additive("-", operator.neg)


def total(terms: list[Value]) -> Value:
    return functools.reduce(operator.add, terms)


def rows(value: Value) -> list[list[Value]]:
    parts, width = value.parts, value.type._shape_[-1]
    return [parts[start : start + width] for start in range(0, len(parts), width)]


def multiply(a: Value, b: Value) -> Value:
    kinds = a.kind, b.kind
    if "struct" in kinds or a.scalar is not b.scalar or a.scalar is boolean:
        refuse("*", a, b)
    if "scalar" in kinds:
        return a * b
    if kinds in (("quaternion",) * 2, ("transformation",) * 2):
        return library("mul", [a.type], a, b)[0]
    if "matrix" not in kinds or not {*kinds} <= {"matrix", "vector"} or a.type._shape_[-1] != len(b):
        refuse("*", a, b)
    columns = list(zip(*rows(b), strict=True)) if b.kind == "matrix" else [b.parts]
    products = [total([x * y for x, y in zip(row, column, strict=True)]) for row in rows(a) for column in columns]
    return join(
        vector_of(len(products), a.scalar) if "vector" in kinds else matrix_of(len(a), len(columns), a.scalar), products
    )


def divide(a: Value, b: Value) -> Value:
    """Integers drop the fraction, as in C."""
    if (
        "struct" in (a.kind, b.kind)
        or "scalar" not in (a.kind, b.kind)
        or a.scalar is not b.scalar
        or a.scalar is boolean
    ):
        refuse("/", a, b)
    return a / b


def _alike(
    symbol: str, function: str, kinds: tuple[str, ...], scalars: tuple[type, ...]
) -> Callable[[Value, Value], Value]:
    def apply(a: Value, b: Value) -> Value:
        require(symbol, kinds, scalars, a, b)
        return binary(function, a, b)

    return apply


def floordiv(a: Value, b: Value) -> Value:
    require("//", ["scalar"], NUMBERS, a, b)
    if a.scalar in FLOATS:
        return (a / b).unary("Floor")
    if a.sign is b.sign is Sign.NATURAL:
        return a / b
    rest = a % b
    return a / b - (rest.ne(0) & rest.lt(0).ne(b.lt(0))).cast(a.scalar)


def invert(x: Value) -> Value:
    require("~", ALL_KINDS, (*INTEGERS, boolean), x)
    return ~x


_over_tiles("add", add)
_over_tiles("sub", subtract)
_over_tiles("neg", negate)
_over_tiles("pos", lambda x: x)
_over_tiles("mul", multiply, with_values=True)
_over_tiles("div", divide, with_values=True)
_over_tiles("invert", invert)
for _name, _symbol in {"bit_and": "&", "bit_or": "|", "bit_xor": "^"}.items():
    _over_tiles(_name, _alike(_symbol, ATOMIC[_name], ALL_KINDS, (*INTEGERS, boolean)))
for _name, _function in {
    "mod": _alike("%", "Rem", ("scalar", "vector"), NUMBERS),
    "lshift": _alike("<<", "Shl", ALL_KINDS, INTEGERS),
    "rshift": _alike(">>", "Shr", ALL_KINDS, INTEGERS),
    "floordiv": floordiv,
}.items():
    register(_name, lambda a, b, *, _apply=_function: _apply(as_value(a), as_value(b)))


@builtin
def pow_(x: Any, y: Any) -> Value:
    base, exponent = as_value(x), as_value(y)
    require("**", ("scalar",), FLOATS, base, exponent)
    # One product is rounded correctly, and many times as fast.
    return base * base if exponent.known() == 2 else binary("Pow", base, exponent)


@builtin
def unot(a: Value) -> Value:
    return ~truth(a)


def _common(a: Value, b: Value) -> Any:
    """The type in which C compares two scalars."""
    floats = [x.scalar for x in (a, b) if x.scalar in FLOATS]
    if floats:
        return float64 if float64 in floats else float32
    integers: list[type[Primitive]] = [int32, a.scalar, b.scalar]
    return max(integers, key=lambda own: (own._size_, own._numpy_.kind == "u"))


def compare(name: str, left: Any, right: Any) -> Value:
    if name in ("Eq", "Ne") and isinstance(left, tuple) and isinstance(right, tuple):
        items = (compare("Eq", *pair) for pair in zip(left, right, strict=False))
        are_equal = functools.reduce(operator.and_, items, as_value(len(left) == len(right)))
        return are_equal if name == "Eq" else ~are_equal
    if name in ("Eq", "Ne") and not any(
        isinstance(x, Value | Tile | ArrayView) or is_constant(x) for x in (left, right)
    ):
        return as_value((left == right) == (name == "Eq"))
    a, b = as_value(left), as_value(right)
    if a.kind == b.kind == "scalar":
        a, b = (a, b) if a.type is b.type else (a.cast(common := _common(a, b)), b.cast(common))
        result: Value = getattr(a, name.lower())(b)
        return result
    if name not in ("Eq", "Ne") or a.type is not b.type or a.kind == "struct":
        refuse("comparison", a, b)
    are_equal = functools.reduce(operator.and_, map(Value.eq, a.parts, b.parts))
    return are_equal if name == "Eq" else ~are_equal


def select(condition: Value, yes: Value, no: Value) -> Value:
    if yes.type is not no.type:
        refuse("choice", yes, no)
    if yes.type is boolean and no.known() is False:
        return condition & yes
    if yes.type is boolean and no.known() is True:
        return ~condition | yes
    return condition.choose(yes, no)


def update(place: Place, name: str, operand: Value) -> None:
    """A compound assignment of `ATOMIC`."""
    if operand.type is not place.type:
        refuse(f"{name} in place", place, operand)
    if name.startswith("bit"):
        require(name, ALL_KINDS, INTEGERS, operand)
    operand = negate(operand) if name == "sub" else operand
    for position, part in enumerate(operand.parts):
        if part.scalar is boolean and operand.kind != "struct":
            refuse(name, operand)
        if is_summed(part.scalar, operand.type):
            choices = [Choice(condition, leaves[position : position + 1]) for condition, leaves in place.choices]
            Place(place.root, part.type, choices).write(part, ATOMIC[name])
