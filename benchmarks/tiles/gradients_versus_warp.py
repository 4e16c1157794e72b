"""Times a launch on a tape and the way back, beside NVIDIA Warp, and checks each gradient against NumPy's.

    pip install '.[jit]' -r benchmarks/tiles/requirements.txt
    python benchmarks/tiles/gradients_versus_warp.py [WORKLOAD...]

The method is that of `versus_warp.py`.
"""

import argparse
import statistics
import sys

import warp
from versus_warp import Run, milliseconds, workloads_under

import tegula.warp

#: Of the largest element of a gradient.
TOLERANCE = 1e-4


def prepare(name: str, contender: str) -> Run:
    tegula.warp.config.jit = contender == "LLVM"
    workload = workloads_under(warp if contender == "Warp" else tegula.warp, "gradient_workloads.py")[name]
    if contender != "Warp":
        # Equal kernels share their machine code, so each gets a name of its own.
        workload.kernel.key += f" on {contender}"
    run, error = workload.prepare()
    if not error < TOLERANCE:
        message = f"{name}: a gradient of {contender}'s is off by {error:.2g} of its largest element"
        print(message, file=sys.stderr) if contender == "Warp" else sys.exit(message)
    return run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    warp.config.log_level = warp.LOG_WARNING
    print("Times as fast as Warp, on one thread:\n")
    print("| Workload | Warp, ms | LLVM | executor | LLVM on two threads, over one |\n" + "|---" * 5 + "|")
    rows = []
    for name in options.workloads or workloads_under(warp, "gradient_workloads.py"):
        runs = {contender: prepare(name, contender) for contender in ["Warp", "executor", "LLVM"]}
        turns = [*((run, 1) for run in runs.values()), (runs["LLVM"], 2)]
        rounds = [[milliseconds(*turn) for turn in turns] for _ in range(options.rounds)]
        theirs, executor, llvm, on_two = map(min, zip(*rounds, strict=True))
        rows.append([theirs / llvm, theirs / executor, llvm / on_two])
        print(f"| {name} | {theirs:.1f} |", *(f"{ratio:.2f} |" for ratio in rows[-1]), flush=True)
    print("| geometric mean | |", *(f"{statistics.geometric_mean(own):.2f} |" for own in zip(*rows, strict=True)))


if __name__ == "__main__":
    main()
