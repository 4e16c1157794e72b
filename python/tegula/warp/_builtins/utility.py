"""The thread's place, printing and checks."""

from __future__ import annotations

import functools
import operator
import re
from typing import Any

from .._errors import WarpCodegenTypeError, WarpCodegenValueError
from .._language.arrays import ArrayView
from .._language.functions import builtin
from .._language.places import Held, Place, attribute
from .._language.threads import thread
from .._language.tiles import Tile
from .._language.values import Value, as_value, describe, effect, fail, truth, when
from .._language.variables import Variable
from .._scalars import FLOATS, INTEGERS, SIGNED
from .._scalars import bool as boolean
from .checks import ALL_KINDS, require
from .operators import compare, select


@builtin
def tid() -> Value:
    """The thread's first coordinate. `i, j = wp.tid()` takes more."""
    return thread().coordinates[0]


@builtin
def block_dim() -> int:
    return thread().block_dim


@builtin
def len_(a: Any) -> Any:
    if isinstance(a, ArrayView):
        return a.shape[0]
    return len(a if isinstance(a, Tile | tuple | list | str | dict) else as_value(a))


@builtin
def where(cond: Any, value_if_true: Any, value_if_false: Any) -> Any:
    holds = attribute(cond, "size").ne(0) if isinstance(cond, ArrayView) else truth(cond)
    if not isinstance(value_if_true, ArrayView | Tile):
        return select(holds, as_value(value_if_true), as_value(value_if_false))
    result = Variable.holding("the result of wp.where", value_if_false)
    when(holds, lambda: result.set(value_if_true))
    return result.get()


class _Text:
    """A line with the scalars and tiles in it, each with a conversion of C's `printf`."""

    def __init__(self) -> None:
        self.pieces = [""]
        self.shown: list[tuple[str, Value | Tile]] = []

    def write(self, text: str) -> None:
        self.pieces[-1] += text

    def show(self, thing: Value | Tile, conversion: str | None = None) -> None:
        leaves = (thing.dtype if isinstance(thing, Tile) else thing.type)._leaves_
        # A conversion that does not fit a scalar leaves it as Rust shows it, which suits integers and bools.
        self.shown.append((conversion or ("%g" if set(leaves) & set(FLOATS) else "%s"), thing))
        self.pieces.append("")

    def describe(self, value: Value) -> None:
        """In Warp's form."""
        if value.kind == "struct":
            for name, field in value.type._fields_.items():  # type: ignore[attr-defined]
                self.write(f"{name}: ")
                if field.leaves:
                    self.describe(Place.of(Held(value), value.type).attribute(name).read())
                else:
                    self.write(f"{field.type}\n")
            return
        width = value.type._shape_[-1] if value.kind == "matrix" else len(value.regs)
        for position, part in enumerate(value.parts, 1):
            self.show(part)
            self.write(" " if position % width else "\n")

    def print(self) -> None:
        regs = [thing.regs for _, thing in self.shown]
        text = self.pieces, [len(own) for own in regs], [conversion for conversion, _ in self.shown]
        effect(("Print", *text), [reg for own in regs for reg in own])


@builtin
def print_(value: Any) -> None:
    """A tile is printed once for its block, and anything else by each thread."""
    text = _Text()
    if isinstance(value, Value) and value.type is boolean:
        return when(value, lambda: print_("True"), lambda: print_("False"))
    if isinstance(value, str | bool | ArrayView):
        text.write(f"{describe(value) if isinstance(value, ArrayView) else value}\n")
    elif isinstance(value, Tile):
        text.show(value)
        text.write(f" = tile(shape=({','.join(map(str, value.shape))}))\n")
    else:
        text.describe(as_value(value))
    text.print()


_CONVERSION = re.compile(r"(%[-+ #0]*\d{0,3}(?:\.\d{0,3})?)(?:hh|h|ll|l|z)?(.?)", re.DOTALL)


@builtin
def printf(fmt: str, *args: Any) -> None:
    text, left = _Text(), list(args)
    first, *rest = _CONVERSION.split(fmt)
    text.write(first)
    for start, letter, after in zip(rest[::3], rest[1::3], rest[2::3], strict=True):
        if letter != "%" and not left:
            raise WarpCodegenValueError(f"the format {fmt!r} needs more than {len(args)} values")
        if letter == "%":
            text.write("%")
        elif letter == "s" and isinstance(left[0], str):
            text.write((start + "s") % left.pop(0))
        else:
            value = as_value(left.pop(0))
            allowed = (*INTEGERS, boolean) if letter in [*"diuxXo"] else FLOATS if letter in [*"eEfFgGaA"] else ()
            if value.type not in allowed:
                raise WarpCodegenTypeError(f"the format `{start}{letter}` cannot show {describe(value)}")
            text.show(value, start + ("u" if letter in "di" and value.type not in SIGNED else letter))
        text.write(after)
    if left:
        raise WarpCodegenValueError(f"the format {fmt!r} has no place for {len(left)} of its values")
    text.print()


@builtin
def expect_eq(a: Value, b: Value) -> None:
    when(compare("Ne", a, b), lambda: fail("expected {} to equal {}", a, b))


@builtin
def expect_neq(a: Value, b: Value) -> None:
    when(compare("Eq", a, b), lambda: fail("expected {} to differ from {}", a, b))


@builtin
def expect_near(a: Value, b: Value, tolerance: Any = 1e-6) -> None:
    require("expect_near", ALL_KINDS, FLOATS, a, b)
    limit = as_value(tolerance).cast(a.scalar)
    is_near = functools.reduce(operator.and_, (gap.le(limit) for gap in (a - b).unary("Abs").parts))
    when(~is_near, lambda: fail("expected {} to be within {} of {}", a, limit, b))
