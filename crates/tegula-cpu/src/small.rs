//! A short cut for the commonest ops on a few elements, where the general path would cost more than the work.
//!
//! It declines whatever is unusual, and leaves wrong operands for the shape rules to refuse.

use tegula_core::{DType, Layout, MAX_RANK, Result, Sizes, TensorType};
use tegula_device::Array;
use tegula_graph::Op;
use tegula_graph::op::{Epilogue, Reduction};
use tegula_simd::Cpu;
use tegula_simd::matmul::{tile, tile_matches_matmul};

use crate::elementwise::evaluate;
use crate::matmul::{activation, matrix};
use crate::movement::{fill, full};
use crate::operands::{compute, from_first};
use crate::reduce::reduce_middle;
use crate::rows::softmax;
use crate::weights;

/// Larger ops may gain from threads.
const MAX_ELEMENTS: usize = 8192;
/// Likewise for an operand of a product, a reduction or a softmax.
const MAX_FACTOR: usize = 256;
/// A scalar operand is written out on the stack, up to this size.
const SCALAR_WORDS: usize = 32;

#[inline]
pub fn run(cpu: Cpu, op: &Op, inputs: &[&Array]) -> Option<Result<Array>> {
    let sizes = |ty: &TensorType| ty.shape.sizes().ok().filter(|sizes| sizes.len() <= MAX_RANK);
    match (op, inputs) {
        (Op::Empty(ty), []) => Some(Array::empty(ty.dtype, &sizes(ty)?)),
        (Op::Full(value, ty), []) => Some(full(cpu, value.0, ty.dtype, &sizes(ty)?)),
        (Op::Softmax { log }, [x]) if is_few_floats(x) && !x.sizes().is_empty() => Some(softmax(cpu, x, *log)),
        (Op::Reduce(reduction, axes), [x]) if is_few_floats(x) => reduce(cpu, *reduction, axes, x),
        (Op::MatMul(epilogue), [_, b, ..]) if b.is_packed() => linear(cpu, epilogue, inputs),
        (Op::MatMul(epilogue), [a, b]) if *epilogue == Epilogue::default() => product(cpu, a, b),
        _ => elementwise(cpu, op, inputs),
    }
}

#[inline]
fn is_few_floats(x: &Array) -> bool {
    x.dtype() == DType::F32 && (1..=MAX_FACTOR).contains(&x.numel()) && x.is_aligned() && !x.is_packed()
}

fn reduce(cpu: Cpu, reduction: Reduction, axes: &[usize], x: &Array) -> Option<Result<Array>> {
    let reduced = *axes.first()?..axes[0] + axes.len();
    if !x.layout().is_contiguous() || !axes.iter().copied().eq(reduced.clone()) {
        return None;
    }
    let [len, inner] = [&x.sizes()[reduced.clone()], &x.sizes()[reduced.end..]].map(|sizes| sizes.iter().product());
    let mut sizes = Sizes::from_slice(x.sizes());
    sizes[reduced].fill(1);
    let values = &from_first::<f32>(x)[..x.numel()];
    Some(compute(DType::F32, Layout::contiguous(&sizes), |out| reduce_middle(cpu, reduction, values, len, inner, out)))
}

fn product(cpu: Cpu, a: &Array, b: &Array) -> Option<Result<Array>> {
    let (&[rows, inner], &[depth, cols]) = (a.sizes(), b.sizes()) else { return None };
    (inner == depth && is_few_floats(a) && is_few_floats(b) && tile_matches_matmul(cpu.isa, [rows, depth, cols])).then(
        || {
            compute(DType::F32, Layout::contiguous(&[rows, cols]), |out| {
                tile(cpu.isa, matrix(a), matrix(b), out, false)
            })
        },
    )
}

/// A few rows times packed weights, with at most a bias and an activation.
fn linear(cpu: Cpu, epilogue: &Epilogue, inputs: &[&Array]) -> Option<Result<Array>> {
    let (x, weights, (bias, None)) = (inputs[0], inputs[1], epilogue.operands(inputs)) else { return None };
    let (&[rows, inner], &[depth, cols]) = (x.sizes(), weights.sizes()) else { return None };
    let is_plain =
        |x: &Array| x.dtype() == DType::F32 && x.is_aligned() && !x.is_packed() && x.layout().is_contiguous();
    let suits = inner == depth && cols > 0 && (1..=MAX_ELEMENTS).contains(&x.numel()) && epilogue.requantize.is_none();
    (suits && is_plain(x) && bias.is_none_or(|bias| bias.sizes() == [cols] && is_plain(bias))).then(|| {
        let bias = bias.map(|bias| &from_first(bias)[..cols]);
        let finish = tegula_simd::Epilogue { bias, residual: None, activation: activation(epilogue) };
        compute(DType::F32, Layout::contiguous(&[rows, cols]), |out| {
            weights::multiply(cpu, matrix(x), weights, finish, out)
        })
    })
}

#[inline]
fn elementwise(cpu: Cpu, op: &Op, inputs: &[&Array]) -> Option<Result<Array>> {
    let (dtype, like) = match (op, inputs) {
        (Op::Unary(function), [x]) => (function.result_type(x.dtype()).ok()?, x),
        (Op::Cast(dtype), [x]) => (*dtype, x),
        (Op::Binary(function), [a, b]) if a.dtype() == b.dtype() => {
            (function.result_type(a.dtype()).ok()?, if a.sizes().is_empty() { b } else { a })
        }
        _ => return None,
    };
    let (count, width) = (like.numel(), like.dtype().size());
    if !(1..=MAX_ELEMENTS).contains(&count) || crate::any_in_file(inputs) {
        return None;
    }
    let (mut operands, mut scalar, mut repeated) = ([&[][..]; 3], None, None);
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
    Some(compute(dtype, Layout::contiguous(like.sizes()), |out| evaluate(cpu.isa, op, like.dtype(), &operands, out)))
}
