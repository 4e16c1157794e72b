//! A mixture of experts: many small feed-forward networks, of which a router chooses a few for each token.

use tegula_core::{Result, ensure};
use tegula_runtime::{Tensor, ops};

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
        let (tokens, (experts, shares)) = (x.squeeze(0)?, self.route(w, x)?);
        // There is a row for each choice of each token. Sorted by expert, the rows of each make one product.
        let (experts, order) = ops::sort(&experts.flatten(0, -1)?, 0, false)?;
        let rows = ops::index_select(&tokens, 0, &ops::floor_divide(&order, self.chosen as i64)?)?;
        let [gate, up, down] = w.at("experts").experts(self.experts)?;
        let project = |rows: &Tensor, matrices: &[Tensor]| ops::grouped_matmul(rows, &experts, matrices);
        let results = project(&(activation(&project(&rows, &gate)?)? * project(&rows, &up)?)?, &down)?;
        // A token's results are summed in the order of its own choices, whatever the other tokens chose.
        let places = ops::argsort(&order, 0, false)?.reshape(shares.shape())?;
        ops::sum(&(ops::index_select(&results, 0, &places)? * shares.unsqueeze(-1)?)?, 2, false)
    }
}
