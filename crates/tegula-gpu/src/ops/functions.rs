//! Each elementwise function, in terms of the IR's operators. They mean what they do on the CPU.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2, PI};

use tegula_core::DType;
use tegula_graph::Op;
use tegula_graph::op::{Binary, Unary};
use tegula_tile::ir;

use tegula_tile::builder::{Value, Variable, repeat_while, when};

/// From here on, the square root of `x² ± 1` is `x` at any precision, and `x²` may overflow.
const HUGE: f64 = 1e9;

/// Applies an elementwise op other than a map. Half precision is computed in `f32`.
pub fn apply(op: &Op, operands: &[Value], result: DType) -> Value {
    let wide = |x: Value| if matches!(x.dtype(), DType::F16 | DType::BF16) { x.cast(DType::F32) } else { x };
    let value = match (op, operands) {
        (Op::Unary(function), &[x]) => unary(*function, wide(x)),
        (Op::Binary(function), &[a, b]) => binary(*function, wide(a), wide(b)),
        (Op::Select, &[condition, a, b]) => condition.choose(a, b),
        (Op::Quantize(to), &[x]) => {
            let rounded = (x / f64::from(to.scale.0)).unary(ir::Unary::RoundTiesEven) + i32::from(to.zero);
            rounded.cast(to.dtype).cast(DType::I32) - i32::from(to.lowest())
        }
        (Op::Dequantize(from), &[x]) => (x.cast(DType::F32) - f64::from(from.zero.0)) * f64::from(from.scale.0),
        (Op::Cast(_), &[x]) => x,
        _ => unreachable!("{} is not one elementwise function", op.name()),
    };
    value.cast(result)
}

pub fn unary(function: Unary, x: Value) -> Value {
    let sigmoid = |x: Value| x.unary(ir::Unary::Sigmoid);
    let with_sign_of_x = |size: Value| size * x.unary(ir::Unary::Signum);
    match function {
        Unary::Neg => -x,
        Unary::Abs => x.abs(),
        Unary::Sign => x.eq(0).choose(x.like(0), x.unary(ir::Unary::Signum)),
        Unary::Relu => x.max(0),
        Unary::Not => !x,
        Unary::Floor => x.unary(ir::Unary::Floor),
        Unary::Ceil => x.unary(ir::Unary::Ceil),
        Unary::Round => x.unary(ir::Unary::RoundTiesEven),
        Unary::Trunc => x.unary(ir::Unary::Trunc),
        Unary::Sqrt => x.sqrt(),
        Unary::Rsqrt => x.unary(ir::Unary::Rsqrt),
        Unary::Reciprocal => x.like(1) / x,
        Unary::Exp => x.exp(),
        Unary::Expm1 => expm1(x),
        Unary::Log => x.ln(),
        Unary::Log1p => log1p(x),
        Unary::Sin => x.unary(ir::Unary::Sin),
        Unary::Cos => x.unary(ir::Unary::Cos),
        Unary::Tan => x.unary(ir::Unary::Tan),
        Unary::Asin => x.unary(ir::Unary::Asin),
        Unary::Acos => x.unary(ir::Unary::Acos),
        Unary::Atan => x.unary(ir::Unary::Atan),
        Unary::Sinh => x.unary(ir::Unary::Sinh),
        Unary::Cosh => x.unary(ir::Unary::Cosh),
        Unary::Tanh => x.unary(ir::Unary::Tanh),
        Unary::Asinh => {
            let (size, square) = (x.abs(), x * x);
            with_sign_of_x(size.gt(HUGE).choose(size.ln() + LN_2, log1p(size + square / ((square + 1).sqrt() + 1))))
        }
        Unary::Acosh => {
            let near = log1p(x - 1 + ((x - 1) * (x + 1)).sqrt());
            x.lt(1).choose(x.like(f64::NAN), x.gt(HUGE).choose(x.ln() + LN_2, near))
        }
        Unary::Atanh => (log1p(x) - log1p(-x)) * 0.5,
        Unary::Erf => x.unary(ir::Unary::Erf),
        Unary::Sigmoid => sigmoid(x),
        Unary::Softplus => x.max(0) + log1p((-x.abs()).exp()),
        Unary::Gelu => x * 0.5 * ((x * FRAC_1_SQRT_2).unary(ir::Unary::Erf) + 1),
        Unary::GeluTanh => x * sigmoid((x + x * x * x * 0.044715) * (8.0 / PI).sqrt()),
        Unary::Silu => x * sigmoid(x),
        Unary::LeakyRelu(slope) => x.lt(0).choose(x * slope.0, x),
        Unary::Clamp(low, high) => x.max(low.0).min(high.0),
        Unary::IsNan => x.is_nan(),
    }
}

