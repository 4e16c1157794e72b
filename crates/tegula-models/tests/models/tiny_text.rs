//! Tiny text encoders under each of their heads. `checks/tiny_text.py` records what `transformers` computes with them.

use std::sync::LazyLock;

use serde_json::Value;

use crate::tiny::{self, Tiny};

pub static TEXT: LazyLock<Value> = LazyLock::new(|| serde_json::from_str(include_str!("text.json")).unwrap());

/// `head` is `classify`, `tag` or `answer`.
pub fn with_head(name: &str, head: &str) -> Tiny {
    let (tiny, record) = (Tiny::new("bert"), &TEXT[name]);
    let weights = [&record["shapes"], &record[head]["shapes"]].map(tiny::weights_of).concat();
    tiny.write("model.safetensors", tiny::safetensors(&weights, "F32", f32::to_le_bytes));
    tiny.write("config.json", record["config"].to_string());
    for (file, contents) in TEXT["tokenizers"][record["family"].as_str().unwrap()].as_object().unwrap() {
        tiny.write(file, contents.to_string());
    }
    tiny.with("config.json", record[head]["config"].clone())
}

pub fn texts() -> [&'static str; 3] {
    [0, 1, 2].map(|index| TEXT["inputs"]["texts"][index].as_str().unwrap())
}
