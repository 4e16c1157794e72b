"""Writes the models that main.cpp loads into the working directory."""

import onnx
import onnx.parser
from onnx import TensorProto, helper

GRAPHS = {
    "affine": """(float[batch, 3] x, float[3] bias) => (float[batch, 3] y, float[3, batch] turned, int64[2] size)
        <float[3] scale = {2, 3, 4}, float[3] bias = {10, 20, 30}> {
            scaled = Mul(x, scale)
            y = Add(scaled, bias)
            turned = Transpose(y)
            size = Shape(x)
        }""",
    # Each output could be given with no copy, and must not be.
    "aliases": """(float[n] x) => (float[n] same, float[n] negated, float[n] twin, float[2] constant, float[?] tail) {
            same = Identity(x)
            negated = Neg(x)
            twin = Identity(negated)
            constant = Constant<value = float[2] {7, 8}>()
            one = Constant<value = int64[1] {1}>()
            end = Constant<value = int64[1] {1000000}>()
            tail = Slice(x, one, end)
        }""",
    "idle": """(int64[n] unread, float[n] x) => (float[n] y) { y = Neg(x) }""",
    "weighted": """(float[2] x) => (float[2] y) { y = Mul(x, weight) }""",
    "pick": """(float[n] x, int64[m] at, float[k] other) => (float[m] y, float[?] sum) {
            y = Gather(x, at)
            sum = Add(x, other)
        }""",
    "narrow": """(int4[5] nibbles, float8e4m3fn[3] bytes, float16[2] halves, bool[2] flags)
        => (float[5] wide, uint4[5] packed, float[3] decoded, float8e5m2[3] encoded, float16[2] same, bool[2] flipped) {
            one = Constant<value = float {1}>()
            wide = DequantizeLinear(nibbles, one)
            magnitude = Abs(wide)
            packed = QuantizeLinear<output_dtype = 21>(magnitude, one)
            decoded = Cast<to = 1>(bytes)
            encoded = Cast<to = 19>(decoded)
            same = Identity(halves)
            flipped = Not(flags)
        }""",
    "strings": """(string[n] words) => (string[?] twice, string[n] same) {
            twice = Concat<axis = 0>(words, words)
            same = Identity(words)
        }""",
    "sequences": """(seq(float[?]) list, float[n] x) => (seq(float[?]) longer, seq(float[?]) none) {
            longer = SequenceInsert(list, x)
            none = SequenceEmpty()
        }""",
    "optionals": """(optional(float[2]) maybe) => (bool present, optional(float[2]) nothing) {
            present = OptionalHasElement(maybe)
            nothing = Identity(maybe)
        }""",
    "zip": """(float[n, 3] scores) => (seq(map(string, float)) by_name, seq(map(int64, float)) by_number) {
            by_name = ai.onnx.ml.ZipMap<classlabels_strings = ["pear", "apple", "fig"]>(scores)
            by_number = ai.onnx.ml.ZipMap<classlabels_int64s = [30, 10, 20]>(scores)
        }""",
    "dictionary": """(map(string, float) features) => (float[1, 3] row) {
            row = ai.onnx.ml.DictVectorizer<string_vocabulary = ["a", "b", "c"]>(features)
        }""",
    "count": """(int64 trips) => (float total) {
            zero = Constant<value = float {0}>()
            go = Constant<value = bool {1}>()
            total = Loop(trips, go, zero) <body = step (int64 i, bool on, float sum) => (bool still, float next) {
                one = Constant<value = float {1}>()
                next = Add(sum, one)
                still = Identity(on)
            }>
        }""",
}


def parse(name: str) -> onnx.ModelProto:
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 3]> {name} {GRAPHS[name]}')


def main() -> None:
    models = {name: parse(name) for name in GRAPHS}

    affine = models["affine"]
    affine.producer_name, affine.domain, affine.model_version = "models.py", "example", 7
    affine.doc_string, affine.graph.doc_string = "Scales and shifts", "Its graph"
    helper.set_model_props(affine, {"sample_rate": "22050", "language": "íslenska"})
    affine.graph.input[0].type.denotation = "TENSOR"
    affine.graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"

    weight = models["weighted"].graph.initializer.add(name="weight", data_type=TensorProto.FLOAT, dims=[2])
    weight.data_location = TensorProto.EXTERNAL
    for key, value in {"location": "weights.bin", "offset": "4", "length": "8"}.items():
        weight.external_data.add(key=key, value=value)

    for name, model in models.items():
        with open(f"{name}.onnx", "wb") as file:
            file.write(model.SerializeToString())


if __name__ == "__main__":
    main()
