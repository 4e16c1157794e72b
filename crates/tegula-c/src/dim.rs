//! Sizes that may not be known yet.

use std::ffi::c_char;

use tegula::Dim;
use tegula::bindings::{self, error};

use crate::argument::TegulaArgument;
use crate::boundary::{free, give, put, required};
use crate::error::TegulaError;
use crate::string::TegulaString;

/// A size: a number, a symbolic expression in a trace, or one that a stream has still to compute.
pub struct TegulaDim(pub Dim);

/// The size that an integer or a 0-D integer tensor stands for. Never waits.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_dim_new(size: TegulaArgument, out: Option<&mut *mut TegulaDim>) -> Option<Box<TegulaError>> {
    give(out, || size.read()?.dim().map(TegulaDim))
}

/// Combines two sizes by `'+'`, `'-'`, `'*'`, `'/'` or `'%'`. Division rounds down. Never waits.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_dim_combine(
    a: TegulaArgument,
    sign: c_char,
    b: TegulaArgument,
    out: Option<&mut *mut TegulaDim>,
) -> Option<Box<TegulaError>> {
    give(out, || {
        let (a, b) = (a.read()?.dim()?, b.read()?.dim()?);
        Ok(TegulaDim(match char::from(sign.to_ne_bytes()[0]) {
            '+' => a + b,
            '-' => a - b,
            '*' => a * b,
            '/' => a / b,
            '%' => a % b,
            sign => return Err(error!(InvalidArgument, "{sign:?} is not one of +, -, *, / and %")),
        }))
    })
}

/// Whether the size is a plain number. Null is not.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_dim_is_known(dim: Option<&TegulaDim>) -> bool {
    dim.is_some_and(|dim| dim.0.as_i64().is_some())
}

/// The size as a number. Waits for a stream that has yet to compute it, and fails for a symbolic one.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_dim_value(dim: Option<&TegulaDim>, out: Option<&mut i64>) -> Option<Box<TegulaError>> {
    put(out, || bindings::evaluate(&required(dim, "dim")?.0))
}

/// Whether two sizes are equal. Fails if that depends on a trace's inputs, since a guess would be baked into it.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_dim_equals(
    a: TegulaArgument,
    b: TegulaArgument,
    out: Option<&mut bool>,
) -> Option<Box<TegulaError>> {
    put(out, || {
        let (a, b) = (a.read()?.dim()?, b.read()?.dim()?);
        Ok(a == b || (a.may_equal(&b) && bindings::evaluate(&a)? == bindings::evaluate(&b)?))
    })
}

/// The number or the expression, such as `2*batch`.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_dim_to_string(
    dim: Option<&TegulaDim>,
    out: Option<&mut *mut TegulaString>,
) -> Option<Box<TegulaError>> {
    give(out, || Ok(required(dim, "dim")?.0.to_string().into()))
}

#[unsafe(no_mangle)]
pub extern "C" fn tegula_dim_free(dim: Option<Box<TegulaDim>>) {
    free(dim);
}
