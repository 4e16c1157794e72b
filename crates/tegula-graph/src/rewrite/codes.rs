//! Finds the conversions between floats and 8-bit codes that surround every layer of a quantised model.
//!
//! Codes stay unsigned, as integer products take them. Signed ones are unsigned ones with the top bit flipped, and two
//! flips cancel.

use tegula_core::DType;
use tegula_device::Array;

use super::{Pass, Rewriter};
use crate::op::{Binary, Dequantizer, Exact, Quantizer, Unary};
use crate::{NodeId, Op};

pub const CODES: Pass = &[to_codes, from_codes, cancel_flips];

const TOP_BIT: u8 = 0x80;

/// `cast(round(x / scale) + zero)`.
fn to_codes(r: &mut Rewriter, id: NodeId) -> Option<NodeId> {
    let Op::Cast(dtype @ (DType::U8 | DType::I8)) = r[id].op else { return None };
    let shifted = r[id].inputs[0];
    let (whole, zero) = r.with_number(shifted, Binary::Add).unwrap_or((shifted, 0.0));
    let steps = r.unary(whole, Unary::Round).filter(|&steps| r.is_f32(steps) && f64::from(zero as i16) == zero)?;
    let (x, scale) = r.by_number(steps, Binary::Div).unwrap_or((steps, 1.0));
    let quantizer = Quantizer { scale: Exact(scale as f32), zero: zero as i16, dtype };
    let codes = r.add(Op::Quantize(quantizer), &[x])?;
    if dtype == DType::U8 { Some(codes) } else { flip(r, codes).and_then(|bits| r.add(Op::Bitcast(dtype), &[bits])) }
}

/// `(f32(codes) - zero) · scale`, of which either step may be missing.
fn from_codes(r: &mut Rewriter, id: NodeId) -> Option<NodeId> {
    if !r.is_f32(id) || r[id].is_constant {
        return None;
    }
    let (centred, scale) = r.with_number(id, Binary::Mul).unwrap_or((id, 1.0));
    let (cast, zero) = r.by_number(centred, Binary::Sub).unwrap_or((centred, 0.0));
    let (codes, zero) = match r[cast].op {
        _ if cast == id => return None,
        // The subtraction comes first in the graph, and so has been rewritten already.
        Op::Dequantize(Dequantizer { scale: Exact(1.0), zero }) if cast == centred => (r[cast].inputs[0], zero.0),
        Op::Cast(_) => (r[cast].inputs[0], zero as f32),
        _ => return None,
    };
    let (codes, zero) = match r[codes].ty.dtype {
        DType::U8 => (codes, zero),
        DType::I8 if zero.fract() == 0.0 => {
            let bits = r.add(Op::Bitcast(DType::U8), &[codes])?;
            let flipped = flip(r, bits)?;
            (cancel_flips(r, flipped).unwrap_or(flipped), zero + f32::from(TOP_BIT))
        }
        _ => return None,
    };
    r.add(Op::Dequantize(Dequantizer { scale: Exact(scale as f32), zero: Exact(zero) }), &[codes])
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
