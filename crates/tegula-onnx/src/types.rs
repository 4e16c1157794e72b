//! The types that a model declares for its inputs and outputs.

use std::fmt::{self, Display};

use tegula_core::{DType, Result, error};

use crate::file::proto::{TypeProto, ValueInfoProto};

macro_rules! element_types {
    ($($variant:ident = $code:literal $name:literal $bits:literal $($dtype:ident)?,)*) => {
        /// The type of an ONNX tensor's elements. ONNX has more of these than Tegula has [`DType`]s.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        #[allow(missing_docs)]
        pub enum ElementType { $($variant = $code,)* }

        impl ElementType {
            const ALL: &[ElementType] = &[$(Self::$variant,)*];

            /// ONNX's name for the type, such as `float` or `int64`.
            pub fn onnx_name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            /// The same type as a [`DType`], if there is one.
            #[inline]
            pub fn dtype(self) -> Option<DType> {
                match self { $($(Self::$variant => Some(DType::$dtype),)?)* _ => None }
            }

            /// The width of an element, as it is packed in a file. It is 0 for strings.
            pub fn bits(self) -> usize {
                match self { $(Self::$variant => $bits,)* }
            }
        }

        impl From<DType> for ElementType {
            #[inline]
            fn from(dtype: DType) -> Self {
                match dtype { $($(DType::$dtype => Self::$variant,)?)* _ => unreachable!("ONNX has every DType") }
            }
        }
    };
}

element_types! {
    F32 = 1 "float" 32 F32,
    U8 = 2 "uint8" 8 U8,
    I8 = 3 "int8" 8 I8,
    U16 = 4 "uint16" 16 U16,
    I16 = 5 "int16" 16 I16,
    I32 = 6 "int32" 32 I32,
    I64 = 7 "int64" 64 I64,
    String = 8 "string" 0,
    Bool = 9 "bool" 8 Bool,
    F16 = 10 "float16" 16 F16,
    F64 = 11 "double" 64 F64,
    U32 = 12 "uint32" 32 U32,
    U64 = 13 "uint64" 64 U64,
    Complex64 = 14 "complex64" 64,
    Complex128 = 15 "complex128" 128,
    BF16 = 16 "bfloat16" 16 BF16,
    F8E4M3Fn = 17 "float8e4m3fn" 8,
    F8E4M3Fnuz = 18 "float8e4m3fnuz" 8,
    F8E5M2 = 19 "float8e5m2" 8,
    F8E5M2Fnuz = 20 "float8e5m2fnuz" 8,
    U4 = 21 "uint4" 4,
    I4 = 22 "int4" 4,
    F4E2M1 = 23 "float4e2m1" 4,
    F8E8M0 = 24 "float8e8m0" 8,
    U2 = 25 "uint2" 2,
    I2 = 26 "int2" 2,
    F6E2M3 = 27 "float6e2m3" 6,
    F6E3M2 = 28 "float6e3m2" 6,
}

impl ElementType {
    /// The type with this number in `TensorProto.DataType`.
    #[doc(hidden)]
    pub fn from_code(code: i64) -> Result<Self> {
        let found = Self::ALL.iter().find(|element| **element as i64 == code);
        found.copied().ok_or_else(|| error!(InvalidData, "there is no element type with the number {code}"))
    }

    /// Whether a [`Value`](crate::Value) can have such elements.
    pub(crate) fn is_supported(self) -> bool {
        self == Self::String || self.storage().is_ok()
    }

    /// The type of the tensor that holds such numbers: their own, or `U8` for the bits of a low-bit type.
    #[doc(hidden)]
    pub fn storage(self) -> Result<DType> {
        let codes = (1..=8).contains(&self.bits()).then_some(DType::U8);
        self.dtype().or(codes).ok_or_else(|| error!(Unsupported, "{self} tensors are not supported here"))
    }
}

impl Display for ElementType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.dtype() {
            Some(dtype) => dtype.fmt(f),
            None => f.pad(self.onnx_name()),
        }
    }
}

