//! Ops that work on each element alone.

use tegula_core::{DType, Result, ensure};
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
    round rounding Round "Rounds to the nearest integer, ties to even.",
    trunc rounding Trunc "Rounds toward zero.",
    sqrt on_floats Sqrt "The square root.",
    rsqrt on_floats Rsqrt "`1 / sqrt(x)`.",
    reciprocal on_floats Reciprocal "`1 / x`.",
    exp on_floats Exp "`e` to the power `x`.",
    expm1 on_floats Expm1 "`exp(x) - 1`, accurate near 0.",
    log on_floats Log "The natural logarithm.",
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
    isnan on_floats IsNan "Whether each element is NaN.",
}

/// `x` where it is positive, and otherwise `slope * x`.
pub fn leaky_relu(x: &Tensor, slope: f64) -> Result<Tensor> {
    on_floats(Unary::LeakyRelu(Exact(slope)), x)
}

/// Whether each element is infinite.
pub fn isinf(x: &Tensor) -> Result<Tensor> {
    eq(abs(x)?, f64::INFINITY)
}

fn binary(function: Binary, a: &ScalarOrTensor, b: &ScalarOrTensor, dtype: impl Fn(DType) -> DType) -> Result<Tensor> {
    let dtype = dtype(a.meet(b).map_err(|error| error.context(function.name()))?);
    apply(Op::Binary(function), &[&*a.to_tensor(dtype)?, &*b.to_tensor(dtype)?])
}

fn arithmetic(function: Binary, a: &ScalarOrTensor, b: &ScalarOrTensor) -> Result<Tensor> {
    binary(function, a, b, |dtype| dtype)
}

fn float_arithmetic(function: Binary, a: &ScalarOrTensor, b: &ScalarOrTensor) -> Result<Tensor> {
    binary(function, a, b, |dtype| if dtype.is_float() { dtype } else { DType::F32 })
}

fn truncated(function: Binary, a: &ScalarOrTensor, b: &ScalarOrTensor) -> Result<Tensor> {
    trunc(&arithmetic(function, a, b)?)
}

/// An integer literal that the tensor's type cannot hold must not wrap before it is compared.
fn comparison(function: Binary, a: &ScalarOrTensor, b: &ScalarOrTensor) -> Result<Tensor> {
    binary(function, a, b, |dtype| {
        let wraps = |operand: &ScalarOrTensor| match operand {
            ScalarOrTensor::Scalar(value) => value.cast(dtype).to::<f64>() != value.to::<f64>(),
            _ => false,
        };
        if dtype.is_integer() && (wraps(a) || wraps(b)) { DType::F64 } else { dtype }
    })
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
    fmod arithmetic Fmod "What [`trunc_divide`] leaves, with the sign of `a`. An integer over 0 leaves 0.",
    remainder arithmetic Remainder "What [`floor_divide`] leaves, with the sign of `b`. An integer over 0 leaves 0.",
    pow arithmetic Pow "`a` to the power `b`. A negative power of an integer rounds toward zero.",
    maximum arithmetic Max "The greater of the two, or NaN if either is.",
    minimum arithmetic Min "The lesser of the two, or NaN if either is.",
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
    let bounds = [(Binary::Max, low.into()), (Binary::Min, high.into())];
    let mut present = bounds.iter().filter(|(_, bound)| !matches!(bound, ScalarOrTensor::Absent)).peekable();
    ensure!(present.peek().is_some(), InvalidArgument, "clamp: both bounds are absent");
    present.try_fold(x.clone(), |x, (function, bound)| arithmetic(*function, &x.into(), bound))
}
