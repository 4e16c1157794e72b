//! The tiny models as GGUF, in the form that llama.cpp's converter gives to real ones.

use std::f64::consts::TAU;

use serde_json::{Value, json};
use tegula_models::Generator;

use crate::tiny::{self, REFERENCES, Tiny, Weight};
use crate::writer::{Gguf, Tensor};

/// Parts of the weights' names, and what takes their place.
const RENAMED: [(&str, &str); 31] = [
    ("model.layers", "blk"),
    ("model.embed_tokens", "token_embd"),
    ("model.norm", "output_norm"),
    ("lm_head", "output"),
    ("input_layernorm", "attn_norm"),
    ("pre_feedforward_layernorm", "ffn_norm"),
    ("post_feedforward_layernorm", "post_ffw_norm"),
    ("self_attn.o_proj", "attn_output"),
    ("self_attn.", "attn_"),
    ("mlp.gate.", "ffn_gate_inp."),
    ("mlp.gate_up_proj", "ffn_up"),
    ("mlp.gate_proj", "ffn_gate"),
    ("mlp.up_proj", "ffn_up"),
    ("mlp.down_proj", "ffn_down"),
    ("mlp.experts.0.gate_proj", "ffn_gate_exps"),
    ("mlp.experts.0.up_proj", "ffn_up_exps"),
    ("mlp.experts.0.down_proj", "ffn_down_exps"),
    ("transformer.h", "blk"),
    ("transformer.wte", "token_embd"),
    ("transformer.wpe", "position_embd"),
    ("transformer.ln_f", "output_norm"),
    ("ln_1", "attn_norm"),
    ("ln_2", "ffn_norm"),
    ("attn.c_attn", "attn_qkv"),
    ("attn.c_proj", "attn_output"),
    ("mlp.c_fc", "ffn_up"),
    ("mlp.c_proj", "ffn_down"),
    ("qkv_proj", "qkv"),
    ("q_proj", "q"),
    ("k_proj", "k"),
    ("v_proj", "v"),
];

#[derive(Clone)]
pub struct Model {
    pub config: Value,
    pub weights: Vec<Weight>,
}

impl Model {
    pub fn named(name: &str) -> Model {
        Model { config: REFERENCES[name]["config"].clone(), weights: tiny::weights(name) }
    }

    pub fn with(mut self, changes: Value) -> Model {
        changes.as_object().unwrap().iter().for_each(|(key, value)| self.config[key] = value.clone());
        self
    }

    /// Loads it from safetensors.
    pub fn original(&self) -> Generator {
        let tiny = Tiny::new("llama");
        tiny.write("config.json", self.config.to_string());
        tiny.write("model.safetensors", tiny::safetensors(&self.weights, "F32", f32::to_le_bytes));
        crate::load(tiny.path()).unwrap()
    }

    pub fn architecture(&self) -> &str {
        match self.config["model_type"].as_str().unwrap() {
            "mistral" => "llama",
            "gemma3_text" => "gemma3",
            "qwen3_moe" => "qwen3moe",
            same => same,
        }
    }

    /// The first of these settings that the model has.
    fn setting(&self, keys: &[&str]) -> Value {
        keys.iter().map(|&key| self.config[key].clone()).find(|value| !value.is_null()).unwrap_or_default()
    }

    fn size(&self, keys: &[&str]) -> usize {
        self.setting(keys).as_u64().unwrap() as usize
    }

    fn head_width(&self) -> usize {
        let usual = self.size(&["hidden_size", "n_embd"]) / self.size(&["num_attention_heads", "n_head"]);
        self.config["head_dim"].as_u64().map_or(usual, |width| width as usize)
    }

    pub fn gguf(&self) -> Gguf {
        let floats = self.weights.iter().map(|(name, shape, values)| self.tensor(name, shape, values));
        self.gguf_of(floats.collect())
    }

    /// With these tensors, which are converted already, but have their first names.
    pub fn gguf_of(&self, mut tensors: Vec<Tensor>) -> Gguf {
        let mut gguf =
            Gguf::default().with(json!({"general.architecture": self.architecture()})).with(byte_vocabulary());
        tensors.sort_by(|a, b| a.name.cmp(&b.name));
        for mut tensor in tensors {
            match tensor.name.split_once("experts.").map(|(_, rest)| rest.split_once('.').unwrap().0) {
                Some("0") => tensor.shape.insert(0, 1),
                Some(number) => {
                    let name = self.renamed(&tensor.name.replace(&format!("experts.{number}."), "experts.0."));
                    gguf = gguf.with_tensor(&name, |stack| {
                        stack.shape[0] += 1;
                        stack.bytes.extend(tensor.bytes);
                    });
                    continue;
                }
                None => {}
            }
            gguf.tensors.push(Tensor { name: self.renamed(&tensor.name), ..tensor });
        }
        let mut settings = self.settings();
        gguf.tensors.extend(self.rope(&mut settings));
        let prefixed = |(key, value): (&String, &Value)| (format!("{}.{key}", self.architecture()), value.clone());
        gguf.with(Value::Object(settings.as_object().unwrap().iter().map(prefixed).collect()))
    }

    fn renamed(&self, name: &str) -> String {
        let after_attention = if self.architecture().starts_with("gemma") { "post_attention_norm" } else { "ffn_norm" };
        let name = name.replace("post_attention_layernorm", after_attention);
        RENAMED.iter().fold(name, |name, (old, new)| name.replace(old, new))
    }

    /// For each row in the file, which of the weight's rows it is.
    pub fn row_order(&self, name: &str, rows: usize) -> Vec<usize> {
        let is_rotated = self.architecture() == "llama" && (name.contains("q_proj") || name.contains("k_proj"));
        let (width, half) = (self.head_width(), self.head_width() / 2);
        (0..rows)
            .map(|row| if is_rotated { row / width * width + row % width / 2 + row % 2 * half } else { row })
            .collect()
    }

