"""Products, factorisations, triangular systems and the FFT."""

from __future__ import annotations

from typing import Any

from ..._native import Builder
from .._errors import WarpCodegenTypeError, WarpCodegenValueError
from .._language.functions import builtin
from .._language.tiles import Tile, apply, declare, generate
from .._language.values import Value, as_value, constant, describe, effect, unflatten
from .._scalars import FLOATS, float32, float64, int32
from .checks import refuse, vector_of
from .operators import add, multiply
from .tile_views import tile_transpose


@builtin
def tile_axpy(alpha: Value, src: Tile, dest: Tile) -> None:
    if src.type != dest.type or alpha.kind != "scalar":
        refuse("tile_axpy", alpha, src, dest)
    if dest.repeats():
        dest.accumulate(apply(multiply, alpha, src))
    else:
        dest.assign(apply(lambda x, y: add(y, multiply(alpha, x)), src, dest))


@builtin
def tile_diag_add(a: Tile, d: Tile) -> Tile:
    if a.shape != d.shape * 2 or len(d.shape) != 1 or a.dtype is not d.dtype:
        refuse("tile_diag_add", a, d)

    def element(number: Value, own: Value) -> Value:
        row, column = unflatten(number, a.shape)
        return row.eq(column).choose(add(own, d.at(d.position([row]))), own)

    return generate(a.shape, element, a)


def _factor(given: Any, dtype: Any) -> Value:
    if (value := as_value(given)).kind != "scalar":
        raise WarpCodegenTypeError(f"`alpha` and `beta` must be numbers, not {describe(value)}")
    return constant(given, dtype) if type(given) in (int, float) else value.cast(dtype)


@builtin
def tile_matmul(
    a: Tile, b: Tile, out: Any = None, alpha: Any = 1.0, beta: Any = 1.0, precision: str = "default"
) -> Tile | None:
    """Sums are at least as precise as `float32`, and `precision` never makes them less so."""
    if out is not None and not isinstance(out, Tile):
        out, alpha = None, out
    tiles = [a, b] if out is None else [a, b, out]
    if any(len(own.shape) != 2 or own.dtype not in FLOATS for own in tiles) or a.shape[1] != b.shape[0]:
        refuse("tile_matmul", *tiles)
    shape = a.shape[0], b.shape[1]
    if out is not None and out.shape != shape:
        refuse("tile_matmul", *tiles)
    if precision not in ("default", "tf32"):
        raise WarpCodegenValueError(f'`precision` is "default" or "tf32", not {precision!r}')
    result: Any = a.dtype if out is None else out.dtype
    wide = float64 if result is float64 else float32
    scale, kept = _factor(alpha, wide), _factor(0 if out is None else beta, wide)
    adds_in_place = out is not None and out.regs is out.storage.regs and out.storage not in (a.storage, b.storage)
    is_direct = scale.known() == 1 and (out is None or adds_in_place and kept.known() == 1)
    sums = out if out is not None and is_direct else Tile.zeros(result if is_direct else wide, shape)
    effect(("Matmul",), (*sums.writable(), *a.regs, *b.regs))
    if out is None:
        return sums if is_direct else apply(lambda x: (x * scale).cast(result), sums)
    if not is_direct:
        out.assign(
            apply(
                lambda x, old: kept.eq(0).choose(x * scale, x * scale + old.cast(wide) * kept).cast(result), sums, out
            )
        )
    return None


def _require_square(name: str, a: Tile) -> None:
    if a.dtype not in (float32, float64) or a.shape != a.shape[:1] * 2:
        raise WarpCodegenTypeError(f"wp.{name} needs a square tile of float32 or float64, not {describe(a)}")


def _as_lower(a: Tile, fill_mode: str) -> Tile:
    """A view whose lower triangle is the one that `fill_mode` names."""
    if fill_mode not in ("lower", "upper"):
        raise WarpCodegenValueError(f'`fill_mode` is "lower" or "upper", not {fill_mode!r}')
    return a if fill_mode == "lower" else tile_transpose(a)


def _from_lower(a: Tile, fill_mode: str) -> Tile:
    return a if fill_mode == "lower" else tile_transpose(a).copy()


