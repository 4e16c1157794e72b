//! The networks, one file each. A network reads its settings, then says what it computes from named weights.

mod attention;
mod backbone;
mod band;
mod bart;
mod bert;
mod cache;
mod clip;
mod convolution;
mod deberta;
mod depth_anything;
mod detection;
mod dinov2;
mod disentangled;
mod distilbert;
mod encoder_decoder;
mod feed_forward;
mod gemma;
mod gpt2;
mod hgnet;
mod layers;
mod llama;
mod mixture;
mod modernbert;
mod mpnet;
mod owl;
mod patches;
mod phi3;
mod pre_norm;
mod qwen;
mod relative_bias;
mod resnet;
mod rotary;
mod t5;
mod timm_resnet;
mod transformer;
mod vit;
mod vocabulary;
mod whisper;
mod window;

pub use cache::{Cache, CacheShape, Scoring, Steadiness};
pub use clip::{ClipText, ClipVision};
pub use depth_anything::DepthAnything;
pub use detection::{Predictions, detector};
pub use owl::Owl;
use serde_json::Value;
use tegula_core::{Error, Result, error};
use tegula_runtime::{Tensor, TensorSpec};

use crate::batch::Tokens;
use crate::files::{Config, TIMM, Weights};

/// An encoder, which reads a whole text at once.
pub trait Encoder {
    /// `f32[rows, length, width]`.
    fn states(&self, weights: &Weights, tokens: &Tokens) -> Result<Tensor>;
    /// `f32[texts, labels]`, from the states.
    fn classify(&self, weights: &Weights, tokens: &Tokens, states: &Tensor) -> Result<Tensor>;
    /// `f32[rows, length, labels]`.
    fn tag(&self, weights: &Weights, states: &Tensor) -> Result<Tensor> {
        weights.at("classifier").linear(states)
    }
    /// `f32[rows, length, 2]`: the logits of each token being an answer's first, and its last.
    fn bound_answer(&self, weights: &Weights, states: &Tensor) -> Result<Tensor> {
        weights.at("qa_outputs").linear(states)
    }
    /// Whether it can take packed [`Tokens`].
    fn packs(&self) -> bool {
        true
    }
}

/// Labels images.
pub trait Vision {
    /// `f32[batch, labels]`, from `f32[batch, 3, height, width]`.
    fn logits(&self, weights: &Weights, pixels: &Tensor) -> Result<Tensor>;
}

/// Embeds images.
pub trait ImageEncoder {
    /// `f32[batch, width]`, from `f32[batch, 3, height, width]`.
    fn embedding(&self, weights: &Weights, pixels: &Tensor) -> Result<Tensor>;
}

/// Predicts the next token.
pub trait Decoder {
    fn cache_shape(&self) -> CacheShape;
    /// The most tokens that it can attend to.
    fn context_length(&self) -> usize;
    fn steadiness(&self) -> Steadiness {
        Steadiness::ALWAYS
    }
    /// Its other half, if it is an encoder-decoder model.
    fn encoder(&self) -> Option<&dyn SourceEncoder> {
        None
    }
    /// `f32[1, count, width]`, for `i64[1, count]` tokens, which `cache` places in their sequences.
    fn states(&self, weights: &Weights, tokens: &Tensor, cache: &mut Cache) -> Result<Tensor>;
    /// The logits of the token after each state.
    fn logits(&self, weights: &Weights, states: &Tensor) -> Result<Tensor>;
}

/// Reads the source that a [`Decoder`] attends to: a text, or a sound.
pub trait SourceEncoder {
    /// Tokens as `i64[1, length]`, or a spectrogram.
    fn input(&self) -> TensorSpec;
    /// `f32[1, length, width]`.
    fn encode(&self, weights: &Weights, source: &Tensor) -> Result<Tensor>;
    /// What a layer of the decoder makes of some of those states, both as `[1, heads, count, head width]`.
    fn keys_and_values(&self, weights: &Weights, layer: usize, states: &Tensor) -> Result<[Tensor; 2]>;
}

const ENCODERS: &[&str] =
    &["bart", "bert", "deberta-v2", "distilbert", "modernbert", "mpnet", "roberta", "xlm-roberta"];
const VISION: &[&str] = &["dinov2", "dinov2_with_registers", "resnet", TIMM, "vit"];
const DECODERS: &[&str] = &[
    "bart",
    "gemma2",
    "gemma3",
    "gemma3_text",
    "gpt2",
    "llama",
    "ministral",
    "mistral",
    "phi3",
    "qwen2",
    "qwen3",
    "qwen3_moe",
    "t5",
];