    pub fn is_transposed(&self, name: &str) -> bool {
        name.contains(".c_") && name.ends_with("weight")
    }

    pub fn tensor(&self, name: &str, shape: &[usize], values: &[f32]) -> Tensor {
        if self.is_transposed(name) {
            return Tensor::floats(name, &[shape[1], shape[0]], &transposed(values, shape[0]));
        }
        let added = if self.architecture().starts_with("gemma") && name.ends_with("norm.weight") { 1.0 } else { 0.0 };
        let rows = Vec::from_iter(values.chunks(values.len() / shape[0]));
        let values = self.row_order(name, shape[0]).into_iter().flat_map(|row| rows[row]).map(|value| value + added);
        Tensor::floats(name, shape, &Vec::from_iter(values))
    }

    fn settings(&self) -> Value {
        let of = |key| self.setting(&[key]);
        let inner_width = self.config["n_embd"].as_u64().map_or(of("intermediate_size"), |width| json!(4 * width));
        json!({
            "context_length": self.setting(&["max_position_embeddings", "n_positions"]),
            "block_count": self.setting(&["num_hidden_layers", "n_layer"]),
            "embedding_length": self.setting(&["hidden_size", "n_embd"]),
            "feed_forward_length": inner_width,
            "attention.head_count": self.setting(&["num_attention_heads", "n_head"]),
            "attention.head_count_kv": of("num_key_value_heads"),
            "attention.key_length": of("head_dim"),
            "attention.value_length": of("head_dim"),
            "attention.layer_norm_epsilon": of("layer_norm_epsilon"),
            "attention.layer_norm_rms_epsilon": of("rms_norm_eps"),
            "attention.sliding_window": of("sliding_window"),
            "attn_logit_softcapping": of("attn_logit_softcapping"),
            "final_logit_softcapping": of("final_logit_softcapping"),
            "expert_count": self.setting(&["num_local_experts", "num_experts"]),
            "expert_used_count": of("num_experts_per_tok"),
            "expert_feed_forward_length": of("moe_intermediate_size"),
        })
    }

    /// Adds the settings of RoPE, and gives those that are tensors.
    fn rope(&self, settings: &mut Value) -> Vec<Tensor> {
        let all = &self.config["rope_parameters"];
        let rope = all.get("full_attention").unwrap_or(all);
        let number = |key: &str| rope[key].as_f64().unwrap();
        let channels = (self.head_width() as f64 * rope["partial_rotary_factor"].as_f64().unwrap_or(1.0)) as usize;
        let vector = |name, values: Vec<f32>| Tensor::floats(name, &[channels / 2], &values);
        settings["rope.freq_base"] = rope["rope_theta"].clone();
        settings["rope.freq_base_swa"] = all["sliding_attention"]["rope_theta"].clone();
        if self.architecture() == "phi3" {
            settings["rope.dimension_count"] = channels.into();
            settings["rope.scaling.original_context_length"] = self.config["original_max_position_embeddings"].clone();
        }
        match rope["rope_type"].as_str() {
            Some("linear" | "yarn") => {
                settings["rope.scaling.type"] = rope["rope_type"].clone();
                settings["rope.scaling.factor"] = rope["factor"].clone();
                settings["rope.scaling.original_context_length"] = rope["original_max_position_embeddings"].clone();
                vec![]
            }
            Some("llama3") => {
                let divisor = |pair: usize| {
                    let frequency = number("rope_theta").powf(-2.0 * pair as f64 / channels as f64);
                    let turns = frequency * number("original_max_position_embeddings") / TAU;
                    let (low, high) = (number("low_freq_factor"), number("high_freq_factor"));
                    let kept = ((turns - low) / (high - low)).clamp(0.0, 1.0);
                    (kept + (1.0 - kept) / number("factor")).recip() as f32
                };
                vec![vector("rope_freqs.weight", (0..channels / 2).map(divisor).collect())]
            }
            Some("longrope") => {
                let [whole, trained] =
                    ["max_position_embeddings", "original_max_position_embeddings"].map(|key| self.size(&[key]) as f64);
                settings["rope.scaling.attn_factor"] = (1.0 + (whole / trained).ln() / trained.ln()).sqrt().into();
                let factors = |key: &str| serde_json::from_value(rope[key].clone()).unwrap();
                let [short, long] = ["short_factor", "long_factor"].map(factors);
                vec![vector("rope_factors_short.weight", short), vector("rope_factors_long.weight", long)]
            }
            _ => vec![],
        }
    }
}

pub fn transposed(values: &[f32], rows: usize) -> Vec<f32> {
    let columns = values.len() / rows;
    (0..values.len()).map(|index| values[index % rows * columns + index / rows]).collect()
}

/// How byte-level BPE writes each byte.
pub fn byte_tokens() -> Vec<String> {
    let mut stand_ins = '\u{100}'..;
    let is_itself = |byte: u8| matches!(byte, b'!'..=b'~' | 0xa1..=0xac | 0xae..);
    (0..=255).map(|byte| if is_itself(byte) { char::from(byte) } else { stand_ins.next().unwrap() }.into()).collect()
}

/// That of the tiny models.
fn byte_vocabulary() -> Value {
    json!({
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "gpt-2",
        "tokenizer.ggml.tokens": ([byte_tokens(), vec!["<s>".into(), "</s>".into()]].concat()),
        "tokenizer.ggml.token_type": ([vec![1; 256], vec![3; 2]].concat()),
        "tokenizer.ggml.merges": [],
        "tokenizer.ggml.bos_token_id": 256,
        "tokenizer.ggml.eos_token_id": 257,
    })
}
