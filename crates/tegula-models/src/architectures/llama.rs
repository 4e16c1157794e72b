//! Llama, which SmolLM2 is too, and Mistral, which adds a sliding window.

use serde_json::json;
use tegula_core::Result;

use super::transformer::{Transformer, with_defaults};
use super::window::{Window, Windows};
use crate::files::Config;

pub fn llama(config: &Config) -> Result<Transformer> {
    let defaults = json!({
        "hidden_size": 4096, "num_hidden_layers": 32, "num_attention_heads": 32, "max_position_embeddings": 2048,
    });
    let config = &with_defaults(config, defaults);
    let mut model = Transformer::new(config, Windows::of_cache(config, config.size("num_hidden_layers")?)?)?;
    model.attention.read_bias(config)?;
    model.feed_forward.bias = config.or("mlp_bias", false)?;
    Ok(model)
}

/// Also Ministral, which is a Mistral that has `layer_types`.
pub fn mistral(config: &Config) -> Result<Transformer> {
    let defaults = json!({
        "hidden_size": 4096, "num_hidden_layers": 32, "num_attention_heads": 32, "num_key_value_heads": 8,
        "max_position_embeddings": 131_072, "sliding_window": 4096,
    });
    let config = &with_defaults(config, defaults);
    Transformer::new(config, Windows::by_layer(config, Window::sliding(config)?, |_| true)?)
}
