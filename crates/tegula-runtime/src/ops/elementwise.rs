//! Ops that work on each element alone.

use tegula_core::{DType, Result, bf16, ensure, f16};
use tegula_graph::Op;
use tegula_graph::op::{Binary, Exact, Unary};

use crate::dispatch::apply;
use crate::{ScalarOrTensor, Tensor};

/// Converts the elements. Float to integer truncates and saturates, and NaN gives 0; integers wrap; non-zero is true;
/// a float too large for its type becomes infinity.
#[inline]
pub fn cast(x: &Tensor, dtype: DType) -> Result<Tensor> {
    if x.dtype() == dtype { Ok(x.clone()) } else { apply(Op::Cast(dtype), &[x]) }
}

/// The same bits as elements of another type of the same size.
pub fn bitcast(x: &Tensor, dtype: DType) -> Result<Tensor> {
    apply(Op::Bitcast(dtype), &[x])
}

/// The type in which a composition computes on `dtype`, so that its steps neither wrap nor overflow early.
pub(crate) fn working_float(dtype: DType) -> DType {
    if dtype == DType::F64 { DType::F64 } else { DType::F32 }
}

/// The input of a kernel that has only single precision.
pub(super) fn single(x: &Tensor) -> Result<Tensor> {
    ensure!(x.dtype() != DType::F64, Unsupported, "f64 is not supported");
    cast(x, DType::F32)
}

