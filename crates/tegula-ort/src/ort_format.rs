//! The one model in ONNX Runtime's own format that we read: a lone `Identity` node. The `ort` crate loads it to clone
//! a tensor. Other `.ort` files hold operators that ONNX Runtime fused for itself, and are refused.

/// A table of a FlatBuffer. Fields go by their numbers in `ort.fbs`. What is absent or out of bounds is `None`.
#[derive(Clone, Copy)]
struct Table<'a> {
    file: &'a [u8],
    at: usize,
}

impl<'a> Table<'a> {
    fn bytes<const N: usize>(self, at: usize) -> Option<[u8; N]> {
        self.file.get(at..)?.first_chunk().copied()
    }

    fn number(self, at: usize) -> Option<usize> {
        self.bytes(at).map(|bytes| u32::from_le_bytes(bytes) as usize)
    }

    /// The place that the offset at `at` points to.
    fn follow(self, at: usize) -> Option<Self> {
        Some(Self { at: at.checked_add(self.number(at)?)?, ..self })
    }

    /// Where a field is. A table starts with the distance back to its layout: two lengths, and each field's offset.
    fn field(self, number: usize) -> Option<usize> {
        let layout = self.at.checked_add_signed((i32::from_le_bytes(self.bytes(self.at)?) as isize).checked_neg()?)?;
        let entry = |at| self.bytes(layout + at).map(|bytes| usize::from(u16::from_le_bytes(bytes)));
        let slot = 4 + 2 * number;
        let offset = if slot < entry(0)? { entry(slot)? } else { 0 };
        (offset != 0).then_some(self.at + offset)
    }

    fn child(self, number: usize) -> Option<Self> {
        self.follow(self.field(number)?)
    }

    /// The elements of a field that is a vector of tables or of strings.
    fn children(self, number: usize) -> Option<Vec<Self>> {
        let start = self.child(number)?.at;
        (1..=self.number(start)?).map(|index| self.follow(start + 4 * index)).collect()
    }

    fn only_child(self, number: usize) -> Option<Self> {
        <[Self; 1]>::try_from(self.children(number)?).ok().map(|[child]| child)
    }

    fn text(self) -> Option<&'a [u8]> {
        let len = self.number(self.at)?;
        self.file.get(self.at + 4..)?.get(..len)
    }
}

/// A protobuf field that holds a string or a message.
fn field(number: u8, contents: &[u8]) -> Vec<u8> {
    let mut bytes = vec![number << 3 | 2];
    prost::encode_length_delimiter(contents.len(), &mut bytes).expect("a Vec grows");
    [&bytes, contents].concat()
}

/// A protobuf field that holds an integer below 128.
fn small(number: u8, value: u8) -> Vec<u8> {
    vec![number << 3, value]
}

/// The same model in ONNX, if `file` is in ONNX Runtime's format and only passes on a tensor of any shape.
pub fn identity_as_onnx(file: &[u8]) -> Option<Vec<u8>> {
    if file.get(4..8)? != b"ORTM" {
        return None;
    }
    let graph = Table { file, at: 0 }.follow(0)?.child(1)?.child(7)?;
    let (node, input, output) = (graph.only_child(2)?, graph.only_child(5)?.text()?, graph.only_child(6)?.text()?);
    let (domain, op) = (node.child(2)?.text()?, node.child(5)?.text()?);
    let is_identity = domain.is_empty() && op == b"Identity";
    if !is_identity || node.only_child(8)?.text()? != input || node.only_child(9)?.text()? != output {
        return None;
    }

    let value_info = |name: &[u8]| {
        let value = graph.children(1)?.into_iter().find(|value| value.child(0).and_then(Table::text) == Some(name))?;
        let (union, tensor) = (value.child(2)?, value.child(2)?.child(2)?);
        let is_any_tensor = union.bytes(union.field(1)?)? == [1] && tensor.field(1).is_none();
        let element = tensor.number(tensor.field(0)?).filter(|&element| is_any_tensor && element < 128)?;
        Some([field(1, name), field(2, &field(1, &small(1, element as u8)))].concat())
    };
    let node = [field(1, input), field(2, output), field(4, op)].concat();
    let graph = [field(1, &node), field(11, &value_info(input)?), field(12, &value_info(output)?)].concat();
    let (ir_version, opset) = (small(1, 10), field(8, &small(2, 21)));
    Some([ir_version, field(7, &graph), opset].concat())
}

#[cfg(test)]
mod tests {
    use tegula::onnx::{LoadOptions, Model};

    use super::*;

    /// What ONNX Runtime 1.32 saves for `y = Identity(x)`, where `x` is a tensor of `int64` of any shape.
    const IDENTITY: &[u8] = include_bytes!("../tests/identity.ort");

    #[test]
    fn names_and_types_are_kept() {
        let model = Model::from_bytes(identity_as_onnx(IDENTITY).unwrap(), &LoadOptions::default()).unwrap();
        let ([x], [y]) = (model.inputs(), model.outputs()) else { panic!("not one input and one output") };
        assert_eq!((x.name.as_str(), y.name.as_str()), ("x", "y"));
        assert_eq!(x.value_type, y.value_type);
        assert!(x.value_type.to_string().starts_with("i64"), "{}", x.value_type);
    }

    #[test]
    fn another_operator_is_not_taken_for_it() {
        let mut file = IDENTITY.to_vec();
        for at in memchr::memmem::find_iter(IDENTITY, b"Identity") {
            file[at..at + 8].copy_from_slice(b"Softplus");
        }
        assert_eq!(identity_as_onnx(&file), None);
    }

    #[test]
    fn damage_causes_no_panic() {
        let whole = identity_as_onnx(IDENTITY);
        for at in 0..IDENTITY.len() {
            assert!([&None, &whole].contains(&&identity_as_onnx(&IDENTITY[..at])));
            for byte in [0, 0x7f, 0x80, 0xff] {
                identity_as_onnx(&[&IDENTITY[..at], &[byte], &IDENTITY[at + 1..]].concat());
            }
        }
    }
}
