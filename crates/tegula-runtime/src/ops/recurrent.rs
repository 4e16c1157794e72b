//! Recurrent networks. One product projects the inputs of all steps, and a kernel then walks the steps.

use tegula_core::{DType, Dim, Result, ensure};
use tegula_graph::Op;
use tegula_graph::op::{Activation, Cell, Recurrent};

use super::elementwise::single;
use super::{cat, linear, narrow, select, shaped, stack};
use crate::dispatch::apply;
use crate::{Extents, ScalarOrTensor, Tensor};

/// The parameters of one direction of one layer, as PyTorch keeps them. The rows of each are one block for each gate.
#[derive(Clone, Copy, Debug)]
pub struct RnnWeights<'a> {
    /// `[gates * hidden, inputs]`
    pub weight_ih: &'a Tensor,
    /// `[gates * hidden, hidden]`
    pub weight_hh: &'a Tensor,
    /// `[gates * hidden]`
    pub bias_ih: Option<&'a Tensor>,
    /// `[gates * hidden]`
    pub bias_hh: Option<&'a Tensor>,
}

/// The settings of [`lstm`], [`gru`], [`rnn_tanh`] and [`rnn_relu`].
#[derive(Clone, Debug, Default)]
pub struct RnnOptions {
    bidirectional: bool,
    batch_first: bool,
    lengths: Option<Tensor>,
}

impl RnnOptions {
    /// Whether each layer also runs from the last step to the first, with a second set of weights.
    #[must_use]
    pub fn bidirectional(self, bidirectional: bool) -> Self {
        Self { bidirectional, ..self }
    }

    /// Whether the input and the output are `[batch, steps, ..]`. The states stay as they are.
    #[must_use]
    pub fn batch_first(self, batch_first: bool) -> Self {
        Self { batch_first, ..self }
    }

    /// The number of steps in each sequence, as integers `[batch]`, in place of PyTorch's packed sequences. Past them
    /// the input is ignored, and the output is 0. The last states of an empty sequence are 0.
    #[must_use]
    pub fn lengths(self, lengths: &Tensor) -> Self {
        Self { lengths: Some(lengths.clone()), ..self }
    }
}

/// Long short-term memory, as PyTorch's `nn.LSTM`. Gives the output, and the last hidden and cell states.
///
/// `x` is `[steps, batch, inputs]`, and the output `[steps, batch, directions * hidden]`. Each state is
/// `[layers * directions, batch, hidden]`, and starts at 0 unless it is given. `weights` lists the layers from the
/// first on, each with its forward direction and then its reverse one. Its gates are input, forget, cell and output.
///
/// It computes in `f32`, and refuses `f64`.
pub fn lstm(
    x: &Tensor,
    states: Option<(&Tensor, &Tensor)>,
    weights: &[RnnWeights],
    options: &RnnOptions,
) -> Result<(Tensor, (Tensor, Tensor))> {
    let (cell, (hidden_state, cell_state)) = (Cell::Lstm { coupled: false, order: [0, 1, 2, 3] }, states.unzip());
    network(cell, cell.default_activations(), x, [hidden_state, cell_state], weights, options)
        .map(|[output, hidden_state, cell_state]| (output, (hidden_state, cell_state)))
        .map_err(|error| error.context("lstm"))
}

/// Gated recurrent units, as PyTorch's `nn.GRU`. It is as [`lstm`], with one state, and the gates reset, update and
/// new.
pub fn gru(
    x: &Tensor,
    state: Option<&Tensor>,
    weights: &[RnnWeights],
    options: &RnnOptions,
) -> Result<(Tensor, Tensor)> {
    let cell = Cell::Gru { linear_before_reset: true, reset_first: true };
    with_one_state("gru", network(cell, cell.default_activations(), x, [state, None], weights, options))
}

/// An Elman network, as PyTorch's `nn.RNN`. It is as [`lstm`], with one state, and one block of rows in each weight.
pub fn rnn_tanh(
    x: &Tensor,
    state: Option<&Tensor>,
    weights: &[RnnWeights],
    options: &RnnOptions,
) -> Result<(Tensor, Tensor)> {
    with_one_state("rnn_tanh", network(Cell::Elman, &[Activation::Tanh], x, [state, None], weights, options))
}

/// [`rnn_tanh`], with `relu` in place of `tanh`.
pub fn rnn_relu(
    x: &Tensor,
    state: Option<&Tensor>,
    weights: &[RnnWeights],
    options: &RnnOptions,
) -> Result<(Tensor, Tensor)> {
    with_one_state("rnn_relu", network(Cell::Elman, &[Activation::Relu], x, [state, None], weights, options))
}

fn with_one_state(op: &str, results: Result<[Tensor; 3]>) -> Result<(Tensor, Tensor)> {
    results.map(|[output, state, _]| (output, state)).map_err(|error| error.context(op))
}

