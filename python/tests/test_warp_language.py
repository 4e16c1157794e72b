"""Python's kernels, as a language: types, functions, control flow and errors."""

import math
from typing import Any

import numpy as np
import pytest
from kernels import define, run
from numpy.testing import assert_allclose, assert_array_equal

import tegula
import tegula.warp as wp


def floats(*shape):
    return np.zeros(shape, np.float32)


def ints(*shape):
    return np.zeros(shape, np.int32)


def test_integers_divide_as_in_warp(backend):
    @wp.kernel
    def divide(a: int, b: int, out: wp.array[int]):
        out[0], out[1], out[2], out[3] = a / b, a // b, a % b, a / (b - b)

    assert_array_equal(run(divide, 1, -7, 2, ints(4))[0], [-3, -4, -1, 0])


def test_a_literal_keeps_its_digits_in_a_constructor_alone():
    @wp.kernel
    def convert(out: wp.array[wp.float64]):
        tenth = 0.1
        out[0], out[1], out[2] = wp.float64(-tenth), wp.vec2d(wp.pi, 2)[0], wp.float64(1.0 / 3.0)

    assert_array_equal(run(convert, 1, np.zeros(3))[0], [-0.1, math.pi, np.float32(1) / np.float32(3)])


def test_overloads_generics_and_closures(backend):
    @wp.func
    def size(x: float):
        return wp.abs(x)

    @wp.func
    def size(x: wp.vec2, scale: float = 2.0):  # noqa: F811
        return wp.length(x) * scale

    @wp.func
    def twice(x: Any):
        return x + x

    def make(offset, finish):
        @wp.kernel
        def measure(x: wp.array[Any], out: wp.array[float]):
            out[wp.tid()] = finish(size(twice(x[wp.tid()]))) + offset

        return measure

    for data, dtype, expected in [([-3.0], float, 7), ([[3.0, 4.0]], wp.vec2, 21)]:
        assert run(make(1.0, wp.abs), 1, wp.array(data, dtype), floats(1))[1] == [expected]
    assert size(wp.vec2(3, 4), scale=1.0) == 5 and twice("a") == "aa"


def test_static_sees_what_the_definition_saw():
    kernels, steps = [], {"by": 0}
    for power in range(3):
        steps["by"] = 10 * power

        @wp.kernel
        def count(out: wp.array[int]):
            for i in range(20):
                if wp.static(i < power):  # noqa: B023
                    out[0] += wp.static(2**i)
            out[1] = wp.static(steps["by"])

        kernels.append(count)
    assert_array_equal([run(kernel, 1, ints(2))[0] for kernel in kernels], [[0, 0], [1, 10], [3, 20]])


def test_structs_hold_values_and_arrays(backend):
    @wp.struct
    class Particle:
        tag: wp.uint32
        place: wp.vec3

    @wp.struct
    class World:
        particles: wp.array[Particle]
        wind: wp.vec3
        first: Particle

    @wp.func
    def blow(world: World, i: int):
        world.particles[i].place += world.wind
        world.particles[i].place[i % 3] = world.first.place.z
        return Particle(tag=wp.uint32(i))

    @wp.kernel
    def advance(world: World):
        own = world.particles[wp.tid()]
        own.tag += blow(world, wp.tid()).tag
        world.particles[wp.tid()].tag = own.tag

    world, first = World(), Particle()
    first.tag, first.place = 5, (1, 2, 3)
    world.particles, world.wind, world.first = wp.array([first, first], Particle), wp.vec3(10), first
    wp.launch(advance, 2, [world])
    assert_array_equal(world.particles.numpy()["place"], [[3, 12, 13], [11, 3, 13]])
    assert [particle.tag for particle in world.particles.list()] == [5, 6]


def test_a_function_that_is_named_after_an_operator_overloads_it():
    scope = define("""
        @wp.struct
        class Money:
            cents: int

        @wp.func
        def add(a: Money, b: Money):
            return Money(a.cents + b.cents + 1)

        @wp.kernel
        def main(out: wp.array[int]):
            total = Money(2) + Money(3)
            total += total
            out[0] = total.cents
    """)
    assert run(scope["main"], 1, ints(1))[0] == [13]


