//! Builds small models in a few lines.

use prost::Message;
use tegula_core::{Element, Error, Result};
use tegula_onnx::{ElementType, LoadOptions, Model, Strings, Value};
use tegula_runtime::Tensor;

pub use crate::proto::*;

/// `node("y, z = Split(x, sizes)")`. It is named after its first output; a dot sets a domain apart.
pub fn node(text: &str) -> NodeProto {
    let names = |list: &str| list.split_terminator(',').map(|name| name.trim().to_owned()).collect::<Vec<_>>();
    let (outputs, call) = text.split_once(" = ").unwrap();
    let (operator, inputs) = call.trim_end_matches(')').split_once('(').unwrap();
    let (domain, op_type) = operator.rsplit_once('.').unwrap_or(("", operator));
    let (input, output) = (names(inputs), names(outputs));
    let (name, domain, op_type) = (output[0].clone(), domain.into(), op_type.into());
    NodeProto { name, domain, op_type, input, output, ..Default::default() }
}

impl NodeProto {
    pub fn with(mut self, name: &str, value: impl Into<AttributeProto>) -> Self {
        self.attribute.push(AttributeProto { name: name.into(), ..value.into() });
        self
    }
}

macro_rules! attributes {
    ($($type:ty => $kind:ident $field:ident $convert:expr;)*) => {$(
        impl From<$type> for AttributeProto {
            fn from(value: $type) -> Self {
                Self { kind: AttributeKind::$kind as i32, $field: $convert(value), ..Self::default() }
            }
        }
    )*};
}

attributes! {
    i64 => Int i Into::into;
    f32 => Float f Into::into;
    &'static str => String s Into::into;
    Vec<i64> => Ints ints Into::into;
    TensorProto => Tensor t |tensor| Some(Box::new(tensor));
    GraphProto => Graph g |graph| Some(Box::new(graph));
}

pub fn floats(values: &[f32]) -> AttributeProto {
    AttributeProto { kind: AttributeKind::Floats as i32, floats: values.into(), ..Default::default() }
}

pub fn texts(texts: &[&'static str]) -> AttributeProto {
    let strings = texts.iter().map(|&text| text.into()).collect();
    AttributeProto { kind: AttributeKind::Strings as i32, strings, ..Default::default() }
}

/// `x: float[n, 3]`, `x: int64` for any rank, or `x` for any type. An extent `_` has neither size nor name.
fn declare(text: &str) -> ValueInfoProto {
    let Some((name, declared)) = text.split_once(": ") else {
        return ValueInfoProto { name: text.into(), value_type: None };
    };
    let (element, dims) = declared.split_once('[').map_or((declared, None), |(e, dims)| (e, dims.strip_suffix(']')));
    let dimension = |dim: &str| match (dim.parse(), dim) {
        (Ok(size), _) => DimensionProto { value: Some(size), ..Default::default() },
        (_, name) => DimensionProto { name: if name == "_" { "" } else { name }.into(), ..Default::default() },
    };
    let shape = dims.map(|dims| ShapeProto { dim: dims.split_terminator(", ").map(dimension).collect() });
    let types = [
        ElementType::F32,
        ElementType::I32,
        ElementType::I64,
        ElementType::Bool,
        ElementType::String,
        ElementType::Complex64,
    ];
    let elem_type = types.into_iter().find(|known| known.onnx_name() == element).unwrap() as i32;
    let tensor = Some(TensorTypeProto { elem_type, shape });
    ValueInfoProto { name: name.into(), value_type: Some(TypeProto { tensor, ..Default::default() }) }
}

pub fn graph(inputs: &[&str], nodes: impl IntoIterator<Item = NodeProto>, outputs: &[&str]) -> GraphProto {
    let declare_all = |list: &[&str]| list.iter().copied().map(declare).collect();
    let (input, output) = (declare_all(inputs), declare_all(outputs));
    GraphProto { input, output, node: nodes.into_iter().collect(), ..Default::default() }
}

pub fn weight<T: Element>(name: &str, values: &[T], dims: &[i64]) -> TensorProto {
    let stored: Vec<_> = values.iter().map(|value| value.store()).collect();
    TensorProto {
        name: name.into(),
        dims: dims.into(),
        data_type: ElementType::from(T::DTYPE) as i32,
        raw_data: Some(bytemuck::cast_slice(&stored).to_vec().into()),
        ..Default::default()
    }
}

impl GraphProto {
    pub fn weight<T: Element>(mut self, name: &str, values: &[T], dims: &[i64]) -> Self {
        self.initializer.push(weight(name, values, dims));
        self
    }

    pub fn at_opset(self, version: i64) -> ModelProto {
        let opset_import = vec![OpsetProto { domain: String::new(), version }];
        ModelProto { ir_version: 10, opset_import, graph: Some(self), ..Default::default() }
    }

    pub fn bytes(self) -> Vec<u8> {
        self.at_opset(21).encode_to_vec()
    }

    pub fn load(self) -> Result<Model> {
        self.at_opset(21).load()
    }
}

impl ModelProto {
    pub fn load(self) -> Result<Model> {
        Model::from_bytes(self.encode_to_vec(), &LoadOptions::default())
    }
}

pub fn tensor<T: Element>(values: &[T], shape: &[usize]) -> Value {
    Tensor::from_slice(values, shape).unwrap().into()
}

pub fn vector<T: Element>(values: &[T]) -> Value {
    tensor(values, &[values.len()])
}

pub fn scalar<T: Element>(value: T) -> Value {
    tensor(&[value], &[])
}

pub fn strings(texts: &[&str], shape: &[usize]) -> Value {
    Strings::new(shape, texts.iter().copied()).unwrap().into()
}

pub fn words(texts: &[&str]) -> Value {
    strings(texts, &[texts.len()])
}

pub fn elements<T: Element>(value: &Value) -> Vec<T> {
    value.tensor().unwrap().to_vec().unwrap()
}

pub fn sizes(value: &Value) -> Vec<usize> {
    value.tensor().unwrap().sizes().unwrap().to_vec()
}

/// The elements of the model's first output.
pub fn run<T: Element>(model: &Model, inputs: &[Value]) -> Vec<T> {
    elements(&model.run(inputs).unwrap()[0])
}

#[track_caller]
pub fn assert_refused<T: std::fmt::Debug>(result: Result<T>, phrases: &[&str]) -> Error {
    let error = result.unwrap_err();
    for phrase in phrases {
        assert!(error.to_string().contains(phrase), "{phrase:?} is not in: {error}");
    }
    error
}
