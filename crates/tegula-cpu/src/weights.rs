//! The right side of a matrix product, packed once: as `f32`, as half floats, rounded, or quantized in blocks.

use tegula_core::{DType, Layout, Result, bail, f16};
use tegula_device::Array;
use tegula_graph::BlockRecords;
use tegula_graph::op::Blocks;
use tegula_simd::matmul::{self, Rhs};
use tegula_simd::mixed_gemm::{self, Activations, BlockQuantized, Format};
use tegula_simd::{Cpu, Epilogue, Matrix, bf16};

use crate::elementwise::cast;
use crate::matmul::matrix;
use crate::operands::{Dense, TASK_BYTES, aligned, compute, with_axis_last};

/// Marks packed weights that are stored in half precision or as quantized blocks.
struct Compressed(Format, Activations);

/// Marks packed weights whose products round both operands to `bf16`.
pub struct Rounded;

/// Multiplies by a matrix, packed or not.
pub fn multiply(cpu: Cpu, a: Matrix<f32>, b: &Array, epilogue: Epilogue, out: &mut [f32]) {
    let (rows, cols) = (a.cols, b.sizes()[b.sizes().len() - 1]);
    match b.packing::<Compressed>() {
        Some(&Compressed(format, activations)) => {
            mixed_gemm::matmul(
                cpu,
                a,
                mixed_gemm::Packed { format, data: b.bytes(), rows, cols },
                activations,
                epilogue,
                out,
            );
        }
        None if b.packing::<Rounded>().is_some() => bf16::matmul(cpu, a, b.elements(), cols, epilogue, out),
        None if b.is_packed() => matmul::matmul(cpu, a, Rhs::Packed { data: b.elements(), rows, cols }, epilogue, out),
        None => matmul::matmul(cpu, a, Rhs::Plain(matrix(b)), epilogue, out),
    }
}

/// Widens some columns of compressed weights. The first of `sizes` is their length.
pub fn columns(cpu: Cpu, weights: &Array, columns: &[usize], sizes: &[usize]) -> Result<Array> {
    let Some(&Compressed(format, _)) = weights.packing() else { bail!(Internal, "the weights are not compressed") };
    let (rows, cols) = (weights.sizes()[0], weights.sizes()[1]);
    let packed = mixed_gemm::Packed { format, data: weights.bytes(), rows, cols };
    compute(DType::F32, Layout::dense(sizes, &with_axis_last(sizes.len(), 0)), |out| {
        cpu.pool.for_each_chunk(out, rows, |index, out| mixed_gemm::column(cpu.isa, packed, columns[index], out));
    })
}

pub fn pack(cpu: Cpu, weights: &Array) -> Result<Array> {
    let (weights, dtype, sizes) = (aligned(cpu, weights)?, weights.dtype(), weights.sizes());
    if dtype == DType::F32 {
        let len = matmul::packed_len(cpu.isa, sizes[0], sizes[1]);
        return Array::packed(dtype, sizes, (), len * 4, |out| {
            matmul::pack(cpu, matrix(&weights), bytemuck::cast_slice_mut(out))
        });
    }
    let format = if dtype == DType::F16 { Format::F16 } else { Format::BF16 };
    let len = mixed_gemm::packed_len(cpu.isa, format, sizes[0], sizes[1]);
    Array::packed(dtype, sizes, Compressed(format, Activations::F32), len, |out| {
        mixed_gemm::pack_halves(cpu, matrix(&weights), out)
    })
}

/// As [`pack`], but in `bf16` if that is quicker.
pub fn pack_rounded(cpu: Cpu, weights: &Array) -> Result<Array> {
    let sizes = weights.sizes();
    if bf16::is_quicker(cpu.isa, sizes[0], sizes[1]) { round(cpu, weights, sizes) } else { pack(cpu, weights) }
}

/// Packs a matrix in `bf16`, as weights of the given sizes.
pub fn round(cpu: Cpu, weights: &Array, sizes: &[usize]) -> Result<Array> {
    let wide = cast(cpu, &*aligned(cpu, weights)?, DType::F32)?;
    let len = bf16::packed_len(cpu.isa, wide.sizes()[0], wide.sizes()[1]);
    Array::packed(weights.dtype(), sizes, Rounded, len * 4, |out| {
        bf16::pack(cpu, matrix(&wide), bytemuck::cast_slice_mut(out))
    })
}