def test_names_outlive_the_branch_or_the_loop_that_made_them(backend):
    @wp.kernel
    def main(n: int, out: wp.array2d[float]):
        i = wp.tid()
        if i > 0:
            m = wp.mat22(1.0)
        else:
            m = wp.identity(2, float)
        row = out[0]
        for k in reversed(range(1, n, 2)):
            m[i, k % 2] *= float(k)
            row = out[i]
        row[0], row[1], row[-1] = float(k), m[i][1], (m * m)[0, 0]

    assert_array_equal(run(main, 2, 6, floats(2, 3))[0], [[1, 0, 1], [1, 15, 2]])


def test_a_guard_protects_the_index_after_it(backend):
    @wp.kernel
    def main(x: wp.array[int], out: wp.array[int]):
        i = wp.tid()
        out[i] = int(i < len(x) and x[i] > 0) + (x[i] if 0 <= i < x.shape[0] else 9) + int(i >= 2 or x[i] == 0)

    assert_array_equal(run(main, 3, np.array([5, 0], np.int32), ints(3))[1], [6, 1, 10])


def test_slices_of_arrays_follow_python(backend):
    @wp.kernel
    def main(x: wp.array2d[int], start: int, stop: int, step: int, out: wp.array[int]):
        part = x[1, start:stop:step]
        out[0] = len(part)
        for k in range(len(part)):
            out[k + 1] = part[k]

    x = np.arange(14, dtype=np.int32).reshape(2, 7)
    for bounds in [(1, 6, 2), (-2, -99, -3), (5, 2, 1), (-99, 99, 1)]:
        expected = x[1, slice(*bounds)]
        assert_array_equal(run(main, 1, x, *bounds, ints(8))[1][: len(expected) + 1], [len(expected), *expected])


def test_atomics_lose_nothing(backend):
    @wp.kernel
    def main(words: wp.array[int], sums: wp.array[wp.vec2], tickets: wp.array[int]):
        i = wp.tid()
        tickets[wp.atomic_add(words, 0, 1)] = 1
        wp.atomic_max(words, 1, i)
        wp.atomic_min(words, 2, -i)
        words[3] += int(wp.atomic_or(words, 4, 1 << i % 8) & 1 << i % 8 == 0)
        words[5] ^= i
        words[6] -= 2
        words[7] += int(wp.atomic_cas(words, 8, 0, 1) == 0)
        sums[i % 2] += wp.vec2(1.0, 2.0)

    words, sums, tickets = run(main, 70_001, ints(9), floats(2, 2), ints(70_001))
    assert_array_equal(words, [70_001, 70_000, -70_000, 8, 255, np.bitwise_xor.reduce(range(70_001)), -140_002, 1, 1])
    assert_array_equal(sums, [[35_001, 70_002], [35_000, 70_000]])
    assert tickets.all()


@pytest.mark.parametrize("jit", [False, True])
def test_a_thread_can_wait_for_a_lock(jit, monkeypatch):
    @wp.kernel
    def main(lock: wp.array[int], total: wp.array[int]):
        while wp.atomic_cas(lock, 0, 0, 1) != 0:
            pass
        wp.atomic_add(total, 0, 1)
        wp.atomic_exch(lock, 0, 0)

    monkeypatch.setattr(wp.config, "jit", jit)
    assert run(main, 500, ints(1), ints(1))[1] == [500]


def test_a_draw_advances_its_state_in_a_loop_too(backend):
    @wp.kernel
    def main(n: int, out: wp.array2d[float]):
        state, other = wp.rand_init(7, wp.tid()), wp.rand_init(7, wp.tid())
        for k in range(n):
            out[0, k] = wp.randf(state)
        for k in range(4):
            out[1, k] = wp.randf(other)

    (draws,) = run(main, 1, 4, floats(2, 4))
    assert_array_equal(draws[0], draws[1])
    assert len(set(draws[0])) == 4


