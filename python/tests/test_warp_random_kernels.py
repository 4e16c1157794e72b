"""Generated kernels, held on every back end to Python's own run of them, with a generator for each lane."""

import itertools
import random

import numpy as np
import pytest
from kernels import define, run

BLOCKS, MODULUS = 3, 1009
VARYING, UNIFORM = ["a", "b", "c"], ["u", "v"]

HELPER = """
def helper(x: int, y: int):
    for k in range(x % 5):
        if (y + k) % 3 == 0:
            return k + y
        y += 7
    return x
"""


class Writer:
    """Each line is a pair: the kernel's, and the reference's, where `yield` stands for what the block does together."""

    def __init__(self, seed, lanes, has_tiles):
        self.random, self.lanes, self.has_tiles = random.Random(seed), lanes, has_tiles
        self.lines, self.counters = [], itertools.count()

    def line(self, depth, text, reference=None):
        self.lines.append(tuple("    " * depth + own for own in (text, reference or text)))

    def number(self, names, depth=2):
        """It is never negative, and never overflows."""
        pick = self.random.choice
        if depth == 0 or self.random.random() < 0.2:
            return pick([*names, *names, str(self.random.randrange(20))])
        x, y = self.number(names, depth - 1), self.number(names, depth - 1)
        return pick([
            f"({x} + {y}) % {MODULUS}", f"({x} * {y} % {MODULUS})", f"({x} ^ {y})", f"({x} // ({y} % 7 + 1))",
            f"min({x}, {y})", f"abs({x} - {y})", f"({x} if {self.test(names, depth - 1)} else {y})",
            f"data[{x} % 64]", f"data[-1 - {x} % 64]", f"helper({x}, {y})", f"int(float({x}) * 0.5)",
        ]).join("()")  # fmt: skip

    def test(self, names, depth=1):
        simple = (
            f"{self.number(names, depth)} % {self.random.randrange(2, 5)} {self.random.choice(['==', '<', '!='])} 1"
        )
        if self.random.random() < 0.3:
            return f"({simple} {self.random.choice(['and', 'or'])} {self.number(names, 0)} > 6)"
        return simple

    def block(self, depth, uniform, varying, is_together, loop):
        """`is_together` says that all lanes which have not returned are here. `loop` is that of the innermost loop."""
        for _ in range(self.random.randrange(1, 4) + 3 * (depth == 1)):
            self.statement(depth, uniform, varying, is_together, loop)

    def statement(self, depth, uniform, varying, is_together, loop):
        pick, everything = self.random.choice, uniform + varying
        kinds = (
            ["assign", "assign", "count"] + ["if", "if", "for", "while"] * (depth < 4) + ["jump"] * (loop is not None)
        )
        kinds += ["own cell"] * self.has_tiles + ["uniform", "sum", "scan", "shift"] * (is_together and self.has_tiles)
        kinds += ["return"] * (self.random.random() < 0.15)
        stays_together = is_together and self.random.random() < 0.6
        names = uniform if stays_together else everything
        # The translator cannot see that all lanes agree on this.
        hidden = " + lane - lane" * (self.random.random() < 0.3)
        target, value, counter = pick(VARYING), self.number(everything), f"k{next(self.counters)}"
        match pick(kinds):
            case "assign":
                self.line(depth, f"{target} = {value} % {MODULUS}")
            case "uniform":
                self.line(depth, f"{pick(UNIFORM)} = {self.number(uniform)} % {MODULUS}")
            case "count":
                self.line(depth, f"counts[{value} % 8] += 1")
            case "if":
                self.line(depth, f"if 0{hidden} == 0 and {self.test(names)}:")
                self.block(depth + 1, uniform, varying, stays_together, loop)
                if self.random.random() < 0.5:
                    self.line(depth, "else:")
                    self.block(depth + 1, uniform, varying, stays_together, loop)
            case "for" | "while" as kind:
                start, end = f"{self.number(names, 1)} % 3{hidden}", f"{self.number(names, 1)} % 6"
                if kind == "for":
                    self.line(
                        depth, f"for {counter} in {pick([f'range({start}, {end})', f'range({end}, {start}, -2)'])}:"
                    )
                else:
                    self.line(depth, f"{counter} = {end}{hidden}")
                    self.line(depth, f"while {counter} > 0:")
                    self.line(depth + 1, f"{counter} -= 1")
                inner = (uniform + [counter], varying) if stays_together else (uniform, varying + [counter])
                self.block(depth + 1, *inner, stays_together, "together" if stays_together else "apart")
            case "jump" if is_together or loop == "apart":
                self.line(depth, f"if {self.test(uniform if loop == 'together' else everything)}:")
                self.line(depth + 1, pick(["break", "continue"]))
            case "return":
                self.line(depth, f"if {value} % 9 == 0:")
                self.line(depth + 1, "return")
            case "own cell":
                self.line(depth, f"cells[lane] {pick(['=', '+=', '^='])} {value} % 16")
            case "sum":
                line = f"{pick(UNIFORM)} = %s %% {MODULUS}"
                self.line(depth, line % f"wp.tile_sum(wp.tile({value}))[0]", line % f"sum((yield {value}))")
            case "scan":
                line = f"{target} = %s %% {MODULUS}"
                scan = f"wp.untile(wp.tile_scan_inclusive(wp.tile({value})))"
                self.line(depth, line % scan, line % f"sum((yield {value})[: lane + 1])")
            case "shift":
                cell = f"cells[(lane + {self.number(everything, 1)}) % {self.lanes}] % {MODULUS}"
                self.line(depth, "pass", "yield 0")
                self.line(depth, f"{target} = {cell}")
                self.line(depth, "pass", "yield 0")
            case _:
                self.line(depth, "pass")

    def sources(self):
        self.line(
            0,
            "def main(data: wp.array[int], counts: wp.array[int], out: wp.array3d[int]):",
            "def main(block, lane, cells, data, counts, out):",
        )
        self.line(1, "block, lane = wp.tid()", "yield 0")
        self.line(1, f"cells = wp.tile_zeros({self.lanes}, dtype=int)" if self.has_tiles else "pass", "pass")
        self.line(1, "a, b, c, u, v = lane, data[lane], 5, block, data[block]")
        self.block(1, [*UNIFORM, "block"], [*VARYING, "lane"], True, None)
        for position, name in enumerate(VARYING + UNIFORM + ["cells[lane]"] * self.has_tiles):
            self.line(1, f"out[block, lane, {position}] = {name}")
        kernel, reference = ("\n".join(own) for own in zip(*self.lines, strict=True))
        return f"@wp.func{HELPER}\n@wp.kernel\n{kernel}\n", f"{HELPER}\n{reference}\n"


