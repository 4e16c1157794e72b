"""Times single eager ops beside NumPy's, and prints a Markdown table. Needs `numpy`."""

import statistics
import subprocess
import timeit
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

ROUNDS = 21


def softmax(x: NDArray[np.float32]) -> object:
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def numpy_ops() -> dict[str, tuple[int, Callable[[], object]]]:
    x = np.random.default_rng(0).standard_normal((4, 4), dtype=np.float32)
    return {
        "full": (10_000, lambda: np.full((4, 4), 1.5, np.float32)),
        "empty": (10_000, lambda: np.empty((4, 4), np.float32)),
        "add": (10_000, lambda: x + x),
        "multiply by a scalar": (10_000, lambda: x * 2.0),
        "exp": (10_000, lambda: np.exp(x)),
        "reshape": (10_000, lambda: x.reshape(16)),
        "sum": (10_000, x.sum),
        "softmax": (10_000, lambda: softmax(x)),
        "matmul": (10_000, lambda: x @ x),
        "full of 256 MiB": (1, lambda: np.full(64 << 20, 1.5, np.float32)),
    }


def main() -> None:
    command = ["cargo", "bench", "--quiet", "--package=tegula", "--no-default-features", "--bench=eager"]
    report = subprocess.run(command, cwd=Path(__file__).parent, stdout=subprocess.PIPE, text=True, check=True).stdout
    ours = {name: float(time) for name, time in (line.split("\t") for line in report.splitlines())}
    print("| Op | Tegula, µs | NumPy, µs | Ratio |\n|---|--:|--:|--:|")
    for name, (calls, op) in numpy_ops().items():
        theirs = statistics.median(timeit.repeat(op, number=calls, repeat=ROUNDS)) * 1e9 / calls
        print(f"| {name} | {ours[name] / 1e3:,.2f} | {theirs / 1e3:,.2f} | {theirs / ours[name]:.1f} |")


if __name__ == "__main__":
    main()
