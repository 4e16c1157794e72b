//! Recognises `softmax(scale · Q Kᵀ + mask) V` in the spellings of the usual exporters.

use tegula_core::Dim;

use super::simplify::{drop_identity, merge_views};
use super::{Pass, Rewriter};
use crate::op::{Attention, Binary, Epilogue, Exact, NanPolicy, Unary};
use crate::{NodeId, Op};

pub const ATTENTION: Pass = &[attention];

/// A causal mask, a padding mask and a position bias.
const MAX_MASKS: usize = 3;
/// Splitting off the heads, moving them, and merging them into the batch.
const MAX_VIEWS: usize = 3;

/// How the scores are masked.
enum Mask {
    Added(NodeId),
    /// Replaced by a number, where the condition has this value.
    Replaced {
        condition: NodeId,
        when: bool,
        by: f64,
    },
}

fn attention(r: &mut Rewriter, id: NodeId) -> Option<NodeId> {
    let (weights, value) = product(r, id).filter(|_| r.is_f32(id))?;
    let cleaned = nan_to_zero_of(r, weights);
    let softmax = cleaned.unwrap_or(weights);
    if r[softmax].op != (Op::Softmax { log: false }) || !r.is_used_once(weights) {
        return None;
    }

    let (mut scores, mut masks) = (r[softmax].inputs[0], vec![]);
    while let Some((unmasked, mask)) = masked(r, scores).filter(|_| masks.len() < MAX_MASKS) {
        scores = unmasked;
        masks.push(mask);
    }
    let (scores, scale) = unscaled(r, scores);
    let (query, transposed_key) = product(r, scores)?;
    let (query, query_scale) = unscaled_under_views(r, query, MAX_VIEWS)?;
    let (transposed_key, key_scale) = unscaled_under_views(r, transposed_key, MAX_VIEWS)?;

    let (rank, shape) = (r[id].ty.rank(), r[id].ty.shape.clone());
    let mut inputs = vec![query, transposed_key, value];
    if !(3..=4).contains(&rank) || !inputs.iter().all(|&x| r.is_f32(x) && !r[x].is_packed()) {
        return None;
    }
    // Any operand or mask may be broadcast, so each is expanded to the full batch and all heads.
    let keys = r[softmax].ty.shape.last()?.clone();
    let width = r[query].ty.shape.last()?.clone();
    let (queries, value_width) = (&shape[rank - 2], &shape[rank - 1]);
    let mut matrices = vec![[queries, &width], [&width, &keys], [&keys, value_width]];
    let [mask, replacements] = combined(r, masks)?;
    inputs.extend(mask.into_iter().chain(replacements));
    matrices.resize(inputs.len(), [queries, &keys]);
    for (input, [rows, cols]) in inputs.iter_mut().zip(matrices) {
        let whole = shape.splice(rank - 2..rank, &[rows.clone(), cols.clone()]);
        *input = view(r, Op::Broadcast(whole.clone()), *input)?;
        if rank == 3 {
            *input = view(r, Op::Reshape(whole.splice(1..1, &[Dim::ONE])), *input)?;
        }
    }
    inputs[1] = view(r, Op::Permute([0, 1, 3, 2].into()), inputs[1])?;
    let scale = Exact(Some(scale * query_scale * key_scale).filter(|&scale| (scale as f32).is_normal())?);
    let nan_policy = if cleaned.is_some() { NanPolicy::ZeroWeights } else { NanPolicy::Propagate };
    let attention = Attention { replaces: replacements.is_some(), ..Attention::new(scale.0, nan_policy) };
    let fused = r.add(Op::Attention(attention), &inputs)?;
    view(r, Op::Reshape(shape), fused)
}

fn product(r: &Rewriter, id: NodeId) -> Option<(NodeId, NodeId)> {
    (r[id].op == Op::MatMul(Epilogue::default())).then(|| (r[id].inputs[0], r[id].inputs[1]))
}

