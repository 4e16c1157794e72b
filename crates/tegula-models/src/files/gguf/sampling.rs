//! The settings for choosing tokens that a GGUF file may have, by their keys in `generation_config.json`.

use serde_json::Value;
use tegula_core::Result;

use super::metadata::Metadata;

pub fn read(metadata: &Metadata, config: &mut Value) -> Result<()> {
    let keys = metadata.under("general.sampling");
    for (name, key) in [("temp", "temperature"), ("top_k", "top_k"), ("top_p", "top_p"), ("min_p", "min_p")] {
        if let Some(value) = keys.get::<f64>(name)? {
            (config[key], config["do_sample"]) = (value.into(), true.into());
        }
    }
    match keys.get::<f64>("penalty_repeat")?.filter(|&penalty| penalty != 1.0) {
        Some(penalty) => {
            // The penalty applies to the whole text, which is what -1 says.
            keys.only("penalty_last_n", -1)?;
            config["repetition_penalty"] = penalty.into();
        }
        None => keys.ignore(&["penalty_last_n"]),
    }
    keys.only("mirostat", 0)?;
    keys.only("xtc_probability", 0)?;
    keys.ignore(&["mirostat_tau", "mirostat_eta", "xtc_threshold"]);
    if let Some(tokens) = metadata.numbers::<i32>("tokenizer.ggml.suppress_tokens", None)? {
        config["suppress_tokens"] = tokens.into();
    }
    keys.refuse_unknown()
}
