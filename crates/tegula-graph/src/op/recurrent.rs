//! The attributes and the shape rule of recurrent layers.

use tegula_core::{DType, Dim, Result, TensorType, bail, ensure};

use super::Exact;
use super::infer::{agree, of_dtype};

/// One recurrent layer, from the point where its inputs have been multiplied by their weights. All floats are `f32`.
///
/// Its inputs are numbered by the constants here. It gives `[directions, steps + 2, batch, hidden]`: the hidden state
/// after each step, the last hidden state, and the last cell state. Past the length of its sequence a step gives 0, and
/// so do the last states of an empty sequence.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Recurrent {
    pub cell: Cell,
    /// For each of one or two directions, whether it starts at the last step.
    pub reversed: &'static [bool],
    /// The activations of each direction in turn, as in [`Cell::default_activations`].
    pub activations: Vec<Activation>,
    /// Clips the inputs of the gates' activations.
    pub clip: Option<Exact<f32>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cell {
    Elman,
    /// The candidate comes after the update gate and the reset gate.
    Gru {
        /// Whether the reset gate applies to the product of the hidden state, and not to that state.
        linear_before_reset: bool,
        /// Whether the reset gate comes before the update gate.
        reset_first: bool,
    },
    Lstm {
        /// Whether the forget gate is 1 less the input gate.
        coupled: bool,
        /// The positions of the input gate, the forget gate, the candidate and the output gate.
        order: [usize; 4],
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Activation {
    Sigmoid,
    Tanh,
    Relu,
    Softsign,
    Softplus,
    LeakyRelu(Exact<f32>),
    ThresholdedRelu(Exact<f32>),
    Elu(Exact<f32>),
    /// `alpha * x + beta`.
    Affine(Exact<f32>, Exact<f32>),
    /// `alpha * tanh(beta * x)`.
    ScaledTanh(Exact<f32>, Exact<f32>),
    /// `alpha * x + beta`, clamped to `[0, 1]`.
    HardSigmoid(Exact<f32>, Exact<f32>),
}

impl Cell {
    pub fn gate_count(self) -> usize {
        match self {
            Self::Elman => 1,
            Self::Gru { .. } => 3,
            Self::Lstm { .. } => 4,
        }
    }

    /// The activations of the gates, the candidate, and the cell state's output.
    pub fn default_activations(self) -> &'static [Activation] {
        use Activation::{Sigmoid, Tanh};
        match self {
            Self::Elman => &[Tanh],
            Self::Gru { .. } => &[Sigmoid, Tanh],
            Self::Lstm { .. } => &[Sigmoid, Tanh, Tanh],
        }
    }
}

impl Recurrent {
    /// `[steps, batch, directions * gates]`: the inputs times their weights, plus their bias.
    pub const PROJECTED: usize = 0;
    /// `[directions, gates, hidden]`
    pub const WEIGHTS: usize = 1;
    /// `[directions, gates]`
    pub const BIAS: usize = 2;
    /// `[directions, batch, hidden]`
    pub const HIDDEN_STATE: usize = 3;
    /// `[directions, batch, hidden]`
    pub const CELL_STATE: usize = 4;
    /// `[directions, 3 * hidden]`, for the input, output and forget gates.
    pub const PEEPHOLES: usize = 5;
    /// `i64[batch]`
    pub const LENGTHS: usize = 6;
    /// Three more inputs may give the same weights as `u8` quants, and a scale and a zero point for each gate. A kernel
    /// may then multiply by those, and round the hidden state to 8 bits for it.
    pub const QUANTS: usize = 7;

    pub fn activations_of(&self, direction: usize) -> &[Activation] {
        let count = self.cell.default_activations().len();
        &self.activations[direction * count..][..count]
    }

    pub fn check_length(length: i64, steps: usize) -> Result<()> {
        let fits = (0..=steps as i64).contains(&length);
        ensure!(fits, IndexOutOfRange, "the sequence length {length} is not from 0 to {steps}");
        Ok(())
    }

    pub(super) fn result_type(&self, inputs: &[TensorType]) -> Result<TensorType> {
        let ([steps, batch, _], [_, _, hidden]) = (&inputs[0].shape[..], &inputs[1].shape[..]) else {
            bail!(ShapeMismatch, "its inputs and its weights must have three axes");
        };
        let (directions, gates) = (Dim::from(self.reversed.len()), hidden * self.cell.gate_count());
        let state = [&directions, batch, hidden];
        let floats: [&[&Dim]; 6] = [
            &[steps, batch, &(&directions * &gates)],
            &[&directions, &gates, hidden],
            &[&directions, &gates],
            &state,
            &state,
            &[&directions, &(hidden * 3)],
        ];
        for (given, wanted) in inputs.iter().zip(floats) {
            let wanted = Vec::from_iter(wanted.iter().map(|&extent| extent.clone()));
            agree(&of_dtype(given, DType::F32, "each input")?.shape, &wanted, "the shapes given and needed")?;
        }
        let lengths = of_dtype(&inputs[Self::LENGTHS], DType::I64, "the lengths")?;
        agree(&lengths.shape, std::slice::from_ref(batch), "the lengths and the batch")?;
        for (given, dtype) in inputs[Self::QUANTS..].iter().zip([DType::U8, DType::F32, DType::F32]) {
            let wanted = &inputs[if dtype == DType::U8 { Self::WEIGHTS } else { Self::BIAS }].shape;
            agree(
                &of_dtype(given, dtype, "each part of quantized weights")?.shape,
                wanted,
                "the shapes given and needed",
            )?;
        }
        Ok(TensorType::new(DType::F32, [directions, steps + 2, batch.clone(), hidden.clone()]))
    }
}
