"""A mesh's closest point and first hit, and what lies on its faces."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from .._language.arrays import ArrayView
from .._language.functions import Assigning, assigning_builtin, builtin
from .._language.trees import MESH, VEC3, array_of, field, library_query, record_type, with_tree
from .._language.values import Value, as_index, check_index, constant, join, when, zero
from .._language.variables import Variable
from .._scalars import bool as boolean
from .._scalars import float32, int32
from .bvh import SEARCH, restricted, typed
from .checks import refuse
from .vector import cross, dot, normalize

#: Rust's `MeshPoint` and `MeshHit`.
_POINT = record_type("Point", face=int32, u=float32, v=float32, position=VEC3)
_HIT = record_type("Hit", face=int32, u=float32, v=float32, position=VEC3, t=float32, normal=VEC3)

MeshQueryPoint = record_type("MeshQueryPoint", result=boolean, sign=float32, face=int32, u=float32, v=float32)
MeshQueryRay = record_type(
    "MeshQueryRay", result=boolean, sign=float32, face=int32, t=float32, u=float32, v=float32, normal=VEC3
)


def _given_that(condition: Value, dtype: Any, body: Callable[[], Value]) -> Value:
    """Zero unless the condition holds."""
    result = Variable.holding("a result", zero(dtype))
    when(condition, lambda: result.set(body()))
    own: Value = result.get()
    return own


def _sign(is_negative: Value) -> Value:
    return is_negative.choose(constant(-1, float32), 1)


def _delivered(name: str, query: Value, first: int, fields: str, outputs: Sequence[Value]) -> Value | Assigning:
    """With arguments for its fields, from the position `first` on, those change only if it found something."""
    if not outputs:
        return query
    found, results = field(query, "result"), [field(query, own) for own in fields.split()]
    typed(name, tuple(result.type for result in results), *outputs)
    return Assigning(found, dict(enumerate(map(found.choose, results, outputs), first)))


def _closest(name: str, id: Value, point: Value, max_dist: Value, is_inside: Callable[..., Value] | None) -> Value:
    """`is_inside` takes the mesh, and the closest point on it."""
    typed(name, (VEC3, float32), point, max_dist)

    def search(mesh: Value) -> Value:
        closest = library_query("closest_point", mesh, _POINT, point, max_dist)
        found, sign = field(closest, "face").ge(0), zero(float32)
        if is_inside is not None:
            sign = _given_that(found, float32, lambda: _sign(is_inside(mesh, closest)))
        return join(MeshQueryPoint, [found, sign, field(closest, "face").max(0), *closest.parts[1:3]])

    return with_tree(id, MESH, search)


@assigning_builtin(slice(3, None))
def mesh_query_point(id: Value, point: Value, max_dist: Value, *outputs: Value) -> Value | Assigning:
    name = "mesh_query_point"
    query = _closest(name, id, point, max_dist, lambda mesh, _: library_query("encloses", mesh, boolean, point))
    return _delivered(name, query, 3, "sign face u v", outputs)


@assigning_builtin(slice(3, None))
def mesh_query_point_no_sign(id: Value, point: Value, max_dist: Value, *outputs: Value) -> Value | Assigning:
    name = "mesh_query_point_no_sign"
    return _delivered(name, _closest(name, id, point, max_dist, None), 3, "face u v", outputs)


@assigning_builtin(slice(3, 7))
def mesh_query_point_sign_normal(
    id: Value, point: Value, max_dist: Value, *outputs: Value, epsilon: Any = 1e-3
) -> Value | Assigning:
    """`epsilon`, which may also be the last of `outputs`, has no effect."""
    name = "mesh_query_point_sign_normal"
    outputs = outputs[:-1] if len(outputs) in (1, 5) else outputs

    def is_inside(mesh: Value, closest: Value) -> Value:
        normal = library_query("pseudonormal", mesh, VEC3, closest)
        return dot(normal, point - field(closest, "position")).lt(0)

    return _delivered(name, _closest(name, id, point, max_dist, is_inside), 3, "sign face u v", outputs)


def _first_hit(name: str, id: Value, start: Value, dir: Value, max_t: Value, root: Any) -> Value:
    ray = typed(name, (VEC3, VEC3, float32), start, dir, max_t)

    def search(mesh: Value) -> Value:
        faces = restricted(mesh, library_query("query_ray", mesh, SEARCH, *ray), root)
        return library_query("first_hit", mesh, _HIT, faces)

    hit = with_tree(id, MESH, search)
    face, t, u, v, normal = (field(hit, own) for own in ("face", "t", "u", "v", "normal"))
    sign = face.ge(0).choose(_sign(dot(normal, dir).gt(0)), 0)
    return join(MeshQueryRay, [face.ge(0), sign, face.max(0), t, u, v, normal])


@assigning_builtin(slice(4, 10))
def mesh_query_ray(
    id: Value, start: Value, dir: Value, max_t: Value, *outputs: Value, root: Any = -1
) -> Value | Assigning:
    if len(outputs) in (1, 7):
        outputs, root = outputs[:-1], outputs[-1]
    hit = _first_hit("mesh_query_ray", id, start, dir, max_t, root)
    return _delivered("mesh_query_ray", hit, 4, "t u v sign normal face", outputs)


@builtin
def mesh_query_ray_anyhit(id: Value, start: Value, dir: Value, max_t: Value, root: Any = -1) -> Value:
    return field(_first_hit("mesh_query_ray_anyhit", id, start, dir, max_t, root), "result")


def _entry(view: ArrayView, index: Value) -> Value:
    """A negative index does not count from the end."""
    check_index([index], view.shape)
    return view.element([index.natural()]).read()


def _at_corner(mesh: Value, name: str, corner: Value) -> Value:
    view = array_of(mesh, name)

    def read() -> Value:
        return _entry(view, _entry(array_of(mesh, "indices"), corner))

    return _given_that(view.shape[0].gt(0), VEC3, read) if name == "velocities" else read()


def _at_corners(id: Value, name: str, face: Value) -> tuple[Value, ...]:
    def read(mesh: Value) -> tuple[Value, ...]:
        check_index([number := as_index(face)], [array_of(mesh, "indices").shape[0] / 3])
        return tuple(_at_corner(mesh, name, 3 * number + corner) for corner in range(3))

    return with_tree(id, MESH, read)


def _interpolated(name: str, id: Value, face: Value, bary_u: Value, bary_v: Value) -> Value:
    if (bary_u.type, bary_v.type) != (float32, float32):
        refuse("point on a face", bary_u, bary_v)
    a, b, c = _at_corners(id, name, face)
    return a * bary_u + b * bary_v + c * (1 - bary_u - bary_v)


@builtin
def mesh_eval_position(id: Value, face: Value, bary_u: Value, bary_v: Value) -> Value:
    return _interpolated("points", id, face, bary_u, bary_v)


@builtin
def mesh_eval_velocity(id: Value, face: Value, bary_u: Value, bary_v: Value) -> Value:
    return _interpolated("velocities", id, face, bary_u, bary_v)


@builtin
def mesh_eval_face_normal(id: Value, face: Value) -> Value:
    a, b, c = _at_corners(id, "points", face)
    return normalize(cross(b - a, c - a))


@builtin
def mesh_get_point(id: Value, index: Value) -> Value:
    return with_tree(id, MESH, lambda mesh: _at_corner(mesh, "points", as_index(index)))


@builtin
def mesh_get_velocity(id: Value, index: Value) -> Value:
    return with_tree(id, MESH, lambda mesh: _at_corner(mesh, "velocities", as_index(index)))


@builtin
def mesh_get_index(id: Value, index: Value) -> Value:
    return with_tree(id, MESH, lambda mesh: _entry(array_of(mesh, "indices"), as_index(index)))


@builtin
def mesh_get(id: Value) -> Value:
    """A struct with the mesh's `points`, `indices` and `velocities`."""
    names = ("points", "indices", "velocities")
    return Value(MESH, id.regs, {(own,): with_tree(id, MESH, functools.partial(array_of, name=own)) for own in names})
