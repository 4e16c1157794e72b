"""The gradients of generated kernels, held to finite differences in f64."""

import itertools
import random

import numpy as np
import pytest
from kernels import check_gradients, define

BLOCKS, SIDE = 2, 4
NUMBERS, TILES = ["a", "b", "c"], ["s", "t"]

HELPERS = """
D = wp.float64

@wp.func
def squash(x: D):
    return x / (D(1) + x * x)

@wp.func
def helper(x: D, y: D):
    for k in range(int(wp.abs(x) * D(7)) % 5):
        if y < D(-0.2):
            return x * y
        y = squash(y - x)
    return x + y
"""


class Writer:
    """Each value is squashed, so that no gradient grows beyond what a difference can measure."""

    def __init__(self, seed, has_tiles):
        self.random, self.has_tiles, self.lines, self.counters = random.Random(seed), has_tiles, [], itertools.count()

    def line(self, depth, text):
        self.lines.append("    " * depth + text)

    def integer(self, counters):
        pick = self.random.choice
        return f"({pick(counters)} * {pick([1, 2, 3])} + {pick([*counters, '1', '2'])})"

    def number(self, counters, depth=2):
        pick, at = self.random.choice, lambda extent: f"{self.integer(counters)} % {extent}"
        if depth == 0:
            reads = [f"x[{at(16)}]", f"{pick(TILES)}[{at(SIDE)}, {at(SIDE)}]"][: 1 + self.has_tiles]
            return pick([*NUMBERS, *reads])
        x, y = self.number(counters, depth - 1), self.number(counters, depth - 1)
        return pick([
            f"{x} + {y}", f"{x} * {y}", f"{x} - D(0.7) * {y}", f"wp.max({x}, {y} + D(0.1))", f"helper({x}, {y})",
            f"{x} if {self.test(counters, 0)} else {y}", f"{x} / (D(2) + {y} * {y})", x,
        ]).join("()")  # fmt: skip

    def test(self, counters, depth=1):
        if self.random.random() < 0.5:
            return f"{self.integer(counters)} % 3 {self.random.choice(['==', '!='])} 1"
        return f"{self.number(counters, depth)} < D({self.random.uniform(-0.2, 0.4):.3f})"

    def tile(self, counters):
        pick = self.random.choice
        s, t, at = pick(TILES), pick(TILES), f"{self.integer(counters[1:])} % 3"
        return pick([
            f"{s} * {t} + {t}", f"wp.tile_matmul({s}, wp.tile_transpose({t}))", f"wp.tile_scan_inclusive({s})",
            f"{s} + wp.tile_load(y, ({SIDE}, {SIDE}))", f"{s} * {self.number(counters, 1)} + {t}",
            f"{s} - wp.tile_broadcast(wp.tile_sum({t}, axis=0), ({SIDE}, {SIDE}))", f"wp.tile_map(helper, {s}, {t})",
            f"{s} + wp.tile_full(({SIDE}, {SIDE}), {t}[{at}, 1], dtype=D)",
        ])  # fmt: skip

    def block(self, depth, counters, is_in_loop):
        for _ in range(self.random.randrange(1, 4) + 3 * (depth == 1)):
            self.statement(depth, counters, is_in_loop)

    def statement(self, depth, counters, is_in_loop):
        pick, counter = self.random.choice, f"k{next(self.counters)}"
        kinds = ["assign", "assign", "sum", "add", "write"] + ["if", "for", "while"] * (depth < 4)
        kinds += ["jump"] * is_in_loop + ["tile", "product", "cell", "lanes"] * self.has_tiles
        target, value = pick(NUMBERS), self.number(counters)
        match pick(kinds):
            case "assign":
                self.line(depth, f"{target} = squash({value})")
            case "sum":
                self.line(depth, f"total += {value}")
            case "add":
                self.line(depth, f"sums[{self.integer(counters)} % 3] += {value}")
            case "write":
                self.line(depth, f"out[block, lane, {self.integer(counters)} % 6] = {value}")
            case "if":
                self.line(depth, f"if {self.test(counters)}:")
                self.block(depth + 1, counters, is_in_loop)
                if self.random.random() < 0.5:
                    self.line(depth, "else:")
                    self.block(depth + 1, counters, is_in_loop)
            case "for" | "while" as kind:
                end = f"{self.integer(counters)} % {pick([3, 5, 19])}"
                if kind == "for":
                    self.line(depth, f"for {counter} in {pick([f'range({end} + 1)', f'range({end} + 2, 0, -2)'])}:")
                else:
                    self.line(depth, f"{counter} = {end} + 1")
                    self.line(depth, f"while {counter} > 0:")
                    self.line(depth + 1, f"{counter} -= 1")
                self.block(depth + 1, [*counters, counter], True)
            case "jump":
                self.line(depth, f"if {self.test(counters)}:")
                self.line(depth + 1, pick(["break", "break", "continue", "continue", "return"]))
            case "tile":
                self.line(depth, f"{pick(TILES)} = wp.tile_map(squash, {self.tile(counters)})")
            case "product":
                self.line(depth, f"wp.tile_matmul({pick(TILES)}, {pick(TILES)}, products)")
            case "cell":
                self.line(depth, f"{pick(TILES)}[lane % {SIDE}, {self.integer(counters)} % {SIDE}] = squash({value})")
            case "lanes":
                self.line(depth, f"{target} = squash(wp.tile_sum(wp.tile({value}))[0])")

    def source(self):
        arrays = "x: wp.array[D], y: wp.array2d[D], sums: wp.array[D], out: wp.array3d[D], tiles: wp.array3d[D]"
        self.line(0, f"def main({arrays}):")
        self.line(1, "block, lane = wp.tid()")
        self.line(1, "a, b, c, total = x[lane], x[block + 8], D(0.3), D(0)")
        if self.has_tiles:
            self.line(1, f"s, t = wp.tile_load(y, ({SIDE}, {SIDE})), wp.tile_load(y, ({SIDE}, {SIDE}), (block + 1, 1))")
            self.line(1, f"products = wp.tile_zeros(({SIDE}, {SIDE}), dtype=D)")
        self.block(1, ["lane", "block"], False)
        for position, name in enumerate([*NUMBERS, "squash(total)"]):
            self.line(1, f"out[block, lane, {position}] = {name}")
        if self.has_tiles:
            self.line(1, "wp.tile_store(tiles[block], s * t + wp.tile_map(squash, products))")
        return "\n".join([HELPERS, "@wp.kernel", *self.lines])


@pytest.mark.parametrize("seed", range(24))
def test_a_generated_kernel(backend, seed):
    if backend not in ("executor", "llvm") and seed >= 6:
        pytest.skip("a GPU may be emulated, and then takes seconds to compile each")
    lanes, source = [7, 1, 4][seed % 3], Writer(seed, has_tiles=seed % 2 > 0).source()
    values = np.random.default_rng(seed)
    shapes = 16, (8, 6), 3, (BLOCKS, lanes, 6), (BLOCKS, SIDE, SIDE)
    operands = [values.uniform(-1, 1, shape) for shape in shapes]
    check_gradients(
        define(source)["main"], [BLOCKS], *operands, block_dim=lanes, seed=seed, is_watched=seed % 4 > 1, note=source
    )
