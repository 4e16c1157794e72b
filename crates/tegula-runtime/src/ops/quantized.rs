//! Weights that stay 8 or 4 bits wide in memory.

use tegula_core::{DType, Result, ensure};
use tegula_graph::Op;
use tegula_graph::op::{Blocks, Packing};

use super::{add, cast, matmul, transpose};
use crate::Tensor;
use crate::dispatch::apply;

/// The weight of a linear layer, `[out, in]`, with each row cut into blocks that have a scale of their own.
#[derive(Clone, Debug)]
pub struct QuantizedWeights(Tensor);

impl QuantizedWeights {
    /// Takes quants that were made elsewhere. A weight is `(quant - zero point) * scale`.
    ///
    /// `quants` is `u8[out, blocks, bytes of a block]`, where the first of two 4-bit quants is the low half of a byte.
    /// `scales` and `zero_points` are `[out, blocks]`; without the latter, each is the middle quant, 128 or 8.
    /// With `round_inputs`, [`linear_quantized`] may round its input to 8 bits within each block, which is quicker.
    #[doc(hidden)]
    pub fn from_quantized(
        quants: &Tensor,
        scales: &Tensor,
        zero_points: Option<&Tensor>,
        bits: usize,
        inputs: usize,
        round_inputs: bool,
    ) -> Result<Self> {
        let [_, _, bytes] = quants.dims().map_err(|error| error.context("from_quantized"))?;
        let len = tegula_core::Shape::from([bytes * 8 / bits.max(1)]).sizes()?[0];
        let packing = Packing::Prequantized(Blocks { bits, len, rounds_activations: round_inputs }, inputs);
        let floats =
            [scales].into_iter().chain(zero_points).map(|x| cast(x, DType::F32)).collect::<Result<Vec<_>>>()?;
        apply(Op::Pack(Box::new(packing)), &[quants].into_iter().chain(&floats).collect::<Vec<_>>()).map(Self)
    }
}

/// Rounds a float weight `[out, in]` to 8 or 4 bits, with one `f16` scale for each `block` weights of a row.
/// `block` is a multiple of 8. [`linear_quantized`] may round its input to 8 bits within the same blocks.
pub fn quantize_blocks(weight: &Tensor, bits: usize, block: usize) -> Result<QuantizedWeights> {
    ensure!(weight.rank() == 2, ShapeMismatch, "quantize_blocks: the weight must be [out, in], not {}", weight.shape());
    let packing = Packing::Quantize(Blocks { bits, len: block, rounds_activations: true });
    apply(Op::Pack(Box::new(packing)), &[&transpose(weight, 0, 1)?]).map(QuantizedWeights)
}

/// As [`linear`](super::linear). It computes in `f32`, and gives the type of `x`.
pub fn linear_quantized(x: &Tensor, weight: &QuantizedWeights, bias: Option<&Tensor>) -> Result<Tensor> {
    ensure!(x.dtype().is_float(), DTypeMismatch, "linear_quantized: it takes floats, not {}", x.dtype());
    let product = matmul(&cast(x, DType::F32)?, &weight.0)?;
    cast(&bias.map_or(Ok(product.clone()), |bias| add(&product, cast(bias, DType::F32)?))?, x.dtype())
}