/// Runs a composition in the [`working_float`] of `x`. The result has the type of `x`, or `f32` if that is no float.
pub(super) fn widened(x: &Tensor, compose: impl FnOnce(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
    let result = compose(&cast(x, working_float(x.dtype()))?)?;
    if x.dtype().is_float() { cast(&result, x.dtype()) } else { Ok(result) }
}

fn unary(function: Unary, x: &Tensor) -> Result<Tensor> {
    apply(Op::Unary(function), &[x])
}

/// Integers and bools become `f32` first.
fn on_floats(function: Unary, x: &Tensor) -> Result<Tensor> {
    if x.dtype().is_float() { unary(function, x) } else { unary(function, &cast(x, DType::F32)?) }
}

/// Integers are whole already.
fn rounding(function: Unary, x: &Tensor) -> Result<Tensor> {
    if x.dtype().is_integer() { Ok(x.clone()) } else { unary(function, x) }
}

macro_rules! unary_ops {
    ($($name:ident $kind:ident $function:ident $doc:literal,)*) => {$(
        #[doc = $doc]
        pub fn $name(x: &Tensor) -> Result<Tensor> {
            $kind(Unary::$function, x)
        }
    )*};
}

unary_ops! {
    neg unary Neg "`-x`.",
    abs unary Abs "The absolute value.",
    sign unary Sign "-1, 0 or 1.",
    relu unary Relu "`max(x, 0)`.",
    not unary Not "Logical not of bools, and bitwise not of integers.",
    floor rounding Floor "Rounds down.",
    ceil rounding Ceil "Rounds up.",
    round rounding RoundTiesEven "Rounds to the nearest integer, ties to even.",
    trunc rounding Trunc "Rounds toward zero.",
    sqrt on_floats Sqrt "The square root.",
    rsqrt on_floats Rsqrt "`1 / sqrt(x)`.",
    reciprocal on_floats Reciprocal "`1 / x`.",
    exp on_floats Exp "`e` to the power `x`.",
    expm1 on_floats Expm1 "`exp(x) - 1`, accurate near 0.",
    log on_floats Ln "The natural logarithm.",
    log1p on_floats Log1p "`log(1 + x)`, accurate near 0.",
    sin on_floats Sin "The sine.",
    cos on_floats Cos "The cosine.",
    tan on_floats Tan "The tangent.",
    asin on_floats Asin "The inverse sine.",
    acos on_floats Acos "The inverse cosine.",
    atan on_floats Atan "The inverse tangent.",
    sinh on_floats Sinh "The hyperbolic sine.",
    cosh on_floats Cosh "The hyperbolic cosine.",
    tanh on_floats Tanh "The hyperbolic tangent.",
    asinh on_floats Asinh "The inverse hyperbolic sine.",
    acosh on_floats Acosh "The inverse hyperbolic cosine.",
    atanh on_floats Atanh "The inverse hyperbolic tangent.",
    erf on_floats Erf "The error function.",
    sigmoid on_floats Sigmoid "`1 / (1 + exp(-x))`.",
    softplus on_floats Softplus "`log(1 + exp(x))`, without overflow.",
    gelu on_floats Gelu "`x` times the normal distribution's mass below `x`.",
    gelu_tanh on_floats GeluTanh "The approximation of [`gelu`] by `tanh`.",
    silu on_floats Silu "`x * sigmoid(x)`.",
    hardswish on_floats HardSwish "`x * hardsigmoid(x)`.",
    isnan on_floats IsNan "Whether each element is NaN.",
}

/// `x` where it is positive, and otherwise `slope * x`.
pub fn leaky_relu(x: &Tensor, slope: f64) -> Result<Tensor> {
    on_floats(Unary::LeakyRelu(Exact(slope)), x)
}

/// `x` where it is positive, and otherwise `alpha * (exp(x) - 1)`.
pub fn elu(x: &Tensor, alpha: f64) -> Result<Tensor> {
    widened(x, |x| where_(&gt(x, 0)?, x, mul(expm1(x)?, alpha)?))
}

/// `x / 6 + 1 / 2`, clamped to `[0, 1]`.
pub fn hardsigmoid(x: &Tensor) -> Result<Tensor> {
    widened(x, |x| div(clamp(&add(x, 3)?, 0, 6)?, 6))
}

/// `x * x`.
pub fn square(x: &Tensor) -> Result<Tensor> {
    mul(x, x)
}

/// The logarithm to base 2.
pub fn log2(x: &Tensor) -> Result<Tensor> {
    logarithm(x, 2.0)
}

/// The logarithm to base 10.
pub fn log10(x: &Tensor) -> Result<Tensor> {
    logarithm(x, 10.0)
}

fn logarithm(x: &Tensor, base: f64) -> Result<Tensor> {
    widened(x, |x| {
        // The quotient can miss a whole number, which whoever rounds it down would notice.
        let quotient = div(log(x)?, base.ln())?;
        let whole = round(&quotient)?;
        // Subnormal numbers are so far apart that a power may round to one which is nowhere near it.
        let is_near = le(abs(&sub(&quotient, &whole)?)?, mul(abs(&whole)?, 1e-6)?)?;
        where_(&and(is_near, eq(pow(base, &whole)?, x)?)?, whole, quotient)
    })
}

/// Whether each element is infinite.
pub fn isinf(x: &Tensor) -> Result<Tensor> {
    eq(on_floats(Unary::Abs, x)?, f64::INFINITY)
}

/// Whether each element is neither infinite nor NaN.
pub fn isfinite(x: &Tensor) -> Result<Tensor> {
    lt(on_floats(Unary::Abs, x)?, f64::INFINITY)
}

/// Replaces NaN by `nan`, and each infinity by the finite value nearest to it.
pub fn nan_to_num(x: &Tensor, nan: f64) -> Result<Tensor> {
    let highest = match x.dtype() {
        DType::F16 => f16::MAX.into(),
        DType::BF16 => bf16::MAX.into(),
        DType::F32 => f32::MAX.into(),
        DType::F64 => f64::MAX,
        _ => return Ok(x.clone()),
    };
    where_(&isnan(x)?, nan, clamp(x, -highest, highest)?)
}

#[inline]
fn meet(function: Binary, a: &ScalarOrTensor, b: &ScalarOrTensor) -> Result<DType> {
    a.meet(b).map_err(|error| error.context(function.name()))
}

fn binary(function: Binary, a: &ScalarOrTensor, b: &ScalarOrTensor, dtype: DType) -> Result<Tensor> {
    apply(Op::Binary(function), &[&*a.to_tensor(dtype)?, &*b.to_tensor(dtype)?])
}

/// Whether this is a literal that an integer type would wrap, or that may lie outside the normal range of `f16`.
#[inline]
fn exceeds(operand: &ScalarOrTensor, dtype: DType) -> bool {
    match (operand, dtype) {
        (ScalarOrTensor::Scalar(value), DType::F16) => {
            let size = value.to::<f64>().abs();
            size.is_normal() && !(f16::MIN_POSITIVE.into()..=f16::MAX.into()).contains(&size)
        }
        (ScalarOrTensor::Scalar(value), _) => dtype.is_integer() && value.cast(dtype).to::<f64>() != value.to::<f64>(),
        (ScalarOrTensor::Dim(_), DType::F16) => true,
        _ => false,
    }
}

/// Gives a result of type `dtype`, through a wider one where casting a literal first would spoil it.
fn computed_for(dtype: DType, function: Binary, a: &ScalarOrTensor, b: &ScalarOrTensor) -> Result<Tensor> {
    let needs_the_value = match function {
        Binary::Add | Binary::Sub | Binary::And | Binary::Or | Binary::Xor => false,
        Binary::Mul => dtype.is_float(),
        _ => true,
    };
    if !(needs_the_value && (exceeds(a, dtype) || exceeds(b, dtype))) {
        return binary(function, a, b, dtype);
    }
    ensure!(dtype.size() < 8, InvalidArgument, "{}: the literal does not fit in {dtype}", function.name());
    cast(&computed_for(if dtype.is_float() { DType::F32 } else { DType::I64 }, function, a, b)?, dtype)
}

fn arithmetic(function: Binary, a: &ScalarOrTensor, b: &ScalarOrTensor) -> Result<Tensor> {
    computed_for(meet(function, a, b)?, function, a, b)
}

fn float_arithmetic(function: Binary, a: &ScalarOrTensor, b: &ScalarOrTensor) -> Result<Tensor> {
    let dtype = meet(function, a, b)?;
    computed_for(if dtype.is_float() { dtype } else { DType::F32 }, function, a, b)
}

fn truncated(function: Binary, a: &ScalarOrTensor, b: &ScalarOrTensor) -> Result<Tensor> {
    trunc(&arithmetic(function, a, b)?)
}

/// An integer literal that the tensor's type cannot hold must not wrap before it is compared.
fn comparison(function: Binary, a: &ScalarOrTensor, b: &ScalarOrTensor) -> Result<Tensor> {
    let dtype = meet(function, a, b)?;
    let wraps = dtype.is_integer() && (exceeds(a, dtype) || exceeds(b, dtype));
    binary(function, a, b, if wraps { DType::F64 } else { dtype })
}

fn mirrored(function: Binary, a: &ScalarOrTensor, b: &ScalarOrTensor) -> Result<Tensor> {
    comparison(function, b, a)
}

macro_rules! binary_ops {
    ($($name:ident $kind:ident $function:ident $doc:literal,)*) => {$(
        #[doc = $doc]
        #[inline]
        pub fn $name<'a, 'b>(a: impl Into<ScalarOrTensor<'a>>, b: impl Into<ScalarOrTensor<'b>>) -> Result<Tensor> {
            $kind(Binary::$function, &a.into(), &b.into())
        }
    )*};
}

binary_ops! {
    add arithmetic Add "`a + b`. Integers wrap.",
    sub arithmetic Sub "`a - b`. Integers wrap.",
    mul arithmetic Mul "`a * b`. Integers wrap.",
    div float_arithmetic Div "`a / b`. Integers become `f32` first.",
    trunc_divide truncated Div "`a / b`, rounded toward zero. An integer over 0 gives 0.",
    floor_divide arithmetic FloorDiv "`a / b`, rounded down. An integer over 0 gives 0.",
    fmod arithmetic Rem "What [`trunc_divide`] leaves, with the sign of `a`. An integer over 0 leaves 0.",
    remainder arithmetic Remainder "What [`floor_divide`] leaves, with the sign of `b`. An integer over 0 leaves 0.",
    pow arithmetic Pow "`a` to the power `b`. A negative power of an integer rounds toward zero.",
    maximum arithmetic Maximum "The greater of the two, or NaN if either is.",
    minimum arithmetic Minimum "The lesser of the two, or NaN if either is.",
    atan2 float_arithmetic Atan2 "The angle of the point with ordinate `a` and abscissa `b`.",
    and arithmetic And "Logical and of bools, and bitwise and of integers.",
    or arithmetic Or "Logical or of bools, and bitwise or of integers.",
    xor arithmetic Xor "Logical exclusive or of bools, and bitwise exclusive or of integers.",
    shift_left arithmetic ShiftLeft "`a << b`. A count that is negative or too large shifts every bit out.",
    shift_right arithmetic ShiftRight "`a >> b`. A count that is negative or too large shifts every bit out.",
    eq comparison Equal "`a == b`.",
    ne comparison NotEqual "`a != b`.",
    lt comparison Less "`a < b`.",
    le comparison LessOrEqual "`a <= b`.",
    gt mirrored Less "`a > b`.",
    ge mirrored LessOrEqual "`a >= b`.",
}

/// `a` where the condition is true, and `b` elsewhere.
pub fn where_<'a, 'b>(
    condition: &Tensor,
    a: impl Into<ScalarOrTensor<'a>>,
    b: impl Into<ScalarOrTensor<'b>>,
) -> Result<Tensor> {
    let (a, b) = (a.into(), b.into());
    let dtype = a.meet(&b).map_err(|error| error.context("where"))?;
    apply(Op::Select, &[condition, &*a.to_tensor(dtype)?, &*b.to_tensor(dtype)?])
}

/// `min(max(x, low), high)`. One bound may be [`ScalarOrTensor::Absent`].
pub fn clamp<'a, 'b>(
    x: &Tensor,
    low: impl Into<ScalarOrTensor<'a>>,
    high: impl Into<ScalarOrTensor<'b>>,
) -> Result<Tensor> {
    let bounds = [(Binary::Maximum, low.into()), (Binary::Minimum, high.into())];
    let mut present = bounds.iter().filter(|(_, bound)| !matches!(bound, ScalarOrTensor::Absent)).peekable();
    ensure!(present.peek().is_some(), InvalidArgument, "clamp: both bounds are absent");
    present.try_fold(x.clone(), |x, (function, bound)| arithmetic(*function, &x.into(), bound))
}
