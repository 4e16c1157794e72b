"""The complement of the error function, and the inverses of both. They keep their relative accuracy in the tails."""

from __future__ import annotations

import math

from .._language.functions import builtin
from .._language.values import Value
from .._scalars import FLOATS, float32, float64
from .checks import require
from .operators import total

#: The reciprocal of the slope of erf at 0.
_RUN = math.sqrt(math.pi) / 2


def _widened(name: str, x: Value) -> Value:
    require(name, ["scalar"], FLOATS, x)
    return x if x.type is float64 else x.cast(float32)


def _scaled_erfc(x: Value) -> Value:
    """exp(x²) erfc(x) for x >= 0, by the midpoint rule with a term for the pole (Hunter and Regan, 1972)."""
    # The rule is out by exp(-(pi / step)²), and the first term left out is as small.
    step, count = (0.5, 13) if x.type is float64 else (0.7, 6)
    nodes, square = [((n + 0.5) * step) ** 2 for n in reversed(range(count))], x * x
    series = x * total([2 * step / math.pi * math.exp(-node) / (square + node) for node in nodes])
    pole = 2 * square.unary("Exp") / (1 + (x * (math.tau / step)).unary("Exp"))
    return series + x.lt(math.pi / step).choose(pole, 0)


@builtin
def erfc(x: Value) -> Value:
    wide = _widened("erfc", x)
    size = wide.min(30)
    # exp would magnify the rounding of x², so the bulk of it is the exact square of a short number.
    short = (size * 64).unary("Floor") / 64
    tail = _scaled_erfc(size) * ((short - size) * (short + size)).unary("Exp") * (-short * short).unary("Exp")
    return wide.ge(0.5).choose(tail, 1 - wide.unary("Erf")).cast(x.scalar)


def _inverse(y: Value, rest: Value) -> Value:
    """erfinv(y), by Newton's method. `rest` is 1 - |y|, with the digits that `y` lacks when it is close to 1."""
    near = y * _RUN * (1 + y * y * (math.pi / 12))
    # Winitzki's approximation, which has nearly three digits.
    log = (rest * (2 - rest)).unary("Ln")
    middle = 2 / (math.pi * 0.147) + log / 2
    far = ((middle * middle - log / 0.147).unary("Sqrt") - middle).unary("Sqrt")
    for _ in range(3 if y.type is float64 else 2):
        near -= (near.unary("Erf") - y) * _RUN * (near * near).unary("Exp")
        # The logarithm of erfc does not underflow, and is nearly a parabola.
        scaled = _scaled_erfc(far)
        far += (scaled.unary("Ln") - rest.unary("Ln") - far * far) * _RUN * scaled
    far = rest.eq(0).choose(far.like(math.inf), far)
    return rest.gt(0.5).choose(near, y.lt(0).choose(-far, far))


@builtin
def erfinv(x: Value) -> Value:
    wide = _widened("erfinv", x)
    return _inverse(wide, 1 - wide.unary("Abs")).cast(x.scalar)


@builtin
def erfcinv(x: Value) -> Value:
    wide = _widened("erfcinv", x)
    return _inverse(1 - wide, wide.min(2 - wide)).cast(x.scalar)
