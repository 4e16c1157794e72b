//! ResNet as timm stores it, with ResNeXt, the wide ones, and those with other stems.

use regex::Regex;
use tegula_core::{Result, error};
use tegula_runtime::Tensor;
use tegula_runtime::ops::{self, Window};

use super::backbone::Stages;
use super::convolution::{ConvNorm, halve_by_max, halve_by_mean, residual_block};
use super::{ImageEncoder, Vision};
use crate::files::{Config, Weights};

/// The names whose networks differ only in what their weights show: widths, groups, blocks, stems and shortcuts.
const NAMES: &str = r"^(?:resnet(\d+)[cdst]?|wide_resnet(\d+)_2|resnext(\d+)d?_\d+x\d+d|(test)_resnet)(?:\.[\w-]+)?$";
/// Likewise for the arguments of timm's constructor. The last three matter only in training.
const ARGUMENTS: &[&str] = &[
    "layers",
    "output_stride",
    "channels",
    "cardinality",
    "base_width",
    "stem_width",
    "stem_type",
    "avg_down",
    "num_classes",
    "drop_rate",
    "drop_path_rate",
    "drop_block_rate",
];

pub struct TimmResNet {
    /// The blocks in each stage.
    depths: Vec<usize>,
    /// Once the image has shrunk this many times, stages dilate their kernels and do not stride.
    output_stride: usize,
}

impl TimmResNet {
    /// A model of timm's own.
    pub fn new(config: &Config) -> Result<TimmResNet> {
        config.only("global_pool", "avg")?;
        let arguments = config.section("model_args");
        arguments.only_keys(ARGUMENTS)?;
        let named = TimmResNet::named(config, "architecture", &arguments, 32)?;
        Ok(TimmResNet { depths: arguments.or("layers", named.depths)?, ..named })
    }

    /// The network whose name is under `key`. Its `arguments` may have another `output_stride`.
    pub fn named(config: &Config, key: &str, arguments: &Config, output_stride: usize) -> Result<TimmResNet> {
        let found = Regex::new(NAMES).expect("the pattern is valid").captures(config.text(key, "resnet50")?);
        let depths = match found.map(|found| found.extract().1) {
            Some(["10" | "14" | "test"]) => [1, 1, 1, 1],
            Some(["18" | "26"]) => [2, 2, 2, 2],
            Some(["34" | "50"]) => [3, 4, 6, 3],
            Some(["101"]) => [3, 4, 23, 3],
            Some(["152"]) => [3, 8, 36, 3],
            Some(["200"]) => [3, 24, 36, 3],
            _ => {
                let known = "resnet10t to resnet200d, resnext and wide_resnet";
                return Err(error!(Unsupported, "{}; of timm's networks there are {known}", config.unsupported(key)));
            }
        };
        match arguments.or("output_stride", output_stride)? {
            output_stride @ (8 | 16 | 32) => Ok(TimmResNet { depths: depths.into(), output_stride }),
            _ => Err(arguments.unsupported("output_stride")),
        }
    }
}

fn stem(w: &Weights, pixels: &Tensor) -> Result<Tensor> {
    if !w.at("conv1.0").exists() {
        return ConvNorm::named("conv1", "bn1").stride(2).apply(w, pixels)?.relu();
    }
    let layers = [("conv1.0", "conv1.1", 2), ("conv1.3", "conv1.4", 1), ("conv1.6", "bn1", 1)];
    layers.into_iter().try_fold(pixels.clone(), |x, (conv, norm, stride)| {
        ConvNorm::named(conv, norm).stride(stride).apply(w, &x)?.relu()
    })
}

/// The first 3 by 3 convolution has the dilation of the block before.
fn block(w: &Weights, x: &Tensor, stride: usize, [earlier, dilation]: [usize; 2]) -> Result<Tensor> {
    let shortcut = match w.at("downsample") {
        w if w.at(2).exists() => ConvNorm::named("1", "2").apply(&w, &pooled(x, stride, dilation)?)?,
        w if w.exists() => ConvNorm::named("0", "1").stride(stride).apply(&w, x)?,
        _ => x.clone(),
    };
    let [first, second, third] =
        [("conv1", "bn1"), ("conv2", "bn2"), ("conv3", "bn3")].map(|it| ConvNorm::named(it.0, it.1));
    let layers = match w.at("conv3").exists() {
        true => vec![first, second.stride(stride).dilation(earlier).grouped(), third],
        false => vec![first.stride(stride).dilation(earlier), second.dilation(dilation)],
    };
    residual_block(x, &Vec::from_iter(layers.into_iter().map(|layer| (layer, w.clone()))), &shortcut)
}

fn pooled(x: &Tensor, stride: usize, dilation: usize) -> Result<Tensor> {
    match (stride, dilation) {
        (1, 1) => Ok(x.clone()),
        (_, 1) => halve_by_mean(x),
        _ => ops::avg_pool(x, [2, 2], &Window::default().stride([1]).uneven_padding([0], [1]), false),
    }
}

impl Stages for TimmResNet {
    fn count(&self) -> usize {
        self.depths.len()
    }

    fn feature_maps(&self, weights: &Weights, pixels: &Tensor) -> Result<Vec<Tensor>> {
        let w = weights.base("timm_model").base("_backbone");
        let mut maps = vec![stem(&w, pixels)?];
        let (mut x, mut shrunk, mut dilation) = (halve_by_max(&maps[0])?, 4, 1);
        for (stage, &depth) in (1..).zip(&self.depths) {
            for index in 0..depth {
                let (earlier, halves) = (dilation, index == 0 && stage > 1);
                let stride = 1 + usize::from(halves && shrunk < self.output_stride);
                shrunk *= stride;
                dilation *= 1 + usize::from(halves && stride == 1);
                x = block(&w.at(format_args!("layer{stage}.{index}")), &x, stride, [earlier, dilation])?;
            }
            maps.push(x.clone());
        }
        Ok(maps)
    }
}

impl Vision for TimmResNet {
    fn logits(&self, weights: &Weights, pixels: &Tensor) -> Result<Tensor> {
        weights.base("timm_model").at("fc").linear(&self.embedding(weights, pixels)?)
    }
}
