//! The block formats of GGUF files. Their names and layouts are those of ggml.

use tegula_core::{DType, Result, Shape, ensure};
use tegula_simd::mixed_gemm::Gguf;

use crate::{Tensor, ops, shape};

/// One block format, such as Q4_K.
pub struct Format {
    name: &'static str,
    block_len: usize,
    block_bytes: usize,
    decode: fn(&Blocks) -> Result<Tensor>,
}

/// Each has its name, the weights and the bytes in a block, and its dequantization.
const FORMATS: &[Format] = &[
    Format::new("q4_0", 32, 18, |b| ops::mul(ops::sub(b.quants(2, 16, 4, 16)?, 8)?, b.half(0)?)),
    Format::new("q4_1", 32, 20, |b| ops::add(ops::mul(b.quants(4, 16, 4, 16)?, b.half(0)?)?, b.half(2)?)),
    Format::new("q5_0", 32, 22, |b| ops::mul(ops::sub(five_bits(b, 2)?, 16)?, b.half(0)?)),
    Format::new("q5_1", 32, 24, |b| ops::add(ops::mul(five_bits(b, 4)?, b.half(0)?)?, b.half(2)?)),
    Format::new("q8_0", 32, 34, |b| ops::mul(b.signed(2, 32)?, b.half(0)?)),
    Format::new("q2_k", 256, 84, |b| {
        let both = ops::chunk(&b.quants(0, 16, 4, 16)?, 1, 2)?;
        sub_blocks(&b.quants(16, 64, 2, 32)?, ops::mul(&both[0], b.half(80)?)?, Some(ops::mul(&both[1], b.half(82)?)?))
    }),
    Format::new("q3_k", 256, 110, |b| {
        let quants = ops::sub(joined(b.quants(32, 64, 2, 32)?, 2, b.quants(0, 32, 1, 32)?)?, 4)?;
        let scales = ops::sub(joined(b.quants(96, 8, 4, 8)?, 4, b.quants(104, 4, 2, 4)?)?, 32)?;
        sub_blocks(&quants, ops::mul(scales, b.half(108)?)?, None)
    }),
    Format::new("q4_k", 256, 144, |b| six_bit_scaled(b, &b.quants(16, 128, 4, 32)?)),
    Format::new("q5_k", 256, 176, |b| {
        six_bit_scaled(b, &joined(b.quants(48, 128, 4, 32)?, 4, b.quants(16, 32, 1, 32)?)?)
    }),
    Format::new("q6_k", 256, 210, |b| {
        let quants = ops::sub(joined(b.quants(0, 128, 4, 64)?, 4, b.quants(128, 64, 2, 32)?)?, 32)?;
        sub_blocks(&quants, ops::mul(b.signed(192, 16)?, b.half(208)?)?, None)
    }),
    Format::new("iq4_nl", 32, 18, |b| {
        let levels = [-127_i8, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];
        ops::mul(look_up(&b.quants(2, 16, 4, 16)?, &levels.map(f32::from))?, b.half(0)?)
    }),
    Format::new("mxfp4", 32, 17, |b| {
        // The E2M1 values are doubled and the E8M0 scales halved, since the greatest scale is too large for `f32`.
        let doubled = [1_f32, -1.0].map(|sign| [0.0, 1.0, 2.0, 3.0, 4.0, 6.0, 8.0, 12.0].map(|value| sign * value));
        let halved = Vec::from_iter((-128..128).map(|exponent| 2_f64.powi(exponent) as f32));
        ops::mul(look_up(&b.quants(1, 16, 4, 16)?, doubled.as_flattened())?, look_up(&b.bytes(0, 1)?, &halved)?)
    }),
];

impl Format {
    const fn new(
        name: &'static str,
        block_len: usize,
        block_bytes: usize,
        decode: fn(&Blocks) -> Result<Tensor>,
    ) -> Self {
        Self { name, block_len, block_bytes, decode }
    }