/// The first terms of a power series: enough for `x`'s type where each term is a ninth of the one before, or less.
fn series(x: Value, coefficient: impl Fn(i32) -> f64) -> Value {
    let terms = if x.dtype() == DType::F64 { 17 } else { 9 };
    (0..terms).rev().fold(x.like(0), |sum, power| sum * x + coefficient(power))
}

// Series, since shader compilers simplify the usual corrections for rounding away.

fn expm1(x: Value) -> Value {
    let near_zero = x * series(x, |power| (1..=power + 1).map(f64::from).product::<f64>().recip());
    x.abs().lt(0.5).choose(near_zero, x.exp() - 1)
}

pub fn log1p(x: Value) -> Value {
    let ratio = x / (x + 2);
    let near_zero = ratio * series(ratio * ratio, |power| 2.0 / f64::from(2 * power + 1));
    x.abs().lt(0.5).choose(near_zero, (x + 1).ln())
}

pub fn binary(function: Binary, a: Value, b: Value) -> Value {
    let (dtype, is_float) = (a.dtype(), a.dtype().is_float());
    let remainder = || if is_float { a % b } else { b.eq(0).choose(a.like(0), a % b) };
    let signs_differ = |left: Value| left.ne(0) & (left.lt(0) ^ b.lt(0));
    // Floats have a 0 of each sign.
    let signed = |size: Value, by: Value| if is_float { size.abs() * by.unary(ir::Unary::Signum) } else { size };
    let shifts_all_out = || b.lt(0) | b.ge(8 * dtype.size() as i32);
    match function {
        Binary::Add => a + b,
        Binary::Sub => a - b,
        Binary::Mul => a * b,
        Binary::Div => a / b,
        Binary::FloorDiv => {
            let left = remainder();
            let whole = if is_float { ((a - left) / b).unary(ir::Unary::Round) } else { a / b };
            b.eq(0).choose(a / b, signed(whole - signs_differ(left).cast(dtype), a * b.unary(ir::Unary::Signum)))
        }
        Binary::Fmod => remainder(),
        Binary::Remainder => {
            let left = remainder();
            signed(signs_differ(left).choose(left + b, left), b)
        }
        Binary::Pow if is_float => a.binary(ir::Binary::Powf, b),
        Binary::Pow => integer_power(a, b),
        Binary::Max if dtype == DType::Bool => a | b,
        Binary::Min if dtype == DType::Bool => a & b,
        Binary::Max => a.max(b),
        Binary::Min => a.min(b),
        Binary::Atan2 => a.binary(ir::Binary::Atan2, b),
        Binary::And => a & b,
        Binary::Or => a | b,
        Binary::Xor => a ^ b,
        Binary::ShiftLeft => shifts_all_out().choose(a.like(0), a << b),
        Binary::ShiftRight => shifts_all_out().choose(-a.lt(0).cast(dtype), a >> b),
        Binary::Equal => a.eq(b),
        Binary::NotEqual => a.ne(b),
        Binary::Less => a.lt(b),
        Binary::LessOrEqual => a.le(b),
    }
}

fn integer_power(base: Value, exponent: Value) -> Value {
    // Only 1 and -1 have whole negative powers, and for those the lowest bit decides.
    let is_negative = exponent.lt(0);
    let [power, square, left] = [base.like(1), base, is_negative.choose(exponent & 1, exponent)].map(Variable::new);
    let step = || {
        when((left.get() & 1).ne(0), || power.set(power.get() * square.get()));
        square.set(square.get() * square.get());
        left.set(left.get() >> 1);
    };
    repeat_while(|| left.get().ne(0), step);
    (is_negative & base.abs().ne(1)).choose(base.like(0), power.get())
}
