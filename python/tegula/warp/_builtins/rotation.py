"""The functions of quaternions and transforms."""

from __future__ import annotations

from .._composites import composite
from .._language.functions import Assigning, assigning_builtin, builtin
from .._language.values import Value, constant, join
from .._scalars import FLOATS, float32
from .checks import DType, library, make_vector, matrix_of, refuse, require, vector_of
from .operators import multiply, rows
from .vector import normalize


def _quaternion_like(value: Value) -> DType:
    return composite("quaternion", (4,), value.type._leaves_[0])


@builtin
def quat_identity(dtype: DType = float32) -> Value:
    return join(composite("quaternion", (4,), dtype), (constant(x, dtype._wp_scalar_type_) for x in (0, 0, 0, 1)))


@builtin
def quat_from_axis_angle(axis: Value, angle: Value) -> Value:
    return library("quat_from_axis_angle", [_quaternion_like(angle)], axis, angle)[0]


@assigning_builtin
def quat_to_axis_angle(quat: Value, axis: Value | None = None, angle: Value | None = None) -> object:
    require("quat_to_axis_angle", ["quaternion"], FLOATS, quat)
    results = tuple(library("quat_to_axis_angle", [vector_of(3, quat.scalar), quat.scalar], quat))
    return results if axis is None else Assigning(None, dict(enumerate(results, 1)))


@builtin
def quat_rpy(roll: Value, pitch: Value, yaw: Value) -> Value:
    """Turns about x, then y, then z."""
    require("quat_rpy", ["scalar"], FLOATS, roll, pitch, yaw)
    axes = [make_vector(*(roll.like(axis == own) for axis in range(3))) for own in range(3)]
    first, second, third = map(quat_from_axis_angle, axes, (roll, pitch, yaw))
    return multiply(third, multiply(second, first))


@builtin
def quat_from_matrix(mat: Value) -> Value:
    if mat.type._shape_ not in ((3, 3), (4, 4)) or mat.scalar not in FLOATS:
        refuse("quat_from_matrix", mat)
    m = rows(mat)
    trace = m[0][0] + m[1][1] + m[2][2]
    # Each candidate is the quaternion times one of its components, and the largest component gives the most exact.
    twist = [m[(i + 2) % 3][(i + 1) % 3] - m[(i + 1) % 3][(i + 2) % 3] for i in range(3)]
    own = _quaternion_like(mat)
    about = [
        join(own, [*(1 + 2 * m[i][i] - trace if i == j else m[i][j] + m[j][i] for j in range(3)), twist[i]])
        for i in range(3)
    ]
    best = m[2][2].gt(m[0][0].max(m[1][1])).choose(about[2], m[1][1].gt(m[0][0]).choose(about[1], about[0]))
    return normalize(trace.ge(0).choose(join(own, [*twist, 1 + trace]), best))


@builtin
def quat_to_matrix(quat: Value) -> Value:
    return library("quat_to_matrix", [matrix_of(3, 3, quat.type._leaves_[0])], quat)[0]


@builtin
def quat_inverse(quat: Value) -> Value:
    return library("quat_inverse", [quat.type], quat)[0]


@builtin
def quat_rotate(quat: Value, vec: Value) -> Value:
    return library("quat_rotate", [vec.type], quat, vec)[0]


@builtin
def quat_rotate_inv(quat: Value, vec: Value) -> Value:
    return quat_rotate(quat_inverse(quat), vec)


@builtin
def quat_slerp(a: Value, b: Value, t: Value) -> Value:
    return library("quat_slerp", [a.type], a, b, t)[0]


@builtin
def transform_identity(dtype: DType = float32) -> Value:
    rotation = quat_identity(dtype)
    return join(composite("transformation", (7,), dtype), [rotation.like(0)] * 3 + [rotation])


@builtin
def transform_get_translation(xform: Value) -> Value:
    require("transform_get_translation", ["transformation"], FLOATS, xform)
    return make_vector(*xform.parts[:3])


@builtin
def transform_get_rotation(xform: Value) -> Value:
    require("transform_get_rotation", ["transformation"], FLOATS, xform)
    return join(_quaternion_like(xform), xform.parts[3:])


@assigning_builtin
def transform_set_translation(xform: Value, p: Value) -> Assigning:
    require("transform_set_translation", ["vector"], FLOATS, transform_get_translation(xform), p)
    return Assigning(None, {0: join(xform.type, [p, *xform.parts[3:]])})


@assigning_builtin
def transform_set_rotation(xform: Value, q: Value) -> Assigning:
    require("transform_set_rotation", ["quaternion"], FLOATS, transform_get_rotation(xform), q)
    return Assigning(None, {0: join(xform.type, [*xform.parts[:3], q])})


@builtin
def transform_multiply(a: Value, b: Value) -> Value:
    require("transform_multiply", ["transformation"], FLOATS, a, b)
    return multiply(a, b)


@builtin
def transform_inverse(xform: Value) -> Value:
    return library("transform_inverse", [xform.type], xform)[0]


def _transformed(name: str, by: Value, vector: Value, last: int) -> Value:
    if by.type._shape_ == (4, 4) and vector.type._shape_ == (3,):
        return make_vector(*multiply(by, make_vector(*vector.parts, vector.like(last))).parts[:3])
    return library(name, [vector.type], by, vector)[0]


@builtin
def transform_point(xform: Value, point: Value) -> Value:
    return _transformed("transform_point", xform, point, 1)


@builtin
def transform_vector(xform: Value, vec: Value) -> Value:
    return _transformed("transform_vector", xform, vec, 0)


@builtin
def transform_to_matrix(xform: Value) -> Value:
    turn, shift = rows(quat_to_matrix(transform_get_rotation(xform))), xform.parts
    entries = [entry for row, last in zip(turn, shift, strict=False) for entry in (*row, last)]
    return join(matrix_of(4, 4, xform.scalar), entries + [xform.like(x) for x in (0, 0, 0, 1)])


@builtin
def transform_from_matrix(mat: Value) -> Value:
    if mat.type._shape_ != (4, 4):
        refuse("transform_from_matrix", mat)
    return join(composite("transformation", (7,), mat.scalar), [*mat.parts[3:12:4], quat_from_matrix(mat)])
