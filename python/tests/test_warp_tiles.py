"""The tile builtins of Python's kernels, and what lanes mean."""

import numpy as np
import pytest
from kernels import run
from numpy.testing import assert_allclose, assert_array_equal

import tegula.warp as wp


def noise(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def test_scalar_code_runs_once_in_each_lane(backend, monkeypatch):
    @wp.kernel
    def main(out: wp.array[int]):
        cell = wp.tile_zeros(1, dtype=int)
        cell[0] += 2
        wp.atomic_add(out, 0, 1)
        out[1], out[2] = cell[0], wp.block_dim()

    assert_array_equal(run(main, 1, np.zeros(3, np.int32), block_dim=48)[0], [48, 96, 48])
    monkeypatch.setattr(wp.config, "enable_cpu_blocks", False)
    lanes = 1 if wp.get_device().is_cpu else 48
    assert_array_equal(run(main, 1, np.zeros(3, np.int32), block_dim=48)[0], [lanes, 2 * lanes, lanes])


@pytest.mark.parametrize("dim", [(64,), (70,), (5, 7), (3, 32)])
def test_a_plain_launch_cuts_its_threads_into_blocks(backend, dim):
    @wp.kernel
    def main(x: wp.array[float], width: int, least: wp.array[float], doubled: wp.array[float]):
        i, j = wp.tid()
        thread = i * width + j
        own = wp.tile(x[thread])
        wp.tile_store(least, wp.tile_min(own), offset=thread // wp.block_dim())
        wp.tile_store(doubled, own * 2.0, offset=thread // wp.block_dim() * wp.block_dim())

    x = np.abs(noise(np.prod(dim))) + 1
    least, doubled = wp.zeros(-(-len(x) // 32)), wp.full(128, -1.0)
    wp.launch(main, dim, [wp.array(x), (*dim, 1)[1], least, doubled], block_dim=32)
    assert_array_equal(least.numpy(), [x[start : start + 32].min() for start in range(0, len(x), 32)])
    assert_array_equal(doubled.numpy(), np.pad(2 * x, (0, 128 - len(x)), constant_values=-1))


def test_vectors_go_through_tiles_and_back(backend):
    @wp.kernel
    def main(x: wp.array[wp.vec3], w: wp.array2d[float], out: wp.array[wp.vec2]):
        _, lane = wp.tid()
        out[lane] = wp.untile(wp.tile_matmul(wp.tile_load(w, (2, 3)), wp.tile(x[lane])))

    x, w, out = run(main, 1, noise(20, 3), noise(2, 3), noise(20, 2), block_dim=20)
    assert_allclose(out, x @ w.T, atol=1e-6)


def test_tile_full_casts_as_c_does_and_takes_each_element_from_its_lane(backend):
    @wp.kernel
    def main(given: float, out: wp.array2d[float]):
        _, lane = wp.tid()
        wp.tile_store(out[0], wp.tile_astype(wp.tile_full(6, given, dtype=int), float))
        wp.tile_store(out[1], wp.tile_astype(wp.tile_full(6, 300, dtype=wp.uint8), float))
        wp.tile_store(out[2], wp.tile_full(6, float(lane)))
        out[3, lane] = wp.tile_full(1, 7, dtype=wp.quat)[0][lane]
        out[4, lane] = wp.tile_full(1, 7, dtype=wp.vec4)[0][lane]

    expected = [[-2] * 6, [44] * 6, [0, 1, 2, 3, 0, 1], [7, 0, 0, 0, 0, 0], [7, 7, 7, 7, 0, 0]]
    assert_array_equal(run(main, 1, -2.7, np.zeros((5, 6), np.float32), block_dim=4)[0], expected)


def test_views_alias_and_names_copy(backend):
    @wp.func
    def bump(t: wp.tile[float, 6]):
        t += wp.tile_ones(6)

    @wp.kernel
    def main(x: wp.array2d[float], row: int, before: wp.array2d[float]):
        t = wp.tile_load(x, (4, 6))
        kept, flipped = t, wp.tile_transpose(t)
        flipped[5, 0] = 100.0
        t[1:, ::-1] = t[:-1]
        for k in range(row):
            bump(t[k])
        wp.tile_assign(wp.tile_reshape(t, (2, 12)), wp.tile_zeros((1, 2), dtype=int), offset=(1, row))
        wp.tile_store(x, wp.tile_transpose(flipped))
        wp.tile_store(before, kept)

    expected, (x, before) = noise(4, 6), run(main, 1, noise(4, 6), 2, noise(4, 6) * 0, block_dim=8)
    assert_array_equal(before, expected)
    expected[0, 5] = 100
    expected[1:, ::-1] = expected[:-1].copy()
    expected[:2] += 1
    expected[2, 2:4] = 0
    assert_array_equal(x, expected)


@pytest.mark.parametrize("offset", [(0, 0), (-2, 3), (5, -30), (1, 1)])
def test_a_tile_may_hang_over_any_edge(backend, offset):
    @wp.kernel
    def main(x: wp.array2d[wp.vec2], top: int, left: int, seen: wp.array2d[wp.vec2], odd: wp.array2d[wp.vec2]):
        t = wp.tile_load(x, (3, 37), offset=(top, left))
        wp.tile_store(seen, t)
        wp.tile_store(odd, wp.tile_load(x[:, ::2], (3, 37), offset=(top, left)))
        wp.tile_store(x, -t, offset=(top, left))

    (top, left), given = offset, noise(6, 40, 2)
    x, seen, odd = run(main, 1, given, top, left, noise(3, 37, 2), noise(3, 37, 2), block_dim=32)
    window = np.s_[40 + top : 43 + top, 40 + left : 77 + left]
    padded, thinned = (np.pad(own, [(40, 80), (40, 80), (0, 0)]) for own in (given, given[:, ::2]))
    assert_array_equal(seen, padded[window])
    assert_array_equal(odd, thinned[window])
    padded[window] *= -1
    assert_array_equal(x, padded[40:46, 40:80])


@pytest.mark.parametrize(("m", "k", "n"), [(32, 32, 32), (7, 5, 48), (1, 130, 16), (13, 9, 5), (20, 3, 128)])
def test_products(backend, m, k, n):
    @wp.kernel
    def main(a: wp.array2d[float], b: wp.array2d[float], c: wp.array2d[float], scaled: wp.array2d[float]):
        left, right, total = wp.tile_load(a, (m, k)), wp.tile_load(b, (k, n)), wp.tile_load(c, (m, n))
        wp.tile_matmul(left, right, total)
        wp.tile_store(c, total)
        wp.tile_matmul(left, right, total, alpha=-2.0, beta=0.5)
        wp.tile_store(scaled, total)

    a, b, c, scaled = run(main, 1, noise(m, k), noise(k, n), np.ones((m, n), np.float32), noise(m, n), block_dim=32)
    assert_allclose(c, a.astype(float) @ b + 1, atol=1e-4)
    assert_allclose(scaled, 0.5 - 1.5 * (a.astype(float) @ b), atol=1e-4)


def test_reductions_and_scans(backend):
    @wp.func
    def longer(a: wp.vec2, b: wp.vec2):
        return wp.where(wp.length(a) > wp.length(b), a, b)

    @wp.kernel
    def main(
        x: wp.array2d[float],
        pairs: wp.array[wp.vec2],
        sums: wp.array[float],
        before: wp.array2d[float],
        out: wp.array[float],
    ):
        t = wp.tile_load(x, (5, 37))
        wp.tile_store(sums, wp.tile_sum(t, axis=0))
        wp.tile_store(before, wp.tile_scan_exclusive(t))
        out[0], out[1] = float(wp.tile_argmax(t)[0]), wp.tile_dot(t, t)[0]
        out[2], out[3] = wp.tile_reduce(longer, wp.tile_load(pairs, 77))[0].y, wp.tile_reduce(wp.mul, t, axis=1)[4]

    x, pairs, sums, before, out = run(
        main, 1, noise(5, 37), noise(77, 2), noise(37), noise(5, 37), noise(4), block_dim=32
    )
    assert_allclose(sums, x.sum(axis=0), atol=1e-5)
    assert_allclose(before.ravel(), x.cumsum() - x.ravel(), atol=1e-4)
    assert_allclose(out, [x.argmax(), (x * x).sum(), pairs[np.hypot(*pairs.T).argmax(), 1], x[4].prod()], rtol=1e-5)


def test_a_sort_keeps_infinities_and_their_values(backend):
    @wp.kernel
    def main(keys: wp.array[float], values: wp.array[int]):
        own, carried = wp.tile_load(keys, 100), wp.tile_arange(100, dtype=int)
        wp.tile_sort(own, carried)
        wp.tile_store(keys, own)
        wp.tile_store(values, carried)

    given = np.concatenate([[np.inf, -np.inf, np.inf], noise(97).round(1)]).astype(np.float32)
    keys, values = run(main, 1, given, np.zeros(100, np.int32), block_dim=32)
    assert_array_equal(values, np.argsort(given, kind="stable"))
    assert_array_equal(keys, given[values])


@pytest.mark.parametrize("n", [3, 8, 16, 21])
def test_systems_of_equations(backend, n):
    @wp.kernel
    def main(a: wp.array2d[float], y: wp.array[float], x: wp.array2d[float], factor: wp.array2d[float]):
        matrix, side = wp.tile_load(a, (n, n)), wp.tile_load(y, n)
        lower = wp.tile_cholesky(matrix)
        wp.tile_store(x[0], wp.tile_cholesky_solve(lower, side))
        wp.tile_store(x[1], wp.tile_upper_solve(wp.tile_transpose(lower), wp.tile_lower_solve(lower, side)))
        wp.tile_cholesky_inplace(matrix, fill_mode="upper")
        wp.tile_store(x[2], wp.tile_cholesky_solve(matrix, side, fill_mode="upper"))
        wp.tile_store(factor, lower)

    a, y, x, factor = run(
        main, 1, noise(n, n) @ noise(n, n).T + n * np.eye(n), noise(n), noise(3, n), noise(n, n), block_dim=32
    )
    assert_allclose(factor, np.linalg.cholesky(a), atol=1e-5)
    assert_allclose(x, [np.linalg.solve(a, y)] * 3, atol=1e-5)


@pytest.mark.parametrize("n", [2, 12, 16, 32, 128])
def test_fourier_transforms(backend, n):
    @wp.kernel
    def main(x: wp.array2d[wp.vec2], spectrum: wp.array2d[wp.vec2]):
        t = wp.tile_load(x, (2, n))
        wp.tile_fft(t)
        wp.tile_store(spectrum, t)
        wp.tile_ifft(t)
        wp.tile_store(x, t)

    x, spectrum = run(main, 1, noise(2, n, 2), noise(2, n, 2), block_dim=32)
    assert_allclose(spectrum @ [1, 1j], np.fft.fft(noise(2, n, 2) @ [1, 1j]), atol=1e-4)
    assert_allclose(x, n * noise(2, n, 2), atol=1e-3)


def test_a_stack_compacts_what_lanes_offer(backend):
    @wp.kernel
    def main(pushed: wp.array[int], popped: wp.array[wp.vec2i]):
        _, lane = wp.tid()
        stack = wp.tile_stack(capacity=3, dtype=int)
        pushed[lane] = wp.tile_stack_push(stack, 10 * lane, lane % 2 == 1)
        value, slot = wp.tile_stack_pop(stack)
        popped[lane] = wp.vec2i(value, slot + wp.tile_stack_count(stack))

    pushed, popped = run(main, 1, np.zeros(8, np.int32), np.zeros((8, 2), np.int32), block_dim=8)
    assert_array_equal(pushed, [-1, 0, -1, 1, -1, 2, -1, -1])
    assert_array_equal(popped[:4], [[50, 2], [30, 1], [10, 0], [0, -1]])


def test_indexed_rows_outside_the_array_are_skipped(backend):
    @wp.kernel
    def main(x: wp.array2d[float], rows: wp.array[int], sums: wp.array2d[float]):
        picked = wp.tile_load(rows, 5)
        wp.tile_atomic_add_indexed(sums, picked, wp.tile_load_indexed(x, picked, (5, 3)))

    x, _, sums = run(main, 2, noise(4, 3), np.array([2, -1, 2, 4, 0], np.int32), noise(4, 3) * 0, block_dim=4)
    assert_allclose(sums, x * [[2], [0], [4], [0]], rtol=1e-6)


def test_a_view_keeps_its_tile_when_the_name_gets_another(backend):
    @wp.kernel
    def main(x: wp.array2d[float], rows: int, out: wp.array2d[float]):
        largest = wp.tile_zeros(1)
        for i in range(rows):
            row = wp.tile_load(x[i], 4)
            earlier = wp.tile_broadcast(largest, 4)
            if i != 1:
                largest = wp.tile_max(row)
            wp.tile_store(out[i], row - earlier)
            if i == 2:
                largest = largest * 2.0
                continue
            largest += wp.tile_ones(1)

    x, out = run(main, 1, noise(4, 4), 4, noise(4, 4), block_dim=4)
    earlier = [0, x[0].max() + 1, x[0].max() + 2, x[2].max() * 2]
    assert_allclose(out, x - np.float32(earlier)[:, None], atol=1e-6)


def test_a_loop_swaps_tiles_and_their_views(backend):
    @wp.kernel
    def main(x: wp.array3d[float], trips: int):
        a, b = wp.tile_load(x[0], (2, 2)), wp.tile_load(x[1], (2, 2))
        for _ in range(trips):
            a, b = b, wp.tile_transpose(a)
        wp.tile_store(x[0], a)
        wp.tile_store(x[1], b)

    x = noise(2, 2, 2)
    assert_array_equal(run(main, 1, x, 3, block_dim=4)[0], [x[1].T, x[0]])


def test_a_function_changes_its_callers_tile_only_by_writing_to_it(backend):
    @wp.func
    def squared(t: wp.tile[float, 4], trips: int):
        for _ in range(trips):
            t = t * t
        return t

    @wp.func
    def mark(t: wp.tile[float, 4], trips: int):
        for i in range(trips):
            t[0] = 50.0
            if i > 5:
                t = t * 2.0

    @wp.kernel
    def main(x: wp.array2d[float], trips: int):
        t = wp.tile_load(x[0], 4)
        wp.tile_store(x[1], squared(t, trips))
        mark(t, trips)
        wp.tile_store(x[0], t)

    x = np.float32([[1, 2, 3, 4]] * 2)
    assert_array_equal(run(main, 1, x, 2, block_dim=4)[0], [[50, 2, 3, 4], [1, 16, 81, 256]])


def test_a_write_that_a_view_would_lose_is_refused():
    @wp.func
    def half(t: wp.tile[float, 4], which: int):
        if which == 0:
            return t[:2]
        return t[2:]

    @wp.kernel
    def main(which: int):
        chosen = half(wp.tile_zeros(4), which)
        chosen[0] = 1.0

    with pytest.raises(wp.WarpCodegenError, match="read but not written"):
        run(main, 1, 0, block_dim=4)


@pytest.mark.parametrize("threads", [6, 8])
def test_lanes_that_are_missing_or_have_returned_do_not_count(backend, threads):
    @wp.kernel
    def main(x: wp.array[float], out: wp.array2d[float]):
        i = wp.tid()
        if i >= 6:
            return
        own, sums = wp.tile(-x[i]), wp.tile_zeros(4)
        sums += own
        wp.tile_store(out[0], wp.tile_max(sums), i // 4)
        wp.tile_store(out[1], wp.tile_reduce(wp.mul, own), i // 4)
        wp.tile_store(out[2], wp.tile_min(wp.tile(wp.vec2(x[i]))[1]), i // 4)
        wp.tile_store(out[3], wp.tile_sum(wp.tile_map(wp.cos, own * 0.0)), i // 4)
        wp.tile_store(x, own, i // 4 * 4)

    x, out = wp.array(np.arange(1, 9), dtype=float), wp.zeros((4, 2))
    wp.launch(main, threads, [x, out], block_dim=4)
    assert_allclose(out.numpy(), [[-1, -5], [24, 30], [1, 5], [4, 2]], rtol=1e-6)
    assert_array_equal(x.numpy(), [-1, -2, -3, -4, -5, -6, 7, 8])
