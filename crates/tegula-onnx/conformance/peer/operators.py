#!/usr/bin/env python3
"""Compares single operators with ONNX Runtime, where ONNX's own cases are thin or have none."""

import argparse
import fnmatch
import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import cast

import edge_cases
import microsoft_cases
import ml_cases
import onnx
import standard_cases
import string_cases
import tree_cases
from case import Case
from compare import Array, run_peer, run_tegula, worst_error
from onnx.reference import ReferenceEvaluator

# ONNX's own evaluator judges the opsets that are newer than ONNX Runtime.
NEWEST_PEER_OPSET = 25


def failure(command: list[str], case: Case) -> str | None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        onnx.save(case.model(), path)
        try:
            if case.opset > NEWEST_PEER_OPSET:
                expected = cast(list[Array], ReferenceEvaluator(case.model()).run(None, case.feed()))
            else:
                expected = run_peer(path, case.feed())
            error = worst_error(run_tegula(command, path, case.feed()), expected)
        except Exception as refusal:
            return f"{type(refusal).__name__}: {refusal}"
    return None if error <= case.tolerance else f"the error is {error:.2g}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tegula", help="the path of the command")
    parser.add_argument("pattern", nargs="?", default="*", help="runs only the operators whose names match")
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()

    families = [standard_cases, edge_cases, microsoft_cases, string_cases, ml_cases, tree_cases]
    cases = [case for family in families for case in family.cases() if fnmatch.fnmatchcase(case.operator, args.pattern)]
    command = [args.tegula, "run", "--device", args.device]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        failures = list(pool.map(lambda case: failure(command, case), cases))
    for case, message in zip(cases, failures, strict=True):
        if message:
            print(f"FAILED {case}: {message}")
    print(f"{failures.count(None)} of {len(cases)} cases agree")
    return 1 if any(failures) or not cases else 0


if __name__ == "__main__":
    sys.exit(main())
