"""The functions of vectors and matrices."""

from __future__ import annotations

from .._language.functions import builtin
from .._language.values import Value, constant, join
from .._scalars import FLOATS, NUMBERS, uint32
from .checks import library, make_vector, matrix_of, refuse, require
from .construct import matrix_from_rows
from .operators import rows, total

VECTOR, MATRIX, WITH_LENGTH = ("vector",), ("matrix",), ("vector", "quaternion")


def _require_square(name: str, a: Value) -> None:
    if a.kind != "matrix" or len(set(a.type._shape_)) != 1:
        refuse(name, a)


def _require_length(name: str, length: int, *vectors: Value) -> None:
    require(name, VECTOR, NUMBERS, *vectors)
    if len(vectors[0]) != length:
        refuse(name, *vectors)


@builtin
def dot(a: Value, b: Value) -> Value:
    require("dot", WITH_LENGTH, NUMBERS, a, b)
    return total((a * b).parts)


@builtin
def ddot(a: Value, b: Value) -> Value:
    require("ddot", MATRIX, NUMBERS, a, b)
    return total((a * b).parts)


@builtin
def cw_mul(a: Value, b: Value) -> Value:
    require("cw_mul", VECTOR + MATRIX, NUMBERS, a, b)
    return a * b


@builtin
def cw_div(a: Value, b: Value) -> Value:
    require("cw_div", VECTOR + MATRIX, NUMBERS, a, b)
    return a / b


@builtin
def cross(a: Value, b: Value) -> Value:
    _require_length("cross", 3, a, b)
    p, q = a.parts, b.parts
    return make_vector(*(p[i - 2] * q[i - 1] - p[i - 1] * q[i - 2] for i in range(3)))


@builtin
def skew(vec: Value) -> Value:
    _require_length("skew", 3, vec)
    (x, y, z), nought = vec.parts, vec.like(0)
    return join(matrix_of(3, 3, vec.scalar), [nought, -z, y, z, nought, -x, -y, x, nought])


@builtin
def outer(a: Value, b: Value) -> Value:
    if (a.kind, b.kind) != VECTOR * 2 or a.scalar is not b.scalar:
        refuse("outer", a, b)
    return join(matrix_of(len(a), len(b), a.scalar), (x * b for x in a.parts))


@builtin
def length_sq(a: Value) -> Value:
    return dot(a, a)


@builtin
def length(a: Value) -> Value:
    require("length", WITH_LENGTH, FLOATS, a)
    return dot(a, a).unary("Sqrt")


@builtin
def normalize(a: Value) -> Value:
    """A vector of length zero stays so, and such a quaternion becomes the identity."""
    size = length(a)
    nothing = join(a.type, (a.like(a.kind == "quaternion" and axis == 3) for axis in range(len(a))))
    return size.gt(0).choose(a / size, nothing)


@builtin
def norm_l1(v: Value) -> Value:
    require("norm_l1", VECTOR, NUMBERS, v)
    return total(v.unary("Abs").parts)


@builtin
def norm_l2(v: Value) -> Value:
    return length(v)


def _threshold(name: str, v: Value, delta: Value | None) -> Value:
    require(name, WITH_LENGTH, FLOATS, v)
    if delta is not None and delta.type is not v.scalar:
        refuse(name, v, delta)
    return v.like(1) if delta is None else delta


@builtin
def norm_huber(v: Value, delta: Value | None = None) -> Value:
    """Half the square of the length up to `delta`, which is 1 unless given, and a straight line from there."""
    delta, square = _threshold("norm_huber", v, delta), dot(v, v)
    return square.le(delta * delta).choose(square / 2, (length(v) - delta / 2) * delta)


@builtin
def norm_pseudo_huber(v: Value, delta: Value | None = None) -> Value:
    """The length that `v` would have with `delta` as one more component."""
    delta = _threshold("norm_pseudo_huber", v, delta)
    return (dot(v, v) + delta * delta).unary("Sqrt")


@builtin
def smooth_normalize(v: Value, delta: Value | None = None) -> Value:
    return v / norm_pseudo_huber(v, _threshold("smooth_normalize", v, delta))


def _first_best(name: str, a: Value, comparison: str) -> Value:
    require(name, VECTOR, NUMBERS, a)
    best, index = a.parts[0], constant(0, uint32)
    for position, part in enumerate(a.parts[1:], 1):
        is_better = getattr(part, comparison)(best)
        best, index = is_better.choose(part, best), is_better.choose(index.like(position), index)
    return index


@builtin
def argmin(a: Value) -> Value:
    return _first_best("argmin", a, "lt")


@builtin
def argmax(a: Value) -> Value:
    return _first_best("argmax", a, "gt")


@builtin
def transpose(a: Value) -> Value:
    require("transpose", MATRIX, a.type._leaves_, a)
    return matrix_from_rows(*(make_vector(*column) for column in zip(*rows(a), strict=True)))


@builtin
def matrix_from_cols(*args: Value) -> Value:
    return transpose(matrix_from_rows(*args))


@builtin
def get_diag(mat: Value) -> Value:
    _require_square("get_diag", mat)
    return make_vector(*mat.parts[:: len(mat) + 1])


@builtin
def diag(vec: Value) -> Value:
    require("diag", VECTOR, NUMBERS, vec)
    entries = (
        part if row == column else vec.like(0) for row, part in enumerate(vec.parts) for column in range(len(vec))
    )
    return join(matrix_of(len(vec), len(vec), vec.scalar), entries)


@builtin
def trace(a: Value) -> Value:
    return total(get_diag(a).parts)


@builtin
def determinant(a: Value) -> Value:
    _require_square("determinant", a)
    return library("determinant", [a.scalar], a)[0]


@builtin
def inverse(a: Value) -> Value:
    """A singular matrix gives zeros."""
    return library("inverse", [a.type], a)[0]


@builtin
def inverse_approx(a: Value) -> Value:
    """As exact as `inverse`."""
    return inverse(a)
