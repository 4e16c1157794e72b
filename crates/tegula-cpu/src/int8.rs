//! The 8-bit integer GEMM, and the quantization of its inputs and results.

use bytemuck::Pod;
use tegula_core::{DType, Layout, Result};
use tegula_device::Array;
use tegula_graph::op::{Dequantizer, Epilogue, Quantizer};
use tegula_simd::{Cpu, Isa, Matrix, Requantizer, int8};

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

pub fn matmul(cpu: Cpu, inputs: &[&Array], epilogue: Option<&Epilogue>, sizes: &[usize]) -> Result<Array> {
    let Some(epilogue) = epilogue else {
        return products(cpu, inputs, DType::I32, sizes, |product, _, out| int8::matmul(cpu, product, out));
    };
    let scales = Dense::row_major(cpu, inputs[4])?;
    let finish = Finish::new(cpu, epilogue, inputs, &Layout::contiguous(sizes))?;
    let Some(requantize) = epilogue.requantize else {
        return products(cpu, inputs, DType::F32, sizes, |product, start, out| {
            int8::matmul_scaled(cpu, product, scales.values(), finish.part(start, out.len()), out)
        });
    };
    let factors = Dense::row_major(cpu, inputs[5])?;
    products(cpu, inputs, DType::U8, sizes, |product, start, out| {
        let (epilogue, requantizer) = (finish.part(start, out.len()), requantizer(requantize.output, factors.values()));
        int8::matmul_requantized(cpu, product, scales.values(), epilogue, requantizer, out)
    })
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
    inputs: &[&Array],
    dtype: DType,
    sizes: &[usize],
    multiply: impl Fn(&int8::Product, usize, &mut [T]) + Sync,
) -> Result<Array> {
    let (b, b_zero, layout) = (inputs[1], Dense::row_major(cpu, inputs[3])?, Layout::contiguous(sizes));
    let (a_zero, cols) = (inputs[2].bytes()[inputs[2].layout().offset], sizes[sizes.len() - 1]);
    let multiply = |a: Matrix<u8>, packed: &[u8], start, out: &mut [T]| {
        multiply(&int8::Product { a, a_zero, packed, cols, b_zero: b_zero.values() }, start, out)
    };
    if b.sizes().len() == 2 {
        let (a, b) = (as_rows(cpu, inputs[0])?, if b.is_packed() { b } else { &pack(cpu, b)? });
        return compute(dtype, layout, |out| multiply(matrix(&a), b.bytes(), 0, out));
    }

    let (a, packed) = (inputs[0], pack_each(cpu, b)?);
    compute(dtype, layout, |out| {
        each_product(cpu, [a, &packed], sizes, true, out, |[a_at, b_at, start], out| {
            multiply(matrix_at(a, a_at), &packed.bytes()[b_at..], start, out)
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
