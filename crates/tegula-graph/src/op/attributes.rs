use std::hash::{Hash, Hasher};

use tegula_core::{DType, Scalar, Shape, Sizes};
use tegula_device::Array;
use tegula_simd::mixed_gemm::Gguf;
pub use tegula_tile::ir::Exact;

use super::{Binary, Unary};

/// An array in a graph. Small ones are compared by value, and large ones by address.
#[derive(Clone, Debug)]
pub struct Constant(pub Array);

impl Constant {
    fn values(&self) -> Option<impl Iterator<Item = Exact<Scalar>>> {
        const SMALL: usize = 16;
        (self.0.numel() <= SMALL && !self.0.is_packed()).then(|| self.0.scalars().map(Exact))
    }
}

impl PartialEq for Constant {
    fn eq(&self, other: &Self) -> bool {
        match self.values().zip(other.values()) {
            Some((ours, theirs)) => self.0.tensor_type() == other.0.tensor_type() && ours.eq(theirs),
            None => self.0.identity() == other.0.identity(),
        }
    }
}

impl Eq for Constant {}

impl Hash for Constant {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.0.dtype(), self.0.sizes()).hash(state);
        match self.values() {
            Some(values) => values.for_each(|value| value.hash(state)),
            None => self.0.identity().hash(state),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Distribution {
    /// In `[0, 1)`.
    Uniform,
    Normal,
}

/// How values are combined. `Max` and `Min` propagate NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Reduction {
    Sum,
    Product,
    Max,
    Min,
    Mean,
}

impl Reduction {
    /// The result of an empty reduction, to be cast to `dtype`.
    #[doc(hidden)]
    pub fn of_nothing(self, dtype: DType) -> Scalar {
        Scalar::Float(match self {
            Reduction::Max if dtype == DType::Bool => 0.0,
            Reduction::Max => f64::NEG_INFINITY,
            Reduction::Min => f64::INFINITY,
            Reduction::Product => 1.0,
            Reduction::Mean => f64::NAN,
            Reduction::Sum => 0.0,
        })
    }

    /// The binary function that combines two values.
    #[doc(hidden)]
    pub fn combiner(self, dtype: DType) -> Binary {
        match (self, dtype) {
            (Reduction::Max, _) | (Reduction::Sum, DType::Bool) => Binary::Maximum,
            (Reduction::Min, _) | (Reduction::Product, DType::Bool) => Binary::Minimum,
            (Reduction::Product, _) => Binary::Mul,
            _ => Binary::Add,
        }
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Reduction::Sum => "sum",
            Reduction::Product => "prod",
            Reduction::Max => "amax",
            Reduction::Min => "amin",
            Reduction::Mean => "mean",
        }
    }
}

/// Positions added at either end of each axis. A negative number takes positions away.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Padding {
    pub before: Shape,
    pub after: Shape,
}

impl Padding {
    /// For an axis that is padded from `from` to `to` elements: the input offset, the output offset and the length to
    /// copy.
    pub fn overlap(&self, axis: usize, from: usize, to: usize) -> (usize, usize, usize) {
        let before = self.before[axis].as_i64().unwrap_or_default();
        let (skipped, start) = ((before.min(0).unsigned_abs() as usize).min(from), (before.max(0) as usize).min(to));
        (skipped, start, (from - skipped).min(to - start))
    }
}

/// How a window moves along each spatial axis.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Window {
    pub stride: Sizes,
    pub dilation: Sizes,
}

/// Weights are `[out, in / groups, ..]`. Transposed, they are `[in, out / groups, ..]` and padding crops the result.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Conv {
    pub window: Window,
    pub groups: usize,
    pub transposed: bool,
}

/// What a filter of this size sees at each of its positions.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Patches {
    pub kernel: Sizes,
    pub window: Window,
    pub padding: Padding,
}

/// Max pooling, or else sum pooling. Padding is ignored.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Pool {
    pub kernel: Sizes,
    pub window: Window,
    pub max: bool,
}

/// What a GEMM or a convolution applies to its result before storing it: `activation(product + bias + residual)`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Epilogue {
    /// One value per output channel.
    pub bias: bool,
    /// Broadcasts to the result.
    pub residual: bool,
    pub activation: Option<Unary>,
    /// With this the result is `u8`, and `f32[1 or channels]` factors are an input, just before the bias.
    pub requantize: Option<Requantize>,
    /// Whether `f32` operands may be rounded to TF32's 10 bits of mantissa.
    pub allows_tf32: bool,
}

/// The end of a layer such as ONNX's `QLinearConv`: its result is multiplied by the factors, and quantized.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Requantize {
    /// How to read a convolution's `u8` input.
    pub input: Option<Dequantizer>,
    pub output: Quantizer,
}

