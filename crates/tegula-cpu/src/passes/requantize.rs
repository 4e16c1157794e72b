//! Fuses quantize and dequantize ops into the layers beside them. The results stay bit for bit the same.

use tegula_core::DType;
use tegula_device::Array;
use tegula_graph::op::{Binary, Dequantizer, Exact, Quantizer, Requantize, Unary};
use tegula_graph::rewrite::{Pass, Product, Rewriter};
use tegula_graph::{NodeId, Op};

pub const REQUANTIZE: Pass = &[requantize_in_layer];

/// The depthwise kernel takes whole vectors of channels, and keeps all that is under a filter in the first-level cache.
const MIN_CHANNELS: usize = 16;
const MAX_FILTER_SPAN: usize = 16;

/// `quantize(layer)`, perhaps with a factor for each channel or a clamp between.
fn requantize_in_layer(r: &mut Rewriter, id: NodeId) -> Option<NodeId> {
    let Op::Quantize(output) = r[id].op else { return None };
    let floats = Some(r[id].inputs[0]).filter(|&floats| r.is_used_once(floats))?;
    match r[floats].op {
        Op::Binary(Binary::Mul) => {
            r.either_order(floats, Binary::Mul).find_map(|(layer, factors)| fuse(r, layer, Some(factors), None, output))
        }
        Op::Unary(clamp @ (Unary::Relu | Unary::Clamp(..))) => fuse(r, r[floats].inputs[0], None, Some(clamp), output),
        _ => fuse(r, floats, None, None, output),
    }
}

fn fuse(
    r: &mut Rewriter,
    floats: NodeId,
    factors: Option<NodeId>,
    clamp: Option<Unary>,
    output: Quantizer,
) -> Option<NodeId> {
    let (layer, order) = match &r[floats].op {
        _ if !r.is_used_once(floats) => return None,
        Op::Permute(order) => (r[floats].inputs[0], Some(order.clone())),
        Op::Unary(Unary::Round) if sums_whole_numbers(r, r[floats].inputs[0]) => (r[floats].inputs[0], None),
        _ => (floats, None),
    };
    let mut product = Product::of(r, layer).filter(|product| product.residual.is_none())?;
    product.epilogue.activation = match (product.epilogue.activation, clamp) {
        (own @ (None | Some(Unary::Relu | Unary::Clamp(..))), None) | (None, own) => own,
        _ => return None,
    };
    let input = match r[layer].op {
        Op::MatMulInteger(_) => None,
        _ => {
            let (source, input) = dequantized(r, product.operands[0]).filter(|_| is_small_depthwise(r, layer))?;
            product.operands[0] = source;
            Some(input)
        }
    };
    let channel_axis = product.channel_axis;
    let channel_axis =
        order.as_ref().map_or(Some(channel_axis), |order| order.iter().position(|&a| a == channel_axis))?;
    product.operands.push(match factors {
        Some(factors) => r.one_or_vector_along(factors, floats, channel_axis)?,
        None => r.constant(Array::from_slice(&[1_f32], &[1]).ok()?),
    });
    product.epilogue.requantize = Some(Requantize { input, output });
    let layer = product.rebuild(r)?;
    order.map_or(Some(layer), |order| r.add(Op::Permute(order), &[layer]))
}

/// The `u8` tensor and its parameters, if the node dequantizes one.
fn dequantized(r: &Rewriter, id: NodeId) -> Option<(NodeId, Dequantizer)> {
    let source = *r[id].inputs.first()?;
    match r[id].op {
        Op::Dequantize(input) => Some((source, input)),
        Op::Cast(_) if r[source].ty.dtype == DType::U8 => {
            Some((source, Dequantizer { scale: Exact(1.0), zero: Exact(0.0) }))
        }
        _ => None,
    }
}

fn is_small_depthwise(r: &Rewriter, id: NodeId) -> bool {
    let Op::Conv(conv, _) = &r[id].op else { return false };
    let (conv, Ok(weights)) = (&conv.0, r[r[id].inputs[1]].ty.shape.sizes()) else { return false };
    let is_small = |(&taps, &step): (&usize, &usize)| taps > 0 && (taps - 1).saturating_mul(step) < MAX_FILTER_SPAN;
    let is_depthwise = conv.groups >= MIN_CHANNELS && weights.len() == 4 && weights[..2] == [conv.groups, 1];
    is_depthwise && !conv.transposed && weights[2..].iter().zip(&conv.window.dilation).all(is_small)
}

/// Whether the node is such a convolution, and rounding it would change nothing.
fn sums_whole_numbers(r: &Rewriter, id: NodeId) -> bool {
    let is_whole = |&id: &NodeId| r[id].constant().is_some_and(|x| x.scalars().all(|x| x.to::<f32>().fract() == 0.0));
    is_small_depthwise(r, id)
        && matches!(r[id].op, Op::Conv(_, epilogue) if epilogue.activation.is_none())
        && dequantized(r, r[id].inputs[0])
            .is_some_and(|(_, Dequantizer { scale, zero })| scale.0 == 1.0 && zero.0.fract() == 0.0)
        && r[id].inputs[1..].iter().all(is_whole)
}
