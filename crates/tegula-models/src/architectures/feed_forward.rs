//! The gated feed-forward network: SwiGLU, or GeGLU.

use tegula_core::Result;
use tegula_runtime::{Tensor, ops};

use super::layers::{Activation, activation};
use crate::files::{Config, Weights};

pub struct FeedForward {
    pub activation: Activation,
    /// Whether the gate and the layer that it gates are stored as one.
    pub is_fused: bool,
    pub bias: bool,
}

impl FeedForward {
    pub fn new(config: &Config) -> Result<FeedForward> {
        Ok(FeedForward { activation: activation(config, "hidden_act", "silu")?, is_fused: false, bias: false })
    }

    pub fn apply(&self, w: &Weights, x: &Tensor) -> Result<Tensor> {
        let w = w.biased(self.bias);
        let halves = match self.is_fused {
            true => ops::chunk(&w.at("gate_up_proj").linear(x)?, -1, 2)?,
            false => w.twin_linears(["gate_proj", "up_proj"], x)?.into(),
        };
        w.at("down_proj").linear(&((self.activation)(&halves[0])? * &halves[1])?)
    }
}
