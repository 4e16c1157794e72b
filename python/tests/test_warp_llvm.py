"""Whatever the LLVM back end writes out for itself must give the executor's bits."""

import itertools
from typing import Any

import numpy as np
import pytest
from kernels import define, run

import tegula.warp as wp

INTEGERS = [wp.int8, wp.uint8, wp.int16, wp.uint16, wp.int32, wp.uint32, wp.int64, wp.uint64]
FLOATS = [wp.float16, wp.bfloat16, wp.float32, wp.float64]
FOR_ALL = "x + y; x - y; x * y; x / y; x // y; x % y; -x; abs(x); min(x, y); max(x, y); T(x < y); T(x != y); T(x >= y)"
FOR_INTEGERS = "x & y; x | y; x ^ y; ~x; x << y; x >> y; x / T(7); x % T(-1)"
FOR_FLOATS = "x ** y; wp.atan2(x, y); " + "; ".join(
    f"wp.{name}(x)" for name in "exp log sqrt sin cos tanh floor ceil round rint trunc erf".split()
)


@pytest.fixture
def compare(monkeypatch):
    """Runs `main` both ways. Its last operand has a row for each label."""

    def compare(source, labels, dim, *operands, block_dim=None, **names):
        results = []
        for jit in (False, True):
            monkeypatch.setattr(wp.config, "jit", jit)
            with wp.ScopedDevice("cpu"):
                kernel = define(source, **names)["main"]
                results.append(run(kernel, dim, *operands, block_dim=block_dim)[-1])
            assert [variant.program.has_machine_code() for variant in kernel.variants.values()] == [jit]
        for label, *pair in zip(labels, *results, strict=True):
            # Only the payload of a NaN may differ.
            on_executor, compiled = (np.where(x != x, np.zeros_like(x), x).view(f"u{x.itemsize}") for x in pair)
            np.testing.assert_array_equal(pair[0] != pair[0], pair[1] != pair[1], err_msg=label)
            np.testing.assert_array_equal(compiled, on_executor, err_msg=label)
        return results[0]

    return compare


def name_of(thing):
    return getattr(thing, "__name__", None)


def noise(dtype, *shape):
    values = np.random.default_rng(0).normal(1, 1 if dtype in FLOATS else 100, shape)
    return values.astype(np.int64 if dtype in INTEGERS else float).astype(wp.dtype_to_numpy(dtype))


def awkward(dtype):
    if dtype in FLOATS:
        edges = [0, -0.0, 0.5, -1, 1.5, 2.5, 255.5, 2**31, -(2**31), 2**63, 1e-40, 1e30, -103, 88.5]
        values = np.array([*edges, np.inf, -np.inf, np.nan, *np.random.default_rng(0).normal(0, 30, 21)])
    else:
        limits = np.iinfo(wp.dtype_to_numpy(dtype))
        edges = [0, 1, -1, 2, 7, -7, 31, 33, 100, 2**24 + 1, 2**53 + 1, limits.min, limits.max]
        values = np.array([dtype(x) for x in edges], dtype=object)
    with np.errstate(over="ignore"):
        return values.astype(wp.dtype_to_numpy(dtype))


@pytest.mark.parametrize("dtype", INTEGERS + FLOATS, ids=name_of)
def test_operators_and_casts(compare, dtype):
    formulas = f"{FOR_ALL}; {FOR_FLOATS if dtype in FLOATS else FOR_INTEGERS}".split("; ")
    formulas += [f"T(wp.{other.__name__}(x))" for other in [*INTEGERS, *FLOATS, wp.bool]]
    source = "@wp.kernel\ndef main(values: wp.array[T], out: wp.array3d[T]):\n"
    source += "    i, j = wp.tid()\n    x, y = values[i], values[j]\n"
    source += "".join(f"    out[{row}, i, j] = {formula}\n" for row, formula in enumerate(formulas))
    values = awkward(dtype)
    out = np.zeros((len(formulas), *values.shape * 2), values.dtype)
    compare(source, formulas, [len(values)] * 2, values, out, T=dtype)


def test_elementary_functions_over_all_magnitudes(compare):
    names = ["exp", "log", "sin", "cos"]
    source = "@wp.kernel\ndef main(x: wp.array[float], out: wp.array2d[float]):\n    i = wp.tid()\n"
    source += "".join(f"    out[{row}, i] = wp.{name}(x[i])\n" for row, name in enumerate(names))
    x = np.arange(0, 2**32, 65_521, dtype=np.uint32).view(np.float32)
    compare(source, names, len(x), x, np.zeros((len(names), len(x)), np.float32))


