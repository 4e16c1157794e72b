//! The 8-bit integer GEMM, and the quantization of its inputs and results.

use bytemuck::Pod;
use tegula_core::{DType, Layout, Result};
use tegula_device::Array;
use tegula_graph::Op;
use tegula_graph::op::{Binary, Dequantizer, Epilogue, Instruction, Patches, Quantizer};
use tegula_simd::int8::{self, Left};
use tegula_simd::{Cpu, Isa, QuantizedSlice, Requantizer};

use crate::conv;
use crate::matmul::{Finish, as_rows, batch_of, each_product, matrix, matrix_at};
use crate::operands::{Dense, compute};

pub fn pack(cpu: Cpu, weights: &Array) -> Result<Array> {
    let len = int8::packed_len(cpu.isa, weights.sizes()[0], weights.sizes()[1]);
    Array::packed(weights.dtype(), weights.sizes(), (), len, |out| {
        int8::pack(cpu, matrix(weights), weights.dtype() == DType::I8, out)
    })
}

/// Packs each matrix of `b`, as the last axis of the result.
fn pack_each(cpu: Cpu, b: &Array) -> Result<Array> {
    let (batch, &[rows, cols]) = b.sizes().split_last_chunk().expect("a matrix has two axes");
    let (starts, len) = (batch_of(b, batch), int8::packed_len(cpu.isa, rows, cols));
    compute(DType::U8, Layout::contiguous(&[batch, &[1, len]].concat()), |out| {
        cpu.pool.for_each_chunk(out, len, |index, out| {
            int8::pack(cpu, matrix_at(b, starts.offset_of(index)), b.dtype() == DType::I8, out)
        })
    })
}

/// With `patches`, it is a convolution.
pub fn matmul(
    cpu: Cpu,
    patches: Option<&Patches>,
    inputs: &[&Array],
    epilogue: Option<&Epilogue>,
    sizes: &[usize],
) -> Result<Array> {
    let Some(epilogue) = epilogue else {
        return products(cpu, patches, inputs, DType::I32, sizes, |product, _, out| int8::matmul(cpu, product, out));
    };
    let scales = Dense::row_major(cpu, inputs[4])?;
    let finish = Finish::new(cpu, epilogue, inputs, &Layout::contiguous(sizes))?;
    let Some(requantize) = epilogue.requantize else {
        return products(cpu, patches, inputs, DType::F32, sizes, |product, start, out| {
            int8::matmul_scaled(cpu, product, scales.values(), finish.part(start, out.len()), out)
        });
    };
    let factors = Dense::row_major(cpu, inputs[5])?;
    products(cpu, patches, inputs, DType::U8, sizes, |product, start, out| {
        let (epilogue, requantizer) = (finish.part(start, out.len()), requantizer(requantize.output, factors.values()));
        int8::matmul_requantized(cpu, product, scales.values(), epilogue, requantizer, out)
    })
}

/// Runs a program that quantizes the sum of two like quantized arrays, as a residual connection does, in one loop.
pub fn add(cpu: Cpu, program: &[Instruction], inputs: &[&Array]) -> Option<Result<Array>> {
    let ([first, second, sum, last], &[a, b]) = (program, inputs) else { return None };
    let (Op::Binary(Binary::Add), Op::Quantize(output)) = (&sum.op, &last.op) else { return None };
    let (order, is_chain) =
        (a.layout().memory_order(), matches!(sum.operands[..], [2, 3] | [3, 2]) && last.operands[..] == [4]);
    let term = |step: &Instruction| {
        let (Op::Dequantize(from), Some(x)) = (&step.op, inputs.get(step.operands[0])) else { return None };
        let is_dense = x.layout().permute(&order).is_contiguous();
        quantized_slice(*from, is_dense.then(|| &x.bytes()[x.layout().offset..][..x.numel()])?)
    };
    let terms = (is_chain && a.sizes() == b.sizes() && a.numel() > 0).then(|| term(first).zip(term(second)))??;
    Some(compute(DType::U8, Layout::dense(a.sizes(), &order), |out| {
        int8::add(cpu, terms.into(), requantizer(*output, &[1.0]), out)
    }))
}

