//! ResNet, with basic or bottleneck blocks.

use tegula_core::Result;
use tegula_runtime::Tensor;
use tegula_runtime::ops::{self, Window};

use super::Vision;
use crate::files::{Config, Weights};

const EPSILON: f64 = 1e-5;

pub struct ResNet {
    /// The blocks in each stage.
    depths: Vec<usize>,
    /// The kernel size of each convolution in a block.
    kernels: &'static [usize],
    /// Which convolution of a block takes its stride.
    strided: usize,
    first_stage_halves: bool,
}

impl ResNet {
    pub fn new(config: &Config) -> Result<ResNet> {
        config.only("hidden_act", "relu")?;
        let (kernels, strided): (&[usize], _) = match config.text("layer_type", "bottleneck")? {
            "basic" => (&[3, 3], 0),
            "bottleneck" => (&[1, 3, 1], usize::from(!config.or("downsample_in_bottleneck", false)?)),
            _ => return Err(config.unsupported("layer_type")),
        };
        Ok(ResNet {
            depths: config.or("depths", vec![3, 4, 6, 3])?,
            kernels,
            strided,
            first_stage_halves: config.or("downsample_in_first_stage", false)?,
        })
    }

    fn block(&self, w: &Weights, input: &Tensor, stride: usize) -> Result<Tensor> {
        let shortcut = w.at("shortcut");
        let residual = if shortcut.exists() { conv_norm(&shortcut, input, 1, stride)? } else { input.clone() };
        let mut x = input.clone();
        for (index, &kernel) in self.kernels.iter().enumerate() {
            x = conv_norm(&w.at("layer").at(index), &x, kernel, if index == self.strided { stride } else { 1 })?;
            if index + 1 == self.kernels.len() {
                x = (x + &residual)?;
            }
            x = x.relu()?;
        }
        Ok(x)
    }
}

fn conv_norm(w: &Weights, x: &Tensor, kernel: usize, stride: usize) -> Result<Tensor> {
    let window = Window::default().stride([stride]).padding([kernel / 2]);
    w.at("normalization").batch_norm(&w.at("convolution").conv(x, &window)?, EPSILON)
}

impl Vision for ResNet {
    fn logits(&self, weights: &Weights, pixels: &Tensor) -> Result<Tensor> {
        let w = weights.base("resnet");
        let stem = conv_norm(&w.at("embedder.embedder"), pixels, 7, 2)?.relu()?;
        let mut x = ops::max_pool(&stem, [3, 3], &Window::default().stride([2]).padding([1]))?;
        for (stage, &depth) in self.depths.iter().enumerate() {
            for block in 0..depth {
                let halves = block == 0 && (stage > 0 || self.first_stage_halves);
                x =
                    self.block(&w.at("encoder.stages").at(stage).at("layers").at(block), &x, 1 + usize::from(halves))?;
            }
        }
        weights.at("classifier.1").linear(&x.mean([2, 3], false)?)
    }
}
