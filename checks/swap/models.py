"""The small models that the clients run."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper, parser

HEADER = '<ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 4]>'
ELEMENT_TYPES = "float double float16 bool int8 int16 int32 int64 uint8 uint16 uint32 uint64".split()

GRAPHS = {
    # Each output could share its memory with an input, a weight or another output, and must not.
    "echo": """(float[n] x) => (float[n] same, float[n] again, float[2] weight, int64[1] size) <float[2] w = {1, 2}> {
        same = Identity(x)
        again = Identity(same)
        weight = Identity(w)
        size = Shape(x)
    }""",
    "scalar": "(float x, float[n, 2] y) => (float square, float[n, 2] sum) { square = Mul(x, x) sum = Add(x, y) }",
    "lookup": """(int64[n] indices) => (float[n] found) <float[3] table = {10, 20, 30}> {
        found = Gather(table, indices)
    }""",
    "endless": """(int64 steps, float[2] x) => (float[2] y) {
        y = Loop(steps, "", x) <body = step (int64 i, bool go, float[2] before) => (bool more, float[2] after) {
            more = Identity(go)
            after = Cos(before)
        }>
    }""",
    "strings": """(string[n, 2] words, string[1] suffix) => (string[n, 2] joined, int64[n, 2] codes) {
        joined = StringConcat(words, suffix)
        codes = ai.onnx.ml.LabelEncoder<keys_strings = ["tile", "屋根"], values_int64s = [1, 2]>(words)
    }""",
    "sequences": """(seq(float[2]) rows, float[2] last) => (seq(float[2]) longer, float[n, 2] stacked) {
        longer = SequenceInsert(rows, last)
        stacked = ConcatFromSequence<axis = 0, new_axis = 1>(longer)
    }""",
    "classifier": """(float[n, 2] x) => (
        string[n] label, seq(map(string, float)) by_name, seq(map(int64, float)) by_number
    ) {
        label, scores = ai.onnx.ml.LinearClassifier<
            classlabels_strings = ["slate", "clay", "thatch"],
            coefficients = [1.0, -1.0, 0.5, 0.5, -1.0, 2.0], intercepts = [0.0, 0.1, -0.2], post_transform = "SOFTMAX"
        >(x)
        by_name = ai.onnx.ml.ZipMap<classlabels_strings = ["slate", "clay", "thatch"]>(scores)
        by_number = ai.onnx.ml.ZipMap<classlabels_int64s = [7, -1, 3]>(scores)
    }""",
    "dictionary": """(map(string, float) features) => (float[1, 3] row) {
        row = ai.onnx.ml.DictVectorizer<string_vocabulary = ["width", "pitch", "age"]>(features)
    }""",
}


def parse(name: str, graph: str) -> onnx.ModelProto:
    return parser.parse_model(f"{HEADER} {name} {graph}")


def each_type() -> onnx.ModelProto:
    """Takes a pair of each type, and gives it back reversed and as doubles."""
    inputs = ", ".join(f"{it}[2] x_{it}" for it in ELEMENT_TYPES)
    outputs = ", ".join(f"{it}[2] reversed_{it}, double[2] wide_{it}" for it in ELEMENT_TYPES)
    nodes = " ".join(f"reversed_{it} = Gather(x_{it}, back) wide_{it} = Cast<to = 11>(x_{it})" for it in ELEMENT_TYPES)
    return parse("types", f"({inputs}) => ({outputs}) <int64[2] back = {{1, 0}}> {{ {nodes} }}")


def perceptron() -> onnx.ModelProto:
    """Has every kind of metadata, and an input, `temperature`, with a default."""
    model = parse(
        "perceptron",
        """(float[batch, 4] x, float[1] temperature) => (float[batch, 3] probabilities, float[batch, 64] hidden) {
            linear = Gemm(x, w1, b1)
            hidden = Relu(linear)
            logits = MatMul(hidden, w2)
            scaled = Div(logits, temperature)
            probabilities = Softmax(scaled)
        }""",
    )
    random = np.random.default_rng(0)
    weights: dict[str, Any] = {
        "w1": random.standard_normal((4, 64)),
        "b1": random.standard_normal(64),
        "w2": random.standard_normal((64, 3)) / 8,
        "temperature": [2],
    }
    model.graph.initializer.extend(
        numpy_helper.from_array(np.array(it, np.float32), name) for name, it in weights.items()
    )
    model.producer_name, model.domain, model.model_version = "checks", "org.example", 7
    model.doc_string, model.graph.doc_string = "Sorts tiles", "Two layers"
    onnx.helper.set_model_props(model, {"labels": "slate,clay,thatch", "größe": "小"})
    return model


def write(folder: Path) -> None:
    models = [each_type(), perceptron(), *(parse(name, graph) for name, graph in GRAPHS.items())]
    for model in models:
        onnx.checker.check_model(model)
        onnx.save(model, folder / f"{model.graph.name}.onnx")
    onnx.save(
        perceptron(), folder / "external.onnx", save_as_external_data=True, location="external.data", size_threshold=256
    )
