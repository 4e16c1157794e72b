//! Rounds float weights to a few bits, in blocks along each column, and packs the result.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use tegula_core::{DType, Layout, Result, f16};
use tegula_device::Array;
use tegula_graph::op::Blocks;
use tegula_simd::Cpu;
use tegula_simd::mixed_gemm::{self, Gguf};

use crate::elementwise::cast;
use crate::operands::{Dense, TASK_BYTES, aligned, compute, from_first};
use crate::weights::{columns, pack_gguf, pack_quantized};

/// To even steps, symmetrically.
pub fn quantize(cpu: Cpu, blocks: &Blocks, weights: &Array) -> Result<Array> {
    // Each block's scale lies in front of its quants, so that one pass writes both.
    let quant_bytes = blocks.len * blocks.bits / 8;
    let record = 4 + quant_bytes;
    let records = encode_columns(cpu, weights, [blocks.len, record], &|columns, out| {
        cpu.isa.vectorize(
            #[inline(always)]
            || {
                for (block, out) in columns.chunks_exact(blocks.len).zip(out.chunks_exact_mut(record)) {
                    let (scale, quants) = out.split_at_mut(4);
                    scale.copy_from_slice(&quantize_block(block, blocks.bits, quants).to_ne_bytes());
                }
            },
        );
    })?;
    let (quants, sizes) = (records.view(records.layout().slice(2, 4, quant_bytes, 1)), &records.sizes()[..2]);
    let strides = [sizes[1] * record / 4, record / 4][..].into();
    let scales = records.reinterpret(DType::F32, Layout { sizes: sizes.into(), strides, offset: 0 });
    pack_quantized(cpu, blocks, &[&quants, &scales], weights.sizes())
}

/// To the uneven levels of [`Gguf::Levels`]. But weights get even steps of as many bits if that format cannot hold them,
/// or if a sample loses less that way, as it does when a model was trained for those steps.
pub fn quantize_to_levels(cpu: Cpu, weights: &Array) -> Result<Array> {
    const SAMPLED_COLUMNS: usize = 8;
    let even = Blocks { bits: 4, len: Gguf::Levels.block_len(), rounds_activations: true };
    let cols = weights.sizes()[1];
    let sample = weights.view(weights.layout().slice(1, 0, cols.min(SAMPLED_COLUMNS), (cols / SAMPLED_COLUMNS).max(1)));
    if let Some(uneven) = levels(cpu, &sample)?
        && squared_error(cpu, &uneven, &sample)? < squared_error(cpu, &quantize(cpu, &even, &sample)?, &sample)?
        && let Some(packed) = levels(cpu, weights)?
    {
        return Ok(packed);
    }
    quantize(cpu, &even, weights)
}

/// None unless the columns are whole blocks, and every scale fits.
fn levels(cpu: Cpu, weights: &Array) -> Result<Option<Array>> {
    let (format, is_unfit) = (Gguf::Levels, AtomicBool::new(false));
    if !weights.sizes()[0].is_multiple_of(format.block_len()) {
        return Ok(None);
    }
    let blocks = encode_columns(cpu, weights, [format.block_len(), format.block_bytes()], &|columns, out| {
        if !mixed_gemm::quantize_to_levels(cpu.isa, columns, out) {
            is_unfit.store(true, Relaxed);
        }
    })?;
    (!is_unfit.into_inner()).then(|| pack_gguf(cpu, format, &blocks, weights.sizes())).transpose()
}

fn squared_error(cpu: Cpu, packed: &Array, weights: &Array) -> Result<f64> {
    let rounded = columns(cpu, packed, &Vec::from_iter(0..weights.sizes()[1]), weights.sizes())?;
    let wide = cast(cpu, &*aligned(cpu, weights)?, DType::F32)?;
    let exact = Dense::in_order(cpu, &wide, &[1, 0])?;
    Ok(exact
        .values::<f32>()
        .iter()
        .zip(from_first::<f32>(&rounded))
        .map(|(exact, rounded)| f64::from(exact - rounded).powi(2))
        .sum())
}

type Encode<'a> = dyn Fn(&[f32], &mut [u8]) + Sync + 'a;

/// Gives `u8[columns, blocks, bytes]`. `encode` gets some columns as `f32`, each padded with zeros to whole blocks of
/// `len`, and writes their blocks.
fn encode_columns(cpu: Cpu, weights: &Array, [len, bytes]: [usize; 2], encode: &Encode) -> Result<Array> {
    let (dtype, rows, cols) = (weights.dtype(), weights.sizes()[0], weights.sizes()[1]);
    let (columns, count, column_bytes) =
        (Dense::in_order(cpu, weights, &[1, 0])?, rows.div_ceil(len), rows * dtype.size());
    compute(DType::U8, Layout::contiguous(&[cols, count, bytes]), |out: &mut [u8]| {
        let per_task = TASK_BYTES.div_ceil(column_bytes.max(1));
        cpu.pool.for_each_chunk(out, per_task * count * bytes, |task, out| {
            let mut wide = vec![0_f32; out.len() / bytes * len];
            for (wide, col) in wide.chunks_exact_mut(count * len).zip(task * per_task..) {
                let column = &columns.bytes()[col * column_bytes..][..column_bytes];
                tegula_math::cast(cpu.isa, dtype, DType::F32, column, bytemuck::cast_slice_mut(&mut wide[..rows]));
            }
            encode(&wide, out);
        });
    })
}

/// Writes the quants and gives the scale. As in Q4_0, the weight of greatest magnitude maps to the lowest quant, since
/// there is one more level below the zero point than above it.
#[inline(always)]
fn quantize_block(block: &[f32], bits: usize, quants: &mut [u8]) -> f32 {
    let middle = f32::from(1_u8 << (bits - 1));
    // Rotating the sign to the lowest bit lets an integer maximum find the greatest magnitude, with its sign.
    let extreme =
        f32::from_bits(block.iter().fold(0, |most, weight| weight.to_bits().rotate_left(1).max(most)).rotate_right(1));
    let exact = extreme / -middle;
    // Kernels store scales as `f16` if all of them can be.
    let scale = Some(f16::from_f32(exact).to_f32()).filter(|scale| scale.is_finite()).unwrap_or(exact);
    let inverse = if scale == 0.0 { 0.0 } else { scale.recip() };
    // Adding 2²³ leaves a small number, rounded, in the low bits.
    let quant =
        |weight: f32| ((weight * inverse + middle).clamp(0.0, 2.0 * middle - 1.0) + 8_388_608.0).to_bits() as u8;
    if bits == 8 {
        quants.iter_mut().zip(block).for_each(|(out, &weight)| *out = quant(weight));
    } else {
        quants.iter_mut().zip(block.as_chunks().0).for_each(|(out, &[low, high])| *out = quant(low) | quant(high) << 4);
    }
    scale
}
