//! The rules of scalar functions.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, LN_2, LN_10, PI};

use crate::builder::{self, Value};
use crate::ir::{Binary, Op, Unary};

/// What the operand at `position` gets of the adjoint of `y`, unless that is nothing.
pub fn term(op: &Op, position: usize, x: &[Value], y: Value, adjoint: Value, is_square: bool) -> Option<Value> {
    let (zero, is_first) = (adjoint.like(0), position == 0);
    let only_if = |holds: Value| Some(holds.choose(adjoint, zero));
    let unless = |holds: Value| Some(holds.choose(zero, adjoint));
    let slope = match *op {
        Op::Select => return if position == 1 { only_if(x[0]) } else { unless(x[0]) },
        Op::Unary(Unary::Neg) => return Some(-adjoint),
        Op::Unary(Unary::Abs) => return Some(x[0].lt(0).choose(-adjoint, adjoint)),
        Op::Unary(Unary::Relu) => return only_if(x[0].gt(0)),
        Op::Unary(Unary::Clamp(..)) => return only_if(x[0].eq(y)),
        Op::Binary(Binary::Add) => return Some(adjoint),
        Op::Binary(Binary::Sub) => return Some(if is_first { adjoint } else { -adjoint }),
        Op::Binary(Binary::Rem | Binary::Remainder) if is_first => return Some(adjoint),
        // A tie goes to the second, so `max(x, 0)` has no slope at 0.
        Op::Binary(Binary::Max | Binary::Min | Binary::Maximum | Binary::Minimum) => {
            return if is_first { unless(x[1].eq(y)) } else { only_if(x[1].eq(y)) };
        }
        // The root of a sum of squares has an infinite slope at 0, where a length is given none.
        Op::Binary(Binary::Mul) if is_square => {
            return is_first.then(|| x[0].eq(0).choose(zero, times(adjoint, x[0] + x[0])));
        }
        Op::Unary(function) => unary(function, x[0], y)?,
        Op::Binary(function) => binary(function, is_first, x[0], x[1], y)?,
        _ => return None,
    };
    Some(times(adjoint, slope))
}

/// A value that no result uses, such as the side that a `select` passed over, may have a slope that is not finite.
/// It must still pass on zero.
fn times(adjoint: Value, slope: Value) -> Value {
    match builder::known(slope.0) {
        Some(slope_now) if slope_now.to::<f64>().is_finite() => adjoint * slope,
        _ => adjoint.eq(0).choose(adjoint.like(0), adjoint * slope),
    }
}

fn unary(function: Unary, x: Value, y: Value) -> Option<Value> {
    use Unary::*;
    let one = x.like(1);
    Some(match function {
        Sqrt => x.like(0.5) / y,
        Rsqrt => y * y * y * -0.5,
        Cbrt => one / (y * y * 3),
        Reciprocal => -y * y,
        Exp => y,
        Exp2 => y * LN_2,
        Expm1 => x.exp(),
        Ln => one / x,
        Log2 => one / (x * LN_2),
        Log10 => one / (x * LN_10),
        Log1p => one / (x + 1),
        Sin => x.unary(Cos),
        Cos => -x.unary(Sin),
        Tan => y * y + 1,
        Asin => inverse_cosine_slope(x),
        Acos => -inverse_cosine_slope(x),
        Atan => one / (x * x + 1),
        Sinh => x.unary(Cosh),
        Cosh => x.unary(Sinh),
        Tanh => (one - y) * (one + y),
        Asinh => one / (x * x + 1).sqrt(),
        Acosh => one / ((x - 1) * (x + 1)).sqrt(),
        Atanh => one / ((one - x) * (one + x)),
        Erf => (-x * x).exp() * FRAC_2_SQRT_PI,
        Sigmoid => y * (one - y),
        Softplus => x.unary(Sigmoid),
        Gelu => ((x * FRAC_1_SQRT_2).unary(Erf) + 1) * 0.5 + x * (x * x * -0.5).exp() * (0.5 / PI).sqrt(),
        GeluTanh => {
            let scale = (8.0 / PI).sqrt();
            let gate = ((x + x * x * x * 0.044715) * scale).unary(Sigmoid);
            gate + y * (one - gate) * (x * x * (3.0 * 0.044715) + 1) * scale
        }
        Silu => {
            let gate = x.unary(Sigmoid);
            gate + y * (one - gate)
        }
        HardSwish => x.lt(-3).choose(x.like(0), x.gt(3).choose(one, x / 3 + 0.5)),
        LeakyRelu(slope) => x.lt(0).choose(x.like(slope.0), one),
        Sign | Signum | Floor | Ceil | Round | RoundTiesEven | Trunc | Not | IsNan => return None,
        Neg | Abs | Relu | Clamp(..) => unreachable!("{function:?} needs no product"),
    })
}

/// Zero at ±1, since the cosine of two unit vectors is clamped to there.
fn inverse_cosine_slope(x: Value) -> Value {
    let one = x.like(1);
    x.abs().eq(1).choose(x.like(0), one / ((one - x) * (one + x)).sqrt())
}

fn binary(function: Binary, is_first: bool, a: Value, b: Value, y: Value) -> Option<Value> {
    let zero = y.like(0);
    Some(match (function, is_first) {
        (Binary::Mul, true) => b,
        (Binary::Mul, false) => a,
        (Binary::Div, true) => b.like(1) / b,
        (Binary::Div, false) => -y * (b.like(1) / b),
        (Binary::Rem | Binary::Remainder, _) => ((y - a) / b).unary(Unary::Round),
        (Binary::Pow, true) => b.eq(0).choose(zero, b * a.binary(Binary::Pow, b - 1)),
        (Binary::Pow, false) => a.eq(0).choose(zero, y * a.ln()),
        (Binary::Atan2, _) => {
            let squares = a * a + b * b;
            squares.eq(0).choose(zero, if is_first { b } else { -a } / squares)
        }
        _ => return None,
    })
}
