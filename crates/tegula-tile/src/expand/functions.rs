//! The scalar functions that GPUs lack, in terms of those that they have. They mean what they do on the CPU.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2, PI};

use tegula_core::DType;

use crate::builder::{self, Value, Variable, repeat_while, when};
use crate::ir::{Binary, Instruction, Op, Reg, Unary};

/// From here on, the square root of `x² ± 1` is `x` at any precision, and `x²` may overflow.
const HUGE: f64 = 1e9;

/// Records the result from the operands.
type Formula = Box<dyn FnOnce(&[Value]) -> Value>;

/// How to compute a function of operands of this type, unless every device has it.
pub fn formula(op: &Op, dtype: DType) -> Option<Formula> {
    match *op {
        Op::Unary(function) => unary(function),
        Op::Binary(function) => {
            binary(function, dtype).map(|formula| Box::new(move |x: &[Value]| formula(x[0], x[1])) as _)
        }
        _ => None,
    }
}

/// Half precision is computed in `f32`.
pub fn expand(Instruction { op, operands, .. }: &Instruction) -> Reg {
    let dtype = builder::register(operands[0]).dtype;
    let wide = if matches!(dtype, DType::F16 | DType::BF16) { DType::F32 } else { dtype };
    let formula = formula(op, dtype).expect("it is compound");
    formula(&Vec::from_iter(operands.iter().map(|&reg| Value(reg).cast(wide)))).cast(dtype).0
}

fn unary(function: Unary) -> Option<Formula> {
    use Unary::*;
    fn of(formula: impl FnOnce(Value) -> Value + 'static) -> Option<Formula> {
        Some(Box::new(|operands| formula(operands[0])))
    }
    match function {
        Neg | Abs | Signum | Not | Floor | Ceil | Round | RoundTiesEven | Trunc | Sqrt | Rsqrt | IsNan => None,
        Exp | Exp2 | Ln | Log2 | Log10 | Sin | Cos | Tan | Asin | Acos | Atan | Sinh | Cosh | Tanh | Erf | Sigmoid => {
            None
        }
        Sign => of(|x| x.eq(0).choose(x.like(0), x.unary(Signum))),
        Relu => of(|x| x.max(0)),
        Reciprocal => of(|x| x.like(1) / x),
        Cbrt => of(|x| {
            // One step of Newton's method gives back the digits that the logarithm lost.
            let rough = (x.abs().ln() / 3).exp();
            let root = rough - (rough - x.abs() / rough / rough) / 3;
            (x.eq(0) | x.abs().eq(f64::INFINITY)).choose(x, root * x.unary(Signum))
        }),
        Expm1 => of(expm1),
        Log1p => of(log1p),
        Asinh => of(|x| {
            let (size, square) = (x.abs(), x * x);
            size.gt(HUGE).choose(size.ln() + LN_2, log1p(size + square / ((square + 1).sqrt() + 1))) * x.unary(Signum)
        }),
        Acosh => of(|x| {
            let near = log1p(x - 1 + ((x - 1) * (x + 1)).sqrt());
            x.lt(1).choose(x.like(f64::NAN), x.gt(HUGE).choose(x.ln() + LN_2, near))
        }),
        Atanh => of(|x| (log1p(x) - log1p(-x)) * 0.5),
        Softplus => of(|x| x.max(0) + log1p((-x.abs()).exp())),
        Gelu => of(|x| x * 0.5 * ((x * FRAC_1_SQRT_2).unary(Erf) + 1)),
        GeluTanh => of(|x| x * ((x + x * x * x * 0.044715) * (8.0 / PI).sqrt()).unary(Sigmoid)),
        Silu => of(|x| x * x.unary(Sigmoid)),
        HardSwish => of(|x| x * ((x + 3).max(0).min(6) / 6)),
        LeakyRelu(slope) => of(move |x| x.lt(0).choose(x * slope.0, x)),
        Clamp(low, high) => of(move |x| x.max(low.0).min(high.0)),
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

fn log1p(x: Value) -> Value {
    let ratio = x / (x + 2);
    let near_zero = ratio * series(ratio * ratio, |power| 2.0 / f64::from(2 * power + 1));
    x.abs().lt(0.5).choose(near_zero, (x + 1).ln())
}

fn binary(function: Binary, dtype: DType) -> Option<fn(Value, Value) -> Value> {
    use Binary::*;
    fn signs_differ(rest: Value, divisor: Value) -> Value {
        rest.ne(0) & (rest.lt(0) ^ divisor.lt(0))
    }
    /// Floats have a 0 of each sign.
    fn signed(size: Value, by: Value) -> Value {
        if size.dtype().is_float() { size.abs() * by.unary(Unary::Signum) } else { size }
    }
    fn shifts_all_out(count: Value) -> Value {
        count.lt(0) | count.ge(8 * count.dtype().size() as i32)
    }
    Some(match function {
        Maximum if dtype == DType::Bool => |a, b| a | b,
        Minimum if dtype == DType::Bool => |a, b| a & b,
        Pow if dtype.is_integer() => integer_power,
        Add | Sub | Mul | Div | Rem | Pow | Max | Min | Maximum | Minimum | Atan2 => return None,
        And | Or | Xor | Shl | Shr | Equal | NotEqual | Less | LessOrEqual => return None,
        FloorDiv => |a, b| {
            let rest = a % b;
            let whole = if a.dtype().is_float() { ((a - rest) / b).unary(Unary::Round) } else { a / b };
            b.eq(0).choose(a / b, signed(whole - signs_differ(rest, b).cast(a.dtype()), a * b.unary(Unary::Signum)))
        },
        Remainder => |a, b| {
            let rest = a % b;
            signed(signs_differ(rest, b).choose(rest + b, rest), b)
        },
        ShiftLeft => |a, b| shifts_all_out(b).choose(a.like(0), a << b),
        ShiftRight => |a, b| shifts_all_out(b).choose(-a.lt(0).cast(a.dtype()), a >> b),
    })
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
