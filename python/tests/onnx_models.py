import onnx.parser


def parse(graph, opset=21, domain=None):
    imports = f'"": {opset}' + (f', "{domain}": 1' if domain else "")
    header = f'<ir_version: 10, opset_import: [{imports}], producer_name: "tests", metadata_props: ["key": "value"]>'
    return onnx.parser.parse_model(header + graph).SerializeToString()


LAYER = parse("""
layer (float[batch, 2] x, int64[?] rows) => (float[batch, 2] y, float[2, ?] picked) <float[2, 2] w = {1, -1, 2, 0.5}> {
    product = MatMul(x, w)
    y = Relu(product)
    gathered = Gather(x, rows)
    picked = Transpose(gathered)
}""")

ENDLESS = parse("""
endless (float[1] x) => (float[1] y) {
    y = Loop("", "", x) <body = turn (int64 count, bool go, float[1] old) => (bool go, float[1] new) { new = Neg(old) }>
}""")


def identity(type, opset=21):
    return parse(f"identity ({type} x) => ({type} y) {{ y = Identity(x) }}", opset)
