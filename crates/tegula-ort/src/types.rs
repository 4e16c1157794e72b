//! `OrtTypeInfo` and its parts, which describe both a model's declarations and values.

use std::ffi::{CStr, CString};

use ort_sys::{ONNXTensorElementDataType as ElementCode, ONNXType};
use tegula::onnx::{DeclaredDim, ElementType, ValueType};

use crate::element;
use crate::ffi::{Array, Len, Out, OutArray};
use crate::status::{Result, c_string, status};

#[derive(Clone)]
pub struct TypeInfo {
    kind: Kind,
    denotation: CString,
}

#[derive(Clone)]
enum Kind {
    Tensor(TensorInfo),
    Sequence(SequenceInfo),
    Map(MapInfo),
    Optional(OptionalInfo),
    Unknown,
}

#[derive(Clone)]
pub struct SequenceInfo(Box<TypeInfo>);

#[derive(Clone)]
pub struct OptionalInfo(Box<TypeInfo>);

#[derive(Clone)]
pub struct MapInfo {
    key: ElementCode,
    value: Box<TypeInfo>,
}

impl From<Kind> for TypeInfo {
    fn from(kind: Kind) -> Self {
        Self { kind, denotation: CString::default() }
    }
}

impl From<TensorInfo> for TypeInfo {
    fn from(info: TensorInfo) -> Self {
        Kind::Tensor(info).into()
    }
}

impl From<&ValueType> for TypeInfo {
    fn from(declared: &ValueType) -> Self {
        let boxed = |content: &ValueType| Box::new(content.into());
        Self::from(match declared {
            ValueType::Tensor { element, shape } => Kind::Tensor(TensorInfo::declared(*element, shape.as_deref())),
            ValueType::Sequence(content) => Kind::Sequence(SequenceInfo(boxed(content))),
            ValueType::Optional(content) => Kind::Optional(OptionalInfo(boxed(content))),
            ValueType::Map { key, value } => Kind::Map(MapInfo { key: element::code(*key), value: boxed(value) }),
            _ => Kind::Unknown,
        })
    }
}

impl TypeInfo {
    pub fn denoted(self, denotation: &str) -> Self {
        Self { denotation: c_string(denotation), ..self }
    }

    pub fn denotation<'a>(&'a self, text: Out<&'a CStr>) -> Result<usize> {
        text.set(&self.denotation).map(|()| self.denotation.count_bytes())
    }

    pub fn onnx_type(&self) -> ONNXType {
        match self.kind {
            Kind::Tensor(_) => ONNXType::ONNX_TYPE_TENSOR,
            Kind::Sequence(_) => ONNXType::ONNX_TYPE_SEQUENCE,
            Kind::Map(_) => ONNXType::ONNX_TYPE_MAP,
            Kind::Optional(_) => ONNXType::ONNX_TYPE_OPTIONAL,
            Kind::Unknown => ONNXType::ONNX_TYPE_UNKNOWN,
        }
    }

    pub fn as_tensor(&self) -> Option<&TensorInfo> {
        if let Kind::Tensor(info) = &self.kind { Some(info) } else { None }
    }

    pub fn as_sequence(&self) -> Option<&SequenceInfo> {
        if let Kind::Sequence(info) = &self.kind { Some(info) } else { None }
    }

    pub fn as_map(&self) -> Option<&MapInfo> {
        if let Kind::Map(info) = &self.kind { Some(info) } else { None }
    }

    pub fn as_optional(&self) -> Option<&OptionalInfo> {
        if let Kind::Optional(info) = &self.kind { Some(info) } else { None }
    }
}

impl SequenceInfo {
    pub fn element(&self) -> TypeInfo {
        TypeInfo::clone(&self.0)
    }
}

impl OptionalInfo {
    pub fn content(&self) -> TypeInfo {
        TypeInfo::clone(&self.0)
    }
}

impl MapInfo {
    pub fn key(&self) -> ElementCode {
        self.key
    }

    pub fn value(&self) -> TypeInfo {
        TypeInfo::clone(&self.value)
    }
}

/// `OrtTensorTypeAndShapeInfo`.
#[derive(Clone)]
pub struct TensorInfo {
    element: ElementCode,
    /// -1 for a free extent.
    dims: Vec<i64>,
    /// The names of the first extents. The others have none.
    names: Vec<CString>,
    has_shape: bool,
}

impl Default for TensorInfo {
    fn default() -> Self {
        Self {
            element: ElementCode::ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT,
            dims: vec![],
            names: vec![],
            has_shape: false,
        }
    }
}

impl TensorInfo {
    pub fn new(element: ElementType, dims: &[i64]) -> Self {
        Self { element: element::code(element), dims: dims.into(), names: vec![], has_shape: true }
    }

    fn declared(element: ElementType, shape: Option<&[DeclaredDim]>) -> Self {
        let describe = |dim: &DeclaredDim| match dim {
            DeclaredDim::Fixed(size) => (*size as i64, CString::default()),
            DeclaredDim::Named(name) => (-1, c_string(name)),
            _ => (-1, CString::default()),
        };
        let (dims, names) = shape.unwrap_or_default().iter().map(describe).unzip();
        Self { element: element::code(element), dims, names, has_shape: shape.is_some() }
    }

    pub fn element(&self) -> ElementCode {
        self.element
    }

    pub fn has_shape(&self) -> bool {
        self.has_shape
    }

    pub fn rank(&self) -> usize {
        self.dims.len()
    }

    pub fn dims(&self, out: OutArray<i64>, len: Len) -> Result<()> {
        out.fill(len, self.dims.iter().copied())
    }

    pub fn names<'a>(&'a self, out: OutArray<&'a CStr>, len: Len) -> Result<()> {
        out.fill(len, (0..self.rank()).map(|axis| self.names.get(axis).map_or(c"", |name| name)))
    }

    /// All bits are set, as in -1, if an extent is free.
    pub fn element_count(&self) -> Result<usize> {
        if self.dims.iter().any(|&dim| dim < 0) {
            return Ok(usize::MAX);
        }
        let count = self.dims.iter().try_fold(1_usize, |count, &dim| count.checked_mul(dim.try_into().ok()?));
        count.ok_or_else(|| status!(ORT_INVALID_ARGUMENT, "the size of the shape {:?} overflows", self.dims))
    }

    pub fn set_element(&mut self, element: ElementCode) {
        self.element = element;
    }

    pub fn set_dims(&mut self, dims: Array<i64>, len: Len) -> Result<()> {
        (self.dims, self.has_shape) = (dims.read(len)?.into_vec(), true);
        self.dims.resize(self.rank().max(self.names.len()), -1);
        Ok(())
    }

    pub fn set_names(&mut self, names: Array<&CStr>, len: Len) -> Result<()> {
        (self.names, self.has_shape) = (names.read(len)?.into_iter().map(CString::from).collect(), true);
        self.dims.resize(self.rank().max(self.names.len()), -1);
        Ok(())
    }
}