@builtin
def tile_cholesky(A: Tile, fill_mode: str = "lower") -> Tile:
    _require_square("tile_cholesky", A)
    return _from_lower(Tile.made_by(("Cholesky",), [_as_lower(A, fill_mode).regs], A.dtype, A.shape), fill_mode)


@builtin
def tile_cholesky_inplace(A: Tile, fill_mode: str = "lower", zero_opposite: bool = True) -> None:
    def element(number: Value, new: Value, old: Value) -> Value:
        row, column = unflatten(number, A.shape)
        return (row.ge(column) if fill_mode == "lower" else row.le(column)).choose(new, old)

    factor = tile_cholesky(A, fill_mode)
    A.assign(factor if zero_opposite else generate(A.shape, element, factor, A))


def _solve(name: str, matrix: Tile, y: Tile, triangle: str, is_transposed: bool = False) -> Tile:
    _require_square(name, matrix)
    if y.dtype is not matrix.dtype or len(y.shape) > 2 or len(y) != len(matrix):
        refuse(name, matrix, y)
    # A transposed view is solved from its source, which needs no copy.
    if not matrix.is_whole() and (source := tile_transpose(matrix)).is_whole():
        matrix, triangle, is_transposed = source, "Upper" if triangle == "Lower" else "Lower", not is_transposed
    return Tile.made_by(("Solve", triangle, is_transposed), [(*matrix.regs, *y.regs)], y.dtype, y.shape)


@builtin
def tile_lower_solve(L: Tile, y: Tile) -> Tile:
    return _solve("tile_lower_solve", L, y, "Lower")


@builtin
def tile_upper_solve(U: Tile, z: Tile) -> Tile:
    return _solve("tile_upper_solve", U, z, "Upper")


@builtin
def tile_cholesky_solve(L: Tile, y: Tile, fill_mode: str = "lower") -> Tile:
    _require_square(name := "tile_cholesky_solve", L)
    lower = _as_lower(L, fill_mode)
    return _solve(name, lower, _solve(name, lower, y, "Lower"), "Lower", is_transposed=True)


@builtin
def tile_lower_solve_inplace(L: Tile, y: Tile) -> None:
    y.assign(tile_lower_solve(L, y))


@builtin
def tile_upper_solve_inplace(U: Tile, z: Tile) -> None:
    z.assign(tile_upper_solve(U, z))


@builtin
def tile_cholesky_solve_inplace(L: Tile, y: Tile, fill_mode: str = "lower") -> None:
    y.assign(tile_cholesky_solve(L, y, fill_mode))


def _pivoted(op: str, a: Tile) -> tuple[Tile, Tile, Tile]:
    factors, pivots = (Tile.over(*form, declare(*form)) for form in ((a.dtype, a.shape), (int32, a.shape[:1])))
    info = Value(int32, [Builder.declare("int32", ())])
    Builder.push((op,), a.regs, (), (*factors.regs, *pivots.regs, info.reg))
    return factors, pivots, generate((1,), lambda _: info)


@builtin
def tile_lu(A: Tile) -> tuple[Tile, Tile, Tile]:
    _require_square("tile_lu", A)
    return _pivoted("Lu", A)


@builtin
def tile_ldlt(A: Tile, fill_mode: str = "lower") -> tuple[Tile, Tile, Tile]:
    _require_square("tile_ldlt", A)
    factors, pivots, info = _pivoted("Ldlt", _as_lower(A, fill_mode))
    return _from_lower(factors, fill_mode), pivots, info


def _transform(name: str, inout: Tile, is_inverse: bool) -> None:
    if inout.dtype not in (vector_of(2, float32), vector_of(2, float64)):
        raise WarpCodegenTypeError(f"wp.{name} needs a tile of vec2f or vec2d, not {describe(inout)}")
    result = Tile.over(inout.dtype, inout.shape, declare(inout.dtype, inout.shape))
    Builder.push(("Fft", is_inverse), inout.regs, (), result.regs)
    inout.assign(result)


@builtin
def tile_fft(inout: Tile) -> None:
    """In place along the last axis, of any length, and unscaled."""
    _transform("tile_fft", inout, False)


@builtin
def tile_ifft(inout: Tile) -> None:
    """Unscaled too, so that both together multiply by the length."""
    _transform("tile_ifft", inout, True)
