"""Euler angles. They turn about the fixed axes `i`, `j` and `k` in that order, and a vector holds them by axis."""

from __future__ import annotations

import functools
import math

from .._language.functions import builtin
from .._language.values import Value, constant, fail, when
from .._scalars import float64, int32
from .checks import make_vector, require
from .forms import QUAT, VEC3, require_forms
from .operators import multiply
from .rotation import quat_from_axis_angle
from .scalar import atan2
from .vector import length


def _check_axes(name: str, *axes: Value) -> None:
    require(name, ["scalar"], [int32], *axes)
    for axis in axes:
        when(axis.lt(0) | axis.gt(2), functools.partial(fail, f"an axis of wp.{name} is 0, 1 or 2, not {{}}", axis))


def _component(vector: Value, axis: Value) -> Value:
    x, y, z = vector.parts[:3]
    return axis.eq(0).choose(x, axis.eq(1).choose(y, z))


@builtin
def quat_from_euler(e: Value, i: Value, j: Value, k: Value) -> Value:
    require_forms("quat_from_euler", [VEC3], e)
    _check_axes("quat_from_euler", i, j, k)
    first, second, third = (
        quat_from_axis_angle(make_vector(*(axis.eq(n).cast(e.scalar) for n in range(3))), _component(e, axis))
        for axis in (i, j, k)
    )
    return multiply(third, multiply(second, first))


@builtin
def quat_to_euler(q: Value, i: Value, j: Value, k: Value) -> Value:
    """The method of Bernardes and Viollet (2022). If `k` is `i`, the last angle has the place of the unused axis."""
    require_forms("quat_to_euler", [QUAT], q)
    _check_axes("quat_to_euler", i, j, k)
    is_proper, hand = i.eq(k), ((i + 1) % 3).eq(j).choose(q.like(1), -1)
    a, b, c, d = q.parts[3], _component(q, i), _component(q, j), _component(q, 3 - i - j) * hand
    # A quarter turn about `j` makes a sequence of three axes into one that ends where it began.
    even = is_proper.choose(make_vector(a, b), make_vector(a - c, b + d))
    odd = is_proper.choose(make_vector(c, d), make_vector(c + a, d - b))
    half_sum, half_gap = (atan2(*reversed(pair.parts)) for pair in (even, odd))
    # In gimbal lock one of the two is only rounding, and the last angle takes the whole turn.
    tiny = 2**-50 if q.scalar is float64 else 2**-21
    half_gap = length(odd).le(length(even) * tiny).choose(half_sum, half_gap)
    half_sum = length(even).le(length(odd) * tiny).choose(half_gap, half_sum)
    first, second, third = half_sum - half_gap, 2 * atan2(length(odd), length(even)), half_sum + half_gap
    second, third = is_proper.choose(second, second - math.pi / 2), is_proper.choose(third, third * hand)
    return make_vector(*(i.eq(n).choose(first, j.eq(n).choose(second, third)) for n in range(3)))


@builtin
def quat_to_rpy(q: Value) -> Value:
    """The inverse of `quat_rpy`. No angle is more than half a turn."""
    require_forms("quat_to_rpy", [QUAT], q)
    angles = quat_to_euler(q, *map(constant, range(3)))
    return angles - (angles / math.tau).unary("RoundTiesEven") * math.tau