def test_printing(capsys, monkeypatch):
    monkeypatch.setattr("builtins.print", lambda *_: None)  # As Ray replaces it.

    @wp.kernel
    def main(x: float):
        wp.printf("%d%%|%5.2f|%-4s|%x", wp.tid() - 1, x, "a{}", 255)
        print(wp.vec2(x, 1e-8))
        print(x > 0.0)
        print(wp.tile_arange(3, dtype=int))

    wp.launch_tiled(main, 1, [2.5], block_dim=1, device="cpu")
    assert capsys.readouterr().out == "-1%| 2.50|a{} |ff2.5 1e-08\nTrue\n[0, 1, 2] = tile(shape=(3))\n"


@pytest.mark.parametrize("threads", [2, 37])
def test_each_threads_output_stays_together(backend, capsys, threads):
    @wp.kernel
    def main():
        i = wp.tid()
        for j in range(i % 3):
            wp.printf("%d.%d ", i, j)
        if i % 5 != 0:
            wp.printf("end ")

    wp.launch(main, threads, device="cpu")
    parts = ("".join(f"{i}.{j} " for j in range(i % 3)) + "end " * (i % 5 != 0) for i in range(threads))
    assert capsys.readouterr().out == "".join(parts)


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("x[i + 1] = 1.0", "index 40 is out of range for size 40"),
        ("x[0] = x[-2 - i]", "index -41 is out of range for size 40"),
        ("x[wp.int64(i) << wp.int64(32)] = 1.0", "out of range for size 40"),
        ("x[0] = wp.vec3()[i]", "index 3 is out of range for size 3"),
        ("x[0] = wp.tile_zeros(8)[i]", "index 8 is out of range for size 8"),
        ("x[0] = wp.tile_load(x, 4, offset=i)[0]", "lanes of a block must give a tile operation the same offsets"),
        ('assert i < 39, "the {} last"', "assertion failed: the {} last"),
        ("wp.expect_eq(i / 39, 0)", "expected 1 to equal 0"),
    ],
)
def test_a_failure_names_its_line(backend, statement, message):
    main = define(f"@wp.kernel\ndef main(x: wp.array[float]):\n    i = wp.tid()\n    {statement}\n")["main"]
    with pytest.raises(tegula.Error) as raised:
        run(main, 40, floats(40))
    assert f"{main.source.file}:4: " in str(raised.value) and message in str(raised.value)


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("x[0] = x[0] * 2", "there is no `*` for (float32, int32)"),
        ("x[0] = 1", "cannot assign int32 to float32"),
        ("x[0.5] = 1.0", "an index must be an integer, not float32"),
        ("x[0, 0] = 1.0", "takes 0 indices at most"),
        ("y = missing", "`missing` is not defined"),
        ("y = wp.vec3(1.0, 2.0)", "cannot make a vec3f of (float32, float32)"),
        ("y = wp.vec3().w", "a vec3f has no attribute `w`"),
        ("y = wp.hash_grid_query(1)", "tegula.warp does not have `hash_grid_query`"),
        ("y = wp.ones(3)", "tegula.warp does not have `ones` inside kernels"),
        ("y = wp.zeros(len(x))", "a local array's shape must be a constant"),
        ("y = wp.zeros(400, wp.vec3)", "a local array holds at most 1024 scalars"),
        (
            "y = wp.where(x[0] > 0.0, x, wp.zeros(3))",
            "cannot be a local array that a branch, a loop or an early `return`",
        ),
        ("y = wp.tile_load(wp.zeros(3), 3)", "a tile cannot be loaded from a local array"),
        ("y = wp.vec2(*x[2:])", "must go forwards, to an end that is given"),
        ("y = sorted(x)", "a kernel cannot call `sorted`"),
        ("y = [k for k in range(3)]", "a kernel cannot use `[k for k in range(3)]`"),
        ("y = wp.tile_zeros(len(x))", "a tile's shape must be a constant"),
        ("y = wp.tile_zeros((1000, 1000))", "the limit is 262144"),
        ("y = wp.tile_zeros(4) + wp.tile_zeros(5)", "tiles must have one shape"),
        ("y = wp.tile_zeros(4) + 1.0", "there is no `add` for (tile[float32, (4,)], float32)"),
        ("y = wp.tile_reshape(wp.tile_transpose(wp.tile_zeros((2, 3))), 6)", "cannot be reshaped"),
        ("y = wp.tile_load(x, shape=4, ofset=1)", "wp.tile_load: got an unexpected keyword argument 'ofset'"),
        ("y = wp.static(1 / 0)", "raised ZeroDivisionError"),
        ("y = 1 if x[0] > 0.0 else 1.0", "there is no `choice` for (int32, float32)"),
        ("import math", "cannot use this statement"),
    ],
)
def test_a_mistake_is_reported_at_its_line(statement, message):
    main = define(f"@wp.kernel\ndef main(x: wp.array[float]):\n    pass\n    {statement}\n")["main"]
    with pytest.raises(wp.WarpCodegenError) as raised:
        run(main, 1, floats(4))
    first, shown = str(raised.value).splitlines()
    assert first.startswith(f"{main.source.file}:4: in `main`: ") and message in first and shown.strip() == statement