def run_in_python(source, lanes, data):
    main, counts, out = define(source)["main"], [0] * 8, np.zeros((BLOCKS, lanes, 6), np.int32)
    for block in range(BLOCKS):
        cells = [0] * lanes
        threads = {lane: main(block, lane, cells, data.tolist(), counts, out) for lane in range(lanes)}
        shared = None
        while threads:
            offered = [0] * lanes
            for lane, thread in list(threads.items()):
                try:
                    offered[lane] = thread.send(shared)
                except StopIteration:
                    del threads[lane]
            shared = offered
    return counts, out


@pytest.mark.parametrize("seed", range(36))
def test_a_generated_kernel_gives_what_python_does(backend, seed):
    lanes = [37, 64, 5, 1][seed % 4]
    kernel, reference = Writer(seed, lanes, has_tiles=seed % 3 > 0).sources()
    data = np.random.default_rng(seed).integers(0, MODULUS, 64, dtype=np.int32)
    expected_counts, expected = run_in_python(reference, lanes, data)
    operands = data, np.zeros(8, np.int32), np.zeros_like(expected)
    _, counts, out = run(define(kernel)["main"], [BLOCKS], *operands, block_dim=lanes)
    np.testing.assert_array_equal(out, expected, err_msg=kernel)
    np.testing.assert_array_equal(counts, expected_counts, err_msg=kernel)
