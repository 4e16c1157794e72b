"""Checks Tegula's outputs against ONNX Runtime's, and measures it beside that and OpenVINO.

Prints Markdown tables and writes a chart. Run nothing else meanwhile, and compare only figures of one run.
"""

import argparse
import importlib.metadata
import importlib.util
import subprocess
import sys
from pathlib import Path

from . import cases, report, suite
from .measure import PEERS, ROOT, measure, measure_serving

SERVED_MODEL = "minilm"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.cpu", description=__doc__)
    add = parser.add_argument
    add("--models", type=Path, help="a folder in ONNX's test-data layout (default: the standard eight, made once)")
    add("--only", default="*", metavar="GLOB", help="the models to measure")
    add("--binary", type=Path, help="the tegula command (default: built with cargo)")
    add("--peers", nargs="+", choices=list(PEERS), default=list(PEERS))
    add("--threads", type=int, default=2)
    add("--rounds", type=int, default=5, help="turns that each engine takes")
    add("--chart", type=Path, default=ROOT / "target/benchmark.svg")
    add("--serving-only", action="store_true", help="only the comparisons that need the Python package")
    return parser.parse_args()


def build_command() -> Path:
    build = ["cargo", "build", "--release", "-p", "tegula-cli", "--no-default-features", "--target-dir", "target"]
    subprocess.run(build, cwd=ROOT, check=True)
    return ROOT / "target/release/tegula"


def main() -> None:
    arguments = parse_arguments()
    peers, threads, rounds = arguments.peers, arguments.threads, arguments.rounds
    folder = (arguments.models or ROOT / "target/benchmark-models").resolve()
    if not arguments.models:
        suite.prepare(folder, arguments.only)
    chosen = cases.find(folder, arguments.only)
    if not chosen:
        sys.exit(f"{folder} has no {arguments.only}/test_data_set_N")
    print(", ".join(f"{PEERS[peer]} {importlib.metadata.version(peer)}" for peer in peers), end="\n\n")

    if not arguments.serving_only:
        binary = arguments.binary.resolve() if arguments.binary else build_command()
        rows = []
        for case in chosen:
            rows.append(measure(binary, case, peers, threads, rounds))
            print(f"{case.name}: {rows[-1].warm.lead():.2f}", file=sys.stderr)
        print(report.tables(rows, peers, threads), end="\n\n", flush=True)
        arguments.chart.parent.mkdir(parents=True, exist_ok=True)
        arguments.chart.write_text(report.chart(rows, peers, threads), encoding="utf-8")

    served = folder / SERVED_MODEL / "model.onnx"
    if importlib.util.find_spec("tegula") and any(case.model == served for case in chosen):
        print(report.serving_table(SERVED_MODEL, measure_serving(served, threads, max(1, rounds - 1))))
    else:
        print(f"Not measured from Python: that needs {SERVED_MODEL}, and `pip install .`", file=sys.stderr)


if __name__ == "__main__":
    main()