def tile_kernel(results):
    """Each result is an expression of `x`, whose tile goes to a row of `out`."""
    source = "@wp.kernel\ndef main(x: wp.array2d[S], out: wp.array2d[T]):\n"
    return source + "".join(
        f"    wp.tile_store(out[{row}], wp.tile_reshape({result}, (-1,)))\n" for row, result in enumerate(results)
    )


@pytest.mark.parametrize(
    "given, wanted",
    [(dtype, dtype) for dtype in FLOATS]
    + [(wp.float16, wp.float32), (wp.float32, wp.float64), (wp.float64, wp.float16)],
    ids=name_of,
)
def test_products(compare, given, wanted):
    sizes = [(1, 1, 1), (3, 5, 1), (8, 4, 8), (7, 9, 21), (17, 16, 2), (16, 33, 66), (19, 128, 48), (2, 129, 35)]
    source = """
@wp.func
def product(a: Any, b: Any, c: Any):
    sums = wp.tile_astype(c, T)
    wp.tile_matmul(a, b, sums)
    return sums
"""
    loads = "product(wp.tile_load(x, ({0}, {1})), wp.tile_load(x, ({1}, {2}), (1, 2)), wp.tile_load(x, ({0}, {2})))"
    results = [loads.format(*size) for size in sizes]
    x, out = noise(given, 130, 130), np.zeros((len(sizes), 1100), wp.dtype_to_numpy(wanted))
    found = compare(source + tile_kernel(results), results, [1], x, out, block_dim=1, S=given, T=wanted, Any=Any)
    x = x.astype(float)
    np.testing.assert_allclose(
        found[3, : 7 * 21].astype(float), (x[:7, :9] @ x[1:10, 2:23] + x[:7, :21]).ravel(), 0.02, 0.02
    )


