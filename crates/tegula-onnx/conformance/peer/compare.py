"""Runs one model in ONNX Runtime and through the `tegula` command, and says how the results differ."""

import os
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

# It reports its use over the network unless it is told not to before it is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

Array = NDArray[Any]
Feed = dict[str, Array]

onnxruntime.set_default_logger_severity(4)


def run_peer(model: Path, feed: Feed) -> list[Array]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    # Its optimiser trades accuracy for speed, for instance by rounding activations to 8 bits.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return list(onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"]).run(None, feed))


def run_tegula(command: list[str], model: Path, feed: Feed) -> list[Array]:
    with tempfile.TemporaryDirectory() as folder:
        arguments = [str(model), "-o", folder]
        for index, (name, value) in enumerate(feed.items()):
            np.save(f"{folder}/input_{index}.npy", value.astype(str) if value.dtype == object else value)
            arguments += ["-i", f"{name}={folder}/input_{index}.npy"]
        process = subprocess.run(command + arguments, capture_output=True, text=True, timeout=600)
        assert process.returncode == 0, process.stderr.strip()
        count = len(list(Path(folder).glob("output_*.npy")))
        return [np.load(f"{folder}/output_{index}.npy") for index in range(count)]


def relative_error(actual: Array, expected: Array) -> float:
    """The norm of the difference, over that of `expected`. For integers it is the greatest difference."""
    if expected.dtype == object:
        assert actual.shape == expected.shape and actual.tolist() == expected.tolist(), f"got {actual}, not {expected}"
        return 0.0
    assert actual.dtype == expected.dtype, f"got {actual.dtype}, not {expected.dtype}"
    assert actual.shape == expected.shape, f"got the shape {actual.shape}, not {expected.shape}"
    difference = actual.astype(np.float64) - expected
    if expected.dtype.kind != "f":
        return float(np.abs(difference).max(initial=0))
    return float(np.linalg.norm(difference) / max(float(np.linalg.norm(expected.astype(np.float64))), 1e-30))


def worst_error(actual: list[Array], expected: list[Array]) -> float:
    assert len(actual) == len(expected), f"got {len(actual)} outputs, not {len(expected)}"
    return float(np.max([relative_error(*pair) for pair in zip(actual, expected, strict=True)]))
