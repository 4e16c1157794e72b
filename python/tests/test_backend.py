"""ONNX's own runner, on a sample of its cases. The command runs them all, in crates/tegula-onnx/conformance."""

import unittest
import warnings

import numpy as np
import onnx.backend.test
import pytest

import tegula.backend

SAMPLE = (
    r"^test_(add|gemm|if|loop1\d|identity|sequence_(insert|map)|optional|cast_|quantizelinear|split_|string_|ai_onnx_ml)"
    r"\w*_cpu$"
)
# The runner itself fails on a 0-D tensor in a sequence.
LEFT_OUT = "test_loop16_seq_none"


def test_onnxs_runner_drives_us():
    with warnings.catch_warnings(action="ignore"):
        runner = onnx.backend.test.BackendTest(tegula.backend, __name__).include(SAMPLE).exclude(LEFT_OUT)
    result = runner.test_suite.run(unittest.TestResult())
    assert [f"{case}: {trace[-300:]}" for case, trace in result.errors + result.failures] == []
    assert result.testsRun - len(result.skipped) > 100


def test_one_node_runs():
    outputs = tegula.backend.run_node(onnx.helper.make_node("Neg", ["x"], ["y"]), [np.array([1, -2])])
    assert outputs["y"].tolist() == outputs[0].tolist() == [-1, 2]


def test_an_absent_device_is_refused():
    assert not tegula.backend.supports_device("CUDA:99")
    with pytest.raises(tegula.Error, match="CUDA:99"):
        tegula.backend.prepare(onnx.ModelProto(), "CUDA:99")
