//! Finds the written-out `QuantizeLinear` and `DequantizeLinear` around each layer of a quantized model.
//!
//! Activations stay `u8` between layers, since the integer GEMM takes them so. An `i8` is a `u8` with its top bit
//! flipped, and the flips on the way out of one layer and into the next cancel.

use tegula_core::DType;
use tegula_device::Array;
use tegula_graph::op::{Binary, Dequantizer, Exact, Quantizer, Unary};
use tegula_graph::rewrite::{Pass, Rewriter};
use tegula_graph::{NodeId, Op};

pub const QUANTIZE: Pass = &[quantize, dequantize, cancel_flips];

const TOP_BIT: u8 = 0x80;

/// `cast(round(x / scale) + zero)`.
fn quantize(r: &mut Rewriter, id: NodeId) -> Option<NodeId> {
    let Op::Cast(dtype @ (DType::U8 | DType::I8)) = r[id].op else { return None };
    let shifted = r[id].inputs[0];
    let (whole, zero) = r.with_number(shifted, Binary::Add).unwrap_or((shifted, 0.0));
    let steps =
        r.unary(whole, Unary::RoundTiesEven).filter(|&steps| r.is_f32(steps) && f64::from(zero as i16) == zero)?;
    let (x, scale) = r.by_number(steps, Binary::Div).unwrap_or((steps, 1.0));
    let quantizer = Quantizer { scale: Exact(scale as f32), zero: zero as i16, dtype };
    let q = r.add(Op::Quantize(quantizer), &[x])?;
    if dtype == DType::U8 { Some(q) } else { flip(r, q).and_then(|bits| r.add(Op::Bitcast(dtype), &[bits])) }
}

/// `(f32(q) - zero) · scale`, of which either step may be missing.
fn dequantize(r: &mut Rewriter, id: NodeId) -> Option<NodeId> {
    if !r.is_f32(id) || r[id].is_constant {
        return None;
    }
    let (centred, scale) = r.with_number(id, Binary::Mul).unwrap_or((id, 1.0));
    let (cast, zero) = r.by_number(centred, Binary::Sub).unwrap_or((centred, 0.0));
    let (q, zero) = match r[cast].op {
        _ if cast == id => return None,
        // The subtraction comes first in the graph, and so has been rewritten already.
        Op::Dequantize(Dequantizer { scale: Exact(1.0), zero }) if cast == centred => (r[cast].inputs[0], zero.0),
        Op::Cast(_) => (r[cast].inputs[0], zero as f32),
        _ => return None,
    };
    let (q, zero) = match r[q].ty.dtype {
        DType::U8 => (q, zero),
        DType::I8 if zero.fract() == 0.0 => {
            let bits = r.add(Op::Bitcast(DType::U8), &[q])?;
            let flipped = flip(r, bits)?;
            (cancel_flips(r, flipped).unwrap_or(flipped), zero + f32::from(TOP_BIT))
        }
        _ => return None,
    };
    r.add(Op::Dequantize(Dequantizer { scale: Exact(scale as f32), zero: Exact(zero) }), &[q])
}

fn cancel_flips(r: &mut Rewriter, id: NodeId) -> Option<NodeId> {
    let mut bits = unflipped(r, id)?;
    while let Op::Bitcast(_) = r[bits].op {
        bits = r[bits].inputs[0];
    }
    unflipped(r, bits)
}

fn flip(r: &mut Rewriter, bits: NodeId) -> Option<NodeId> {
    let top = r.constant(Array::scalar(TOP_BIT.into(), DType::U8));
    r.add(Op::Binary(Binary::Xor), &[bits, top])
}

fn unflipped(r: &Rewriter, id: NodeId) -> Option<NodeId> {
    let (bits, mask) = r.binary(id, Binary::Xor)?;
    let mask = r[mask].constant().filter(|mask| mask.dtype() == DType::U8 && mask.sizes().is_empty())?;
    mask.scalars().all(|mask| mask.to::<u8>() == TOP_BIT).then_some(bits)
}