    /// The format of a lower-case name, such as `q4_k`.
    pub fn named(name: &str) -> Option<&'static Format> {
        FORMATS.iter().find(|format| format.name == name)
    }

    /// The weights in a block.
    pub fn block_len(&self) -> usize {
        self.block_len
    }

    /// The bytes that a block takes.
    pub fn block_bytes(&self) -> usize {
        self.block_bytes
    }

    /// The same format, if the CPU can multiply it as it is.
    pub(super) fn with_kernels(&self) -> Option<Gguf> {
        Gguf::named(self.name)
    }

    /// The `f32` tensor of this shape that a vector of bytes holds. Each of its rows is whole blocks.
    pub fn dequantize(&self, bytes: &Tensor, shape: &Shape) -> Result<Tensor> {
        let (len, count) = (self.block_len, shape.numel() / self.block_len);
        let is_whole = shape.last().is_some_and(|last| last % len == 0);
        ensure!(is_whole, InvalidData, "the rows of {shape} are not blocks of {len}");
        ensure!(bytes.dtype() == DType::U8, DTypeMismatch, "the blocks must be u8, not {}", bytes.dtype());
        let bytes = ops::shaped("the blocks", bytes, [&count * self.block_bytes])?;
        (self.decode)(&Blocks(bytes.reshape(shape![count, self.block_bytes])?))?.reshape(shape)
    }
}

/// One block in each row. Every field is read as `[blocks, values]`.
struct Blocks(Tensor);

impl Blocks {
    fn bytes(&self, start: usize, len: usize) -> Result<Tensor> {
        ops::narrow(&self.0, 1, start, len)
    }

    fn signed(&self, start: usize, len: usize) -> Result<Tensor> {
        ops::bitcast(&self.bytes(start, len)?, DType::I8)
    }

    fn half(&self, start: usize) -> Result<Tensor> {
        let bits = joined(self.bytes(start, 1)?, 8, self.bytes(start + 1, 1)?.cast(DType::U16)?)?;
        ops::bitcast(&bits, DType::F16)?.cast(DType::F32)
    }

    /// Unpacks quants of `bits` bits. Within each `run` of bytes, the lowest field of every byte comes first, then the
    /// next.
    fn quants(&self, start: usize, len: usize, bits: i64, run: usize) -> Result<Tensor> {
        let runs = self.bytes(start, len)?.reshape(shape![self.0.dim(0)?, len / run, 1, run])?;
        let shifts = ops::arange(0, 8, bits, DType::U8)?.unsqueeze(1)?;
        ops::and(ops::shift_right(runs, shifts)?, (1 << bits) - 1)?.flatten(1, 3)?.cast(DType::I8)
    }
}

fn look_up(indices: &Tensor, table: &[f32]) -> Result<Tensor> {
    ops::embedding(indices, &Tensor::from_slice(table, [table.len()])?)
}

/// Puts the bits of `high` above those of `low`.
fn joined(low: Tensor, low_bits: i64, high: Tensor) -> Result<Tensor> {
    ops::or(low, ops::shift_left(high, low_bits)?)
}

/// Q5: four bytes hold the fifth bit of each quant, and the low four bits follow.
fn five_bits(blocks: &Blocks, start: usize) -> Result<Tensor> {
    joined(blocks.quants(start + 4, 16, 4, 16)?, 4, blocks.quants(start, 4, 1, 1)?)
}

/// `quant * scale - offset`, where each block has several equal parts, with a scale and an offset each.
fn sub_blocks(quants: &Tensor, scales: Tensor, offsets: Option<Tensor>) -> Result<Tensor> {
    let [blocks, parts] = scales.dims()?;
    let scaled = ops::mul(quants.reshape([&blocks, &parts, &(quants.dim(1)? / &parts)])?, scales.unsqueeze(2)?)?;
    offsets.map_or(Ok(scaled.clone()), |offsets| ops::sub(&scaled, offsets.unsqueeze(2)?))
}

/// Q4_K and Q5_K pack eight 6-bit scales and eight 6-bit minimums in twelve bytes. The first four of each have a byte
/// apiece, whose top two bits are the high bits of the last four.
fn six_bit_scaled(blocks: &Blocks, quants: &Tensor) -> Result<Tensor> {
    let halves = ops::chunk(&blocks.quants(12, 4, 4, 4)?, 1, 2)?;
    let field = |index: usize| {
        let bytes = blocks.bytes(4 + 4 * index, 4)?;
        let later = joined(halves[index].clone(), 4, ops::shift_right(&bytes, 6)?)?;
        ops::mul(ops::cat(&[ops::and(&bytes, 63)?, later], 1)?, blocks.half(2 * index)?)
    };
    sub_blocks(quants, field(0)?, Some(field(1)?))
}
