//! From logits to scores.

use tegula_core::Result;
use tegula_runtime::{Tensor, ops};

use crate::files::Config;
use crate::sentence_transformers::{Activation, Settings, activation, identity};

/// What a model with one label applies, and what one with several does.
pub struct Scoring {
    one: Activation,
    several: Activation,
}

impl Scoring {
    /// A cross-encoder's activation, in the newest place that has one, or else what the kind of problem calls for.
    pub fn read(config: &Config, settings: &Settings) -> Result<Scoring> {
        let places = [
            (&settings.model, "activation_fn"),
            (&config.section("sentence_transformers"), "activation_fn"),
            (config, "sbert_ce_default_activation_function"),
        ];
        let both = |activation| Scoring { one: activation, several: activation };
        if let Some((config, key)) = places.into_iter().find(|(config, key)| config.has(key)) {
            return activation(config, key).map(both);
        }
        if settings.model.raw("model_type") == "CrossEncoder" {
            return Ok(Scoring { one: ops::sigmoid, several: identity });
        }
        match config.text("problem_type", "single_label_classification")? {
            "single_label_classification" => Ok(Scoring { one: ops::sigmoid, several: |x| ops::softmax(x, 1) }),
            "multi_label_classification" => Ok(both(ops::sigmoid)),
            "regression" => Ok(both(identity)),
            _ => Err(config.unsupported("problem_type")),
        }
    }

    /// Takes and gives `f32[inputs, labels]`.
    pub fn apply(&self, logits: &Tensor) -> Result<Tensor> {
        if logits.dim(1)? == 1 { (self.one)(logits) } else { (self.several)(logits) }
    }
}
