//! Recognises activation functions that exporters write out as arithmetic.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use super::{Pass, Rewriter};
use crate::op::{Binary, Exact, Unary};
use crate::{NodeId, Op};

pub const ACTIVATIONS: Pass = &[gelu, silu, hard_swish, clamp];

/// Coefficients of 1, x, x² and x³.
type Cubic = [f64; 4];

/// `x · ½ · (1 + f(p(x)))`, with the factors in any order.
fn gelu(r: &mut Rewriter, id: NodeId) -> Option<NodeId> {
    let factors = r.either_order(id, Binary::Mul).flat_map(|(pair, c)| {
        r.either_order(pair, Binary::Mul).flat_map(move |(a, b)| [[a, b, c], [b, c, a], [c, a, b]])
    });
    let (x, function) = { factors }.find_map(|[x, half, gate]| {
        let (curve, one) = r.with_number(gate, Binary::Add)?;
        let (function, expected) = match r[curve].op {
            Op::Unary(Unary::Erf) => (Unary::Gelu, [0.0, FRAC_1_SQRT_2, 0.0, 0.0]),
            Op::Unary(Unary::Tanh) => {
                (Unary::GeluTanh, [0.0, 1.0, 0.0, 0.044715].map(|c| c * FRAC_2_SQRT_PI * FRAC_1_SQRT_2))
            }
            _ => return None,
        };
        let found = cubic(r, r[curve].inputs[0], x, 6)?;
        let matches = are_close(&found, &expected);
        (matches && one == 1.0 && r.number(half)? == 0.5 && r.is_f32(x)).then_some((x, function))
    })?;
    r.add(Op::Unary(function), &[x])
}

/// Constants were rounded to f32 on their way into the file.
fn are_close(found: &[f64], expected: &[f64]) -> bool {
    found.iter().zip(expected).all(|(found, expected)| (found - expected).abs() <= 3e-7 * expected)
}

/// The node as a polynomial in `x`, looking at most `depth` ops deep.
fn cubic(r: &Rewriter, id: NodeId, x: NodeId, depth: usize) -> Option<Cubic> {
    if id == x {
        return Some([0.0, 1.0, 0.0, 0.0]);
    }
    if let Some(number) = r.number(id) {
        return Some([number, 0.0, 0.0, 0.0]);
    }
    let operand = |id| cubic(r, id, x, depth.checked_sub(1)?);
    if let Some((inner, factor)) = r.scaled(id) {
        return Some(operand(inner)?.map(|coefficient| coefficient * factor));
    }
    if let Some((a, b)) = r.binary(id, Binary::Add) {
        let (a, b) = (operand(a)?, operand(b)?);
        return Some(std::array::from_fn(|degree| a[degree] + b[degree]));
    }
    let (a, b) = r.binary(id, Binary::Mul)?;
    let (a, b, mut product) = (operand(a)?, operand(b)?, [0.0; 7]);
    (0..16).for_each(|pair| product[pair / 4 + pair % 4] += a[pair / 4] * b[pair % 4]);
    let (low, high) = product.split_first_chunk()?;
    (high == [0.0; 3]).then_some(*low)
}

fn silu(r: &mut Rewriter, id: NodeId) -> Option<NodeId> {
    let (x, _) = r.either_order(id, Binary::Mul).find(|&(x, gate)| r.unary(gate, Unary::Sigmoid) == Some(x))?;
    r.add(Op::Unary(Unary::Silu), &[x])
}

/// `x · clamp(x / 6 + ½, 0, 1)`, in which the division may come after the clamp or after the product.
fn hard_swish(r: &mut Rewriter, id: NodeId) -> Option<NodeId> {
    let unscaled = |id| r.scaled(id).unwrap_or((id, 1.0));
    let (product, outer) = unscaled(id);
    let (x, _) = r.either_order(product, Binary::Mul).find(|&(x, gate)| {
        let (clamped, inner) = unscaled(gate);
        let Op::Unary(Unary::Clamp(Exact(0.0), Exact(high))) = r[clamped].op else { return false };
        let line = cubic(r, r[clamped].inputs[0], x, 2).filter(|_| r.is_f32(x) && high > 0.0);
        let matches = |line: Cubic| are_close(&line.map(|coefficient| coefficient / high), &[0.5, 1.0 / 6.0, 0.0, 0.0]);
        line.is_some_and(matches) && are_close(&[high * inner * outer], &[1.0])
    })?;
    r.add(Op::Unary(Unary::HardSwish), &[x])
}

fn clamp(r: &mut Rewriter, id: NodeId) -> Option<NodeId> {
    let (raised, high) = r.with_number(id, Binary::Minimum)?;
    let (x, low) = r.with_number(raised, Binary::Maximum).or_else(|| Some((r.unary(raised, Unary::Relu)?, 0.0)))?;
    (low <= high).then(|| r.add(Op::Unary(Unary::Clamp(Exact(low), Exact(high))), &[x]))?
}
