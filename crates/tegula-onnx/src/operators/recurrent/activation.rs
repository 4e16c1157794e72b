//! The functions that a recurrent cell may apply to its gates.

use tegula_core::{Result, bail, ensure};
use tegula_simd::{Isa, math};

use crate::operators::Call;

#[derive(Clone, Copy)]
pub enum Activation {
    Sigmoid,
    Tanh,
    Relu,
    Softsign,
    Softplus,
    LeakyRelu(f32),
    ThresholdedRelu(f32),
    Elu(f32),
    Affine(f32, f32),
    ScaledTanh(f32, f32),
    HardSigmoid(f32, f32),
}

/// The functions of every direction in turn. Each takes the next of the node's alphas and betas only if it has any.
pub fn of_node(call: &Call, defaults: &[Activation], directions: usize) -> Result<Vec<Activation>> {
    let Some(names) = call.texts("activations")? else { return Ok(defaults.repeat(directions)) };
    let count = defaults.len() * directions;
    ensure!(names.len() >= count, InvalidData, "it needs {count} activations, not {names:?}");
    let mut alphas = call.floats("activation_alpha")?.unwrap_or_default().iter().copied();
    let mut betas = call.floats("activation_beta")?.unwrap_or_default().iter().copied();
    let (mut alpha, mut beta) = (|default| alphas.next().unwrap_or(default), |default| betas.next().unwrap_or(default));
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

impl Activation {
    pub fn apply(self, isa: Isa, values: &mut [f32]) {
        match self {
            Self::Sigmoid => map(isa, values, math::sigmoid),
            Self::Tanh => map(isa, values, math::tanh),
            Self::Relu => map(isa, values, |x| x.clamp(0.0, f32::INFINITY)),
            Self::Softsign => map(isa, values, |x| x / (1.0 + x.abs())),
            Self::Softplus => map(isa, values, |x| x.max(0.0) + (-x.abs()).exp().ln_1p()),
            Self::LeakyRelu(slope) => map(isa, values, |x| if x < 0.0 { slope * x } else { x }),
            Self::ThresholdedRelu(threshold) => map(isa, values, |x| if x <= threshold { 0.0 } else { x }),
            Self::Elu(alpha) => map(isa, values, |x| if x < 0.0 { alpha * x.exp_m1() } else { x }),
            Self::Affine(alpha, beta) => map(isa, values, |x| alpha * x + beta),
            Self::ScaledTanh(alpha, beta) => map(isa, values, |x| alpha * (beta * x).tanh()),
            Self::HardSigmoid(alpha, beta) => map(isa, values, |x| (alpha * x + beta).clamp(0.0, 1.0)),
        }
    }
}

fn map(isa: Isa, values: &mut [f32], function: impl Fn(f32) -> f32) {
    isa.vectorize(
        #[inline(always)]
        || {
            for value in values {
                *value = function(*value);
            }
        },
    );
}
