//! The commonest functions of [`tegula_simd::math`], step for step, so that a kernel keeps its values in registers.

use std::f32::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E};
use std::f64::consts::PI;

use tegula_simd::math::{EXP, LN, LN_2_REST, OVER_PI, OVER_PI_FAR, ROUNDER, SINE, WIDE_ROUNDER};

use super::text::{Function, I32, Kind, Value};

/// Coefficients are lowest first.
fn polynomial<const N: usize>(code: &mut Function, x: &Value, coefficients: [impl Into<f64>; N]) -> Value {
    let terms = coefficients.into_iter().rev().map(|coefficient| x.ty.float(coefficient.into()));
    terms.reduce(|sum, term| code.function("fma", &[&sum, x, &term])).expect("there are terms")
}

pub fn exp(code: &mut Function, x: &Value) -> Value {
    let (number, whole_number) = (|value: f32| x.ty.float(value.into()), |value| I32.times(x.ty.lanes).int(value));
    let (vanishes, overflows) =
        (code.compare("fcmp olt", x, &number(-104.0)), code.compare("fcmp ogt", x, &number(89.0)));
    let capped = code.select(&overflows, &number(89.0), x);
    let x = code.select(&vanishes, &number(0.0), &capped);
    let rounded = code.function("fma", &[&x, &number(LOG2_E), &number(ROUNDER)]);
    let whole = code.binary("fsub", &rounded, &number(ROUNDER));
    let rest =
        [-LN_2, -LN_2_REST].into_iter().fold(x, |rest, part| code.function("fma", &[&whole, &number(part), &rest]));
    let (curve, bits) = (polynomial(code, &rest, EXP), code.convert("bitcast", &rounded, I32));
    let power = code.binary("sub", &bits, &whole_number(ROUNDER.to_bits().into()));
    let half = code.binary("ashr", &power, &whole_number(1));
    let y = [half.clone(), code.binary("sub", &power, &half)].iter().fold(curve, |y, power| {
        let biased = code.binary("add", power, &whole_number(127));
        let shifted = code.binary("shl", &biased, &whole_number(23));
        let factor = code.convert("bitcast", &shifted, Kind::Float);
        code.binary("fmul", &y, &factor)
    });
    code.select(&vanishes, &number(0.0), &y)
}

pub fn ln(code: &mut Function, x: &Value) -> Value {
    let (number, whole_number) = (|value: f32| x.ty.float(value.into()), |value| I32.times(x.ty.lanes).int(value));
    let is_subnormal = code.compare("fcmp olt", x, &number(f32::MIN_POSITIVE));
    let scaled = code.binary("fmul", x, &number(2_f32.powi(23)));
    let (normal, shift) =
        (code.select(&is_subnormal, &scaled, x), code.select(&is_subnormal, &whole_number(23), &whole_number(0)));
    let bits = code.convert("bitcast", &normal, I32);
    let above = code.binary("sub", &bits, &whole_number(FRAC_1_SQRT_2.to_bits().into()));
    let exponent = code.binary("ashr", &above, &whole_number(23));
    let scale = code.binary("shl", &exponent, &whole_number(23));
    let fraction = code.binary("sub", &bits, &scale);
    let fraction = code.convert("bitcast", &fraction, Kind::Float);
    let (f, exponent) = (code.binary("fsub", &fraction, &number(1.0)), code.binary("sub", &exponent, &shift));
    let (curve, exponent) = (polynomial(code, &f, LN), code.convert("sitofp", &exponent, Kind::Float));
    let (bend, rest) = (code.binary("fmul", &f, &curve), code.binary("fmul", &exponent, &number(LN_2_REST)));
    let small = code.function("fma", &[&f, &bend, &rest]);
    let near = code.binary("fadd", &small, &f);
    let y = code.function("fma", &[&exponent, &number(LN_2), &near]);
    let cases = [
        ("fcmp uge", f32::INFINITY, x.clone()),
        ("fcmp olt", 0.0, number(f32::NAN)),
        ("fcmp oeq", 0.0, number(f32::NEG_INFINITY)),
    ];
    cases.iter().fold(y, |y, (comparison, limit, value)| {
        let applies = code.compare(comparison, x, &number(*limit));
        code.select(&applies, value, &y)
    })
}

/// sin(x + `shift` · π).
pub fn sine(code: &mut Function, x: &Value, shift: f64) -> Value {
    let (size, wide) = (code.function("fabs", &[x]), code.convert("fpext", x, Kind::Double));
    let number = |value: f64| wide.ty.float(value);
    let [high, low] = OVER_PI_FAR.into_iter().fold(OVER_PI.map(number), |near, (exponent, far)| {
        let is_far = code.compare("fcmp oge", &size, &x.ty.float(2_f64.powi(exponent)));
        [0, 1].map(|part| code.select(&is_far, &number(far[part]), &near[part]))
    });
    let turns = code.function("fma", &[&wide, &high, &number(shift)]);
    let rounded = code.binary("fadd", &turns, &number(WIDE_ROUNDER));
    let whole = [WIDE_ROUNDER, shift].into_iter().fold(rounded.clone(), |x, y| code.binary("fsub", &x, &number(y)));
    let back = code.define(whole.ty, format_args!("fneg {whole}"));
    let rest = [&high, &low].into_iter().fold(back, |rest, part| code.function("fma", &[&wide, part, &rest]));
    let r = code.binary("fmul", &rest, &number(PI));
    let square = code.binary("fmul", &r, &r);
    let curve = polynomial(code, &square, SINE);
    let y = code.binary("fmul", &r, &curve);
    let [bits, parity] = [&y, &rounded].map(|value| code.convert("bitcast", value, Kind::Int(64)));
    let sign = code.binary("shl", &parity, &parity.ty.int(63));
    let signed = code.binary("xor", &bits, &sign);
    let y = code.convert("bitcast", &signed, Kind::Double);
    code.convert("fptrunc", &y, Kind::Float)
}