/// `round(x / scale) + zero`, from `f32`, cast to `u8` or `i8`. It is always stored as `u8`: an `i8` has 128 added.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Quantizer {
    pub scale: Exact<f32>,
    pub zero: i16,
    pub dtype: DType,
}

/// `(q - zero) * scale`, from `u8` to `f32`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Dequantizer {
    pub scale: Exact<f32>,
    pub zero: Exact<f32>,
}

impl Quantizer {
    /// The lowest value of its type.
    pub fn lowest(self) -> i16 {
        if self.dtype == DType::I8 { -128 } else { 0 }
    }
}

impl Epilogue {
    /// The epilogue that does nothing, at the same precision.
    pub fn bare(&self) -> Epilogue {
        Epilogue { allows_tf32: self.allows_tf32, ..Epilogue::default() }
    }

    /// Whether it is at most a bias and a clamp, before any requantizing.
    pub fn only_clamps(&self) -> bool {
        !self.residual && matches!(self.activation, None | Some(Unary::Relu | Unary::Clamp(..)))
    }

    /// The bias and the residual, which are the last of an op's inputs.
    pub fn operands<'a, T>(&self, inputs: &'a [T]) -> (Option<&'a T>, Option<&'a T>) {
        let mut rest = inputs.iter().rev();
        let residual = if self.residual { rest.next() } else { None };
        (rest.next().filter(|_| self.bias), residual)
    }
}

/// The op for which weights are packed.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Packing {
    MatMul,
    MatMulInteger,
    Conv(Conv),
    /// The hidden weights of a recurrent layer, and then any quantized form of them.
    Recurrent(super::Cell),
    /// As `MatMul`, or as `Conv`, but the product may round both its operands to `bf16`.
    Rounded(Option<Conv>),
    /// For a matrix product, quantized on the way. The result counts as `f32`.
    Quantize(Blocks),
    /// For a matrix product with this inner extent, from quants `u8[n, blocks, bytes]`, scales `f32[n, blocks]` and
    /// optionally zero points like them. The result counts as `f32[k, n]`.
    Prequantized(Blocks, usize),
    /// As `Quantize`, to 16 uneven levels in blocks of 32. Weights that those do not suit get 4 bits in even steps.
    Levels,
    /// For a matrix product, from the blocks of a GGUF file, `u8[n, bytes]`. The result counts as `f32[k, n]`.
    Gguf(Gguf),
}

/// Integer weights with a scale for each `len` of them along the inner axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Blocks {
    pub bits: usize,
    pub len: usize,
    /// Whether the activations may be quantized to 8 bits within each block.
    pub rounds_activations: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Norm {
    pub epsilon: Exact<f64>,
    /// Whether the mean is taken away first, as in layer norm and unlike RMS norm.
    pub centered: bool,
    pub scale: bool,
    pub bias: bool,
}

/// Key and value may have fewer heads than the query, as in grouped-query attention.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Attention {
    pub scale: Exact<f64>,
    /// Query `i` sees key `j` if `j <= i + causal`. Only valid with [`NanPolicy::SkipMasked`].
    pub causal: Option<tegula_core::Dim>,
    /// Whether the last input holds replacement scores, as from `masked_fill`. An element of +∞ keeps the computed
    /// score.
    pub replaces: bool,
    pub nan_policy: NanPolicy,
    /// Whether the positions are several sequences, each of which attends only to itself. The last input is then
    /// `i64[sequences + 1]`: where each starts, and the last ends. Only valid with [`NanPolicy::SkipMasked`].
    pub is_packed: bool,
    /// Whether the operands of both products may be rounded to `bf16`.
    pub allows_bf16: bool,
}

impl Attention {
    pub fn new(scale: f64, nan_policy: NanPolicy) -> Attention {
        Attention {
            scale: Exact(scale),
            causal: None,
            replaces: false,
            nan_policy,
            is_packed: false,
            allows_bf16: false,
        }
    }

    /// The mask and the replacements, which follow the value.
    pub fn operands<'a, T>(&self, inputs: &'a [T]) -> (Option<&'a T>, Option<&'a T>) {
        let mut rest = inputs.iter().skip(3).rev().skip(self.is_packed.into());
        let replacements = if self.replaces { rest.next() } else { None };
        (rest.next(), replacements)
    }
}

/// How attention treats NaN and infinity behind a mask, and rows in which every key is masked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum NanPolicy {
    /// As the unfused ops do: a NaN key or value spreads even if it is masked, and a fully masked row gives NaN.
    Propagate,
    /// The same, except that softmax weights that are NaN become 0.
    ZeroWeights,
    /// A key that a mask of -∞ hides is never read, nor is its value. A fully masked row gives 0.
    SkipMasked,
}