pub fn encoder(config: &Config) -> Result<Box<dyn Encoder>> {
    Ok(match model_type(config)? {
        "bart" => Box::new(bart::Bart::new(config)?),
        "bert" => Box::new(bert::Bert::new(config, bert::Flavor::Bert)?),
        "roberta" | "xlm-roberta" => Box::new(bert::Bert::new(config, bert::Flavor::Roberta)?),
        "deberta-v2" => Box::new(deberta::Deberta::new(config)?),
        "modernbert" => Box::new(modernbert::ModernBert::new(config)?),
        "mpnet" => Box::new(mpnet::MpNet::new(config)?),
        "distilbert" => Box::new(distilbert::DistilBert::new(config)?),
        _ => return Err(unsupported(config, "text encoders", ENCODERS)),
    })
}

pub fn vision(config: &Config) -> Result<Box<dyn Vision>> {
    config.only("num_channels", 3)?;
    Ok(match model_type(config)? {
        "dinov2" | "dinov2_with_registers" => Box::new(dinov2::Dinov2::new(config)?),
        "resnet" => Box::new(resnet::ResNet::new(config)?),
        TIMM => Box::new(timm_resnet::TimmResNet::new(config)?),
        "vit" => Box::new(vit::Vit::new(config)?),
        _ => return Err(unsupported(config, "image classifiers", VISION)),
    })
}

/// `None` for any other kind of model, which may embed texts.
pub fn image_encoder(config: &Config) -> Result<Option<Box<dyn ImageEncoder>>> {
    let encoder: Box<dyn ImageEncoder> = match config.text("model_type", "")? {
        "clip" => Box::new(ClipVision::new(config)?),
        "dinov2" | "dinov2_with_registers" => Box::new(dinov2::Dinov2::new(config)?),
        "resnet" => Box::new(resnet::ResNet::new(config)?),
        TIMM => Box::new(timm_resnet::TimmResNet::new(config)?),
        "vit" => Box::new(config.only("pooler_act", "tanh").and_then(|()| vit::Vit::new(config))?),
        _ => return Ok(None),
    };
    refuse_unimplemented(config)?;
    config.only("num_channels", 3).map(|()| Some(encoder))
}

pub fn depth_estimator(config: &Config) -> Result<Box<DepthAnything>> {
    match model_type(config)? {
        "depth_anything" => DepthAnything::new(config).map(Box::new),
        _ => Err(unsupported(config, "depth estimators", &["depth_anything"])),
    }
}

pub fn decoder(config: &Config) -> Result<Box<dyn Decoder>> {
    Ok(match model_type(config)? {
        "bart" => Box::new(bart::Bart::new(config)?),
        "gemma2" => Box::new(gemma::gemma2(config)?),
        "gemma3" => Box::new(gemma::gemma3(config)?),
        "gemma3_text" => Box::new(gemma::gemma3_text(config)?),
        "gpt2" => Box::new(gpt2::Gpt2::new(config)?),
        "llama" => Box::new(llama::llama(config)?),
        "ministral" | "mistral" => Box::new(llama::mistral(config)?),
        "phi3" => Box::new(phi3::phi3(config)?),
        "qwen2" => Box::new(qwen::qwen2(config)?),
        "qwen3" => Box::new(qwen::qwen3(config)?),
        "qwen3_moe" => Box::new(qwen::qwen3_moe(config)?),
        "t5" => Box::new(t5::T5::new(config)?),
        _ => return Err(unsupported(config, "language models that generate", DECODERS)),
    })
}

pub fn transcriber(config: &Config) -> Result<Box<dyn Decoder>> {
    match model_type(config)? {
        "whisper" => Ok(Box::new(whisper::Whisper::new(config)?)),
        _ => Err(unsupported(config, "speech models", &["whisper"])),
    }
}

/// The kind of network, once the options that none of ours implements are ruled out.
fn model_type(config: &Config) -> Result<&str> {
    refuse_unimplemented(config)?;
    config.text("model_type", "")
}

fn refuse_unimplemented(config: &Config) -> Result<()> {
    config.only("quantization_config", Value::Null)?;
    if !phi3::has_usual_code(config) {
        config.only("auto_map", serde_json::json!({}))?;
    }
    config.only("pruned_heads", serde_json::json!({}))?;
    config.only("add_cross_attention", false)?;
    config.only("per_layer_config", serde_json::json!({}))
}

fn unsupported(config: &Config, kind: &str, supported: &[&str]) -> Error {
    error!(Unsupported, "{}; the {kind} are {}", config.unsupported("model_type"), supported.join(", "))
}
