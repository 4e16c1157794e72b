//! Recognises layer norm and RMS norm over the last axis.

use super::{Pass, Rewriter};
use crate::op::{Binary, Exact, Norm, Reduction, Unary};
use crate::{NodeId, Op};

pub const NORMS: Pass = &[normalization, scale_or_bias];

/// `d / sqrt(mean(d²) + ε)`, where `d` is `x`, or `x - mean(x)`.
fn normalization(r: &mut Rewriter, id: NodeId) -> Option<NodeId> {
    let (deviation, padded_variance) = over_root(r, id).filter(|_| r.is_f32(id))?;
    let (variance, epsilon) = r.with_number(padded_variance, Binary::Add)?;
    if r.binary(row_mean_of(r, variance)?, Binary::Mul)? != (deviation, deviation) {
        return None;
    }
    let uncentered = r.binary(deviation, Binary::Sub).filter(|&(x, mean)| row_mean_of(r, mean) == Some(x));
    let norm = Norm { epsilon: Exact(epsilon), centered: uncentered.is_some(), scale: false, bias: false };
    r.add(Op::Norm(norm), &[uncentered.map_or(deviation, |(x, _)| x)])
}

/// `a` and `b` in any spelling of `a / sqrt(b)`.
fn over_root(r: &Rewriter, id: NodeId) -> Option<(NodeId, NodeId)> {
    if let Some((a, root)) = r.binary(id, Binary::Div) {
        return Some((a, r.unary(root, Unary::Sqrt)?));
    }
    r.either_order(id, Binary::Mul).find_map(|(a, inverse)| {
        let quotient = r.binary(inverse, Binary::Div).filter(|&(one, _)| r.number(one) == Some(1.0));
        let root = r.unary(inverse, Unary::Reciprocal).or(quotient.map(|(_, root)| root));
        Some((a, r.unary(inverse, Unary::Rsqrt).or_else(|| r.unary(root?, Unary::Sqrt))?))
    })
}

fn row_mean_of(r: &Rewriter, id: NodeId) -> Option<NodeId> {
    let last = r[id].ty.rank().checked_sub(1)?;
    matches!(&r[id].op, Op::Reduce(Reduction::Mean, axes) if axes[..] == [last]).then(|| r[id].inputs[0])
}

fn scale_or_bias(r: &mut Rewriter, id: NodeId) -> Option<NodeId> {
    let Op::Binary(function @ (Binary::Mul | Binary::Add)) = r[id].op else { return None };
    r.either_order(id, function).find_map(|(normalized, parameter)| {
        let extended = match (&r[normalized].op, function) {
            (&Op::Norm(norm @ Norm { scale: false, bias: false, .. }), Binary::Mul) => Norm { scale: true, ..norm },
            (&Op::Norm(norm @ Norm { bias: false, .. }), Binary::Add) => Norm { bias: true, ..norm },
            _ => return None,
        };
        let mut inputs = r.is_used_once(normalized).then(|| r[normalized].inputs.clone())?;
        inputs.push(r.vector_along(parameter, normalized, r[normalized].ty.rank() - 1)?);
        r.add(Op::Norm(extended), &inputs)
    })
}
