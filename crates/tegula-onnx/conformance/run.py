#!/usr/bin/env python3
"""Runs the operator cases of the `onnx` package through the `tegula` command.

Fails if any case crashes, or fails without being listed in known_failures.txt.
"""

import argparse
import copy
import fnmatch
import itertools
import os
import subprocess
import sys
import tempfile
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case.test_case import TestCase
from onnx.backend.test.loader import load_model_tests

KNOWN_FAILURES = Path(__file__).with_name("known_failures.txt")
SECONDS_PER_RUN = 120


class Form(Enum):
    """Each case runs in every form, as each takes an operator down another path."""

    AS_GIVEN = "as given"
    FREE_SIZES = "with free sizes"
    WEIGHTS = "with free sizes, and all inputs but the first as weights"


@dataclass(frozen=True)
class Failure:
    message: str
    crashed: bool = False


def encode(value: Any, declared: onnx.TypeProto) -> bytes:
    kind = declared.WhichOneof("value")
    if kind == "sequence_type":
        return numpy_helper.from_list(value).SerializeToString()
    if kind == "optional_type":
        return numpy_helper.from_optional(value).SerializeToString()
    tensor = value if isinstance(value, onnx.TensorProto) else numpy_helper.from_array(np.asarray(value))
    return tensor.SerializeToString()


def decode(data: bytes, declared: onnx.TypeProto) -> Any:
    kind = declared.WhichOneof("value")
    if kind == "sequence_type":
        return numpy_helper.to_list(onnx.SequenceProto.FromString(data))
    if kind == "optional_type":
        return numpy_helper.to_optional(onnx.OptionalProto.FromString(data))
    return numpy_helper.to_array(onnx.TensorProto.FromString(data))


def assert_agrees(actual: Any, expected: Any, case: TestCase) -> None:
    assert type(actual) is type(expected), f"got {type(actual).__name__}, not {type(expected).__name__}"
    if isinstance(expected, list):
        assert len(actual) == len(expected), f"got {len(actual)} values, not {len(expected)}"
        for pair in zip(actual, expected, strict=True):
            assert_agrees(pair[0], pair[1], case)
    elif expected is not None:
        assert actual.dtype == expected.dtype, f"got {actual.dtype}, not {expected.dtype}"
        assert actual.shape == expected.shape, f"got the shape {actual.shape}, not {expected.shape}"
        if "float" in expected.dtype.name:
            rtol, atol = tolerances(case, expected.dtype.name)
            np.testing.assert_allclose(actual.astype(np.float64), expected.astype(np.float64), rtol, atol)
        else:
            np.testing.assert_array_equal(actual, expected)


def tolerances(case: TestCase, dtype: str) -> tuple[float, float]:
    # ONNX's own runner allows bfloat16 two units in the last place.
    rtol = max(case.rtol, 2**-6) if dtype == "bfloat16" else case.rtol
    # Where a Fourier transform should give zero, the expected value is the rounding error of its large neighbours.
    is_fourier = case.name.startswith(("test_dft", "test_stft"))
    return rtol, max(case.atol, 1e-3) if is_fourier else case.atol


def write_case(model: onnx.ModelProto, inputs: Any, form: Form, folder: Path) -> None:
    model = copy.deepcopy(model)
    files: list[bytes] = []
    for value, info in zip(inputs, model.graph.input, strict=False):
        data = encode(value, info.type)
        if form is Form.WEIGHTS and files and info.type.HasField("tensor_type"):
            model.graph.initializer.append(onnx.TensorProto.FromString(data))
            model.graph.initializer[-1].name = info.name
        else:
            files.append(data)
        if form is not Form.AS_GIVEN:
            for dim in info.type.tensor_type.shape.dim:
                dim.Clear()
    onnx.save(model, folder / "model.onnx")
    for index, data in enumerate(files):
        (folder / f"input_{index}.pb").write_bytes(data)


def check_outputs(command: list[str], case: TestCase, outputs: Any, folder: Path) -> Failure | None:
    assert case.model is not None
    arguments = [str(folder / "model.onnx"), "--data", str(folder), "-o", str(folder), "--format", "pb"]
    try:
        process = subprocess.run(command + arguments, capture_output=True, text=True, timeout=SECONDS_PER_RUN)
    except subprocess.TimeoutExpired:
        return Failure(f"still running after {SECONDS_PER_RUN} s", crashed=True)
    if process.returncode != 0:
        return Failure(process.stderr, crashed=process.returncode != 1)
    try:
        for index, (value, info) in enumerate(zip(outputs, case.model.graph.output, strict=False)):
            actual = decode((folder / f"output_{index}.pb").read_bytes(), info.type)
            assert_agrees(actual, decode(encode(value, info.type), info.type), case)
    except AssertionError as error:
        return Failure(f"output {index}: {error}")
    return None


def run_case(command: list[str], case: TestCase) -> Failure | None:
    assert case.model is not None
    for form, (inputs, outputs) in itertools.product(Form, case.data_sets or []):
        with tempfile.TemporaryDirectory() as folder:
            write_case(case.model, inputs, form, Path(folder))
            if failure := check_outputs(command, case, outputs, Path(folder)):
                return Failure(f"{form.value}: {failure.message}", failure.crashed)
    return None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    action = parser.add_mutually_exclusive_group(required=True)
    action.add_argument("tegula", nargs="?", help="the path of the command")
    action.add_argument("--export", type=Path, metavar="FOLDER", help="writes the cases out instead, for fuzzing")
    parser.add_argument("--only", default="*", metavar="PATTERN", help="takes only the cases whose names match")
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()

    known = {line for line in KNOWN_FAILURES.read_text().splitlines() if not line.startswith("#")}
    with warnings.catch_warnings(action="ignore"):
        cases = [case for case in load_model_tests(kind="node") if fnmatch.fnmatchcase(case.name, args.only)]
    if args.export:
        for case in cases:
            assert case.model is not None and case.data_sets
            (args.export / case.name).mkdir(parents=True, exist_ok=True)
            write_case(case.model, case.data_sets[0][0], Form.AS_GIVEN, args.export / case.name)
        return 0
    command = [args.tegula, "run", "--device", args.device]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        failures = list(pool.map(lambda case: run_case(command, case), cases))

    regressions = 0
    for case, failure in zip(cases, failures, strict=True):
        if failure and (failure.crashed or case.name not in known):
            regressions += 1
            print(f"{'CRASHED' if failure.crashed else 'FAILED'} {case.name}: {' '.join(failure.message.split())}")
        elif not failure and case.name in known:
            print(f"{case.name} passes: remove it from {KNOWN_FAILURES.name}")
    print(f"{failures.count(None)} of {len(cases)} cases pass; {regressions} regressions")
    return 1 if regressions or not cases else 0


if __name__ == "__main__":
    sys.exit(main())