/// `None` unless the zero point is a byte.
pub fn quantized_slice(Dequantizer { scale, zero }: Dequantizer, data: &[u8]) -> Option<QuantizedSlice<'_>> {
    (f32::from(zero.0 as u8) == zero.0).then_some(QuantizedSlice { data, scale: scale.0, zero: zero.0 as u8 })
}

pub fn requantizer(quantizer: Quantizer, factors: &[f32]) -> Requantizer<'_> {
    Requantizer { factors, scale: quantizer.scale.0, zero: quantizer.zero, lowest: quantizer.lowest() }
}

pub fn quantize_slice(isa: Isa, quantizer: Quantizer, x: &[f32], out: &mut [u8]) {
    requantizer(quantizer, &[1.0]).quantize(isa, x, out)
}

pub fn dequantize_slice(isa: Isa, Dequantizer { scale, zero }: Dequantizer, x: &[u8], out: &mut [f32]) {
    isa.vectorize(
        #[inline(always)]
        move || {
            for (out, &x) in out.iter_mut().zip(x) {
                *out = (f32::from(x) - zero.0) * scale.0;
            }
        },
    )
}

/// Calls `multiply` for each matrix of the batch, with its offset in the result.
fn products<T: Pod + Send>(
    cpu: Cpu,
    patches: Option<&Patches>,
    inputs: &[&Array],
    dtype: DType,
    sizes: &[usize],
    multiply: impl Fn(&int8::Product, usize, &mut [T]) + Sync,
) -> Result<Array> {
    let (b, b_zero, layout) = (inputs[1], Dense::row_major(cpu, inputs[3])?, Layout::contiguous(sizes));
    let (a_zero, cols) = (inputs[2].bytes()[inputs[2].layout().offset], sizes[sizes.len() - 1]);
    let multiply = |a: Left, packed: &[u8], start, out: &mut [T]| {
        multiply(&int8::Product { a, a_zero, packed, cols, b_zero: b_zero.values() }, start, out)
    };
    if b.sizes().len() == 2 {
        let b = if b.is_packed() { b } else { &pack(cpu, b)? };
        if let Some(patches) = patches {
            let (x, filter, extents) = conv::patches(cpu, patches, inputs[0], sizes)?;
            let x = Dense::row_major(cpu, &x)?;
            return compute(dtype, layout, |out| {
                multiply(Left::Patches(x.values(), &filter, &extents), b.bytes(), 0, out)
            });
        }
        let a = as_rows(cpu, inputs[0])?;
        return compute(dtype, layout, |out| multiply(Left::Matrix(matrix(&a)), b.bytes(), 0, out));
    }

    let (a, packed) = (inputs[0], pack_each(cpu, b)?);
    compute(dtype, layout, |out| {
        each_product(cpu, [a, &packed], sizes, true, out, |[a_at, b_at, start], out| {
            multiply(Left::Matrix(matrix_at(a, a_at)), &packed.bytes()[b_at..], start, out)
        })
    })
}

pub fn dynamic_quant_params(cpu: Cpu, x: &Array) -> Result<Array> {
    let (low, high) = int8::range(cpu, Dense::in_order(cpu, x, &x.layout().memory_order())?.values());
    let (low, high) = (low.min(0.0), high.max(0.0));
    let scale = if high == low { 1.0 } else { (high - low) / 255.0 };
    Array::from_slice(&[scale, (-low / scale).clamp(0.0, 255.0).round_ties_even()], &[2])
}

pub fn dynamic_quantize(cpu: Cpu, x: &Array, quantization: &Array) -> Result<Array> {
    let (order, quantization) = (x.layout().memory_order(), Dense::row_major(cpu, quantization)?);
    let (dense, both) = (Dense::in_order(cpu, x, &order)?, quantization.values::<f32>());
    compute(DType::U8, Layout::dense(x.sizes(), &order), |out| {
        int8::quantize(cpu, dense.values(), both[0], both[1] as u8, out)
    })
}
