//! ModernBERT: an encoder with rotary positions and gated feed-forward layers, most of which see only nearby tokens.

use serde_json::Value;
use tegula_core::Result;
use tegula_runtime::{Tensor, ops, shape};

use super::Encoder;
use super::band::Band;
use super::layers::{Activation, activation, merge_heads, split_heads};
use super::rotary::{Rotary, Rotation};
use crate::batch::Tokens;
use crate::files::{Config, Weights};

const FULL: &str = "full_attention";
const SLIDING: &str = "sliding_attention";

pub struct ModernBert {
    layers: usize,
    /// Whether each layer sees only the tokens within `radius`. With none listed, each `period`th sees all.
    listed_as_local: Vec<bool>,
    period: usize,
    radius: usize,
    heads: usize,
    /// For the layers that see all tokens, and the others.
    rotaries: [Rotary; 2],
    activation: Activation,
    head_activation: Activation,
    epsilon: f64,
    biases: Biases,
    classifies_mean: bool,
}

struct Biases {
    attention: bool,
    feed_forward: bool,
    head: bool,
    norm: bool,
}

impl ModernBert {
    pub fn new(config: &Config) -> Result<ModernBert> {
        config.only("is_causal", false)?;
        let (layers, heads) = (config.size_or("num_hidden_layers", 22)?, config.size_or("num_attention_heads", 12)?);
        let kinds = config.or("layer_types", Vec::<String>::new())?;
        if config.has("layer_types") && (kinds.len() != layers || kinds.iter().any(|it| it != FULL && it != SLIDING)) {
            return Err(config.unsupported("layer_types"));
        }
        let head_width = config.size_or("hidden_size", 768)? / heads;
        let global = config.or("global_rope_theta", 160_000.0)?;
        let local =
            config.or("local_rope_theta", if config.is_null("local_rope_theta") { global } else { 10_000.0 })?;
        Ok(ModernBert {
            layers,
            listed_as_local: kinds.iter().map(|kind| kind == SLIDING).collect(),
            period: config.size_or("global_attn_every_n_layers", 3)?,
            radius: config.size_or("sliding_window", config.size_or("local_attention", 128)? / 2)?,
            heads,
            rotaries: [rotary(config, FULL, global, head_width)?, rotary(config, SLIDING, local, head_width)?],
            activation: activation(config, "hidden_activation", "gelu")?,
            head_activation: activation(config, "classifier_activation", "gelu")?,
            epsilon: config.or("norm_eps", 1e-5)?,
            biases: Biases {
                attention: config.or("attention_bias", false)?,
                feed_forward: config.or("mlp_bias", false)?,
                head: config.or("classifier_bias", false)?,
                norm: config.or("norm_bias", false)?,
            },
            classifies_mean: match config.text("classifier_pooling", "cls")? {
                "cls" => false,
                "mean" => true,
                _ => return Err(config.unsupported("classifier_pooling")),
            },
        })
    }

    fn norm(&self, w: &Weights, x: &Tensor) -> Result<Tensor> {
        let bias = self.biases.norm.then(|| w.float("bias")).transpose()?;
        ops::layer_norm(x, -1, Some(&w.float("weight")?), bias.as_ref(), self.epsilon)
    }

    /// The rotated query and key, and the value, each as `[rows, length, width]`.
    fn project(&self, w: &Weights, x: &Tensor, rotation: &Rotation) -> Result<[Tensor; 3]> {
        let ([rows, length, width], parts) = (x.dims()?, ops::chunk(&w.linear(x)?, -1, 3)?);
        let rotated = |x: &Tensor| {
            let x = x.reshape(shape![&rows, &length, self.heads, &width / self.heads])?;
            ops::rotary_embedding(&x, &rotation.cos, &rotation.sin, false)?.flatten(2, 3)
        };
        Ok([rotated(&parts[0])?, rotated(&parts[1])?, parts[2].clone()])
    }

    fn feed_forward(&self, w: &Weights, x: &Tensor) -> Result<Tensor> {
        let w = w.biased(self.biases.feed_forward);
        let halves = ops::chunk(&w.at("Wi").linear(x)?, -1, 2)?;
        w.at("Wo").linear(&((self.activation)(&halves[0])? * &halves[1])?)
    }

