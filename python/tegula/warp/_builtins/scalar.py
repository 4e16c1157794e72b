"""The functions of numbers. Some apply to each component of a vector too."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable

from .._language.functions import builtin, register
from .._language.values import Value, binary, constant, define, join
from .._scalars import BY_NAME, FLOATS, INTEGERS, NUMBERS, Primitive, int32, uint32, uint64
from .checks import ALL_KINDS, DType, library, refuse, require
from .operators import add, multiply

SCALAR, UP_TO_VECTORS = ("scalar",), ("scalar", "vector")


def _of_floats(name: str, function: Callable[[Value], Value]) -> None:
    def apply(x: Value) -> Value:
        require(name, SCALAR, FLOATS, x)
        return function(x)

    register(name, apply)


_SAME_NAMES = "Sin Cos Tan Atan Sinh Cosh Tanh Sqrt Cbrt Exp Log2 Log10 Erf Floor Ceil Round Trunc".split()
for _name, _function in ({name.lower(): name for name in _SAME_NAMES} | {"log": "Ln", "rint": "RoundTiesEven"}).items():
    _of_floats(_name, operator.methodcaller("unary", _function))
# As in Warp, rounding that takes a cosine a little past 1 does no harm. NaN stays NaN.
_of_floats("acos", lambda x: _limited(x).unary("Acos"))
_of_floats("asin", lambda x: _limited(x).unary("Asin"))
_of_floats("degrees", lambda x: x * (180 / math.pi))
_of_floats("radians", lambda x: x * (math.pi / 180))
_of_floats("frac", lambda x: x - x.unary("Trunc"))


def _limited(x: Value) -> Value:
    return x.gt(1).choose(x.like(1), x.lt(-1).choose(x.like(-1), x))


@builtin
def atan2(y: Value, x: Value) -> Value:
    require("atan2", SCALAR, FLOATS, y, x)
    return binary("Atan2", y, x)


@builtin
def div_approx(a: Value, b: Value) -> Value:
    """As exact as `/`."""
    require("div_approx", SCALAR, FLOATS, a, b)
    return a / b


def _extreme(name: str, a: Value, b: Value | None) -> Value:
    if b is None:
        require(name, ["vector"], NUMBERS, a)
        return functools.reduce(getattr(Value, name), a.parts)
    require(name, UP_TO_VECTORS, NUMBERS, a, b)
    return binary(name.title(), a, b)


@builtin
def min_(a: Value, b: Value | None = None) -> Value:
    """Skips NaN. Of one vector, its least component."""
    return _extreme("min", a, b)


@builtin
def max_(a: Value, b: Value | None = None) -> Value:
    """Skips NaN. Of one vector, its greatest component."""
    return _extreme("max", a, b)


@builtin
def clamp(x: Value, low: Value, high: Value) -> Value:
    require("clamp", UP_TO_VECTORS, NUMBERS, x, low, high)
    return x.max(low).min(high)


@builtin
def abs_(x: Value) -> Value:
    require("abs", UP_TO_VECTORS, NUMBERS, x)
    return x.unary("Abs")


@builtin
def sign(x: Value) -> Value:
    """-1 below zero, and otherwise 1."""
    require("sign", UP_TO_VECTORS, NUMBERS, x)
    return x.map(lambda part: part.lt(0).choose(part.like(-1), 1))


@builtin
def step(x: Value) -> Value:
    """1 below zero, and otherwise 0."""
    require("step", SCALAR, NUMBERS, x)
    return x.lt(0).cast(x.scalar)


@builtin
def nonzero(x: Value) -> Value:
    require("nonzero", SCALAR, NUMBERS, x)
    return x.ne(0).cast(x.scalar)


def _unsigned(*types: DType) -> type[Primitive]:
    """As wide as the widest."""
    return BY_NAME[f"uint{8 * max(own._size_ for own in types)}"]


def _bits_as(x: Value, scalar: type[Primitive]) -> Value:
    return Value(scalar, [define(("Bitcast",), x.regs, scalar)])


@builtin
def cast(a: Value, dtype: DType) -> Value:
    """The same bytes as another type of that size. Padding is zero."""
    if a.type._size_ != dtype._size_ or a.arrays or BY_NAME["bool"] in a.type._leaves_ + dtype._leaves_:
        refuse("cast", a, dtype)

    def scalar_at(start: int, leaf: type[Primitive]) -> Value:
        pieces = []
        for offset, part in zip(a.type._offsets_, a.parts, strict=True):
            if (offset, part.type._size_) == (start, leaf._size_):
                return _bits_as(part, leaf)
            if -part.type._size_ < (skipped := offset - start) < leaf._size_:
                bits = _bits_as(part, _unsigned(part.type)).cast(_unsigned(part.type, leaf))
                moved = binary("Shl" if skipped > 0 else "Shr", bits, bits.like(8 * abs(skipped)))
                pieces.append(moved.cast(_unsigned(leaf)))
        return _bits_as(functools.reduce(operator.or_, pieces, constant(0, _unsigned(leaf))), leaf)

    return join(dtype, map(scalar_at, dtype._offsets_, dtype._leaves_))


@builtin
def copysign(x: Value, y: Value) -> Value:
    require("copysign", SCALAR, FLOATS, x, y)
    size = x.unary("Abs")
    return cast(y, BY_NAME[f"int{8 * y.type._size_}"]).lt(0).choose(-size, size)


@builtin
def bit_count(x: Value) -> Value:
    require("bit_count", SCALAR, INTEGERS, x)
    bits, width = x.cast(_unsigned(x.type)).cast(uint64 if x.type._size_ == 8 else uint32), 1
    while width < 8 * x.type._size_:
        mask = (2 ** (8 * bits.type._size_) - 1) // (2**width + 1)
        bits, width = (bits & mask) + (binary("Shr", bits, bits.like(width)) & mask), 2 * width
    return bits.cast(int32)


def _any_component(name: str, a: Value, test: Callable[[Value], Value]) -> Value:
    require(name, ALL_KINDS, NUMBERS, a)
    return (
        functools.reduce(operator.or_, map(test, a.parts)) if a.scalar in FLOATS else constant(False, BY_NAME["bool"])
    )


@builtin
def isnan(a: Value) -> Value:
    return _any_component("isnan", a, lambda x: x.ne(x))


@builtin
def isinf(a: Value) -> Value:
    return _any_component("isinf", a, lambda x: x.unary("Abs").eq(math.inf))


@builtin
def isfinite(a: Value) -> Value:
    return ~_any_component("isfinite", a, lambda x: ~x.unary("Abs").lt(math.inf))


@builtin
def lerp(a: Value, b: Value, t: Value) -> Value:
    require("lerp", SCALAR, FLOATS, t)
    return add(multiply(a, 1 - t), multiply(b, t))


@builtin
def smoothstep(a: Value, b: Value, x: Value) -> Value:
    return library("smoothstep", [x.type], a, b, x)[0]
