//! A convolution and its batch norm, which convolutional networks are made of.

use tegula_core::Result;
use tegula_runtime::ops::{self, Window};
use tegula_runtime::{Tensor, shape};

use crate::files::Weights;

/// PyTorch's default, for batch norms and layer norms.
pub const EPSILON: f64 = 1e-5;

/// Its kernel is as large as its weight. Padding keeps the image's size, if that is odd and the stride is 1.
#[derive(Clone, Copy)]
pub struct ConvNorm {
    /// The submodules that hold the convolution and the norm.
    names: [&'static str; 2],
    stride: usize,
    dilation: usize,
    is_grouped: bool,
    epsilon: f64,
}

impl ConvNorm {
    pub const fn named(conv: &'static str, norm: &'static str) -> ConvNorm {
        ConvNorm { names: [conv, norm], stride: 1, dilation: 1, is_grouped: false, epsilon: EPSILON }
    }

    pub fn stride(self, stride: usize) -> ConvNorm {
        ConvNorm { stride, ..self }
    }

    pub fn dilation(self, dilation: usize) -> ConvNorm {
        ConvNorm { dilation, ..self }
    }

    /// With as many groups as the weight calls for.
    pub fn grouped(self) -> ConvNorm {
        ConvNorm { is_grouped: true, ..self }
    }

    pub fn epsilon(self, epsilon: f64) -> ConvNorm {
        ConvNorm { epsilon, ..self }
    }

    pub fn apply(self, w: &Weights, x: &Tensor) -> Result<Tensor> {
        let [conv, norm] = self.names.map(|name| w.at(name));
        let reach = (conv.stored("weight")?.dim(-1)? - 1) / 2 * self.dilation;
        let window = Window::default().stride([self.stride]).dilation([self.dilation]).padding([reach]);
        let y = if self.is_grouped { conv.grouped_conv(x, &window) } else { conv.conv(x, &window) };
        norm.batch_norm(&y?, self.epsilon)
    }

    /// The sum of a 3 by 3 layer and a 1 by 1 layer of the same input, as one convolution. This is RepVGG's block.
    pub fn merged(self, wide: &Weights, narrow: &Weights, x: &Tensor) -> Result<Tensor> {
        let ((wide, wide_bias), (narrow, narrow_bias)) = (self.folded(wide)?, self.folded(narrow)?);
        let weight = (wide + ops::pad(&narrow, [1, 1], [1, 1], ops::PadMode::Constant(0.into()))?)?;
        ops::conv(x, &weight, Some(&(wide_bias + narrow_bias)?), &Window::default().padding([1]), 1)
    }

    /// The weight and the bias of one convolution that does the work of both.
    fn folded(self, w: &Weights) -> Result<(Tensor, Tensor)> {
        let [conv, norm] = self.names.map(|name| w.at(name));
        let scale = (norm.float("weight")? / (norm.float("running_var")? + self.epsilon)?.sqrt()?)?;
        let bias = (norm.float("bias")? - (norm.float("running_mean")? * &scale)?)?;
        Ok(((conv.float("weight")? * scale.reshape(shape![scale.dim(0)?, 1, 1, 1])?)?, bias))
    }
}

/// How a ResNet's stem ends.
pub fn halve_by_max(x: &Tensor) -> Result<Tensor> {
    ops::max_pool(x, [3, 3], &Window::default().stride([2]).padding([1]))
}

/// What takes the place of a shortcut's stride in a ResNet-D.
pub fn halve_by_mean(x: &Tensor) -> Result<Tensor> {
    ops::avg_pool(x, [2, 2], &Window::default().ceil_mode(true), false)
}

/// The layers in turn, with `shortcut` added before the last ReLU.
pub fn residual_block(x: &Tensor, layers: &[(ConvNorm, Weights)], shortcut: &Tensor) -> Result<Tensor> {
    (1..).zip(layers).try_fold(x.clone(), |x, (number, (layer, w))| {
        let y = layer.apply(w, &x)?;
        if number == layers.len() { (y + shortcut)?.relu() } else { y.relu() }
    })
}
