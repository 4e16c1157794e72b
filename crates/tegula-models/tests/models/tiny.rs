//! Tiny random models on disk, and what `transformers` computes with them. `checks/tiny_models.py` records the latter.

use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use serde_json::{Value, json};
use tempfile::TempDir;

pub static REFERENCES: LazyLock<Value> =
    LazyLock::new(|| serde_json::from_str(include_str!("references.json")).unwrap());

pub type Weight = (String, Vec<usize>, Vec<f32>);

pub struct Tiny(TempDir);

impl Tiny {
    pub fn new(name: &str) -> Tiny {
        let (tiny, config) = (Tiny(TempDir::new().unwrap()), &REFERENCES[name]["config"]);
        tiny.write("config.json", config.to_string());
        tiny.write("model.safetensors", safetensors(&weights(name), "F32", f32::to_le_bytes));
        match config.get("text_config").unwrap_or(config)["vocab_size"].as_u64() {
            None => {
                tiny.write("preprocessor_config.json", r#"{"image_processor_type": "ViTImageProcessor", "size": 32}"#)
            }
            Some(31) => {
                let letters: String = ('a'..='z').flat_map(|letter| [letter, '\n']).collect();
                tiny.write("vocab.txt", format!("[CLS]\n[PAD]\n[SEP]\n[UNK]\n[MASK]\n{letters}"));
                tiny.write("tokenizer_config.json", r#"{"pad_token": "[PAD]"}"#);
            }
            Some(_) => tiny.write("tokenizer.json", byte_tokenizer().to_string()),
        }
        // Their own classes would not read the bytes as they are.
        if name.starts_with("gemma") || REFERENCES[name].get("decoder_logits").is_some() {
            tiny.write("tokenizer_config.json", r#"{"tokenizer_class": "TokenizersBackend"}"#);
        }
        tiny
    }

    /// A folder with no files yet.
    pub fn empty() -> Tiny {
        Tiny(TempDir::new().unwrap())
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn write(&self, file: &str, contents: impl AsRef<[u8]>) {
        let path = self.path().join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }

    /// Sets keys of a JSON file, which is made if there is none.
    pub fn with(self, file: &str, changes: Value) -> Tiny {
        let mut settings =
            fs::read(self.path().join(file)).map_or(json!({}), |old| serde_json::from_slice(&old).unwrap());
        changes.as_object().unwrap().iter().for_each(|(key, value)| settings[key] = value.clone());
        self.write(file, settings.to_string());
        self
    }
}

/// Integers from 0 to 63.
pub fn noise(name: &str) -> impl Iterator<Item = u8> + use<> {
    let (low, high) = name.bytes().map(u64::from).fold((1, 0), |(low, high), byte| (low + byte, high + low + byte));
    let next = |state: &u64| Some(state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407));
    std::iter::successors(Some((high % 65521) << 16 | low), next).skip(1).map(|state| (state >> 58) as u8)
}

pub fn weights(model: &str) -> Vec<Weight> {
    weights_of(&REFERENCES[model]["shapes"])
}

pub fn weights_of(shapes: &Value) -> Vec<Weight> {
    let weight = |(name, shape): (&String, &Value)| {
        let shape: Vec<usize> = serde_json::from_value(shape.clone()).unwrap();
        let around_one = shape.len() == 1 && (name.ends_with("weight") || name.ends_with("var"));
        let centered = noise(name).take(shape.iter().product()).map(|level| (f32::from(level) - 32.0) / 128.0);
        (name.clone(), shape, centered.map(|value| if around_one { value * 2.0 + 1.0 } else { value }).collect())
    };
    shapes.as_object().unwrap().iter().map(weight).collect()
}

pub fn safetensors<const N: usize>(weights: &[Weight], dtype: &str, encode: fn(f32) -> [u8; N]) -> Vec<u8> {
    let (mut header, mut data) = (json!({}), vec![]);
    for (name, shape, values) in weights {
        header[name] =
            json!({"dtype": dtype, "shape": shape, "data_offsets": [data.len(), data.len() + N * values.len()]});
        data.extend(values.iter().copied().flat_map(encode));
    }
    let header = header.to_string();
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &data].concat()
}

/// Each byte is the token of its own number. 256 and 257 begin and end a text.
fn byte_tokenizer() -> Value {
    let mut stand_ins = '\u{100}'..;
    let spelling = |byte: u8| match byte {
        b'!'..=b'~' | 0xa1..=0xac | 0xae.. => (char::from(byte).to_string(), json!(byte)),
        _ => (stand_ins.next().unwrap().to_string(), json!(byte)),
    };
    let vocabulary: serde_json::Map<_, _> = (0..=255).map(spelling).collect();
    let bytes = json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": false});
    let special = |id: u32, content: &str| {
        json!({
            "id": id, "content": content, "special": true,
            "single_word": false, "lstrip": false, "rstrip": false, "normalized": false,
        })
    };
    json!({
        "added_tokens": [special(256, "<s>"), special(257, "</s>")],
        "truncation": {"direction": "Right", "max_length": 4, "strategy": "LongestFirst", "stride": 0},
        "pre_tokenizer": bytes,
        "decoder": bytes,
        "model": {"type": "BPE", "vocab": vocabulary, "merges": []},
    })
}
