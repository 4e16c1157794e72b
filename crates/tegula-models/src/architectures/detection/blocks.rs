//! What the detection transformers share. Where a weight has several names, the first is the one on the hub.

use tegula_core::{Dim, Result};
use tegula_runtime::ops::{self, AttentionOptions};
use tegula_runtime::{Tensor, shape};

use crate::architectures::layers::{Activation, merge_heads, split_heads};
use crate::files::Weights;

/// The settings of a transformer's layer. Each step adds its input back, and ends with a layer norm.
#[derive(Clone, Copy)]
pub struct Layer {
    pub heads: usize,
    pub activation: Activation,
    pub epsilon: f64,
}

impl Layer {
    /// Queries and keys come with their positions added, and values do not.
    pub fn attention(self, w: &Weights, [queries, keys, values]: [&Tensor; 3]) -> Result<Tensor> {
        let project = |name, x| split_heads(&w.at(name).linear(x)?, self.heads);
        let (query, key, value) = (project("q_proj", queries)?, project("k_proj", keys)?, project("v_proj", values)?);
        let attended = ops::attention(&query, &key, &value, &AttentionOptions::default())?;
        w.either(&["out_proj", "o_proj"]).linear(&merge_heads(&attended)?)
    }

    pub fn feed_forward(self, w: &Weights, x: &Tensor) -> Result<Tensor> {
        let expanded = w.either(&["fc1", "mlp.fc1", "mlp.layers.0"]).linear(x)?;
        w.either(&["fc2", "mlp.fc2", "mlp.layers.1"]).linear(&(self.activation)(&expanded)?)
    }

    pub fn norm(self, w: &Weights, name: &str, x: &Tensor) -> Result<Tensor> {
        w.at(name).layer_norm(x, self.epsilon)
    }

    pub fn self_attention_step(self, w: &Weights, x: &Tensor, positions: &Tensor) -> Result<Tensor> {
        let placed = (x + positions)?;
        self.norm(w, "self_attn_layer_norm", &(self.attention(&w.at("self_attn"), [&placed, &placed, x])? + x)?)
    }

    pub fn feed_forward_step(self, w: &Weights, x: &Tensor) -> Result<Tensor> {
        self.norm(w, "final_layer_norm", &(self.feed_forward(w, x)? + x)?)
    }
}

/// Linear layers with ReLUs between them.
pub fn perceptron(w: &Weights, layers: usize, x: &Tensor) -> Result<Tensor> {
    let first = w.at("layers.0").linear(x)?;
    (1..layers).try_fold(first, |x, layer| w.at("layers").at(layer).linear(&x.relu()?))
}

/// `[1, channels, rows, columns]` as `[1, rows · columns, channels]`. With the channels last, that copies nothing.
pub fn tokens(map: &Tensor) -> Result<Tensor> {
    map.permute([0, 2, 3, 1])?.flatten(1, 2)
}

/// For each cell of a grid, the features of its row and of its column, as `[1, rows · columns, width]`.
pub fn grid(of_rows: &Tensor, of_columns: &Tensor) -> Result<[Tensor; 2]> {
    let ([rows, width], columns) = (of_rows.dims()?, of_columns.dim(0)?);
    let spread = |x: &Tensor| x.broadcast_to(shape![1, &rows, &columns, &width])?.flatten(1, 2);
    Ok([spread(&of_rows.unsqueeze(1)?)?, spread(of_columns)?])
}

/// `[positions, count]`: each position times frequencies that fall from 1 towards `1 / temperature`.
pub fn angles(positions: &Tensor, count: usize, temperature: f64) -> Result<Tensor> {
    let frequencies = Vec::from_iter((0..count).map(|index| temperature.powf(-(index as f64) / count as f64) as f32));
    positions.unsqueeze(1)? * Tensor::from_slice(&frequencies, [count])?
}

/// From 0 to `len - 1`.
pub fn counting(len: &Dim) -> Result<Tensor> {
    ops::arange(0, len, 1, tegula_core::DType::F32)
}
