//! Clean-up that helps on every device, and leaves fewer spellings for the fusions to know.

use tegula_core::Sizes;

use super::{Pass, Rewriter};
use crate::op::Binary;
use crate::{NodeId, Op};

pub const SIMPLIFY: Pass = &[drop_identity, merge_views, transpose_under_reshapes, expand_small_power];

pub(super) fn drop_identity(r: &mut Rewriter, id: NodeId) -> Option<NodeId> {
    let x = r.scaled(id).filter(|&(_, factor)| factor == 1.0).map(|(x, _)| x).or(match &r[id].op {
        Op::Reshape(_) | Op::Broadcast(_) | Op::Cast(_) => Some(r[id].inputs[0]),
        Op::Slice { start, step: 1, .. } if *start == 0 => Some(r[id].inputs[0]),
        Op::Permute(order) if order.is_sorted() => Some(r[id].inputs[0]),
        Op::Concat(_) if r[id].inputs.len() == 1 => Some(r[id].inputs[0]),
        _ => None,
    })?;
    (r[x].ty == r[id].ty).then_some(x)
}

pub(super) fn merge_views(r: &mut Rewriter, id: NodeId) -> Option<NodeId> {
    let inner = &r[*r[id].inputs.first()?];
    let merged = match (&inner.op, &r[id].op) {
        (Op::Reshape(_), outer @ Op::Reshape(_)) => outer.clone(),
        (Op::Permute(first), Op::Permute(second)) => Op::Permute(second.iter().map(|&axis| first[axis]).collect()),
        _ => return None,
    };
    let x = inner.inputs[0];
    r.add(merged, &[x])
}

/// PyTorch swaps the last two axes by merging the others first, which would copy a strided tensor.
fn transpose_under_reshapes(r: &mut Rewriter, id: NodeId) -> Option<NodeId> {
    let transposed = *r[id].inputs.first()?;
    let merged = *r[transposed].inputs.first()?;
    let (Op::Reshape(_), Op::Permute(order), Op::Reshape(_)) = (&r[id].op, &r[transposed].op, &r[merged].op) else {
        return None;
    };
    let x = r[merged].inputs[0];
    let shape = &r[x].ty.shape;
    let batch = shape.len().checked_sub(2).filter(|_| order[..] == [0, 2, 1])?;
    let swap: Sizes = (0..batch).chain([batch + 1, batch]).collect();
    let same_matrices = shape[batch..] == r[merged].ty.shape[1..];
    let same_result = swap.iter().map(|&axis| &shape[axis]).eq(r[id].ty.shape.iter());
    (same_matrices && same_result).then(|| r.add(Op::Permute(swap), &[x]))?
}

fn expand_small_power(r: &mut Rewriter, id: NodeId) -> Option<NodeId> {
    let (x, exponent) = r.by_number(id, Binary::Pow).filter(|(_, exponent)| [2.0, 3.0].contains(exponent))?;
    (1..exponent as usize).try_fold(x, |power, _| r.add(Op::Binary(Binary::Mul), &[power, x]))
}
