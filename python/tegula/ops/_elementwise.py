"""Ops that work on each element alone."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeAlias

from .._native import apply
from .._typing import DTypeLike, Operand

if TYPE_CHECKING:
    from .._tensor import Tensor

_Unary: TypeAlias = Callable[["Tensor"], "Tensor"]
_Binary: TypeAlias = Callable[[Operand, Operand], "Tensor"]


def _unary(name: str, doc: str, native: str = "") -> _Unary:
    def op(x: Tensor, /) -> Tensor:
        return apply(native or name, x)

    op.__name__, op.__qualname__, op.__doc__ = name, name, doc
    return op


def _binary(name: str, doc: str, native: str = "") -> _Binary:
    def op(a: Operand, b: Operand, /) -> Tensor:
        return apply(native or name, a, b)

    op.__name__, op.__qualname__, op.__doc__ = name, name, doc
    return op


neg: _Unary = _unary("neg", "`-x`.")
abs: _Unary = _unary("abs", "The absolute value.")
sign: _Unary = _unary("sign", "-1, 0 or 1.")
relu: _Unary = _unary("relu", "`max(x, 0)`.")
bitwise_not: _Unary = _unary("bitwise_not", "Logical not of bools, and bitwise not of integers.", native="not")
floor: _Unary = _unary("floor", "Rounds down.")
ceil: _Unary = _unary("ceil", "Rounds up.")
round: _Unary = _unary("round", "Rounds to the nearest integer, ties to even.")
trunc: _Unary = _unary("trunc", "Rounds toward zero.")
sqrt: _Unary = _unary("sqrt", "The square root.")
rsqrt: _Unary = _unary("rsqrt", "`1 / sqrt(x)`.")
reciprocal: _Unary = _unary("reciprocal", "`1 / x`.")
exp: _Unary = _unary("exp", "`e` to the power `x`.")
expm1: _Unary = _unary("expm1", "`exp(x) - 1`, accurate near 0.")
log: _Unary = _unary("log", "The natural logarithm.")
log1p: _Unary = _unary("log1p", "`log(1 + x)`, accurate near 0.")
sin: _Unary = _unary("sin", "The sine.")
cos: _Unary = _unary("cos", "The cosine.")
tan: _Unary = _unary("tan", "The tangent.")
asin: _Unary = _unary("asin", "The inverse sine.")
acos: _Unary = _unary("acos", "The inverse cosine.")
atan: _Unary = _unary("atan", "The inverse tangent.")
sinh: _Unary = _unary("sinh", "The hyperbolic sine.")
cosh: _Unary = _unary("cosh", "The hyperbolic cosine.")
tanh: _Unary = _unary("tanh", "The hyperbolic tangent.")
asinh: _Unary = _unary("asinh", "The inverse hyperbolic sine.")
acosh: _Unary = _unary("acosh", "The inverse hyperbolic cosine.")
atanh: _Unary = _unary("atanh", "The inverse hyperbolic tangent.")
erf: _Unary = _unary("erf", "The error function.")
sigmoid: _Unary = _unary("sigmoid", "`1 / (1 + exp(-x))`.")
softplus: _Unary = _unary("softplus", "`log(1 + exp(x))`, without overflow.")
gelu: _Unary = _unary("gelu", "`x` times the normal distribution's mass below `x`.")
gelu_tanh: _Unary = _unary("gelu_tanh", "The approximation of `gelu` by `tanh`.")
silu: _Unary = _unary("silu", "`x * sigmoid(x)`.")
hardsigmoid: _Unary = _unary("hardsigmoid", "`x / 6 + 1 / 2`, clamped to `[0, 1]`.")
hardswish: _Unary = _unary("hardswish", "`x * hardsigmoid(x)`.")
square: _Unary = _unary("square", "`x * x`.")
log2: _Unary = _unary("log2", "The logarithm to base 2.")
log10: _Unary = _unary("log10", "The logarithm to base 10.")
isfinite: _Unary = _unary("isfinite", "Whether each element is neither infinite nor NaN.")
isnan: _Unary = _unary("isnan", "Whether each element is NaN.")
isinf: _Unary = _unary("isinf", "Whether each element is infinite.")

add: _Binary = _binary("add", "`a + b`. Integers wrap.")
sub: _Binary = _binary("sub", "`a - b`. Integers wrap.")
mul: _Binary = _binary("mul", "`a * b`. Integers wrap.")
div: _Binary = _binary("div", "`a / b`. Integers become `f32` first.")
trunc_divide: _Binary = _binary("trunc_divide", "`a / b`, rounded toward zero. An integer over 0 gives 0.")
floor_divide: _Binary = _binary("floor_divide", "`a / b`, rounded down. An integer over 0 gives 0.")
fmod: _Binary = _binary("fmod", "What `trunc_divide` leaves, with the sign of `a`. An integer over 0 leaves 0.")
remainder: _Binary = _binary(
    "remainder", "What `floor_divide` leaves, with the sign of `b`. An integer over 0 leaves 0."
)
pow: _Binary = _binary("pow", "`a` to the power `b`. A negative power of an integer rounds toward zero.")
maximum: _Binary = _binary("maximum", "The greater of the two, or NaN if either is.")
minimum: _Binary = _binary("minimum", "The lesser of the two, or NaN if either is.")
atan2: _Binary = _binary("atan2", "The angle of the point with ordinate `a` and abscissa `b`.")
bitwise_and: _Binary = _binary("bitwise_and", "Logical and of bools, and bitwise and of integers.", native="and")
bitwise_or: _Binary = _binary("bitwise_or", "Logical or of bools, and bitwise or of integers.", native="or")
bitwise_xor: _Binary = _binary(
    "bitwise_xor", "Logical exclusive or of bools, and bitwise exclusive or of integers.", native="xor"
)
bitwise_left_shift: _Binary = _binary(
    "bitwise_left_shift", "`a << b`. A count that is negative or too large shifts every bit out.", native="shift_left"
)
bitwise_right_shift: _Binary = _binary(
    "bitwise_right_shift", "`a >> b`. A count that is negative or too large shifts every bit out.", native="shift_right"
)
eq: _Binary = _binary("eq", "`a == b`.")
ne: _Binary = _binary("ne", "`a != b`.")
lt: _Binary = _binary("lt", "`a < b`.")
le: _Binary = _binary("le", "`a <= b`.")
gt: _Binary = _binary("gt", "`a > b`.")
ge: _Binary = _binary("ge", "`a >= b`.")


def cast(x: Tensor, dtype: DTypeLike) -> Tensor:
    """Converts the elements.

    Float to integer truncates and saturates, and NaN gives 0; integers wrap; non-zero is true; a float too large for
    its type becomes infinity.
    """
    return apply("cast", x, dtype)


def bitcast(x: Tensor, dtype: DTypeLike) -> Tensor:
    """The same bits as elements of another type of the same size."""
    return apply("bitcast", x, dtype)


def leaky_relu(x: Tensor, negative_slope: float = 0.01) -> Tensor:
    """`x` where it is positive, and otherwise `negative_slope * x`."""
    return apply("leaky_relu", x, negative_slope)


def elu(x: Tensor, alpha: float = 1.0) -> Tensor:
    """`x` where it is positive, and otherwise `alpha * (exp(x) - 1)`."""
    return apply("elu", x, alpha)


def nan_to_num(x: Tensor, nan: float = 0.0) -> Tensor:
    """Replaces NaN by `nan`, and each infinity by the finite value nearest to it."""
    return apply("nan_to_num", x, nan)


def where(condition: Tensor, a: Operand, b: Operand) -> Tensor:
    """`a` where the condition is true, and `b` elsewhere."""
    return apply("where_", condition, a, b)


def clamp(x: Tensor, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    """`minimum(maximum(x, min), max)`. One bound may be left out."""
    return apply("clamp", x, min, max)