@pytest.mark.parametrize("dtype", [wp.float16, wp.float32, wp.float64, wp.int32, wp.uint8], ids=name_of)
def test_reductions(compare, dtype):
    rows = [f"wp.tile_load(x, (3, {extent})), axis=1" for extent in [1, 5, 16, 37, 300]]
    columns = [f"wp.tile_load(x, {shape}), axis=0" for shape in [(5, 3), (20, 70)]]
    middle = "wp.tile_reshape(wp.tile_load(x, (4, 15)), (4, 5, 3)), axis=1"
    cases = itertools.product(["add", "max", "mul"], [*rows, *columns, middle])
    results = [f"wp.tile_reduce(wp.{name}, {operand})" for name, operand in cases]
    x, out = noise(dtype, 20, 300), np.zeros((len(results), 70), wp.dtype_to_numpy(dtype))
    found = compare(tile_kernel(results), results, [1], x, out, block_dim=1, S=dtype, T=dtype)
    np.testing.assert_array_equal(found[len(results) // 3 + 4, :3], x[:3].max(axis=1))


@pytest.mark.parametrize("dtype", [wp.float32, wp.float64], ids=name_of)
@pytest.mark.parametrize("n", [1, 2, 3, 7, 16, 17])
def test_small_systems(compare, dtype, n):
    a, y = f"wp.tile_load(x, ({n}, {n}))", f"wp.tile_load(x[0], {n})"
    results = [f"wp.tile_cholesky({a})", f"wp.tile_cholesky({a}, 'upper')", f"wp.tile_cholesky_solve({a}, {y})"]
    results += [f"wp.tile_lower_solve({a}, {y})", f"wp.tile_upper_solve({a}, {y})"]
    x = noise(dtype, n, n) + 4 * n * np.eye(n, dtype=wp.dtype_to_numpy(dtype))
    found = compare(tile_kernel(results), results, [1], x, np.zeros((5, n * n), x.dtype), block_dim=1, S=dtype, T=dtype)
    np.testing.assert_allclose(found[0], np.linalg.cholesky(x).ravel(), 1e-4, 1e-6)


@pytest.mark.parametrize("grid", [(40, 1), (5, 8), (1, 40)])
def test_each_block_starts_afresh_in_a_run_of_them(compare, grid):
    source = """
    @wp.kernel
    def main(x: wp.array[float], out: wp.array2d[float]):
        i, j = wp.tid()
        block = i * COLUMNS + j
        if block % 3 == 1:
            return
        sums = wp.tile_zeros(4, dtype=float)
        sums += wp.tile_load(x, 4, block * 4)
        wp.tile_store(out[0], sums, block * 4)
    """
    x = noise(wp.float32, 160)
    found = compare(source, ["sums"], grid, x, np.zeros((1, 160), np.float32), block_dim=1, COLUMNS=grid[1])
    np.testing.assert_array_equal(found[0], np.where(np.arange(160) // 4 % 3 == 1, 0, x))


@wp.struct
class Mixed:
    flag: wp.bool
    weight: float
    pair: wp.vec2d
    count: wp.int16
    place: wp.vec3


ELEMENTS = [wp.vec2, wp.vec3, wp.vec3d, wp.vec3ub, wp.vec4h, wp.transform, wp.mat33, wp.mat44, wp.spatial_matrix, Mixed]


@pytest.mark.parametrize("dtype", ELEMENTS, ids=name_of)
def test_elements_of_several_scalars(monkeypatch, dtype):
    source = """
    @wp.kernel
    def main(x: wp.array[T], order: wp.array[int], out: wp.array2d[T]):
        i = wp.tid()
        out[0, i] = x[i]
        out[1, i] = x[order[i]]
        out[2, order[i]] = x[i]
        if i % 3 == 0:
            out[3, i] = x[i]
            out[4, 0] = x[0]
        if wp.static(IS_STRUCT):
            out[5, i].place = x[i].place
        else:
            out[5, i] += x[i]
            out[6, i // 2] += x[i // 2 * 2]
    """
    monkeypatch.setattr(wp.config, "jit", True)
    count, kernel = 150, define(source, T=dtype, IS_STRUCT=dtype is Mixed)["main"]
    x, out = wp.zeros(count, dtype, "cpu"), wp.zeros((7, count), dtype, "cpu")
    for seed, array in enumerate([x.numpy(), out.numpy()]):
        for part in [array[name] for name in array.dtype.names] if dtype is Mixed else [array]:
            part[...] = np.random.default_rng(seed).integers(0, 50, part.shape)
    # Some vectors of lanes find that their elements are neighbours, and some do not.
    order = np.concatenate([np.arange(70), np.arange(count - 1, 69, -1)], dtype=np.int32)
    given, expected = x.numpy(), out.numpy().copy()
    expected[0], expected[1], expected[2, order] = given, given[order], given
    expected[3, ::3], expected[4, 0] = given[::3], given[0]
    if dtype is Mixed:
        expected[5]["place"] = given["place"]
    else:
        expected[5] += given
        expected[6, : count // 2] += 2 * given[::2]
    wp.launch(kernel, count, [x, wp.array(order, device="cpu"), out], device="cpu")
    assert [variant.program.has_machine_code() for variant in kernel.variants.values()] == [True]
    np.testing.assert_array_equal(out.numpy(), expected)


@pytest.mark.parametrize("dtype", [wp.float32, wp.uint8, wp.float64], ids=name_of)
@pytest.mark.parametrize("length", [2, 5, 8, 15, 16])
def test_a_masked_write_leaves_other_fields_and_elements_alone(compare, dtype, length):
    # The loop and the count make the kernel wider than one vector.
    source = """
    @wp.kernel
    def main(trips: wp.array[int], count: wp.array[int], out: wp.array2d[T]):
        i = wp.tid()
        for _ in range(trips[i]):
            out[0, i][1] = S(5)
        if trips[i] > 0:
            out[1, i][0] += S(1)
            count[0] += 1
    """
    trips = np.random.default_rng(0).integers(0, 3, 200, np.int32)
    expected = np.full((2, 200, length), 2, wp.dtype_to_numpy(dtype))
    operands = trips, np.zeros(1, np.int32), expected.copy()
    found = compare(source, ["write", "update"], 200, *operands, S=dtype, T=wp.types.vector(length, dtype))
    expected[0, trips > 0, 1], expected[1, trips > 0, 0] = 5, 3
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("length, first", [(3, 0), (4, 1), (5, 0), (8, 0), (11, 6)])
def test_some_words_of_scattered_elements(compare, length, first):
    source = """
    @wp.func
    def digits(v: T):
        return 10000 * v[FIRST] + 100 * v[-2] + v[-1]

    @wp.kernel
    def main(x: wp.array[T], order: wp.array[int], out: wp.array2d[int]):
        _, i = wp.tid()
        wp.tile_store(out[0], wp.tile_map(digits, wp.tile_load_indexed(x, wp.tile_load(order, 96), 96)))
        if order[i] >= 0 and order[i] < len(x):
            out[1, i] = digits(x[order[i]])
    """
    random, dtype = np.random.default_rng(0), wp.types.vector(length, int)
    x, order = random.integers(1, 100, (20, length), np.int32), random.integers(-5, 25, 96, np.int32)
    order[:32] = -1
    operands = x, order, np.zeros((2, 96), np.int32)
    found = compare(source, ["tile", "lanes"], [1], *operands, block_dim=96, T=dtype, FIRST=first)
    expected = np.where((order >= 0) & (order < 20), x[order % 20][:, [first, -2, -1]] @ [10000, 100, 1], 0)
    np.testing.assert_array_equal(found, [expected] * 2)
