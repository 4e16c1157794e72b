//! A mixture of experts: many small feed-forward networks, of which a router chooses a few for each token.

use tegula_core::{Result, ensure};
use tegula_runtime::{Tensor, ops};

use super::feed_forward::FeedForward;
use super::layers::Activation;
use crate::files::Weights;

pub struct Mixture {
    pub experts: usize,
    /// How many of them a token goes to.
    pub chosen: usize,
    /// Whether the shares of those are scaled to add up to 1.
    pub normalizes_shares: bool,
    /// The last of each so many layers has experts, unless it is listed as dense.
    pub period: usize,
    pub dense_layers: Vec<usize>,
}

impl Mixture {
    pub fn is_in(&self, layer: usize) -> bool {
        (layer + 1).is_multiple_of(self.period) && !self.dense_layers.contains(&layer)
    }

    /// Each token's experts and their shares of its result, both as `[1, count, chosen]`.
    fn route(&self, w: &Weights, x: &Tensor) -> Result<(Tensor, Tensor)> {
        // The router is never quantized: it is small, and its rounding would change which experts run.
        let scores = ops::linear(x, &w.at("gate").stored("weight")?, None)?;
        let (found, wanted) = (scores.dim(-1)?, self.experts);
        ensure!(found == wanted as i64, InvalidData, "a router scores {found} experts, but the model has {wanted}");
        let (shares, experts) = ops::topk(&ops::softmax(&scores, -1)?, self.chosen, -1, true)?;
        Ok((experts, if self.normalizes_shares { (&shares / ops::sum(&shares, -1, true)?)? } else { shares }))
    }

    pub fn apply(&self, w: &Weights, x: &Tensor, activation: Activation) -> Result<Tensor> {
        let ((experts, shares), network) =
            (self.route(w, x)?, FeedForward { activation, is_fused: false, bias: false });
        (0..self.experts).try_fold(Tensor::scalar(0_f32), |sum, expert| {
            let share = ops::sum(&ops::where_(&ops::eq(&experts, expert as i64)?, &shares, 0)?, -1, true)?;
            (network.apply(&w.at("experts").at(expert), x)? * share)? + sum
        })
    }
}