pub fn unpack(cpu: Cpu, weights: &Array) -> Result<BlockRecords> {
    let (format, bits, len) = match weights.packing() {
        Some(&Compressed(format @ Format::Int8(blocks), _)) => (format, 8, blocks.len),
        Some(&Compressed(format @ Format::Int4(blocks), _)) => (format, 4, blocks.len),
        _ => bail!(Internal, "only weights that are quantized in blocks can be unpacked"),
    };
    let (rows, cols) = (weights.sizes()[0], weights.sizes()[1]);
    let layout = Layout::contiguous(&[cols, rows.div_ceil(len), 2 + len * bits / 32]);
    let packed = mixed_gemm::Packed { format, data: weights.bytes(), rows, cols };
    let records = compute(DType::U32, layout, |out| mixed_gemm::records(cpu, packed, out))?;
    Ok(BlockRecords { records, bits, len, rows })
}

/// Packs quants, scales and optionally zero points as weights of the given sizes.
pub fn pack_quantized(cpu: Cpu, blocks: &Blocks, inputs: &[&Array], sizes: &[usize]) -> Result<Array> {
    let dense = inputs.iter().map(|x| Dense::row_major(cpu, x)).collect::<Result<Vec<_>>>()?;
    let quants = BlockQuantized {
        quants: dense[0].values(),
        scales: dense[1].values(),
        zero_points: dense.get(2).map(Dense::values),
    };
    let format =
        if blocks.bits == 4 { Format::Int4 } else { Format::Int8 }(mixed_gemm::Blocks::exact(blocks.len, &quants));
    let label = Compressed(format, if blocks.rounds_activations { Activations::Int8 } else { Activations::F32 });
    let len = mixed_gemm::packed_len(cpu.isa, format, sizes[0], sizes[1]);
    Array::packed(DType::F32, sizes, label, len, |out| {
        mixed_gemm::pack_quantized(cpu, format, sizes[0], sizes[1], quants, out)
    })
}

/// Quantizes each column of `weights` in blocks, symmetrically, and packs the result.
pub fn quantize(cpu: Cpu, blocks: &Blocks, weights: &Array) -> Result<Array> {
    let (dtype, rows, cols) = (weights.dtype(), weights.sizes()[0], weights.sizes()[1]);
    let (columns, count) = (Dense::in_order(cpu, weights, &[1, 0])?, rows.div_ceil(blocks.len));
    let (quant_bytes, column_bytes) = (blocks.len * blocks.bits / 8, rows * dtype.size());
    // Each block's scale lies in front of its quants, so that one pass writes both.
    let record = 4 + quant_bytes;
    let records = compute(DType::U8, Layout::contiguous(&[cols, count, record]), |out: &mut [u8]| {
        let per_task = TASK_BYTES.div_ceil(column_bytes.max(1));
        cpu.pool.for_each_chunk(out, per_task * count * record, |task, out| {
            let mut wide = vec![0_f32; count * blocks.len];
            for (out, col) in out.chunks_exact_mut(count * record).zip(task * per_task..) {
                let column = &columns.bytes()[col * column_bytes..][..column_bytes];
                tegula_math::cast(cpu.isa, dtype, DType::F32, column, bytemuck::cast_slice_mut(&mut wide[..rows]));
                cpu.isa.vectorize(
                    #[inline(always)]
                    || {
                        for (block, out) in wide.chunks_exact(blocks.len).zip(out.chunks_exact_mut(record)) {
                            let (scale, quants) = out.split_at_mut(4);
                            scale.copy_from_slice(&quantize_block(block, blocks.bits, quants).to_ne_bytes());
                        }
                    },
                );
            }
        });
    })?;
    let quants = records.view(records.layout().slice(2, 4, quant_bytes, 1));
    let strides = [count * record / 4, record / 4][..].into();
    let scales = records.reinterpret(DType::F32, Layout { sizes: [cols, count][..].into(), strides, offset: 0 });
    pack_quantized(cpu, blocks, &[&quants, &scales], weights.sizes())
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
