"""Models so small that the call is most of their time. Inputs and outputs are f32, and of a batch of any size."""

from itertools import pairwise

import numpy as np
import onnx
from onnx import numpy_helper, parser

HEADER = '<ir_version: 10, opset_import: ["": 21]>'


def one_node() -> onnx.ModelProto:
    return parser.parse_model(f"{HEADER} one (float[n, 16] x) => (float[n, 16] y) {{ y = Relu(x) }}")


def many_values(count: int = 32) -> onnx.ModelProto:
    inputs, outputs = (", ".join(f"float[n, 16] {side}_{i}" for i in range(count)) for side in ("past", "present"))
    nodes = " ".join(f"present_{i} = Relu(past_{i})" for i in range(count))
    return parser.parse_model(f"{HEADER} many ({inputs}) => ({outputs}) {{ {nodes} }}")


def perceptron(widths: tuple[int, ...] = (32, 64, 64, 10)) -> onnx.ModelProto:
    layers = len(widths) - 1
    nodes = " ".join(
        f"y{i} = Gemm(x{i}, w{i}, b{i}) x{i + 1} = {'Relu' if i + 1 < layers else 'Softmax'}(y{i})"
        for i in range(layers)
    )
    signature = f"(float[n, {widths[0]}] x0) => (float[n, {widths[-1]}] x{layers})"
    model = parser.parse_model(f"{HEADER} perceptron {signature} {{ {nodes} }}")
    random = np.random.default_rng(0)
    for i, (before, after) in enumerate(pairwise(widths)):
        for name, shape in (f"w{i}", (before, after)), (f"b{i}", (after,)):
            weights = random.standard_normal(shape) / np.sqrt(before)
            model.graph.initializer.append(numpy_helper.from_array(weights.astype(np.float32), name))
    return model
