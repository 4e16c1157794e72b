"""Times Python's tile kernels on the CPU, beside NVIDIA Warp and Numba, and checks every output.

    pip install '.[jit]' -r benchmarks/tiles/requirements.txt
    python benchmarks/tiles/versus_warp.py [--rust] [WORKLOAD...]

Times are medians of warm launches. The contenders take turns, and each keeps its best round, since a busy neighbour
only ever adds time. Warp has one CPU thread.
"""

import argparse
import functools
import runpy
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numba_kernels
import warp

import tegula
import tegula.warp

FOLDER = Path(__file__).parent
SECONDS_PER_TURN = 0.3
Run = Callable[[], object]


def workloads_under(module: Any, file: str = "workloads.py") -> dict[str, Any]:
    with mock.patch.dict(sys.modules, warp=module):
        return runpy.run_path(str(FOLDER / file))["workloads"]()


def in_numba(name: str, workload: Any) -> Run | None:
    if (kernel := getattr(numba_kernels, name, None)) is None:
        return None
    operands = [operand.copy() for operand in workload.operands]
    kernel(*operands)
    workload.check(*operands)
    return functools.partial(kernel, *operands)


def milliseconds(run: Run, threads: int) -> float:
    tegula.set_threads(threads)
    times: list[float] = []
    while sum(times) < SECONDS_PER_TURN or len(times) < 3:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e3


def time_python(names: list[str], rounds: int) -> Iterator[tuple[str, str, float]]:
    """Each workload, a contender, and its time in one round."""
    theirs = workloads_under(warp)
    for name in names or theirs:
        runs = {"Warp": theirs[name].prepare(), "Numba": in_numba(name, theirs[name])}
        ours = {contender: workloads_under(tegula.warp)[name] for contender in ("executor", "LLVM")}
        # Equal kernels share their machine code, so the two get different names.
        for contender, tegula.warp.config.jit in [("executor", False), ("LLVM", True)]:
            ours[contender].kernel.key += f" on {contender}"
            runs[contender] = ours[contender].prepare()
        for _ in range(rounds):
            for contender, run in (runs | {"two threads": runs["LLVM"]}).items():
                if run is not None:
                    yield name, contender, milliseconds(run, 2 if contender == "two threads" else 1)
        if any(own.program.has_machine_code() for own in ours["executor"].kernel.variants.values()):
            sys.exit(f"the executor's copy of {name} was compiled")


def time_rust(rounds: int) -> Iterator[tuple[str, str, float]]:
    command = ["cargo", "bench", "--quiet", "--package=tegula", "--no-default-features", "--bench=tiles"]
    for _ in range(rounds):
        for line in subprocess.run(
            command, cwd=FOLDER, check=True, stdout=subprocess.PIPE, text=True
        ).stdout.splitlines():
            name, one, two = line.split(", ")
            yield from [(name, "Rust", float(one)), (name, "Rust on two", float(two))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--rust", action="store_true", help="time the same kernels in Rust too")
    options = parser.parse_args()
    warp.config.log_level = warp.LOG_WARNING
    best: dict[str, dict[str, float]] = defaultdict(dict)
    for name, contender, taken in [
        *time_python(options.workloads, options.rounds),
        *time_rust(options.rounds * options.rust),
    ]:
        best[name][contender] = min(taken, best[name].get(contender, taken))

    others = ["LLVM", "executor", "Numba"] + ["Rust"] * options.rust
    print("Times as fast as Warp, on one thread:\n")
    print("| Workload | Warp, ms |", " | ".join(others), "| LLVM on two threads, over one |")
    print("|---" * (len(others) + 3) + "|")
    ratios: dict[str, list[float]] = defaultdict(list)
    for name, times in best.items():
        if "Warp" in times:
            row = {other: times["Warp"] / times[other] for other in others if other in times}
            row["scaling"] = times["LLVM"] / times["two threads"]
            print(
                f"| {name} | {times['Warp']:.1f} |",
                *(f"{row[key]:.2f} |" if key in row else "|" for key in [*others, "scaling"]),
            )
            for key, ratio in row.items():
                ratios[key].append(ratio)
    print(
        "| geometric mean | |",
        *(f"{statistics.geometric_mean(ratios[key] or [1]):.2f} |" for key in [*others, "scaling"]),
    )
    for contender in ["Rust", "Rust on two"] * options.rust:
        share = best["built-in matmul 1024"][contender] / best["tile matmul 1024"][contender]
        print(f"\n{contender}: a tile matmul of 1024³ has {share:.0%} of the built-in one's speed")


if __name__ == "__main__":
    main()