    /// Every task ends in the same layers.
    fn head(&self, w: &Weights, x: &Tensor) -> Result<Tensor> {
        let x = (self.head_activation)(&w.at("head.dense").biased(self.biases.head).linear(x)?)?;
        w.at("classifier").linear(&self.norm(&w.at("head.norm"), &x)?)
    }
}

/// The rotation of one kind of layer. Its base is `theta`, from an older key, unless `rope_parameters` has one.
fn rotary(config: &Config, kind: &str, theta: f64, head_width: usize) -> Result<Rotary> {
    let both = config.section("rope_parameters");
    both.only_keys(&[FULL, SLIDING])?;
    let mut scaling = both.section(kind).overridden_by(&config.section("rope_scaling"));
    // `transformers` would run without the scaling that this asks for.
    config.section("rope_scaling").only("type", Value::from(scaling.text("rope_type", "default")?))?;
    scaling.set("rope_theta", scaling.or("rope_theta", theta)?.into());
    let mut config = config.clone();
    config.set("max_position_embeddings", config.size_or("max_position_embeddings", 8192)?.into());
    let rotary = Rotary::new(&config, &scaling, head_width)?;
    // Frequencies that follow the length would follow that of the batch.
    if rotary.steady_length == usize::MAX { Ok(rotary) } else { Err(scaling.unsupported(Rotary::kind_key(&scaling))) }
}

/// Tables that broadcast to `[rows, length, heads, pairs]`.
fn rotation(rotary: &Rotary, tokens: &Tokens) -> Result<Rotation> {
    let ([rows, length], positions) = (tokens.ids.dims()?, tokens.positions.flatten(0, 1)?);
    let Rotation { cos, sin } = rotary.at(&positions, &positions)?;
    let shape = shape![rows, length, 1, cos.dim(1)?];
    Ok(Rotation { cos: cos.reshape(shape.clone())?, sin: sin.reshape(shape)? })
}

impl Encoder for ModernBert {
    fn states(&self, weights: &Weights, tokens: &Tokens) -> Result<Tensor> {
        let (w, options, band) = (weights.base("model"), tokens.attention()?, Band::new(tokens, self.radius)?);
        let rotations = [rotation(&self.rotaries[0], tokens)?, rotation(&self.rotaries[1], tokens)?];
        let mut x = self.norm(&w.at("embeddings.norm"), &w.at("embeddings.tok_embeddings").embedding(&tokens.ids)?)?;
        for layer in 0..self.layers {
            let is_local = self.listed_as_local.get(layer).copied().unwrap_or(layer % self.period > 0);
            let w = w.at("layers").at(layer);
            let attention = w.at("attn").biased(self.biases.attention);
            let normed = if layer == 0 { x.clone() } else { self.norm(&w.at("attn_norm"), &x)? };
            let operands = self.project(&attention.at("Wqkv"), &normed, &rotations[usize::from(is_local)])?;
            let attended = if is_local {
                band.attend(&operands, self.heads)?
            } else {
                let [query, key, value] = operands.map(|x| split_heads(&x, self.heads));
                merge_heads(&ops::attention(&query?, &key?, &value?, &options)?)?
            };
            x = (attention.at("Wo").linear(&attended)? + &x)?;
            x = (self.feed_forward(&w.at("mlp"), &self.norm(&w.at("mlp_norm"), &x)?)? + &x)?;
        }
        self.norm(&w.at("final_norm"), &x)
    }

    fn classify(&self, w: &Weights, tokens: &Tokens, states: &Tensor) -> Result<Tensor> {
        self.head(w, &if self.classifies_mean { tokens.mean_states(states) } else { tokens.first_states(states) }?)
    }

    fn tag(&self, w: &Weights, states: &Tensor) -> Result<Tensor> {
        self.head(w, states)
    }

    fn bound_answer(&self, w: &Weights, states: &Tensor) -> Result<Tensor> {
        self.head(w, states)
    }
}
