//! Qwen2, which adds biases to Llama, Qwen3, which normalises queries and keys, and Qwen3 with a mixture of experts.

use serde_json::{Value, json};
use tegula_core::Result;

use super::mixture::Mixture;
use super::transformer::{Transformer, with_defaults};
use super::window::{Window, Windows};
use crate::files::Config;

fn defaults() -> Value {
    json!({
        "hidden_size": 4096, "num_hidden_layers": 32, "num_attention_heads": 32, "max_position_embeddings": 32_768,
        "sliding_window": 4096,
    })
}

fn window(config: &Config) -> Result<Window> {
    if config.or("use_sliding_window", false)? { Window::sliding(config) } else { Ok(Window::Full) }
}

/// Only the later layers slide.
fn dense(config: &Config) -> Result<Transformer> {
    let (config, first_sliding) = (&with_defaults(config, defaults()), config.or("max_window_layers", 28)?);
    Transformer::new(config, Windows::by_layer(config, window(config)?, move |layer| layer >= first_sliding)?)
}

pub fn qwen2(config: &Config) -> Result<Transformer> {
    let mut model = dense(config)?;
    model.attention.input_bias = true;
    Ok(model)
}

pub fn qwen3(config: &Config) -> Result<Transformer> {
    let mut model = dense(&with_defaults(config, json!({"head_dim": 128})))?;
    model.attention.read_bias(config)?;
    model.attention.head_norm = Some(model.norm);
    Ok(model)
}

pub fn qwen3_moe(config: &Config) -> Result<Transformer> {
    let own = json!({"hidden_size": 2048, "num_hidden_layers": 24, "num_key_value_heads": 4});
    let config = &with_defaults(&with_defaults(config, own), defaults());
    let mut model = Transformer::new(config, Windows::uniform(config, window(config)?)?)?;
    model.attention.read_bias(config)?;
    model.attention.head_norm = Some(model.norm);
    model.mixture = mixture(config)?;
    Ok(model)
}

fn mixture(config: &Config) -> Result<Option<Mixture>> {
    let key = if config.has("num_local_experts") { "num_local_experts" } else { "num_experts" };
    let (experts, chosen) = (config.or(key, 128)?, config.size_or("num_experts_per_tok", 8)?);
    if experts == 0 {
        return Ok(None);
    } else if chosen > experts {
        return Err(config.invalid(format_args!("num_experts_per_tok is {chosen}, but {key} is only {experts}")));
    }
    Ok(Some(Mixture {
        experts,
        chosen,
        normalizes_shares: config.or("norm_topk_prob", false)?,
        period: config.size_or("decoder_sparse_step", 1)?,
        dense_layers: config.or("mlp_only_layers", vec![])?,
    }))
}
