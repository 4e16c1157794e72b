//! What a model declares, as plain structs that point into memory which the model's handle keeps.

use std::any::Any;
use std::ffi::c_char;
use std::ptr;

use tegula::onnx::{DeclaredDim, Model, ValueInfo, ValueType};

use super::value::{
    TEGULA_ONNX_MAP, TEGULA_ONNX_NONE, TEGULA_ONNX_OPTIONAL, TEGULA_ONNX_SEQUENCE, TEGULA_ONNX_TENSOR,
    TegulaOnnxElementType, TegulaOnnxKind,
};
use crate::string::TegulaString;

/// One extent of a declared shape.
#[repr(C)]
pub struct TegulaOnnxDeclaredDim {
    /// It is -1 if any size will do.
    size: i64,
    /// What the model calls a size that is free, or empty. Two axes with one name may still differ.
    name: *const c_char,
}

/// The declared type of an input or an output.
#[repr(C)]
pub struct TegulaOnnxValueType {
    /// `TEGULA_ONNX_TENSOR` (of strings too), `_SEQUENCE`, `_MAP`, `_OPTIONAL`, or `_NONE` if the model does not say.
    kind: TegulaOnnxKind,
    /// The type of a tensor's elements, or of a map's keys. Otherwise it is 0.
    element: TegulaOnnxElementType,
    /// Whether it is a tensor of a known rank.
    has_shape: bool,
    rank: usize,
    shape: *const TegulaOnnxDeclaredDim,
    /// The type of what a sequence or an optional holds, or of a map's values. Otherwise it is null.
    content: *const TegulaOnnxValueType,
    /// For people to read, such as `f32[batch, 384]`.
    text: *const c_char,
}

/// An input or an output.
#[repr(C)]
pub struct TegulaOnnxValueInfo {
    name: *const c_char,
    value_type: TegulaOnnxValueType,
}

/// An operator domain that a model imports. The default one is empty.
#[repr(C)]
pub struct TegulaOnnxOpset {
    domain: *const c_char,
    version: i64,
}

/// Something that a model's author stored in it.
#[repr(C)]
pub struct TegulaOnnxProperty {
    key: *const c_char,
    value: *const c_char,
    value_size: usize,
}

/// What a model's file says about the model.
#[repr(C)]
pub struct TegulaOnnxModelInfo {
    /// The inputs that a run needs, in order.
    inputs: *const TegulaOnnxValueInfo,
    input_count: usize,
    /// The inputs that have an initializer as a default, which a run by names can override.
    overridable_inputs: *const TegulaOnnxValueInfo,
    overridable_input_count: usize,
    outputs: *const TegulaOnnxValueInfo,
    /// The outputs again, with the types and sizes that loading has found beyond what the file declares.
    inferred_outputs: *const TegulaOnnxValueInfo,
    output_count: usize,
    /// The version of ONNX's file format.
    ir_version: i64,
    opsets: *const TegulaOnnxOpset,
    opset_count: usize,
    producer_name: *const c_char,
    producer_version: *const c_char,
    /// The model's own namespace.
    domain: *const c_char,
    /// The model's own version.
    version: i64,
    description: *const c_char,
    graph_name: *const c_char,
    graph_description: *const c_char,
    properties: *const TegulaOnnxProperty,
    property_count: usize,
}

/// A [`TegulaOnnxModelInfo`], and all that it points to.
pub struct Description {
    pub info: TegulaOnnxModelInfo,
    _arena: Arena,
}

impl Description {
    pub fn new(model: &Model) -> Self {
        let (mut arena, metadata) = (Arena::default(), model.metadata());
        let opset = |arena: &mut Arena, (domain, &version)| TegulaOnnxOpset { domain: arena.text(domain), version };
        let property = |arena: &mut Arena, (key, value): (&String, &String)| TegulaOnnxProperty {
            key: arena.text(key),
            value: arena.text(value),
            value_size: value.len(),
        };
        let info = TegulaOnnxModelInfo {
            inputs: arena.list(model.inputs(), Arena::value_info),
            input_count: model.inputs().len(),
            overridable_inputs: arena.list(model.overridable_inputs(), Arena::value_info),
            overridable_input_count: model.overridable_inputs().count(),
            outputs: arena.list(model.outputs(), Arena::value_info),
            inferred_outputs: arena.list(model.inferred_outputs(), Arena::value_info),
            output_count: model.outputs().len(),
            ir_version: metadata.ir_version,
            opsets: arena.list(&metadata.opsets, opset),
            opset_count: metadata.opsets.len(),
            producer_name: arena.text(&metadata.producer_name),
            producer_version: arena.text(&metadata.producer_version),
            domain: arena.text(&metadata.domain),
            version: metadata.version,
            description: arena.text(&metadata.description),
            graph_name: arena.text(&metadata.graph_name),
            graph_description: arena.text(&metadata.graph_description),
            properties: arena.list(&metadata.properties, property),
            property_count: metadata.properties.len(),
        };
        Self { info, _arena: arena }
    }
}

/// Keeps strings and vectors, whose contents stay where they are when they are moved here.
#[derive(Default)]
struct Arena(Vec<Box<dyn Any>>);

impl Arena {
    fn text(&mut self, text: impl Into<TegulaString>) -> *const c_char {
        let text = text.into();
        let pointer = text.as_ptr();
        self.0.push(Box::new(text));
        pointer
    }

    fn list<T, C: 'static>(
        &mut self,
        items: impl IntoIterator<Item = T>,
        convert: impl Fn(&mut Self, T) -> C,
    ) -> *const C {
        let items = Vec::from_iter(items.into_iter().map(|item| convert(self, item)));
        let pointer = if items.is_empty() { ptr::null() } else { items.as_ptr() };
        self.0.push(Box::new(items));
        pointer
    }

    fn value_info(&mut self, info: &ValueInfo) -> TegulaOnnxValueInfo {
        TegulaOnnxValueInfo { name: self.text(&info.name), value_type: self.value_type(&info.value_type) }
    }

    fn value_type(&mut self, value_type: &ValueType) -> TegulaOnnxValueType {
        let (kind, element, shape, content) = match value_type {
            ValueType::Tensor { element, shape } => (TEGULA_ONNX_TENSOR, Some(element), shape.as_deref(), None),
            ValueType::Sequence(content) => (TEGULA_ONNX_SEQUENCE, None, None, Some(&**content)),
            ValueType::Map { key, value } => (TEGULA_ONNX_MAP, Some(key), None, Some(&**value)),
            ValueType::Optional(content) => (TEGULA_ONNX_OPTIONAL, None, None, Some(&**content)),
            _ => (TEGULA_ONNX_NONE, None, None, None),
        };
        TegulaOnnxValueType {
            kind,
            element: element.map_or(0, |&element| element as TegulaOnnxElementType),
            has_shape: shape.is_some(),
            rank: shape.map_or(0, <[_]>::len),
            shape: self.list(shape.unwrap_or_default(), Self::dim),
            content: self.list(content, Self::value_type),
            text: self.text(value_type.to_string()),
        }
    }

    fn dim(&mut self, dim: &DeclaredDim) -> TegulaOnnxDeclaredDim {
        match dim {
            DeclaredDim::Fixed(size) => TegulaOnnxDeclaredDim { size: *size as i64, name: c"".as_ptr() },
            DeclaredDim::Named(name) => TegulaOnnxDeclaredDim { size: -1, name: self.text(name) },
            _ => TegulaOnnxDeclaredDim { size: -1, name: c"".as_ptr() },
        }
    }
}
