//! The labels of a classifier, which the configs of timm's models keep in their own way, or leave out.

use std::collections::BTreeMap;

use tegula_core::Result;

use crate::files::{Config, TIMM};

/// The classes of ImageNet's challenge of 2012 (Russakovsky et al., 2015), one a line. Each is the lemmas of a synset of
/// WordNet 3.0, Copyright 2006 by Princeton University, under the WordNet licence. timm names them in the same way.
const IMAGENET: &str = include_str!("imagenet.txt");

/// The name of each class. timm takes any model with as many classes as ImageNet for one of ImageNet.
pub fn labels(config: &Config) -> Result<BTreeMap<usize, String>> {
    let is_timm = config.raw("model_type") == TIMM;
    if is_timm && config.raw("label_names").is_array() {
        return Ok(config.need::<Vec<String>>("label_names")?.into_iter().enumerate().collect());
    }
    let key = if is_timm && config.has("label_names") { "label_names" } else { "id2label" };
    if is_timm && !config.has(key) && config.get("num_classes")? == Some(IMAGENET.lines().count()) {
        return Ok(IMAGENET.lines().map(str::to_owned).enumerate().collect());
    }
    Ok(config.get(key)?.unwrap_or_default())
}
