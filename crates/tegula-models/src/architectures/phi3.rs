//! Phi-3, Phi-3.5, Phi-4 and Phi-4-mini: a Mistral whose layers are stored fused, and which may rotate only part of
//! each head.

use serde_json::{Value, json};
use tegula_core::Result;

use super::attention::SelfAttention;
use super::rotary::{PARTIAL, Rotary};
use super::transformer::{Transformer, with_defaults};
use super::window::{Window, Windows};
use crate::files::Config;

pub fn phi3(config: &Config) -> Result<Transformer> {
    let defaults = json!({
        "hidden_size": 3072, "num_hidden_layers": 32, "num_attention_heads": 32, "rms_norm_eps": 1e-5,
        "max_position_embeddings": 4096, "original_max_position_embeddings": 4096,
    });
    let config = &with_defaults(config, defaults);
    let attention = SelfAttention { is_fused: true, ..SelfAttention::new(config)? };
    let (windows, rotary) =
        (Windows::uniform(config, Window::sliding(config)?)?, rotary(config, attention.head_width)?);
    let mut model = Transformer::with(config, attention, windows, rotary)?;
    (model.feed_forward.is_fused, model.rereads) = (true, true);
    Ok(model)
}

fn rotary(config: &Config, head_width: usize) -> Result<Rotary> {
    let mut parameters = Rotary::parameters(config)?;
    let kind = Rotary::kind_key(&parameters);
    match parameters.text(kind, "default")? {
        "default" => {}
        // LongRoPE went by two other names at first.
        "longrope" | "su" | "yarn" => parameters.set(kind, "longrope".into()),
        _ => return Err(parameters.unsupported(kind)),
    }
    let width = (head_width as f64 * parameters.or(PARTIAL, 1.0)?) as usize;
    if !(1..=head_width).contains(&width) {
        return Err(parameters.unsupported(PARTIAL));
    }
    parameters.set(PARTIAL, Value::Null);
    Rotary::new(config, &parameters, width)
}

/// Whether `auto_map` names only the copy of the `transformers` code that Microsoft's checkpoints come with.
pub fn has_usual_code(config: &Config) -> bool {
    let classes = config.section("auto_map");
    let is_usual = |key| {
        // It may be in another repository, whose name then comes first.
        let class = classes.raw(key).as_str().and_then(|name| name.rsplit("--").next()).unwrap_or_default();
        class == "configuration_phi3.Phi3Config" || class.starts_with("modeling_phi3.Phi3")
    };
    config.raw("model_type") == "phi3" && classes.keys().filter(|&key| key != "AutoTokenizer").all(is_usual)
}
