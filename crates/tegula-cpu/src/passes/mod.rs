//! The rewrites for the CPU.

mod quantize;
mod requantize;

use tegula_core::DType;
use tegula_graph::op::Packing;
use tegula_graph::rewrite::{ACTIVATIONS, ATTENTION, ELEMENTWISE, EPILOGUES, NORMS, Pass, Rewriter, SIMPLIFY};
use tegula_graph::{NodeId, Op};

use self::quantize::QUANTIZE;
use self::requantize::REQUANTIZE;

pub const PASSES: &[Pass] =
    &[ACTIVATIONS, NORMS, ATTENTION, SIMPLIFY, EPILOGUES, QUANTIZE, REQUANTIZE, &[pack_weights], ELEMENTWISE, &[align]];

/// Constant folding then does the packing, once for all the ops that share the weights.
fn pack_weights(r: &mut Rewriter, id: NodeId) -> Option<NodeId> {
    let (op, mut inputs) = (r[id].op.clone(), r[id].inputs.clone());
    let weights = &r[*inputs.get(1)?];
    let packing = match &op {
        Op::MatMul(_) if weights.ty.rank() == 2 && crate::working_type(weights.ty.dtype) == DType::F32 => {
            Packing::MatMul
        }
        Op::MatMulInteger(_) if weights.ty.rank() == 2 => Packing::MatMulInteger,
        Op::Conv(conv, _) => Packing::Conv(conv.0.clone()),
        _ => return None,
    };
    if weights.is_packed() || weights.ty.shape.numel() == 0 || !weights.is_constant {
        return None;
    }
    inputs[1] = r.add(Op::Pack(Box::new(packing)), &[inputs[1]])?;
    r.add(op, &inputs)
}

/// Weights from a file may be misaligned. Those that are not packed get an aligned copy once, and not on each run.
fn align(r: &mut Rewriter, id: NodeId) -> Option<NodeId> {
    let (op, mut inputs) = (r[id].op.clone(), r[id].inputs.clone());
    if op.is_view() || matches!(op, Op::Gather(_) | Op::FullOf(_)) || r[id].is_constant {
        return None;
    }
    for input in &mut inputs {
        let mut source = *input;
        while r[source].op.is_view() && r[source].is_constant {
            source = r[source].inputs[0];
        }
        if r[source].constant().is_some_and(|array| !array.is_aligned()) {
            *input = r.add(Op::FullOf(r[*input].ty.shape.clone()), &[*input])?;
        }
    }
    (inputs != r[id].inputs && op.is_repeatable()).then(|| r.add(op, &inputs))?
}