fn network(
    cell: Cell,
    activations: &[Activation],
    x: &Tensor,
    states: [Option<&Tensor>; 2],
    weights: &[RnnWeights],
    options: &RnnOptions,
) -> Result<[Tensor; 3]> {
    let reversed: &[bool] = if options.bidirectional { &[false, true] } else { &[false] };
    let (directions, count) = (reversed.len(), weights.len());
    let complete = count > 0 && count.is_multiple_of(directions);
    ensure!(complete, InvalidArgument, "{count} sets of weights do not make layers of {directions} directions");
    let op = Recurrent { cell, reversed, activations: activations.repeat(directions), clip: None };
    let swapped = |x: &Tensor| if options.batch_first { x.transpose(0, 1) } else { Ok(x.clone()) };
    let (mut x, mut last_states) = (swapped(x)?, [vec![], vec![]]);
    let state_shape = [count.into(), x.dim(1)?, weights[0].weight_hh.dim(-1)?];
    let [hidden_state, cell_state] =
        states.map(|state| state.map(|x| shaped("a state", x, &state_shape[..])).transpose());
    let states = [hidden_state?, cell_state?];

    for (layer, own) in weights.chunks(directions).enumerate() {
        let [hidden_state, cell_state] = states
            .each_ref()
            .map(|state| state.as_ref().map(|x| narrow(x, 0, layer * directions, directions)).transpose());
        let no_bias = zeros_of([own[0].weight_hh.dim(0)?])?;
        let inputs = RecurrentInputs {
            input_weights: by_direction(own.iter().map(|own| own.weight_ih))?,
            hidden_weights: by_direction(own.iter().map(|own| own.weight_hh))?,
            input_bias: Some(by_direction(own.iter().map(|own| own.bias_ih.unwrap_or(&no_bias)))?),
            hidden_bias: Some(by_direction(own.iter().map(|own| own.bias_hh.unwrap_or(&no_bias)))?),
            hidden_state: hidden_state?,
            cell_state: cell_state?,
            peepholes: None,
            quantized: vec![],
            lengths: options.lengths.clone(),
        };
        let [output, last @ ..] = recurrent_layer(op.clone(), &x, inputs)?;
        x = output.permute([1, 2, 0, 3])?.flatten(2, 3)?;
        last_states.iter_mut().zip(last).for_each(|(all, own)| all.push(own));
    }
    let [hidden_state, cell_state] =
        last_states.map(|all| if let [one] = &all[..] { Ok(one.clone()) } else { cat(&all, 0) });
    Ok([swapped(&x)?, hidden_state?, cell_state?])
}

/// As `stack`, which copies nothing for one direction.
fn by_direction<'a>(parameters: impl Iterator<Item = &'a Tensor>) -> Result<Tensor> {
    match &Vec::from_iter(parameters)[..] {
        [one] => one.unsqueeze(0),
        both => stack(both, 0),
    }
}

/// Zeros that take no memory, and so suit any device.
fn zeros_of(shape: impl Into<Extents>) -> Result<Tensor> {
    Tensor::scalar(0_f32).broadcast_to(shape)
}

/// The operands of [`recurrent_layer`]. All but the lengths have an axis of directions first.
#[doc(hidden)]
pub struct RecurrentInputs {
    pub input_weights: Tensor,
    pub hidden_weights: Tensor,
    pub input_bias: Option<Tensor>,
    pub hidden_bias: Option<Tensor>,
    pub hidden_state: Option<Tensor>,
    pub cell_state: Option<Tensor>,
    pub peepholes: Option<Tensor>,
    pub lengths: Option<Tensor>,
    /// Nothing, or the inputs from [`Recurrent::QUANTS`] on.
    pub quantized: Vec<Tensor>,
}

/// One layer with any cell, over `[steps, batch, inputs]`. Gives `[directions, steps, batch, hidden]`, and the last
/// hidden and cell states.
#[doc(hidden)]
pub fn recurrent_layer(op: Recurrent, x: &Tensor, inputs: RecurrentInputs) -> Result<[Tensor; 3]> {
    ensure!(x.dtype().is_float(), DTypeMismatch, "it takes floats, not {}", x.dtype());
    let ([steps, batch, width], hidden) = (x.dims()?, inputs.hidden_weights.dim(-1)?);
    let (directions, gates) = (Dim::from(op.reversed.len()), &hidden * op.cell.gate_count());
    let operand = |name: &str, given: Option<Tensor>, shape: &[&Dim]| match given {
        Some(given) => shaped(name, &single(&given)?, shape),
        None => zeros_of(shape),
    };
    let lengths = match inputs.lengths {
        Some(lengths) => {
            ensure!(
                lengths.dtype().is_integer(),
                DTypeMismatch,
                "the lengths must be integers, not {}",
                lengths.dtype()
            );
            shaped("the lengths", &lengths.cast(DType::I64)?, [&batch])?
        }
        None => ScalarOrTensor::from(&steps).to_tensor(DType::I64)?.broadcast_to([&batch])?,
    };
    let input_weights = operand("the input weights", Some(inputs.input_weights), &[&directions, &gates, &width])?;
    let input_bias = operand("the input bias", inputs.input_bias, &[&directions, &gates])?;
    let operands = [
        &linear(&single(x)?, &input_weights.flatten(0, 1)?, Some(&input_bias.flatten(0, 1)?))?,
        // A trace then lays constant weights out once, and the kernel copies nothing.
        &operand("the hidden weights", Some(inputs.hidden_weights), &[&directions, &gates, &hidden])?.contiguous()?,
        &operand("the hidden bias", inputs.hidden_bias, &[&directions, &gates])?.contiguous()?,
        &operand("the hidden state", inputs.hidden_state, &[&directions, &batch, &hidden])?,
        &operand("the cell state", inputs.cell_state, &[&directions, &batch, &hidden])?,
        &operand("the peepholes", inputs.peepholes, &[&directions, &(&hidden * 3)])?.contiguous()?,
        &lengths,
    ];
    let operands = Vec::from_iter(operands.into_iter().chain(&inputs.quantized));
    let states = apply(Op::Recurrent(Box::new(op)), &operands)?.cast(x.dtype())?;
    Ok([narrow(&states, 1, 0, &steps)?, select(&states, 1, &steps)?, select(&states, 1, steps + 1)?])
}
