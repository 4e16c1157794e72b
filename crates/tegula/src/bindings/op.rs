//! A row of the table of ops, and the macros that write rows.

use std::vec::IntoIter;

use smallvec::SmallVec;
use tegula_core::ensure;

use super::value::{Argument, Kind, Value};
use crate::{Result, Tensor};

/// An op as other languages see it. Its name, parameters and defaults follow PyTorch's.
pub struct Op {
    /// Ends in `_` if the op writes in place.
    pub name: &'static str,
    /// Lines of Markdown, each with the space that follows `///`.
    pub doc: &'static [&'static str],
    /// In order, with the keyword-only ones last.
    pub parameters: &'static [Parameter],
    /// How many tensors it gives.
    pub returns: Returns,
    /// Whether PyTorch's op of this name gives views of its first argument.
    pub gives_views: bool,
    pub(super) function: fn(Arguments) -> Result<Tensors>,
}

/// One parameter of an [`Op`].
pub struct Parameter {
    /// Its name in every language.
    pub name: &'static str,
    /// What it takes.
    pub kind: Kind,
    /// Whether it also takes [`Value::None`].
    pub is_optional: bool,
    /// As source text: `None`, `true`, `false`, a number, or the name of a choice or an element type in quotes.
    pub default: Option<&'static str>,
    /// Whether it must be passed by keyword, in languages that have keyword arguments.
    pub is_keyword_only: bool,
}

/// How many tensors an [`Op`] gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Returns {
    /// Always this many. An op that writes in place gives none.
    Exactly(usize),
    /// A number that depends on the arguments.
    List,
}

type Tensors = SmallVec<[Tensor; 1]>;

impl Op {
    /// Runs the op on one value for each parameter. Filling in defaults is left to the caller's language.
    pub fn call(&self, values: Vec<Value>) -> Result<Tensors> {
        let (name, wanted, given) = (self.name, self.parameters.len(), values.len());
        ensure!(wanted == given, InvalidArgument, "{name} takes {wanted} arguments, not {given}");
        (self.function)(Arguments { op: name, values: values.into_iter() })
    }
}

pub(super) struct Arguments<'a> {
    op: &'static str,
    values: IntoIter<Value<'a>>,
}

impl<'a> Arguments<'a> {
    pub fn take<T: Argument<'a>>(&mut self, name: &str) -> Result<T> {
        T::from_value(self.values.next().unwrap_or(Value::None)).map_err(|error| error.context(name).context(self.op))
    }
}

/// A return type that a row may declare after `->`.
pub(super) trait Output {
    const RETURNS: Returns;
    const IS_VIEW: bool = false;
    type Value;

    fn tensors(value: Self::Value) -> Tensors;
}

/// Marks an output that PyTorch gives as a view of the first argument.
pub(super) struct View<T = Tensor>(T);

impl<T: Output> Output for View<T> {
    const RETURNS: Returns = T::RETURNS;
    const IS_VIEW: bool = true;
    type Value = T::Value;

    fn tensors(value: T::Value) -> Tensors {
        T::tensors(value)
    }
}

macro_rules! outputs {
    ($($type:ty, $returns:expr, |$value:pat_param| $tensors:expr;)*) => {$(
        impl Output for $type {
            const RETURNS: Returns = $returns;
            type Value = Self;

            fn tensors($value: Self) -> Tensors {
                $tensors
            }
        }
    )*};
}

outputs! {
    (), Returns::Exactly(0), |()| Tensors::new();
    Tensor, Returns::Exactly(1), |tensor| [tensor].into();
    (Tensor, Tensor), Returns::Exactly(2), |(a, b)| vec![a, b].into();
    [Tensor; 3], Returns::Exactly(3), |tensors| Vec::from(tensors).into();
    [Tensor; 4], Returns::Exactly(4), |tensors| Vec::from(tensors).into();
    Vec<Tensor>, Returns::List, |tensors| tensors.into();
}

/// Makes a `&[Op]` of rows like this, where the parameters after `;` are keyword-only, and `-> Tensor` is implied:
///
/// ```text
/// /// What the op does.
/// name(x: Tensor, dim: i64 = -1; eps: f64 = 1e-5) -> Output => ops::name(&x, dim, eps);
/// ```
macro_rules! table {
    ($(
        $(#[doc = $doc:literal])+
        $name:ident(
            $($positional:ident: $positional_type:ty $(= $positional_default:expr)?),*
            $(; $($keyword:ident: $keyword_type:ty $(= $keyword_default:expr)?),*)?
        ) $(-> $output:ty)? => $body:expr;
    )*) => {{
        use $crate::bindings::op::{Op, Output, Parameter};
        use $crate::bindings::value::Argument;
        &[$({
            type Out = table!(@first $($output,)? $crate::Tensor);
            Op {
                name: stringify!($name),
                doc: &[$($doc),+],
                parameters: &[
                    $(table!(@parameter false, $positional: $positional_type $(= $positional_default)?),)*
                    $($(table!(@parameter true, $keyword: $keyword_type $(= $keyword_default)?),)*)?
                ],
                returns: Out::RETURNS,
                gives_views: Out::IS_VIEW,
                function: |mut arguments| {
                    $(let $positional: $positional_type = arguments.take(stringify!($positional))?;)*
                    $($(let $keyword: $keyword_type = arguments.take(stringify!($keyword))?;)*)?
                    $body.map(Out::tensors)
                },
            }
        }),*]
    }};
    (@first $first:ty $(, $rest:ty)?) => { $first };
    (@parameter $is_keyword_only:literal, $name:ident: $type:ty $(= $default:expr)?) => {
        Parameter {
            name: stringify!($name),
            kind: <$type>::KIND,
            is_optional: <$type>::IS_OPTIONAL,
            default: [$(stringify!($default))?].first().copied(),
            is_keyword_only: $is_keyword_only,
        }
    };
}

/// Makes rows that differ only in name and doc: each calls the function of its name in `ops`, with the same arguments.
macro_rules! alike {
    ($parameters:tt => $arguments:tt; $($name:ident $doc:literal,)*) => {
        table! { $(#[doc = $doc] $name $parameters => $crate::ops::$name $arguments;)* }
    };
}
pub(super) use {alike, table};
