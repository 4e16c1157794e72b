//! Recurrent networks.

use tegula_core::{Dim, Result, bail, ensure};
use tegula_graph::op::{Activation, Cell, Exact, Recurrent};
use tegula_runtime::ops::RecurrentInputs;
use tegula_runtime::{Tensor, ops};

use super::{Call, Operator, many};

pub const OPERATORS: &[Operator] = &[
    many("GRU", 7, |call| {
        let cell = Cell::Gru { linear_before_reset: call.flag_or("linear_before_reset", false)?, reset_first: false };
        recur(call, cell, [call.input(1)?, call.input(2)?], vec![])
    })
    .note("Not f64"),
    many("LSTM", 7, |call| lstm(call, [call.input(1)?, call.input(2)?], vec![])).note("Not f64"),
    many("RNN", 7, |call| recur(call, Cell::Elman, [call.input(1)?, call.input(2)?], vec![])).note("Not f64"),
];

/// An LSTM with the given weights, and the other inputs and the attributes of `call`.
pub fn lstm(call: &Call, weights: [&Tensor; 2], quantized: Vec<Tensor>) -> Result<Vec<Tensor>> {
    // ONNX's order is input, output, forget and cell.
    let cell = Cell::Lstm { coupled: call.flag_or("input_forget", false)?, order: [0, 2, 3, 1] };
    recur(call, cell, weights, quantized)
}

fn recur(
    call: &Call,
    cell: Cell,
    [input_weights, hidden_weights]: [&Tensor; 2],
    quantized: Vec<Tensor>,
) -> Result<Vec<Tensor>> {
    let reversed: &[bool] = call
        .choice("direction", &[("forward", &[false][..]), ("reverse", &[true]), ("bidirectional", &[false, true])])?;
    let batch_first = call.flag_or("layout", false)?;
    let swapped = |x: &Tensor| if batch_first { ops::transpose(x, 0, 1) } else { Ok(x.clone()) };
    let hidden = hidden_weights.dim(-1)?;
    if let Some(stated) = call.int("hidden_size")? {
        ensure!(hidden.may_equal(&stated.into()), ShapeMismatch, "the hidden_size is {stated}, but R has {hidden}");
    }
    let gates = hidden * cell.gate_count();
    let halves = |both: &Tensor| {
        ops::split(&ops::shaped("B", both, [Dim::from(reversed.len()), &gates * 2])?, 1, [&gates, &gates])
    };
    let biases = call.optional(3)?.map(halves).transpose()?;
    let inputs = RecurrentInputs {
        input_weights: input_weights.clone(),
        hidden_weights: hidden_weights.clone(),
        input_bias: biases.as_ref().map(|both| both[0].clone()),
        hidden_bias: biases.as_ref().map(|both| both[1].clone()),
        lengths: call.optional(4)?.cloned(),
        hidden_state: call.optional(5)?.map(swapped).transpose()?,
        cell_state: call.optional(6)?.map(swapped).transpose()?,
        peepholes: call.optional(7)?.cloned(),
        quantized,
    };
    let activations = activations(call, cell.default_activations(), reversed.len())?;
    let clip = call.float("clip")?.filter(|clip| *clip >= 0.0).map(Exact);
    let [steps, last @ ..] =
        ops::recurrent_layer(Recurrent { cell, reversed, activations, clip }, &swapped(call.input(0)?)?, inputs)?;
    let steps = steps.permute(if batch_first { [2, 1, 0, 3] } else { [1, 0, 2, 3] });
    let states = if matches!(cell, Cell::Lstm { .. }) { 2 } else { 1 };
    [steps].into_iter().chain(last[..states].iter().map(swapped)).collect()
}

/// The functions of every direction in turn. Each takes the next of the node's alphas and betas only if it has any.
fn activations(call: &Call, defaults: &[Activation], directions: usize) -> Result<Vec<Activation>> {
    let Some(names) = call.texts("activations")? else { return Ok(defaults.repeat(directions)) };
    let count = defaults.len() * directions;
    ensure!(names.len() >= count, InvalidData, "it needs {count} activations, not {names:?}");
    let mut alphas = call.floats("activation_alpha")?.unwrap_or_default().iter().copied().map(Exact);
    let mut betas = call.floats("activation_beta")?.unwrap_or_default().iter().copied().map(Exact);
    let (mut alpha, mut beta) =
        (|default| alphas.next().unwrap_or(Exact(default)), |default| betas.next().unwrap_or(Exact(default)));
    let parse = |name: &String| {
        Ok(match name.to_ascii_lowercase().as_str() {
            "sigmoid" => Activation::Sigmoid,
            "tanh" => Activation::Tanh,
            "relu" => Activation::Relu,
            "softsign" => Activation::Softsign,
            "softplus" => Activation::Softplus,
            "leakyrelu" => Activation::LeakyRelu(alpha(0.01)),
            "thresholdedrelu" => Activation::ThresholdedRelu(alpha(1.0)),
            "elu" => Activation::Elu(alpha(1.0)),
            "affine" => Activation::Affine(alpha(1.0), beta(0.0)),
            "scaledtanh" => Activation::ScaledTanh(alpha(1.0), beta(1.0)),
            "hardsigmoid" => Activation::HardSigmoid(alpha(0.2), beta(0.5)),
            _ => bail!(Unsupported, "the activation {name:?} is not supported"),
        })
    };
    names[..count].iter().map(parse).collect()
}
