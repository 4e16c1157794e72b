//! The `rope_parameters` that a GGUF file's metadata and its tensors of factors stand for.

use serde_json::{Value, json};
use tegula_core::Result;

use super::architecture::Sizes;
use super::metadata::Keys;
use super::tensors::Tensors;

pub const USUAL_BASE: f64 = 10_000.0;

/// With `may_be_partial`, the architecture can leave some channels of each head as they are.
pub fn parameters(keys: &Keys, sizes: &Sizes, may_be_partial: bool, tensors: &mut Tensors) -> Result<Value> {
    let mut parameters = json!({"rope_type": "default", "rope_theta": keys.or("rope.freq_base", USUAL_BASE)?});
    let channels = keys.size_or("rope.dimension_count", sizes.head_width)?;
    if channels != sizes.head_width {
        if !may_be_partial || channels > sizes.head_width {
            return Err(keys.unsupported("rope.dimension_count"));
        }
        // The share is multiplied out again and rounded down. A quarter more keeps that from losing a channel.
        parameters["partial_rotary_factor"] = ((channels as f64 + 0.25) / sizes.head_width as f64).into();
    }
    keys.ignore(&["rope.scaling.finetuned"]);
    let kind = keys.or("rope.scaling.type", "linear".to_owned())?;
    let factor = keys.get("rope.scaling.factor")?.or(keys.get("rope.scale_linear")?);
    let factor: f64 = factor.filter(|&factor| factor != 0.0 && kind != "none").unwrap_or(1.0);
    let magnitude: f64 = keys.or("rope.scaling.attn_factor", 1.0)?;
    let trained_length = keys.size_or("rope.scaling.original_context_length", sizes.context)?;

    let scaling = match kind.as_str() {
        "yarn" => yarn(keys, factor, magnitude, trained_length)?,
        "none" | "linear" | "longrope" => match divisors(tensors, channels / 2)? {
            // LongRoPE can say any divisors, so it also stands in for Llama 3's, which the file has only as numbers.
            Some(divisors) => {
                let [short, long] = divisors.map(|list| Vec::from_iter(list.into_iter().map(|by| by * factor as f32)));
                json!({
                    "rope_type": "longrope",
                    "original_max_position_embeddings": if short == long { sizes.context } else { trained_length },
                    "short_factor": short,
                    "long_factor": long,
                    "factor": 1.0,
                    "attention_factor": magnitude,
                })
            }
            None if kind == "longrope" => return Err(tensors.missing("rope_factors_long.weight")),
            None if magnitude != 1.0 => return Err(keys.unsupported("rope.scaling.attn_factor")),
            None if factor != 1.0 => json!({"rope_type": "linear", "factor": factor}),
            None => json!({}),
        },
        _ => return Err(keys.unsupported("rope.scaling.type")),
    };
    scaling.as_object().into_iter().flatten().for_each(|(key, value)| parameters[key] = value.clone());
    Ok(parameters)
}

/// What each pair's frequency is divided by, in short texts and in long ones.
fn divisors(tensors: &mut Tensors, pairs: usize) -> Result<Option<[Vec<f32>; 2]>> {
    let [both, short, long] = ["rope_freqs.weight", "rope_factors_short.weight", "rope_factors_long.weight"];
    if tensors.has(both) {
        tensors.numbers(both, pairs).map(|both| Some([both.clone(), both]))
    } else if tensors.has(short) || tensors.has(long) {
        Ok(Some([tensors.numbers(short, pairs)?, tensors.numbers(long, pairs)?]))
    } else {
        Ok(None)
    }
}

fn yarn(keys: &Keys, factor: f64, magnitude: f64, trained_length: usize) -> Result<Value> {
    keys.only("rope.scaling.yarn_ext_factor", 1)?;
    keys.only("rope.scaling.yarn_log_multiplier", 0)?;
    let usual_magnitude = 1.0 + 0.1 * factor.max(1.0).ln();
    Ok(json!({
        "rope_type": "yarn",
        "factor": factor,
        "original_max_position_embeddings": trained_length,
        "attention_factor": magnitude * keys.or("rope.scaling.yarn_attn_factor", usual_magnitude)?,
        "beta_fast": keys.or("rope.scaling.yarn_beta_fast", 32.0)?,
        "beta_slow": keys.or("rope.scaling.yarn_beta_slow", 1.0)?,
        "truncate": keys.or("rope.scaling.yarn_truncate", true)?,
    }))
}
