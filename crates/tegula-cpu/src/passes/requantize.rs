//! Fuses quantize and dequantize ops into the layers beside them. The results stay bit for bit the same.

use tegula_core::DType;
use tegula_device::Array;
use tegula_graph::op::{Binary, Dequantizer, Exact, Quantizer, Requantize, Unary};
use tegula_graph::rewrite::{Pass, Product, Rewriter};
use tegula_graph::{NodeId, Op};

pub const REQUANTIZE: Pass = &[requantize_in_layer, pool_bytes];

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
        Op::Unary(Unary::RoundTiesEven) if sums_whole_numbers(r, r[floats].inputs[0]) => (r[floats].inputs[0], None),
        _ => (floats, None),
    };
    let mut product = Product::of(r, layer).filter(|product| product.residual.is_none())?;
    product.epilogue.activation = match (product.epilogue.activation, clamp) {
        (own @ (None | Some(Unary::Relu | Unary::Clamp(..))), None) | (None, own) => own,
        _ => return None,
    };
    product.epilogue.requantize = Some(Requantize { input: None, output });
    match &r[layer].op {
        Op::MatMulInteger(_) | Op::ConvInteger(..) => {}
        Op::Conv(conv, _) => {
            let (source, input) = dequantized(r, product.operands[0])?;
            product.operands[0] = source;
            product.epilogue.requantize = Some(Requantize { input: Some(input), output });
            let weights = r[product.operands[1]].ty.shape.sizes().ok()?;
            crate::conv::has_kernel(&conv.0, &product.epilogue, &weights).then_some(())?;
        }
        _ => return None,
    }
    let channel_axis = product.channel_axis;
    let channel_axis =
        order.as_ref().map_or(Some(channel_axis), |order| order.iter().position(|&a| a == channel_axis))?;
    product.operands.push(match factors {
        Some(factors) => r.one_or_vector_along(factors, floats, channel_axis)?,
        None => r.constant(Array::from_slice(&[1_f32], &[1]).ok()?),
    });
    let layer = product.rebuild(r)?;
    order.map_or(Some(layer), |order| r.add(Op::Permute(order), &[layer]))
}

/// `quantize(max_pool(dequantize(x)))`, where the two undo each other.
fn pool_bytes(r: &mut Rewriter, id: NodeId) -> Option<NodeId> {
    let (scale, zero) = match r[id].op {
        Op::Quantize(to) => (to.scale.0, f32::from(to.zero) - f32::from(to.lowest())),
        Op::Cast(DType::U8) => (1.0, 0.0),
        _ => return None,
    };
    let pooled = &r[r[id].inputs[0]];
    let Op::Pool(pool) = pooled.op.clone() else { return None };
    let (bytes, from) = dequantized(r, pooled.inputs[0])?;
    let are_inverses = (from.scale.0, from.zero.0) == (scale, zero) && scale.is_normal() && (scale * 256.0).is_finite();
    (pool.0.max && scale > 0.0 && are_inverses && pooled.ty.dtype == DType::F32)
        .then(|| r.add(Op::Pool(pool), &[bytes]))?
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

/// Whether the node is a convolution of whole numbers, so that rounding it changes nothing.
fn sums_whole_numbers(r: &Rewriter, id: NodeId) -> bool {
    let is_whole = |&id: &NodeId| r[id].constant().is_some_and(|x| x.scalars().all(|x| x.to::<f32>().fract() == 0.0));
    matches!(r[id].op, Op::Conv(_, epilogue) if epilogue.activation.is_none())
        && dequantized(r, r[id].inputs[0])
            .is_some_and(|(_, Dequantizer { scale, zero })| scale.0 == 1.0 && zero.0.fract() == 0.0)
        && r[id].inputs[1..].iter().all(is_whole)
}
