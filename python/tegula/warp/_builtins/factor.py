"""Factorisations of small matrices. Each returns its factors, or assigns them to its other arguments."""

from __future__ import annotations

from .._language.functions import AFTER_FIRST, assigning_builtin
from .._language.rules import with_rule
from .._language.values import Value, join
from .._scalars import float64
from .checks import library, make_vector, vector_of
from .construct import identity, matrix_from_rows
from .forms import MAT22, MAT33, deliver, require_forms
from .operators import multiply, rows, total
from .scalar import atan2, max_, sign
from .vector import get_diag, length, matrix_from_cols, transpose


def _polar(x: Value, y: Value) -> tuple[Value, Value]:
    """The radius takes no squares, which could overflow."""
    angle = atan2(y, x)
    return x * angle.unary("Cos") + y * angle.unary("Sin"), angle


@assigning_builtin(AFTER_FIRST)
def svd2(A: Value, U: Value | None = None, sigma: Value | None = None, V: Value | None = None) -> object:
    """`sigma` descends and is not negative. `U` is a rotation, and `V` is a reflection if `A` is one."""
    require_forms("svd2", [MAT22], A)
    # The matrix is the sum of a scaled rotation and a scaled reflection.
    a, b, c, d = (A / 2).parts
    (even, turn), (odd, mirror) = _polar(a + d, c - b), _polar(a - d, c + b)

    def basis(angle: Value, hand: Value) -> Value:
        cos, sin = angle.unary("Cos"), angle.unary("Sin")
        return join(A.type, [cos, -sin * hand, sin, cos * hand])

    left, right = basis((mirror + turn) / 2, A.like(1)), basis((mirror - turn) / 2, sign(even - odd))
    return deliver("svd2", A, [left, make_vector(even + odd, (even - odd).unary("Abs")), right], U, sigma, V)


def _svd3(A: Value) -> list[Value]:
    def factors() -> list[Value]:
        return library("svd3", [A.type, vector_of(3, A.scalar), A.type], A)

    return with_rule([A], factors, lambda adjoints: [_svd3_gradient(factors(), adjoints)])


def _svd3_gradient(factors: list[Value], adjoints: list[Value]) -> Value:
    """Turning two vectors of U and of V together divides by the gap of their values, and apart by the sum.

    Where that is about zero, the turn is arbitrary. Leaving it out gives the right gradient for any result that does
    not depend on it, such as the rotation `U * transpose(V)`.
    """
    (U, sigma, V), (of_U, of_sigma, of_V) = factors, adjoints
    left, right = (multiply(transpose(own), adjoint) for own, adjoint in ((U, of_U), (V, of_V)))
    left, right = (own - transpose(own) for own in (left, right))
    values, least = sigma.parts, sigma.parts[0] * (1e-9 if sigma.scalar is float64 else 1e-4)

    def over(term: Value, divisor: Value) -> Value:
        return divisor.unary("Abs").gt(least).choose(term / (divisor * 2), 0)

    def element(i: int, j: int) -> Value:
        a, b = left.parts[3 * i + j], right.parts[3 * i + j]
        return of_sigma.parts[i] if i == j else over(a + b, values[j] - values[i]) + over(a - b, values[j] + values[i])

    inner = join(U.type, (element(i, j) for i in range(3) for j in range(3)))
    return multiply(U, multiply(inner, transpose(V)))


@assigning_builtin(AFTER_FIRST)
def svd3(A: Value, U: Value | None = None, sigma: Value | None = None, V: Value | None = None) -> object:
    """`U` and `V` are rotations, so the last of `sigma` has the sign of the determinant."""
    require_forms("svd3", [MAT33], A)
    return deliver("svd3", A, _svd3(A), U, sigma, V)


@assigning_builtin(AFTER_FIRST)
def qr3(A: Value, Q: Value | None = None, R: Value | None = None) -> object:
    """By Givens rotations. `Q` is a rotation, so only the last of the diagonal of `R` can be negative."""
    require_forms("qr3", [MAT33], A)
    # What turns the left half into R turns the right half into the transpose of Q.
    both = [make_vector(*left, *right) for left, right in zip(rows(A), rows(identity(3, A.scalar)), strict=True)]
    for top, low in (0, 1), (0, 2), (1, 2):
        pair = make_vector(both[top].parts[top], both[low].parts[top])
        size = Value.max(*pair.unary("Abs").parts)
        cos, sin = size.eq(0).choose(make_vector(A.like(1), A.like(0)), pair / size / length(pair / size)).parts
        both[top], both[low] = cos * both[top] + sin * both[low], cos * both[low] - sin * both[top]
    upper = matrix_from_rows(*(make_vector(*[A.like(0)] * n, *row.parts[n:3]) for n, row in enumerate(both)))
    return deliver("qr3", A, [matrix_from_cols(*(make_vector(*row.parts[3:]) for row in both)), upper], Q, R)


@assigning_builtin(AFTER_FIRST)
def eig3(A: Value, Q: Value | None = None, d: Value | None = None) -> object:
    """Of a symmetric matrix. The columns of the rotation `Q` are its eigenvectors, and `d` descends."""
    require_forms("eig3", [MAT33], A)
    # Once a shift has left no eigenvalue negative, the singular vectors are eigenvectors.
    bound = make_vector(*map(total, rows(A.unary("Abs"))))
    vectors = _svd3(A + identity(3, A.scalar) * max_(bound))[2]
    return deliver("eig3", A, [vectors, get_diag(multiply(transpose(vectors), multiply(A, vectors)))], Q, d)
