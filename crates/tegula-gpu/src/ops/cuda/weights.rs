//! The weights that weights.cu reads, and the kernel that dequantizes them.

use tegula_core::{DType, Layout, Result};
use tegula_device::Array;

use super::launch::{Launch, VECTOR_BYTES, has_vector_rows, is_f32_or_half};
use crate::lower::WARP;
use crate::ops::Queue;
use crate::ops::memory::as_quantized;
use crate::ops::quantized::{PIECE, Quantized, TILE};

/// The depth that a warp multiplies at a time.
pub const CHUNK: usize = 32;
const DEQUANTIZING_WARPS: usize = 4;
/// What each of those takes.
const DEQUANTIZED_CHUNKS: usize = 4;

pub enum Weights<'a> {
    /// `[cols, inner]`.
    Floats(Array),
    Quantized(&'a Quantized),
}

impl Weights<'_> {
    /// The right side of a product, if it is one matrix that these kernels can read.
    pub fn of(b: &Array) -> Option<Weights<'_>> {
        if let Some(weights) = as_quantized(b) {
            return Some(Weights::Quantized(weights));
        }
        let columns = b.view(b.layout().permute(&[1, 0]));
        (is_f32_or_half(b.dtype()) && has_vector_rows(&columns)).then_some(Weights::Floats(columns))
    }

    pub fn bits(&self) -> usize {
        match self {
            Weights::Floats(columns) => 8 * columns.dtype().size(),
            Weights::Quantized(weights) => weights.bits,
        }
    }

    /// Declares what weights.cu needs, and passes its three arrays. A round is `chunks` deep. Gives the stride.
    pub fn pass(&self, launch: &mut Launch, inner: usize, chunks: usize) -> Result<usize> {
        let (values, quantized) = match *self {
            Weights::Floats(ref columns) => (columns, None),
            Weights::Quantized(weights) => (&weights.quants, Some(weights)),
        };
        let scales = quantized.map_or(values, |weights| &weights.scales);
        let zeros = quantized.and_then(|weights| weights.zeros.as_ref());
        launch
            .constant("BITS", self.bits())
            .constant("CHUNKS", chunks)
            .constant("IS_RAGGED", !inner.is_multiple_of(chunks * CHUNK))
            .constant("BLOCK", quantized.map_or(CHUNK, |weights| weights.block))
            .constant("HAS_ZEROS", zeros.is_some())
            .constant("ZEROS_ARE_QUANTS", quantized.is_none_or(|weights| weights.zeros_are_quants))
            .element("Stored", scales.dtype());
        launch.read(values)?.read(scales)?.read(zeros.unwrap_or(scales))?;
        Ok(values.layout().strides[0] * values.dtype().size() / VECTOR_BYTES)
    }
}

/// The weights as `[inner, cols]` floats.
pub fn dequantize(queue: &Queue, weights: &Quantized, [inner, cols]: [usize; 2], dtype: DType) -> Result<Array> {
    let (weights, tiles, pitch) = (Weights::Quantized(weights), cols.div_ceil(TILE), inner.next_multiple_of(PIECE));
    let out = queue.empty(dtype, &[tiles * TILE, pitch])?;
    let mut launch =
        Launch::new(queue, "dequantize", concat!(include_str!("weights.cu"), include_str!("dequantize.cu")));
    let stride = weights.pass(&mut launch, inner, DEQUANTIZED_CHUNKS)?;
    launch.element("T", dtype).write(&out)?.ints([cols, inner, pitch, stride])?;
    let warps = tiles * inner.div_ceil(DEQUANTIZED_CHUNKS * CHUNK);
    launch.run(warps.div_ceil(DEQUANTIZING_WARPS), DEQUANTIZING_WARPS * WARP, 0)?;
    Ok(out.view(Layout { sizes: [inner, cols][..].into(), strides: [1, pitch][..].into(), offset: 0 }))
}
