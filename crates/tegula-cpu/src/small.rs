//! A short cut for the commonest ops on a few contiguous elements, where the general path would cost more than the work.
//!
//! It declines whatever is unusual, errors included.

use tegula_core::{Layout, Result};
use tegula_device::Array;
use tegula_graph::Op;
use tegula_simd::Cpu;

use crate::elementwise::functions;
use crate::movement::fill;
use crate::operands::compute;

/// Larger ops may gain from threads.
const MAX_ELEMENTS: usize = 8192;
/// A scalar operand is written out on the stack, up to this size.
const SCALAR_WORDS: usize = 32;

#[inline]
pub fn run(cpu: Cpu, op: &Op, inputs: &[&Array]) -> Option<Result<Array>> {
    let (dtype, like) = match (op, inputs) {
        (Op::Unary(function), [x]) => (function.result_type(x.dtype()).ok()?, x),
        (Op::Cast(dtype), [x]) => (*dtype, x),
        (Op::Binary(function), [a, b]) if a.dtype() == b.dtype() => {
            (function.result_type(a.dtype()).ok()?, if a.sizes().is_empty() { b } else { a })
        }
        _ => return None,
    };
    let (count, width) = (like.numel(), like.dtype().size());
    if !(1..=MAX_ELEMENTS).contains(&count) {
        return None;
    }
    let (mut operands, mut scalar, mut repeated) = ([&[][..]; 2], None, None);
    for (index, x) in inputs.iter().enumerate() {
        let bytes = &x.bytes()[x.layout().offset * width..];
        if x.sizes().iter().eq(like.sizes()) && x.layout().is_contiguous() && x.is_aligned() {
            operands[index] = &bytes[..count * width];
        } else if x.sizes().is_empty() && count * width <= 8 * SCALAR_WORDS && scalar.is_none() {
            scalar = Some((index, &bytes[..width]));
        } else {
            return None;
        }
    }
    if let Some((index, value)) = scalar {
        let bytes = &mut bytemuck::cast_slice_mut(repeated.insert([0_u64; SCALAR_WORDS]))[..count * width];
        fill(bytes, value);
        operands[index] = bytes;
    }
    Some(compute(dtype, Layout::contiguous(like.sizes()), |out| {
        functions::apply(cpu.isa, op, like.dtype(), &operands, out)
    }))
}