/// One extent of a declared shape.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DeclaredDim {
    /// Exactly this size.
    Fixed(usize),
    /// Any size. The name is opaque text, and two axes with one name may still differ.
    Named(String),
    /// Any size.
    Unknown,
}

impl Display for DeclaredDim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(size) => size.fmt(f),
            Self::Named(name) => f.write_str(name),
            Self::Unknown => f.write_str("?"),
        }
    }
}

/// The declared type of an input or an output. Shown as `f32[batch, 384]` or `sequence<map<i64, f32>>`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ValueType {
    /// A tensor.
    Tensor {
        /// The type of its elements.
        element: ElementType,
        /// Its extents, or `None` if it may have any rank.
        shape: Option<Vec<DeclaredDim>>,
    },
    /// Any number of values of one type.
    Sequence(Box<ValueType>),
    /// A map.
    Map {
        /// The type of its keys: integers or strings.
        key: ElementType,
        /// The type of each of its values.
        value: Box<ValueType>,
    },
    /// A value, or none.
    Optional(Box<ValueType>),
    /// The model does not say, or declares a kind of value that Tegula does not have, such as a sparse tensor.
    Unknown,
}

impl ValueType {
    fn from_proto(proto: Option<&TypeProto>) -> Self {
        let Some(proto) = proto else { return Self::Unknown };
        if let Some(sequence) = &proto.sequence {
            return Self::Sequence(Box::new(Self::from_proto(sequence.content.as_ref())));
        }
        if let Some(optional) = &proto.optional {
            return Self::Optional(Box::new(Self::from_proto(optional.content.as_ref())));
        }
        if let Some(map) = &proto.map {
            let value = Box::new(Self::from_proto(map.value.as_ref()));
            return ElementType::from_code(map.key.into()).map_or(Self::Unknown, |key| Self::Map { key, value });
        }
        let Some(tensor) = &proto.tensor else { return Self::Unknown };
        let Ok(element) = ElementType::from_code(tensor.elem_type.into()) else { return Self::Unknown };
        // Some exporters write -1 for a free axis.
        let dims = tensor.shape.as_ref().map(|shape| shape.dim.iter());
        let shape = dims.map(|dims| {
            dims.map(|dim| match dim.value.map(usize::try_from) {
                Some(Ok(size)) => DeclaredDim::Fixed(size),
                _ if dim.name.is_empty() => DeclaredDim::Unknown,
                _ => DeclaredDim::Named(dim.name.clone()),
            })
        });
        Self::Tensor { element, shape: shape.map(Iterator::collect) }
    }
}

impl Display for ValueType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tensor { element, shape: None } => write!(f, "{element}[...]"),
            Self::Tensor { element, shape: Some(shape) } => {
                write!(f, "{element}[{}]", shape.iter().map(ToString::to_string).collect::<Vec<_>>().join(", "))
            }
            Self::Sequence(content) => write!(f, "sequence<{content}>"),
            Self::Map { key, value } => match **value {
                Self::Tensor { element, .. } => write!(f, "map<{key}, {element}>"),
                _ => write!(f, "map<{key}, {value}>"),
            },
            Self::Optional(content) => write!(f, "optional<{content}>"),
            Self::Unknown => f.write_str("unknown"),
        }
    }
}

/// An input or an output of a model.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ValueInfo {
    /// Its name in the graph.
    pub name: String,
    /// Its declared type. For an output this is only a hint: exporters get shapes wrong.
    pub value_type: ValueType,
    /// What the model says that it is, such as `IMAGE`. Most say nothing.
    pub denotation: String,
}

impl ValueInfo {
    pub(crate) fn from_proto(proto: &ValueInfoProto) -> Self {
        let declared = proto.value_type.as_ref();
        let denotation = String::from_utf8_lossy(declared.map_or(&[], |declared| &declared.denotation)).into_owned();
        Self { name: proto.name.clone(), value_type: ValueType::from_proto(declared), denotation }
    }
}
