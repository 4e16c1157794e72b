//! The rewrites for the CPU.

mod quantize;
mod requantize;
mod unit_axis;
mod upsampling;

use tegula_core::DType;
use tegula_graph::op::{Attention, Packing, Recurrent};
use tegula_graph::rewrite::{
    ACTIVATIONS, ATTENTION, ELEMENTWISE, EPILOGUES, NORMS, Pass, Rewriter, run_passes, select_rows_early,
};
use tegula_graph::{Graph, NodeId, Op};

use self::quantize::QUANTIZE;
use self::requantize::REQUANTIZE;
use self::unit_axis::UNIT_AXIS;
use self::upsampling::UPSAMPLING;

/// With `allows_bf16`, products may round their operands.
pub fn optimize(graph: &Graph, allows_bf16: bool) -> Graph {
    let graph = select_rows_early(&run_passes(graph, &[ACTIVATIONS, NORMS, ATTENTION]));
    let packing: Pass = match allows_bf16 {
        true => &[pack_weights::<true>, pack_groups::<true>, round_attention],
        false => &[pack_weights::<false>, pack_groups::<false>],
    };
    run_passes(&graph, &[EPILOGUES, UPSAMPLING, QUANTIZE, REQUANTIZE, UNIT_AXIS, packing, ELEMENTWISE, &[align]])
}

/// Causal attention is left alone, since it is mostly decoding, in which rounding the cache again would cost time.
fn round_attention(r: &mut Rewriter, id: NodeId) -> Option<NodeId> {
    let Op::Attention(op @ Attention { causal: None, .. }) = r[id].op.clone() else { return None };
    r.add(Op::Attention(Attention { allows_bf16: true, ..op }), &r[id].inputs.clone())
}

/// Constant folding then does the packing, once for all the ops that share the weights.
fn pack_weights<const ROUNDS: bool>(r: &mut Rewriter, id: NodeId) -> Option<NodeId> {
    let (op, mut inputs) = (r[id].op.clone(), r[id].inputs.clone());
    let weights = &r[*inputs.get(1)?];
    let packing =
        match &op {
            Op::MatMul(_) if weights.ty.rank() == 2 && crate::working_type(weights.ty.dtype) == DType::F32 => {
                if ROUNDS { Packing::Rounded(None) } else { Packing::MatMul }
            }
            Op::ConvInteger(patches, _) if patches.kernel.len() > 3 => return None,
            Op::MatMulInteger(_) | Op::ConvInteger(..) if weights.ty.rank() == 2 => Packing::MatMulInteger,
            Op::Conv(conv, _) if ROUNDS => Packing::Rounded(Some(conv.0.clone())),
            Op::Conv(conv, _) => Packing::Conv(conv.0.clone()),
            Op::Recurrent(layer) => Packing::Recurrent(layer.cell),
            _ => return None,
        };
    if weights.is_packed() || weights.ty.shape.numel() == 0 || !weights.is_constant {
        return None;
    }
    let mut sources = vec![inputs[1]];
    if let Op::Recurrent(_) = op {
        sources.extend(inputs.drain(Recurrent::QUANTS..));
    }
    inputs[1] = r.add(Op::Pack(Box::new(packing)), &sources).filter(|&packed| r[packed].is_constant)?;
    r.add(op, &inputs)
}

fn pack_groups<const ROUNDS: bool>(r: &mut Rewriter, id: NodeId) -> Option<NodeId> {
    let (Op::GroupedMatMul, mut inputs) = (&r[id].op, r[id].inputs.clone()) else { return None };
    let packing = Op::Pack(Box::new(if ROUNDS { Packing::Rounded(None) } else { Packing::MatMul }));
    for matrix in &mut inputs[2..] {
        if r[*matrix].is_constant && !r[*matrix].is_packed() && r[*matrix].ty.shape.numel() != 0 {
            *matrix = r.add(packing.clone(), &[*matrix])?;
        }
    }
    (inputs != r[id].inputs).then(|| r.add(Op::GroupedMatMul, &inputs))?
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
