"""Spatial vectors, the twists and wrenches of rigid bodies. The angular half is on top of the linear one."""

from __future__ import annotations

from .._language.functions import builtin
from .._language.values import Value, join
from .checks import make_vector, matrix_of
from .forms import MAT33, TRANSFORM, VEC3, VEC6, require_forms
from .operators import rows
from .rotation import transform_get_translation, transform_vector
from .vector import cross, dot


def _halves(name: str, *vectors: Value) -> list[Value]:
    require_forms(name, [VEC6] * len(vectors), *vectors)
    return [make_vector(*vector.parts[start : start + 3]) for vector in vectors for start in (0, 3)]


@builtin
def spatial_top(svec: Value) -> Value:
    return _halves("spatial_top", svec)[0]


@builtin
def spatial_bottom(svec: Value) -> Value:
    return _halves("spatial_bottom", svec)[1]


@builtin
def spatial_dot(a: Value, b: Value) -> Value:
    require_forms("spatial_dot", [VEC6, VEC6], a, b)
    return dot(a, b)


@builtin
def spatial_cross(a: Value, b: Value) -> Value:
    """Of two twists."""
    spin, velocity, top, bottom = _halves("spatial_cross", a, b)
    return join(a.type, [cross(spin, top), cross(velocity, top) + cross(spin, bottom)])


@builtin
def spatial_cross_dual(a: Value, b: Value) -> Value:
    """Of a twist and a wrench."""
    spin, velocity, torque, force = _halves("spatial_cross_dual", a, b)
    return join(a.type, [cross(spin, torque) + cross(velocity, force), cross(spin, force)])


@builtin
def spatial_adjoint(r: Value, s: Value) -> Value:
    """The matrix of blocks [[r, 0], [s, r]]."""
    require_forms("spatial_adjoint", [MAT33, MAT33], r, s)
    halves = zip(rows(r) + rows(s), [[r.like(0)] * 3] * 3 + rows(r), strict=True)
    return join(matrix_of(6, 6, r.scalar), (entry for left, right in halves for entry in left + right))


@builtin
def velocity_at_point(qd: Value, r: Value) -> Value:
    require_forms("velocity_at_point", [VEC6, VEC3], qd, r)
    return spatial_bottom(qd) + cross(spatial_top(qd), r)


def _turned(name: str, t: Value, x: Value) -> list[Value]:
    require_forms(name, [TRANSFORM, VEC6], t, x)
    return [transform_vector(t, half) for half in _halves(name, x)]


@builtin
def transform_twist(t: Value, x: Value) -> Value:
    spin, velocity = _turned("transform_twist", t, x)
    return join(x.type, [spin, velocity + cross(transform_get_translation(t), spin)])


@builtin
def transform_wrench(t: Value, x: Value) -> Value:
    torque, force = _turned("transform_wrench", t, x)
    return join(x.type, [torque + cross(transform_get_translation(t), force), force])
