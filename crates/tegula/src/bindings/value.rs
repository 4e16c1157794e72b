//! The kinds of argument that ops take. A binding converts each kind once, and so can call every op.

use tegula_core::error;

use crate::{DType, Dim, Error, Extents, Result, ScalarOrTensor, Target, Tensor, ops};

/// A number, a size or a tensor.
pub type Operand = ScalarOrTensor<'static>;

/// Each type by the name that NumPy and PyTorch give it.
pub const DTYPES: [(&str, DType); 13] = [
    ("float32", DType::F32),
    ("int64", DType::I64),
    ("bool", DType::Bool),
    ("float16", DType::F16),
    ("bfloat16", DType::BF16),
    ("float64", DType::F64),
    ("int8", DType::I8),
    ("int16", DType::I16),
    ("int32", DType::I32),
    ("uint8", DType::U8),
    ("uint16", DType::U16),
    ("uint32", DType::U32),
    ("uint64", DType::U64),
];

/// A Rust type that a row of the table may give to a parameter.
pub(super) trait Argument<'a>: Sized {
    const KIND: Kind;
    const IS_OPTIONAL: bool = false;

    fn from_value(value: Value<'a>) -> Result<Self>;
}

macro_rules! kinds {
    ($(#[doc = $doc:literal] $kind:ident($type:ty),)*) => {
        /// What a parameter takes.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Kind {
            $(#[doc = $doc] $kind,)*
            /// One of these names, given as [`Value::Text`].
            Choice(&'static [&'static str]),
            /// All remaining arguments, given as [`Value::Tensors`].
            Variadic,
        }

        /// One argument of a call.
        pub enum Value<'a> {
            $(#[doc = $doc] $kind($type),)*
            /// No value, for a parameter that is optional.
            None,
        }

        $(impl<'a> Argument<'a> for $type {
            const KIND: Kind = Kind::$kind;

            fn from_value(value: Value<'a>) -> Result<Self> {
                if let Value::$kind(value) = value { Ok(value) } else { Err(expected(Self::KIND)) }
            }
        })*
    };
}

kinds! {
    /// A flag.
    Bool(bool),
    /// A signed integer, such as an axis.
    Int(i64),
    /// Signed integers. A single integer is accepted as a list of one.
    Ints(Vec<i64>),
    /// An integer that is not negative.
    Count(usize),
    /// Integers that are not negative. A single integer is accepted as a list of one.
    Counts(Vec<usize>),
    /// The seed of a random op.
    Seed(u64),
    /// A real number.
    Float(f64),
    /// Real numbers.
    Floats(Vec<f64>),
    /// A string.
    Text(String),
    /// An element type.
    DType(DType),
    /// A device, a stream, or the default device.
    Target(Target),
    /// A size, which may be symbolic or a 0-D integer tensor.
    Dim(Dim),
    /// Sizes. A single size is accepted as a list of one.
    Dims(Vec<Dim>),
    /// A shape that has not been validated, so that the op itself reports what is wrong with it.
    Extents(Extents),
    /// A number, a size or a tensor.
    Operand(Operand),
    /// A tensor that is read.
    Tensor(Tensor),
    /// A list of tensors.
    Tensors(Vec<Tensor>),
    /// The tensor that an op writes into. It is always the first argument.
    Written(&'a mut Tensor),
}

#[cold]
fn expected(kind: Kind) -> Error {
    error!(InvalidArgument, "expected a value of the kind {kind:?}")
}

impl<'a, T: Argument<'a>> Argument<'a> for Option<T> {
    const KIND: Kind = T::KIND;
    const IS_OPTIONAL: bool = true;

    fn from_value(value: Value<'a>) -> Result<Self> {
        if let Value::None = value { Ok(None) } else { T::from_value(value).map(Some) }
    }
}

/// Some axes or, for `None`, all.
pub(super) struct Axes(Option<Vec<i64>>);

impl Argument<'_> for Axes {
    const KIND: Kind = Kind::Ints;
    const IS_OPTIONAL: bool = true;

    fn from_value(value: Value) -> Result<Self> {
        Option::from_value(value).map(Self)
    }
}

impl ops::Axes for Axes {
    fn list(&self) -> Option<&[i64]> {
        self.0.as_deref()
    }
}

/// Tensors that the caller gives one by one, as the last arguments.
pub(super) struct Variadic(pub Vec<Tensor>);

impl Argument<'_> for Variadic {
    const KIND: Kind = Kind::Variadic;

    fn from_value(value: Value) -> Result<Self> {
        Vec::from_value(value).map(Self)
    }
}

/// Lets an enum be a parameter, by giving its values names.
macro_rules! choice {
    ($type:ty: $($name:literal => $value:expr),+ $(,)?) => {
        impl $crate::bindings::value::Argument<'_> for $type {
            const KIND: $crate::bindings::Kind = $crate::bindings::Kind::Choice(&[$($name),+]);

            fn from_value(value: $crate::bindings::Value) -> $crate::Result<Self> {
                match String::from_value(value)?.as_str() {
                    $($name => Ok($value),)+
                    name => tegula_core::bail!(InvalidArgument, "{name:?} is not one of {}", [$($name),+].join(", ")),
                }
            }
        }
    };
}
pub(super) use choice;
