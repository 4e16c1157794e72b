"""Checks Tegula's outputs against ONNX Runtime's, and measures it beside that and OpenVINO.

Prints a Markdown table. Run nothing else meanwhile, and compare only figures of one run.
"""

import argparse
import importlib.metadata
import subprocess
import sys
from pathlib import Path

from . import cases, report, suite
from .measure import PEERS, ROOT, Setup, measure, measure_serving

SERVED_MODEL = "minilm"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.cpu", description=__doc__)
    add = parser.add_argument
    add("suite", nargs="?", choices=suite.SUITES, default="standard", help="its models are fetched or made once")
    add("--models", type=Path, help="a folder of other models, in ONNX's test-data layout")
    add("--only", default="*", metavar="GLOB", help="the models to measure")
    add("--binary", type=Path, help="the tegula command (default: built with cargo)")
    add("--peers", nargs="+", choices=list(PEERS), default=list(PEERS))
    add("--threads", type=int, default=2)
    add("--precision", choices=["f32", "bf16"], default="f32", help="for Tegula and OpenVINO")
    add("--rounds", type=int, default=5, help="turns that each engine takes")
    add("--chart", type=Path, help="an SVG file to write")
    add("--serving", action="store_true", help=f"time {SERVED_MODEL} as a server uses it, from Python")
    return parser.parse_args()


def build_command() -> Path:
    subprocess.run(["cargo", "build", "--release", "--target-dir", "target"], cwd=ROOT, check=True)
    return ROOT / "target/release/tegula"


def main() -> None:
    arguments = parse_arguments()
    peers, threads, rounds = arguments.peers, arguments.threads, arguments.rounds
    only = SERVED_MODEL if arguments.serving else arguments.only
    folder = (arguments.models or ROOT / "target/benchmark-models" / arguments.suite).resolve()
    if not arguments.models:
        suite.prepare(arguments.suite, folder, only)
    chosen = cases.find(folder, only)
    if not chosen:
        sys.exit(f"{folder} has no {only}/test_data_set_N")
    print(", ".join(f"{PEERS[peer]} {importlib.metadata.version(peer)}" for peer in peers), end="\n\n")
    if arguments.serving:
        print(report.serving_table(SERVED_MODEL, measure_serving(chosen[0].model, threads, rounds)))
        return

    binary = arguments.binary.resolve() if arguments.binary else build_command()
    setup, rows = Setup(binary, peers, threads, rounds, arguments.precision), []
    for case in chosen:
        rows.append(measure(setup, case))
        print(f"{case.name}: {rows[-1].warm.lead():.2f}", file=sys.stderr)
    print(report.table(rows, peers))
    if arguments.chart:
        arguments.chart.write_text(report.chart(rows, peers, threads), encoding="utf-8")


if __name__ == "__main__":
    main()
