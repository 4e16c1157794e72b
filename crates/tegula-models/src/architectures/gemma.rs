//! Gemma 2, which caps its scores and logits, and the text model of Gemma 3, which normalises queries and keys instead.
//! In both, most or half of the layers have a sliding window.

use serde_json::{Value, json};
use tegula_core::Result;

use super::attention::SelfAttention;
use super::layers::activation;
use super::rotary::{PARTIAL, Rotary};
use super::transformer::{Transformer, with_defaults};
use super::window::{Window, Windows};
use crate::files::Config;

const FULL: &str = "full_attention";
const SLIDING: &str = "sliding_attention";

pub fn gemma2(config: &Config) -> Result<Transformer> {
    let own = json!({"max_position_embeddings": 8192, "attn_logit_softcapping": 50, "final_logit_softcapping": 30});
    let config = &with_defaults(config, own);
    let mut model = gemma(config, 2, &Rotary::parameters(config)?)?;
    model.attention.scoring.soft_cap = soft_cap(config, "attn_logit_softcapping")?;
    Ok(model)
}

/// As in `transformers`, `attn_logit_softcapping` does nothing here.
pub fn gemma3_text(config: &Config) -> Result<Transformer> {
    let own = json!({"max_position_embeddings": 131_072, "rope_theta": 1e6, "rope_local_base_freq": 1e4});
    let config = &with_defaults(config, own);
    let [full, sliding] = rotary_parameters(config)?;
    let mut model = gemma(config, config.size_or("sliding_window_pattern", 6)?, &full)?;
    model.sliding_rotary = Some(Rotary::new(config, &sliding, model.attention.head_width)?);
    model.attention.head_norm = Some(model.norm);
    Ok(model)
}

/// The model that also sees images, for text alone. The output layer belongs to the whole, and has no cap.
pub fn gemma3(config: &Config) -> Result<Transformer> {
    let mut text = config.section("text_config");
    text.only("model_type", "gemma3_text")?;
    super::refuse_unimplemented(&text)?;
    text.set("tie_word_embeddings", config.or("tie_word_embeddings", true)?.into());
    text.set("final_logit_softcapping", Value::Null);
    gemma3_text(&text)
}

/// The last of each `period` layers has no window.
fn gemma(config: &Config, period: usize, rotary_parameters: &Config) -> Result<Transformer> {
    let defaults = json!({
        "hidden_size": 2304, "num_hidden_layers": 26, "num_attention_heads": 8, "num_key_value_heads": 4,
        "head_dim": 256, "sliding_window": 4096, "tie_word_embeddings": true,
    });
    let config = &mut with_defaults(config, defaults);
    config.only("use_bidirectional_attention", false)?;
    // Some checkpoints have this key too, but only `hidden_activation` counts.
    config.set("hidden_act", Value::Null);

    let mut attention = SelfAttention::new(config)?;
    attention.read_bias(config)?;
    attention.scoring.scale = (config.size_or("query_pre_attn_scalar", 256)? as f64).powf(-0.5);
    let windows = Windows::by_layer(config, Window::sliding(config)?, move |layer| (layer + 1) % period > 0)?;
    let rotary = Rotary::new(config, rotary_parameters, attention.head_width)?;
    let mut model = Transformer::with(config, attention, windows, rotary)?;
    (model.norm.is_offset, model.normalizes_outputs) = (true, true);
    model.feed_forward.activation = activation(config, "hidden_activation", "gelu_pytorch_tanh")?;
    model.vocabulary.scale = Some((config.size("hidden_size")? as f64).sqrt());
    model.vocabulary.soft_cap = soft_cap(config, "final_logit_softcapping")?;
    Ok(model)
}

fn soft_cap(config: &Config, key: &str) -> Result<Option<f64>> {
    match config.get::<f64>(key)? {
        Some(cap) if !(cap as f32).is_normal() || cap < 0.0 => Err(config.unsupported(key)),
        cap => Ok(cap),
    }
}

/// For the layers with full attention, and those with a window. The older `rope_scaling` is only for the first.
fn rotary_parameters(config: &Config) -> Result<[Config; 2]> {
    let (both, scaling) = (config.section("rope_parameters"), config.section("rope_scaling"));
    both.only_keys(&[FULL, SLIDING])?;
    // `transformers` would run without the scaling that these ask for.
    scaling.only("type", scaling.raw("rope_type").clone())?;
    [FULL, SLIDING].into_iter().try_for_each(|key| scaling.only(key, Value::Null))?;
    let complete = |parameters: Config, base: &str| {
        parameters.only("truncate", true)?;
        Ok(with_defaults(&parameters, json!({"rope_theta": config.raw(base), PARTIAL: config.raw(PARTIAL)})))
    };
    let full: Result<_> = complete(both.section(FULL).overridden_by(&scaling), "rope_theta");
    Ok([full?, complete(both.section(SLIDING), "rope_local_base_freq")?])
}
