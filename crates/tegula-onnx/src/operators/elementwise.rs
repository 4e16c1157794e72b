//! Arithmetic, comparisons, logic and the functions of one element.

use tegula_core::{DType, Result, bf16, f16};
use tegula_runtime::{ScalarOrTensor, Tensor, ops};

use super::low_bit::decode;
use super::{Call, Operator, StringUse, as_scalar, one, widened, working_type};

macro_rules! unary {
    ($name:literal, $since:literal, $op:ident) => {
        one($name, $since, |call| ops::$op(call.input(0)?))
    };
}

macro_rules! binary {
    ($name:literal, $since:literal, $op:ident) => {
        one($name, $since, |call| ops::$op(call.input(0)?, call.input(1)?))
    };
}

pub const OPERATORS: &[Operator] = &[
    unary!("Abs", 1, abs),
    unary!("Acos", 7, acos),
    unary!("Acosh", 9, acosh),
    unary!("Asin", 7, asin),
    unary!("Asinh", 9, asinh),
    unary!("Atan", 7, atan),
    unary!("Atanh", 9, atanh),
    unary!("BitwiseNot", 18, not),
    unary!("Ceil", 1, ceil),
    unary!("Cos", 7, cos),
    unary!("Cosh", 9, cosh),
    unary!("Exp", 1, exp),
    unary!("Expm1", 29, expm1),
    unary!("Floor", 1, floor),
    unary!("Log", 1, log),
    unary!("Log1p", 29, log1p),
    unary!("Neg", 1, neg),
    unary!("Not", 1, not),
    unary!("Reciprocal", 1, reciprocal),
    unary!("Round", 11, round),
    unary!("Sign", 9, sign),
    unary!("Sin", 7, sin),
    unary!("Sinh", 9, sinh),
    unary!("Sqrt", 1, sqrt),
    unary!("Tan", 7, tan),
    binary!("Add", 7, add),
    binary!("And", 7, and),
    binary!("BitwiseAnd", 18, and),
    binary!("BitwiseOr", 18, or),
    binary!("BitwiseXor", 18, xor),
    binary!("Equal", 7, eq).on_strings(StringUse::Compares(&[0, 1])),
    binary!("Greater", 7, gt),
    binary!("GreaterOrEqual", 12, ge),
    binary!("Less", 7, lt),
    binary!("LessOrEqual", 12, le),
    binary!("Mul", 7, mul),
    binary!("Or", 7, or),
    binary!("Sub", 7, sub),
    binary!("Xor", 7, xor),
    one("BitShift", 11, shift),
    one("Clip", 1, clip),
    one("Div", 7, divide).note("An integer over 0 gives 0"),
    one("Erf", 9, |call| widened(call.input(0)?, ops::erf)),
    one("IsInf", 10, is_infinite),
    one("IsNaN", 9, |call| ops::isnan(&decode(call.value(0)?)?)),
    one("Max", 6, |call| fold(call, |all, next| ops::maximum(all, next))),
    one("Mean", 6, mean),
    one("Min", 6, |call| fold(call, |all, next| ops::minimum(all, next))),
    one("Mod", 10, modulo).note("An integer over 0 leaves 0"),
    one("Pow", 7, power),
    one("Sum", 6, |call| fold(call, |all, next| ops::add(all, next))),
    one("Where", 9, |call| ops::where_(call.input(0)?, call.input(1)?, call.input(2)?))
        .on_strings(StringUse::Moves(&[1, 2])),
];

fn fold(call: &Call, combine: fn(Tensor, &Tensor) -> Result<Tensor>) -> Result<Tensor> {
    call.values()?[1..].iter().try_fold(call.input(0)?.clone(), |all, next| combine(all, next.tensor()?))
}

fn mean(call: &Call) -> Result<Tensor> {
    let total = fold(call, |all, next| ops::add(all, ops::cast(next, working_type(next.dtype()))?))?;
    ops::cast(&ops::div(total, call.values()?.len() as f64)?, call.input(0)?.dtype())
}

fn divide(call: &Call) -> Result<Tensor> {
    let (a, b) = (call.input(0)?, call.input(1)?);
    if a.dtype().is_float() { ops::div(a, b) } else { ops::trunc_divide(a, b) }
}

fn modulo(call: &Call) -> Result<Tensor> {
    let (a, b) = (call.input(0)?, call.input(1)?);
    if call.flag_or("fmod", false)? { ops::fmod(a, b) } else { ops::remainder(a, b) }
}

/// The exponent may be of any type. The result has the base's.
fn power(call: &Call) -> Result<Tensor> {
    let (base, exponent) = (call.input(0)?, call.input(1)?);
    if base.dtype().is_float() != exponent.dtype().is_float() {
        return widened(base, |base| ops::pow(base, exponent));
    }
    ops::cast(&ops::pow(base, exponent)?, base.dtype())
}

fn shift(call: &Call) -> Result<Tensor> {
    call.required("direction", crate::Attributes::text)?;
    let (x, count) = (call.input(0)?, call.input(1)?);
    let left = call.choice("direction", &[("LEFT", true), ("RIGHT", false)])?;
    if left { ops::shift_left(x, count) } else { ops::shift_right(x, count) }
}

fn clip(call: &Call) -> Result<Tensor> {
    let x = call.input(0)?;
    let bound = |name, index| match call.opset() {
        ..11 => call.float(name)?.map(|bound| ops::cast(&Tensor::scalar(bound), x.dtype())).transpose(),
        _ => call.optional(index)?.map(as_scalar).transpose(),
    };
    let (low, high) = (bound("min", 1)?, bound("max", 2)?);
    // A bound that is left out is the type's last finite value.
    let limit = match x.dtype() {
        DType::F32 => f32::MAX.into(),
        DType::F64 => f64::MAX,
        DType::F16 => f16::MAX.into(),
        DType::BF16 => bf16::MAX.into(),
        _ => {
            let raised = low.map_or(Ok(x.clone()), |low| ops::maximum(x, low))?;
            return high.map_or(Ok(raised.clone()), |high| ops::minimum(&raised, high));
        }
    };
    ops::clamp(x, low.map_or((-limit).into(), ScalarOrTensor::from), high.map_or(limit.into(), ScalarOrTensor::from))
}

fn is_infinite(call: &Call) -> Result<Tensor> {
    let x = &decode(call.value(0)?)?;
    match (call.flag_or("detect_negative", true)?, call.flag_or("detect_positive", true)?) {
        (true, true) => ops::isinf(x),
        (true, false) => ops::eq(x, f64::NEG_INFINITY),
        (false, true) => ops::eq(x, f64::INFINITY),
        (false, false) => ops::zeros(x.shape(), DType::Bool),
    }
}
