"""Times single eager ops beside NumPy's, both from Python, and prints a Markdown table."""

import statistics
import timeit
from typing import Any

import numpy as np

import tegula

ROUNDS = 21
CALLS = 10_000
NUMPY_SOFTMAX = "powers = np.exp(x - x.max(-1, keepdims=True)); powers / powers.sum(-1, keepdims=True)"
#: Our statement, NumPy's, and the calls in a round.
OPS = {
    "full": ("tg.full((4, 4), 1.5)", "np.full((4, 4), 1.5, np.float32)", CALLS),
    "empty": ("tg.empty((4, 4))", "np.empty((4, 4), np.float32)", CALLS),
    "add": ("x + x", "x + x", CALLS),
    "multiply by a scalar": ("x * 2.0", "x * 2.0", CALLS),
    "exp": ("tg.exp(x)", "np.exp(x)", CALLS),
    "reshape": ("x.reshape(16)", "x.reshape(16)", CALLS),
    "sum": ("x.sum()", "x.sum()", CALLS),
    "softmax": ("tg.softmax(x, -1)", NUMPY_SOFTMAX, CALLS),
    "matmul": ("x @ x", "x @ x", CALLS),
    "full of 256 MiB": ("tg.full((64 << 20,), 1.5)", "np.full(64 << 20, 1.5, np.float32)", 1),
}


def microseconds(statement: str, x: Any, calls: int) -> float:
    rounds = timeit.repeat(statement, number=calls, repeat=ROUNDS, globals={"tg": tegula, "np": np, "x": x})
    return statistics.median(rounds) * 1e6 / calls


def main() -> None:
    x = np.random.default_rng(0).standard_normal((4, 4), dtype=np.float32)
    print("| Op | Tegula, µs | NumPy, µs | Ratio |\n|---|--:|--:|--:|")
    for name, (our_statement, their_statement, calls) in OPS.items():
        ours, theirs = microseconds(our_statement, tegula.tensor(x), calls), microseconds(their_statement, x, calls)
        print(f"| {name} | {ours:,.2f} | {theirs:,.2f} | {theirs / ours:.2f} |")


if __name__ == "__main__":
    main()
