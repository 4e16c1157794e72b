//! The convolutional network that a detector starts with, and which of its feature maps the detector takes.

use serde_json::json;
use tegula_core::{Result, error};
use tegula_runtime::Tensor;

use super::ImageEncoder;
use super::hgnet::HgNet;
use super::resnet::ResNet;
use super::timm_resnet::TimmResNet;
use crate::files::{Config, Weights};

const BACKBONES: &str = "hgnet_v2, resnet, rt_detr_resnet, timm_backbone";

/// A network that shrinks an image in stages.
pub trait Stages {
    fn count(&self) -> usize;
    /// That of the stem, and then that of each stage, as `f32[batch, channels, rows, columns]`.
    fn feature_maps(&self, weights: &Weights, pixels: &Tensor) -> Result<Vec<Tensor>>;
}

/// The mean of the last feature map.
impl<Network: Stages> ImageEncoder for Network {
    fn embedding(&self, weights: &Weights, pixels: &Tensor) -> Result<Tensor> {
        self.feature_maps(weights, pixels)?[self.count()].mean([2, 3], false)
    }
}

pub struct Backbone {
    network: Box<dyn Stages>,
    /// Positions among its feature maps. There is at least one.
    taken: Vec<usize>,
}

impl Backbone {
    /// `default` is the `backbone_config` of a detector that has none, and does not name one of timm's networks.
    pub fn new(detector: &Config, default: serde_json::Value) -> Result<Backbone> {
        let mut config = detector.section("backbone_config");
        if !detector.has("backbone_config") {
            let is_timm = detector.or("use_timm_backbone", true)?;
            match (detector.has("backbone"), is_timm) {
                (true, true) => return Backbone::of_timm(detector),
                (true, false) => return Err(detector.unsupported("backbone")),
                (false, _) => config = Config::new(config.name().to_owned(), default),
            }
        }
        config.only("num_channels", 3)?;
        let network: Box<dyn Stages> = match config.text("model_type", "")? {
            "hgnet_v2" => Box::new(HgNet::new(&config)?),
            "resnet" | "rt_detr_resnet" => Box::new(ResNet::new(&config)?),
            "timm_backbone" => Box::new(TimmResNet::named(&config, "backbone", &config, 32)?),
            _ => {
                return Err(error!(Unsupported, "{}; the backbones are {BACKBONES}", config.unsupported("model_type")));
            }
        };
        Backbone::taking(network, &config)
    }

    /// As `transformers` wrote it before version 5.
    fn of_timm(detector: &Config) -> Result<Backbone> {
        let arguments = detector.section("backbone_kwargs");
        arguments.only_keys(&["in_chans", "num_channels", "features_only", "out_indices", "output_stride"])?;
        let output_stride = if detector.or("dilation", false)? { 16 } else { 32 };
        Backbone::taking(Box::new(TimmResNet::named(detector, "backbone", &arguments, output_stride)?), &arguments)
    }

    /// The maps are given by number, or by name.
    fn taking(network: Box<dyn Stages>, config: &Config) -> Result<Backbone> {
        let count = network.count() + 1;
        let key = ["out_indices", "_out_indices", "out_features"].into_iter().find(|key| config.has(key));
        let Some(key) = key else { return Ok(Backbone { network, taken: vec![count - 1] }) };
        let position = |entry: &serde_json::Value| {
            (0..count).find(|&index| {
                let name = if index == 0 { "stem".to_owned() } else { format!("stage{index}") };
                [json!(index), json!(index as i64 - count as i64), json!(name)].contains(entry)
            })
        };
        let taken: Option<Vec<_>> = config.need::<Vec<_>>(key)?.iter().map(position).collect();
        Ok(Backbone { network, taken: taken.filter(|taken| !taken.is_empty()).ok_or_else(|| config.unsupported(key))? })
    }

    /// The largest first.
    pub fn feature_maps(&self, weights: &Weights, pixels: &Tensor) -> Result<Vec<Tensor>> {
        let all = self.network.feature_maps(weights, pixels)?;
        Ok(self.taken.iter().map(|&index| all[index].clone()).collect())
    }
}
