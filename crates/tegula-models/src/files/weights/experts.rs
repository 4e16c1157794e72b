//! The layers of a mixture's experts, each of which is one grouped product.

use tegula_core::{Result, ensure};
use tegula_runtime::ops::{self, QuantizedWeights};
use tegula_runtime::{Tensor, set_trace_label};

use super::Weights;

impl Weights {
    /// The gate, up and down projections of `count` experts, as the matrices that [`ops::grouped_matmul`] takes. Each
    /// expert is a submodule or, in newer checkpoints, a slice of two tensors that hold them all.
    pub fn experts(&self, count: usize) -> Result<[Vec<Tensor>; 3]> {
        let mut layers = [vec![], vec![], vec![]];
        let stacks = self.has("gate_up_proj").then(|| self.stacks(count)).transpose()?;
        for expert in 0..count {
            for (index, name) in ["gate_proj", "up_proj", "down_proj"].into_iter().enumerate() {
                layers[index].push(match &stacks {
                    Some(stacks) => self.as_matrix(&ops::select(&stacks[index], 0, expert)?)?,
                    None => self.at(expert).at(name).matrix()?,
                });
            }
        }
        set_trace_label(Some(self.prefix.trim_end_matches('.').into()));
        Ok(layers)
    }

    /// The three projections as `[count, out, in]`. They are views, which stay in the file until each is packed.
    fn stacks(&self, count: usize) -> Result<[Tensor; 3]> {
        let (both, down) = (self.stored("gate_up_proj")?, self.stored("down_proj")?);
        let [_, width, inner] = down.dims().map_err(|error| error.context(format_args!("{}down_proj", self.prefix)))?;
        let wanted = [[count.into(), &inner * 2, width.clone()], [count.into(), width, inner.clone()]];
        ensure!(
            both.shape()[..] == wanted[0] && down.shape()[..] == wanted[1],
            InvalidData,
            "{}gate_up_proj and down_proj are {} and {}, which does not make {count} experts",
            self.prefix,
            both.shape(),
            down.shape()
        );
        Ok([ops::narrow(&both, 1, 0, &inner)?, ops::narrow(&both, 1, &inner, &inner)?, down])
    }

    /// The module's weight as `[in, out]`, as small as it is stored or is to be quantized.
    fn matrix(&self) -> Result<Tensor> {
        self.in_blocks()?.map_or_else(|| self.as_matrix(&self.stored("weight")?), |blocks| Ok(blocks.into_matrix()))
    }

    fn as_matrix(&self, weight: &Tensor) -> Result<Tensor> {
        self.named(match self.quantization {
            None => weight.transpose(0, 1),
            Some(bits) => self.quantize(weight, bits).map(QuantizedWeights::into_matrix),
        })
    }
}