/// `x` in `where(isnan(x), 0, x)`.
fn nan_to_zero_of(r: &Rewriter, id: NodeId) -> Option<NodeId> {
    let (Op::Select, &[condition, zero, x]) = (&r[id].op, &r[id].inputs[..]) else { return None };
    (r.unary(condition, Unary::IsNan)? == x && r.number(zero)? == 0.0).then_some(x)
}

/// Peels off multiplications by numbers.
fn unscaled(r: &Rewriter, mut id: NodeId) -> (NodeId, f64) {
    let mut scale = 1.0;
    while let Some((inner, factor)) = r.scaled(id).filter(|(_, factor)| factor.is_normal()) {
        (id, scale) = (inner, scale * factor);
    }
    (id, scale)
}

/// As [`unscaled`], also where the heads were split off after the multiplication.
fn unscaled_under_views(r: &mut Rewriter, id: NodeId, depth: usize) -> Option<(NodeId, f64)> {
    let (id, scale) = unscaled(r, id);
    if depth > 0 && matches!(r[id].op, Op::Reshape(_) | Op::Permute(_)) {
        let viewed = r[id].inputs[0];
        let (inner, inner_scale) = unscaled_under_views(r, viewed, depth - 1)?;
        if inner != viewed && r[inner].ty == r[viewed].ty {
            return Some((r.add(r[id].op.clone(), &[inner])?, scale * inner_scale));
        }
    }
    Some((id, scale))
}

fn masked(r: &Rewriter, id: NodeId) -> Option<(NodeId, Mask)> {
    let candidates: Vec<_> = match (&r[id].op, &r[id].inputs[..]) {
        (Op::Select, &[condition, a, b]) => [(b, a, true), (a, b, false)]
            .into_iter()
            .filter_map(|(scores, low, when)| {
                let by = r.number(low).filter(|&by| by < f64::INFINITY)?;
                Some((scores, Mask::Replaced { condition, when, by }))
            })
            .collect(),
        _ => r.either_order(id, Binary::Add).map(|(scores, mask)| (scores, Mask::Added(mask))).collect(),
    };
    let leads_to_product = |scores| product(r, unscaled(r, scores).0).is_some();
    let is_masked_again = |scores: NodeId| matches!(r[scores].op, Op::Select | Op::Binary(Binary::Add));
    let first = candidates.iter().position(|(scores, _)| leads_to_product(*scores));
    let best = first.or_else(|| candidates.iter().position(|(scores, _)| is_masked_again(*scores)))?;
    candidates.into_iter().nth(best)
}

/// Merges the masks, given outermost first, into one additive mask and one tensor of replacement scores.
///
/// A replacement cannot become an addition, since the score that it hides may be NaN or huge. The replacement tensor is
/// the masks applied to scores of +∞, so it is below +∞ exactly where a score is replaced.
fn combined(r: &mut Rewriter, masks: Vec<Mask>) -> Option<[Option<NodeId>; 2]> {
    let (mut sum, mut replacements) = (None, None);
    for mask in masks.into_iter().rev() {
        match mask {
            Mask::Added(mask) => {
                let mut plus_mask = |x| r.add(Op::Binary(Binary::Add), &[x, mask]);
                sum = Some(sum.map_or(Some(mask), &mut plus_mask)?);
                if let Some(earlier) = replacements {
                    replacements = Some(plus_mask(earlier)?);
                }
            }
            Mask::Replaced { condition, when, by } => {
                let (by, kept) = (r.f32_constant(by), replacements.unwrap_or_else(|| r.f32_constant(f64::INFINITY)));
                let choice = if when { [condition, by, kept] } else { [condition, kept, by] };
                replacements = Some(r.add(Op::Select, &choice)?);
            }
        }
    }
    Some([sum, replacements])
}

fn view(r: &mut Rewriter, op: Op, x: NodeId) -> Option<NodeId> {
    let view = r.add(op, &[x])?;
    let view = merge_views(r, view).unwrap_or(view);
    Some(drop_identity(r, view).unwrap_or(view))
}
