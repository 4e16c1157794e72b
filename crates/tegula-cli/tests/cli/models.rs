//! Tiny ONNX files. The numbers are those of the fields in `onnx.proto`.

pub const FLOAT: u8 = 1;
pub const INT64: u8 = 7;
pub const STRING: u8 = 8;
pub const BOOL: u8 = 9;
pub const BFLOAT16: u8 = 16;

fn number(field: u8, value: u8) -> Vec<u8> {
    vec![field << 3, value]
}

fn bytes(field: u8, contents: impl AsRef<[u8]>) -> Vec<u8> {
    let len = contents.as_ref().len();
    [&[field << 3 | 2, len as u8 | 0x80, (len >> 7) as u8], contents.as_ref()].concat()
}

/// An extent is digits or a name. Without a shape, any rank will do.
pub fn value(name: &str, element: u8, shape: Option<&[&str]>) -> Vec<u8> {
    let dim = |extent: &&str| bytes(1, extent.parse().map_or_else(|_| bytes(2, extent), |size| number(1, size)));
    let shape = shape.map(|shape| bytes(2, shape.iter().flat_map(dim).collect::<Vec<_>>()));
    [bytes(1, name), bytes(2, bytes(1, [number(1, element), shape.unwrap_or_default()].concat()))].concat()
}

pub fn node(operator: &str, inputs: &[&str], output: &str) -> Vec<u8> {
    let inputs = inputs.iter().flat_map(|input| bytes(1, input)).collect();
    [inputs, bytes(2, output), bytes(3, output), bytes(4, operator)].concat()
}

fn graph(nodes: &[Vec<u8>], inputs: &[Vec<u8>], outputs: &[&str]) -> Vec<u8> {
    let (nodes, inputs) = (nodes.iter().map(|node| bytes(1, node)), inputs.iter().map(|input| bytes(11, input)));
    nodes.chain(inputs).chain(outputs.iter().map(|name| bytes(12, bytes(1, name)))).flatten().collect()
}

pub fn model(nodes: &[Vec<u8>], inputs: &[Vec<u8>], outputs: &[&str]) -> Vec<u8> {
    [number(1, 8), bytes(7, graph(nodes, inputs, outputs)), bytes(8, number(2, 17))].concat()
}

pub fn tensor(shape: &[u8], values: &[f32]) -> Vec<u8> {
    let data: Vec<u8> = values.iter().flat_map(|value| value.to_le_bytes()).collect();
    [shape.iter().flat_map(|&size| number(1, size)).collect(), number(2, FLOAT), bytes(9, data)].concat()
}

/// `product = a @ b` and `negated = -a`.
pub fn product() -> Vec<u8> {
    let inputs = [value("a", FLOAT, Some(&["rows", "2"])), value("b", FLOAT, Some(&["2", "columns"]))];
    model(&[node("MatMul", &["a", "b"], "product"), node("Neg", &["a"], "negated")], &inputs, &["product", "negated"])
}

/// `y = x`, at any rank.
pub fn identity(element: u8) -> Vec<u8> {
    model(&[node("Identity", &["x"], "y")], &[value("x", element, None)], &["y"])
}

/// Gives `x`, and then `x` as `element`.
pub fn cast_to(element: u8) -> Vec<u8> {
    let to = bytes(5, [bytes(1, "to"), number(3, element), vec![0xa0, 0x01, 2]].concat());
    model(&[[node("Cast", &["x"], "y"), to].concat()], &[value("x", FLOAT, None)], &["x", "y"])
}

/// A map with these keys for each row of `x`.
pub fn zip_map(keys: &[&str]) -> Vec<u8> {
    let keys = keys.iter().flat_map(|key| bytes(9, key)).collect();
    let keys = bytes(5, [bytes(1, "classlabels_strings"), keys, vec![0xa0, 0x01, 8]].concat());
    let zip = [node("ZipMap", &["x"], "y"), keys, bytes(7, "ai.onnx.ml")].concat();
    let opset = bytes(8, [bytes(1, "ai.onnx.ml"), number(2, 1)].concat());
    [model(&[zip], &[value("x", FLOAT, None)], &["y"]), opset].concat()
}

/// A loop with no count and no condition.
pub fn endless() -> Vec<u8> {
    let inputs = [value("turn", INT64, Some(&[])), value("go", BOOL, Some(&[])), value("old", FLOAT, None)];
    let body = graph(&[node("Neg", &["old"], "new")], &inputs, &["go", "new"]);
    let body = bytes(5, [bytes(1, "body"), bytes(6, body), vec![0xa0, 0x01, 5]].concat());
    model(&[[node("Loop", &["", "", "x"], "y"), body].concat()], &[value("x", FLOAT, None)], &["y"])
}
