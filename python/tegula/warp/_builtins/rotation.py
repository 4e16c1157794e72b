"""The functions of quaternions and transforms."""

from __future__ import annotations

from .._composites import quaternion, transformation
from .._language.functions import AFTER_FIRST, FIRST, Assigning, assigning_builtin, builtin
from .._language.values import Value, constant, join
from .._scalars import FLOATS, float32
from .checks import DType, library, make_vector, matrix_of, refuse, require, vector_of
from .forms import MAT44, QUAT, VEC3, deliver, one_of, require_forms
from .operators import multiply, rows
from .scalar import atan2
from .vector import cross, dot, length, matrix_from_cols, normalize


def _quaternion_like(value: Value) -> DType:
    return quaternion(value.type._leaves_[0])


@builtin
def quat_identity(dtype: DType = float32) -> Value:
    if dtype not in FLOATS:
        refuse("identity rotation", dtype)
    return join(quaternion(dtype), (constant(x, dtype._wp_scalar_type_) for x in (0, 0, 0, 1)))


@builtin
def quat_from_axis_angle(axis: Value, angle: Value) -> Value:
    return library("quat_from_axis_angle", [_quaternion_like(angle)], axis, angle)[0]


@assigning_builtin(AFTER_FIRST)
def quat_to_axis_angle(quat: Value, axis: Value | None = None, angle: Value | None = None) -> object:
    require("quat_to_axis_angle", ["quaternion"], FLOATS, quat)
    results = library("quat_to_axis_angle", [vector_of(3, quat.scalar), quat.scalar], quat)
    return deliver("quat_to_axis_angle", quat, results, axis, angle)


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
def quat_between_vectors(a: Value, b: Value) -> Value:
    """The shortest turn from the direction of `a` to that of `b`."""
    require_forms("quat_between_vectors", [VEC3, VEC3], a, b)
    a, b = normalize(a), normalize(b)
    return normalize(join(_quaternion_like(a), [cross(a, b), 1 + dot(a, b)]))


def _along(name: str, axis: Value, q: Value) -> Value:
    require_forms(name, [VEC3, QUAT], axis, q)
    return dot(axis, make_vector(*q.parts[:3]))


@builtin
def quat_twist(axis: Value, q: Value) -> Value:
    """The part of a rotation that is about a unit `axis`."""
    return normalize(join(q.type, [_along("quat_twist", axis, q) * axis, q.parts[3]]))


@builtin
def quat_twist_angle(axis: Value, q: Value) -> Value:
    return 2 * atan2(_along("quat_twist_angle", axis, q).unary("Abs"), q.parts[3])


@builtin
def quat_twist_angle_signed(axis: Value, q: Value) -> Value:
    return 2 * atan2(_along("quat_twist_angle_signed", axis, q), q.parts[3])


@builtin
def transform_identity(dtype: DType = float32) -> Value:
    rotation = quat_identity(dtype)
    return join(transformation(dtype), [rotation.like(0)] * 3 + [rotation])


@builtin
def transform_get_translation(xform: Value) -> Value:
    require("transform_get_translation", ["transformation"], FLOATS, xform)
    return make_vector(*xform.parts[:3])


@builtin
def transform_get_rotation(xform: Value) -> Value:
    require("transform_get_rotation", ["transformation"], FLOATS, xform)
    return join(_quaternion_like(xform), xform.parts[3:])


@assigning_builtin(FIRST)
def transform_set_translation(xform: Value, p: Value) -> Assigning:
    require("transform_set_translation", ["vector"], FLOATS, transform_get_translation(xform), p)
    return Assigning(None, {0: join(xform.type, [p, *xform.parts[3:]])})


@assigning_builtin(FIRST)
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
    if by.kind != "matrix":
        return library(name, [vector.type], by, vector)[0]
    require_forms(name, [MAT44, VEC3], by, vector)
    return make_vector(*multiply(by, make_vector(*vector.parts, vector.like(last))).parts[:3])


@builtin
def transform_point(xform: Value | None = None, point: Value | None = None, *, mat: Value | None = None) -> Value:
    name = "transform_point"
    return _transformed(name, one_of(name, xform=xform, mat=mat), one_of(name, point=point), 1)


@builtin
def transform_vector(xform: Value | None = None, vec: Value | None = None, *, mat: Value | None = None) -> Value:
    name = "transform_vector"
    return _transformed(name, one_of(name, xform=xform, mat=mat), one_of(name, vec=vec), 0)


@builtin
def transform_compose(position: Value, rotation: Value, scale: Value) -> Value:
    """The 4x4 matrix that scales, then turns, then moves."""
    require_forms("transform_compose", [VEC3, QUAT, VEC3], position, rotation, scale)
    turn = [make_vector(*row) * scale for row in rows(quat_to_matrix(rotation))]
    entries = [entry for pair in zip(turn, position.parts, strict=True) for entry in pair]
    return join(matrix_of(4, 4, scale.scalar), entries + [scale.like(x) for x in (0, 0, 0, 1)])


@builtin
def transform_decompose(m: Value) -> tuple[Value, Value, Value]:
    """The position, the rotation and the scale, which is never negative."""
    require_forms("transform_decompose", [MAT44], m)
    *axes, position = (make_vector(*column) for column in zip(*rows(m)[:3], strict=True))
    return position, quat_from_matrix(matrix_from_cols(*map(normalize, axes))), make_vector(*map(length, axes))


@builtin
def transform_to_matrix(xform: Value) -> Value:
    position = transform_get_translation(xform)
    return transform_compose(position, transform_get_rotation(xform), make_vector(*[xform.like(1)] * 3))


@builtin
def transform_from_matrix(mat: Value) -> Value:
    require_forms("transform_from_matrix", [MAT44], mat)
    return join(transformation(mat.scalar), [*mat.parts[3:12:4], quat_from_matrix(mat)])