def test_a_mistake_in_a_function_shows_the_calls_that_lead_there():
    main = define("""
        @wp.func
        def again(n: int):
            return again(n)

        @wp.kernel
        def main():
            again(1)
    """)["main"]
    with pytest.raises(
        wp.WarpCodegenError, match=r"(?s):4: in `again`: `again` calls itself.*called from .*:8: in `main`"
    ):
        wp.launch(main, 1)


def test_a_kernel_without_source_or_annotations_says_so():
    scope = {"wp": wp}
    exec("@wp.kernel\ndef main(): pass", scope)
    with pytest.raises(wp.WarpCodegenError, match="cannot find the source of `main`"):
        wp.launch(scope["main"], 1)
    with pytest.raises(wp.WarpCodegenError, match="the parameter `x` of `main` needs a type annotation"):
        define("@wp.kernel\ndef main(x): pass")


def test_python_computes_with_vectors_as_kernels_do():
    turn = wp.quat_from_axis_angle(wp.vec3(0, 0, 1), math.pi / 2)
    assert_allclose(wp.transform_point(wp.transform((1, 0, 0), turn), 2 * wp.vec3(1, 0, 0)), [1, 2, 0], atol=1e-6)
    assert wp.mat22(1, 2, 3, 4) @ wp.vec2(1, 1) == [3, 7] and wp.identity(2, wp.float64)[1] == [0, 1]
    assert type(wp.uint8(200) + 100) is wp.uint8 and wp.uint8(200) + 100 == 44


