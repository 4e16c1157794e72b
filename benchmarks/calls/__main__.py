"""Times whole calls through ONNX Runtime's C API, in our library and in its own, and prints a Markdown table.

Each library is tried with one thread and with two, and its faster time counts. The ratio is ONNX Runtime's time divided
by ours. The outputs must agree. Needs a C++ compiler, and micromamba to fetch the header.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from checks.swap.originals import headers, wheel_library

from . import models

ROOT = Path(__file__).resolve().parents[2]
#: A model, its batch, and whether the call is `Run` or goes through an I/O binding.
ROWS = {
    "One node": (models.one_node, 1, "run"),
    "One node, bound": (models.one_node, 1, "bind"),
    "One node on 1 MiB": (models.one_node, 16_384, "run"),
    "One node on 1 MiB, bound": (models.one_node, 16_384, "bind"),
    "32 inputs and outputs": (models.many_values, 1, "run"),
    "32 inputs and outputs, bound": (models.many_values, 1, "bind"),
    "Perceptron of three layers": (models.perceptron, 1, "run"),
    "Perceptron of three layers, bound": (models.perceptron, 1, "bind"),
}


def built_library() -> Path:
    subprocess.run(["cargo", "build", "--release", "--target-dir", "target"], cwd=ROOT, check=True)
    return ROOT / "target/release/libtegula.so"


def built_timer(folder: Path) -> Path:
    flags = ["-std=c++17", "-O2", "-Wall", "-Wextra", "-Wpedantic", "-Werror", "-isystem", str(headers())]
    source = Path(__file__).with_name("calls.cpp")
    subprocess.run([os.environ.get("CXX", "c++"), *flags, source, "-ldl", "-o", folder / "calls"], check=True)
    return folder / "calls"


def microseconds(command: list[str | Path], libraries: list[Path]) -> list[float]:
    """The median time of a call in each library."""
    environment = {**os.environ, "ORT_DISABLE_TELEMETRY": "1"}
    printed = subprocess.run([*command, *libraries], env=environment, stdout=subprocess.PIPE, check=True).stdout
    ours, theirs = results = [json.loads(line) for line in printed.splitlines()]
    if not np.allclose(ours["outputs"], theirs["outputs"], rtol=1e-5, atol=1e-6):
        sys.exit("Our outputs are not ONNX Runtime's.")
    return [statistics.median(result["microseconds"]) for result in results]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.calls", description=__doc__)
    parser.add_argument("--library", type=Path, help="libtegula.so (default: built with cargo)")
    parser.add_argument("--rounds", type=int, default=15, help="each figure is the median of so many")
    arguments = parser.parse_args()
    libraries = [(arguments.library or built_library()).resolve(), wheel_library()]
    with tempfile.TemporaryDirectory() as folder:
        timer, model = built_timer(Path(folder)), Path(folder) / "model.onnx"
        print("| Call | Tegula, µs | ONNX Runtime, µs | Ratio |\n|---|--:|--:|--:|", flush=True)
        for name, (make, batch, way) in ROWS.items():
            onnx.save(make(), model)
            command: list[str | Path] = [timer, model, str(batch), way, str(arguments.rounds)]
            ours, theirs = np.min([microseconds([*command, threads], libraries) for threads in ("1", "2")], axis=0)
            print(f"| {name} | {ours:,.2f} | {theirs:,.2f} | {theirs / ours:.2f} |", flush=True)


if __name__ == "__main__":
    main()