def test_a_product_that_overflows_is_negative(backend):
    @wp.kernel
    def main(table: wp.array[int], out: wp.array2d[int]):
        i = wp.tid()
        mixed = i * 1103515245 + 12345
        out[0, i], out[1, i] = mixed // 65536, table[mixed % 64]

    mixed = np.arange(40, dtype=np.int32) * np.int32(1103515245) + 12345
    _, out = run(main, 40, np.arange(64, dtype=np.int32), np.zeros((2, 40), np.int32))
    assert_array_equal(out, [mixed // 65536, mixed % 64])


def test_a_draw_changes_its_state_once_and_nothing_else(backend):
    @wp.kernel
    def main(trips: int, out: wp.array[wp.vec4]):
        state, twin, count = wp.rand_init(7), wp.rand_init(7), 4
        got, wanted = wp.vec4(), wp.vec4()
        for _ in range(trips):
            got[wp.randi(state, 0, count)] += wp.randf(low=1.0, high=2.0, state=state)
            at = wp.randi(twin, 0, 4)
            wanted[at] += wp.randf(twin, 1.0, 2.0)
        out[0], out[1], out[2] = got, wanted, wp.vector(1.0, length=count)

    got, wanted, _ = run(main, 1, 9, np.zeros((3, 4), np.float32))[0]
    assert_array_equal(got, wanted)
    assert got.sum() >= 9


def test_a_branch_chooses_between_arrays(backend):
    @wp.kernel
    def main(a: wp.array[wp.vec2], b: wp.array[wp.vec2], odd: wp.array[int], even: wp.array[int]):
        i = wp.tid()
        source, target = a, b
        if i % 3 == 0:
            source, target = b, a
        target[i] = source[i] * 2.0
        wp.atomic_add(wp.where(i % 2 == 0, even, odd), 0, i)

    a, b, zero = np.arange(40, dtype=np.float32).reshape(20, 2), np.ones((20, 2), np.float32), np.int32([0])
    new_a, new_b, odd, even = run(main, 20, a, b, zero, zero)
    is_swapped = np.arange(20)[:, None] % 3 == 0
    assert_array_equal([new_a, new_b], [np.where(is_swapped, 2 * b, a), np.where(is_swapped, b, 2 * a)])
    assert (odd, even) == (100, 90)


@pytest.mark.parametrize("dim", [(1, 1, 2), (2, 3, 1), (5, 2, 3), (3, 9, 7), (2, 3, 40), (4, 0, 2)])
def test_each_point_of_a_grid_of_any_shape_runs_once(backend, dim):
    @wp.kernel
    def main(out: wp.array3d[wp.vec3i]):
        i, j, k = wp.tid()
        out[i, j, k] += wp.vec3i(i, j, k + 1)

    (out,) = run(main, dim, np.zeros((*dim, 3), np.int32))
    assert_array_equal(out, np.moveaxis(np.indices(dim), 0, -1) + np.int32([0, 0, 1]))


@pytest.mark.parametrize(("rows", "width", "skipped"), [(48, 64, 0), (37, 70, 3), (16, 5, 1), (33, 17, 14)])
def test_each_thread_walks_along_a_row_of_its_own(backend, rows, width, skipped):
    @wp.kernel
    def main(x: wp.array2d[int], sums: wp.array2d[int], some: wp.array2d[int]):
        i, total = wp.tid(), int(0)  # noqa: RUF046, UP018
        for _ in range(x.shape[1] // 32 + 1):
            for j in range(x.shape[1]):
                total += x[i, j]
                sums[i, j] = total
                if j % 7 != 3 and (i != 20 or j < 9):
                    some[i, j] = x[i, j]

    @wp.kernel
    def halves(pairs: wp.array2d[wp.vec2s], sums: wp.array2d[int]):
        i = wp.tid()
        for j in range(pairs.shape[1]):
            sums[i, j] = int(pairs[i, j][1])

    numbers = np.random.default_rng(rows).integers(-99, 99, (rows, width + skipped, 2))
    whole = [wp.array(numbers[..., 0], dtype=int), *(wp.full(numbers.shape[:2], -1, dtype=int) for _ in range(2))]
    (x, sums, some), pairs = (own[:, skipped:] for own in whole), wp.array(numbers, dtype=wp.vec2s)
    wp.launch(main, rows, [x, sums, some])
    (i, j), wanted = np.indices(x.shape), x.numpy()
    wanted = [
        wanted.cumsum(1) + wanted.sum(1)[:, None] * (width // 32),
        np.where((j % 7 != 3) & ((i != 20) | (j < 9)), wanted, -1),
    ]
    assert_array_equal(
        [own.numpy() for own in whole[1:]], np.pad(wanted, [(0, 0), (0, 0), (skipped, 0)], constant_values=-1)
    )
    wp.launch(halves, rows, [pairs, whole[1]])
    assert_array_equal(whole[1].numpy(), numbers[..., 1])


@pytest.mark.parametrize("block_dim", [None, 4])
def test_each_thread_has_its_own_local_array(backend, block_dim):
    @wp.func
    def counted(x: wp.array[int]) -> wp.fixedarray(shape=(3, 7), dtype=wp.vec2i):
        table = wp.zeros(shape=(3, 7), dtype=wp.vec2i)
        for j in range(x.shape[0]):
            table[x[j] // 7][x[j] % 7] += wp.vec2i(1, j)
        return table

    @wp.kernel
    def main(x: wp.array3d[int], out: wp.array4d[wp.vec2i]):
        i, lane = wp.tid()
        table = counted(x[i, lane])
        if wp.static(block_dim):
            table[0, 0].y += wp.tile_sum(wp.tile(0))[0]
        wp.atomic_max(table, -1, 6, wp.vec2i(50, 0))
        for row in range(out.shape[2]):
            for column in range(1, 7):
                out[i, lane, row, column] = table[row, 1:][column - 1]

    x = np.random.default_rng(0).integers(0, 21, (5, 4, 30), np.int32)
    _, out = run(main, 5 if block_dim else (5, 4), x, ints(5, 4, 3, 7, 2), block_dim=block_dim)
    hits = x[..., None] == np.arange(21)
    wanted = np.stack([hits.sum(2), (hits * np.arange(30)[:, None]).sum(2)], -1).reshape(out.shape)
    wanted[:, :, :, 0], wanted[:, :, 2, 6, 0] = 0, 50
    assert_array_equal(out, wanted)


def test_a_local_array_is_copied_by_assignment_and_shared_by_views_and_calls(backend):
    @wp.func
    def mark(given: wp.array[int]):
        same = given
        same[0] = 1

    @wp.kernel
    def main(out: wp.array2d[int]):
        first = wp.zeros(4, dtype=int)
        mark(first)
        second = first
        second[1] = 2
        view = first[2:]
        same_view = view
        same_view[0] = 3
        for i in range(4):
            out[0, i], out[1, i] = first[i], second[i]

    assert_array_equal(run(main, 1, ints(2, 4))[0], [[1, 0, 3, 0], [1, 2, 0, 0]])


def test_a_local_array_starts_anew_on_each_trip_and_checks_its_indices(backend):
    @wp.kernel
    def main(trips: int, out: wp.array[int]):
        for trip in range(trips):
            own = wp.empty(shape=3, dtype=int)
            own[trip] = own[trip] + own[0] + trip + 1
            out[trip] = own[trip]

    assert_array_equal(run(main, 1, 3, ints(3))[0], [1, 2, 3])
    with pytest.raises(tegula.Error, match="out of range"):
        run(main, 1, 4, ints(4))


def test_a_function_is_an_argument():
    @wp.func
    def twice(f: wp.Function, x: float, then: wp.Function = wp.abs):
        return then(f(f(x)))

    @wp.func
    def halve(x: float):
        return x / 2.0

    @wp.kernel
    def main(out: wp.array[float]):
        out[0], out[1] = twice(halve, -12.0), twice(wp.sqrt, 16.0, halve)

    assert_array_equal(run(main, 1, floats(2))[0], [3, 1])
    assert twice(wp.sqrt, 16.0) == 2


def test_tuples_compare_by_their_items_and_slices_unpack(backend):
    @wp.kernel
    def main(x: wp.array[int], out: wp.array2d[int]):
        i, j = wp.tid()
        out[i, j] = int((i, j) == (1, 2)) + 2 * int(out.shape != (2, 3)) + 4 * wp.max(*x[1:4:2]) + 8 * int((i,) == ())

    assert_array_equal(run(main, (2, 3), np.int32([9, 1, 9, 0]), ints(2, 3))[1], [[4, 4, 4], [4, 4, 5]])


def test_a_cast_keeps_the_bytes(backend):
    @wp.kernel
    def main(x: wp.array[wp.vec2s], joined: wp.array[float], split: wp.array[wp.vec4ub]):
        i = wp.tid()
        joined[i] = wp.cast(x[i], float)
        split[i] = wp.cast(joined[i], wp.vec4ub)

    x = np.float32([1.25, -3e7, 0.1]).view(np.int16).reshape(3, 2)
    _, joined, split = run(main, 3, x, floats(3), np.zeros((3, 4), np.uint8))
    assert joined.tobytes() == split.tobytes() == x.tobytes()


def test_a_builtin_changes_its_argument_in_python_too():
    pose, factors = wp.transform_identity(dtype=None), [wp.mat22(), wp.vec2(), wp.mat22()]
    assert wp.transform_set_translation(pose, wp.vec3(1, 2, 3)) is None and pose == [1, 2, 3, 0, 0, 0, 1]
    wp.svd2(wp.mat22(0, 2, 3, 0), *factors)
    assert_allclose(np.abs(factors[1]), [3, 2], rtol=1e-6)
    factors[0].set_col(1, wp.vec2(5, 6))
    assert factors[0].get_col(1) == [5, 6] and factors[0].get_row(1)[1] == 6


def test_values_are_made_of_halves_by_name():
    @wp.kernel
    def main(out: wp.array[float]):
        v = wp.vec3(1.0, 2.0, 3.0)
        out[0], out[1] = wp.quaternion(real=4.0, ijk=v)[3], wp.spatial_vector(v=v, w=-v)[5]

    assert_array_equal(run(main, 1, floats(2))[0], [4, 3])
