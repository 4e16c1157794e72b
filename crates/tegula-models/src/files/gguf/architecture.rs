//! The `config.json` that a GGUF file's metadata stands for. Much of it is not written there, but implied by the name of
//! the architecture, as llama.cpp has it in its code.

use serde_json::{Value, json};
use tegula_core::{Result, error};

use super::metadata::{Keys, Metadata};
use super::rope;
use super::tensors::Tensors;

const MAX_LAYERS: usize = 512;
/// In all layers together, since each becomes weights of its own, however small it is.
const MAX_EXPERTS: usize = 1 << 16;

#[derive(Clone, Copy, PartialEq)]
pub enum Family {
    Gemma2,
    Gemma3,
    Gpt2,
    Llama,
    Phi3,
    Qwen2,
    Qwen3,
    Qwen3Moe,
}

/// Each with its name in GGUF, and its `model_type` in `transformers`.
const FAMILIES: [(Family, &str, &str); 8] = [
    (Family::Gemma2, "gemma2", "gemma2"),
    (Family::Gemma3, "gemma3", "gemma3_text"),
    (Family::Gpt2, "gpt2", "gpt2"),
    (Family::Llama, "llama", "llama"),
    (Family::Phi3, "phi3", "phi3"),
    (Family::Qwen2, "qwen2", "qwen2"),
    (Family::Qwen3, "qwen3", "qwen3"),
    (Family::Qwen3Moe, "qwen3moe", "qwen3_moe"),
];

pub struct Architecture {
    pub family: Family,
    pub sizes: Sizes,
    pub config: Value,
}

#[derive(Clone, Copy)]
pub struct Sizes {
    pub vocabulary: usize,
    pub context: usize,
    pub layers: usize,
    pub width: usize,
    /// The width inside a feed-forward network, or inside one expert.
    pub inner_width: usize,
    pub query_heads: usize,
    pub key_heads: usize,
    pub head_width: usize,
    pub experts: usize,
}

impl Architecture {
    /// Takes the tensors that are settings, and not weights.
    pub fn read(metadata: &Metadata, tensors: &mut Tensors) -> Result<Architecture> {
        let general = metadata.under("general");
        general.only("type", "model")?;
        let given: String = general.need("architecture")?;
        let (family, name, model_type) = FAMILIES.into_iter().find(|it| it.1 == given).ok_or_else(|| {
            let supported = FAMILIES.map(|(_, name, _)| name).join(", ");
            error!(Unsupported, "{}; the architectures are {supported}", general.unsupported("architecture"))
        })?;
        // Such weights were rotated, and need their inputs to be rotated too.
        metadata.under("prism.hadamard").refuse_unknown()?;

        let keys = &metadata.under(name);
        let sizes = Sizes::read(keys, family)?;
        let config = json!({
            "model_type": model_type,
            "vocab_size": sizes.vocabulary,
            "max_position_embeddings": sizes.context,
            "num_hidden_layers": sizes.layers,
            "hidden_size": sizes.width,
            "intermediate_size": sizes.inner_width,
            "num_attention_heads": sizes.query_heads,
            "num_key_value_heads": sizes.key_heads,
            "head_dim": sizes.head_width,
            "tie_word_embeddings": !tensors.has("output.weight"),
        });
        let mut architecture = Architecture { family, sizes, config };
        architecture.read_own_settings(keys, tensors)?;

        keys.only("attention.causal", true)?;
        keys.only("tensor_data_layout", "Meta AI original pth")?;
        for name in ["attention.max_alibi_bias", "expert_shared_count", "expert_shared_feed_forward_length"] {
            keys.only(name, 0)?;
        }
        keys.ignore(&["vocab_size", "pooling_type", "attention.layer_norm_epsilon"]);
        keys.refuse_unknown().map(|()| architecture)
    }

    fn read_own_settings(&mut self, keys: &Keys, tensors: &mut Tensors) -> Result<()> {
        let Architecture { family, sizes, config } = self;
        if *family == Family::Gpt2 {
            keys.only("attention.head_count_kv", sizes.query_heads)?;
            keys.only("attention.key_length", sizes.width / sizes.query_heads)?;
            config["layer_norm_epsilon"] = keys.need::<f64>("attention.layer_norm_epsilon")?.into();
            return Ok(());
        }
        config["rms_norm_eps"] = keys.need::<f64>("attention.layer_norm_rms_epsilon")?.into();
        config["rope_parameters"] = rope::parameters(keys, sizes, *family == Family::Phi3, tensors)?;
        match family {
            Family::Llama => {
                config["attention_bias"] = tensors.has_bias_in("attn").into();
                config["mlp_bias"] = tensors.has_bias_in("ffn").into();
                // Mistral goes by Llama's name, and differs only in its window.
                if let Some(window) = window(keys, 0)? {
                    if tensors.has_bias_in("") {
                        return Err(keys.unsupported("attention.sliding_window"));
                    }
                    (config["model_type"], config["sliding_window"]) = ("mistral".into(), window.into());
                }
            }
            Family::Phi3 => {
                let trained = "original_max_position_embeddings";
                config[trained] = keys.size_or("rope.scaling.original_context_length", sizes.context)?.into();
                config["sliding_window"] = window(keys, 0)?.into();
            }
            Family::Gemma2 | Family::Gemma3 => self.read_gemma(keys)?,
            Family::Qwen3Moe => {
                config["num_experts"] = sizes.experts.into();
                config["num_experts_per_tok"] = keys.size_up_to("expert_used_count", sizes.experts)?.into();
                config["moe_intermediate_size"] = sizes.inner_width.into();
                config["norm_topk_prob"] = true.into();
                keys.only("expert_weights_norm", true)?;
            }
            Family::Gpt2 | Family::Qwen2 | Family::Qwen3 => {}
        }
        Ok(())
    }

    fn read_gemma(&mut self, keys: &Keys) -> Result<()> {
        let Architecture { family, sizes, config } = self;
        let is_second = *family == Family::Gemma2;
        // The models of 27 billion weights scale their scores in another way, and only their depth tells them apart.
        let is_largest = sizes.layers == if is_second { 46 } else { 62 };
        let scalar = if is_largest { sizes.width / sizes.query_heads } else { sizes.head_width };
        config["query_pre_attn_scalar"] = scalar.into();

        let window = window(keys, if is_second { 4096 } else { 0 })?;
        let slides = sliding_layers(keys, sizes.layers, if is_second { 2 } else { 6 })?;
        let kind = |slides: bool| if slides && window.is_some() { "sliding_attention" } else { "full_attention" };
        (config["sliding_window"], config["layer_types"]) = (window.into(), slides.into_iter().map(kind).collect());

        let cap = |name, usual: f64| keys.or(name, usual).map(|cap| json!((cap != 0.0).then_some(cap)));
        config["final_logit_softcapping"] = cap("final_logit_softcapping", if is_second { 30.0 } else { 0.0 })?;
        if is_second {
            config["attn_logit_softcapping"] = cap("attn_logit_softcapping", 50.0)?;
            return keys.only("rope.freq_base_swa", config["rope_parameters"]["rope_theta"].clone());
        }
        keys.only("attn_logit_softcapping", 0)?;
        // The sliding layers see too little to need any scaling.
        let local = json!({"rope_type": "default", "rope_theta": keys.or("rope.freq_base_swa", rope::USUAL_BASE)?});
        config["rope_parameters"] = json!({"full_attention": config["rope_parameters"], "sliding_attention": local});
        Ok(())
    }
}

impl Sizes {
    fn read(keys: &Keys, family: Family) -> Result<Sizes> {
        let (width, query_heads) = (keys.size("embedding_length")?, keys.size("attention.head_count")?);
        let head_width = keys.size_or("attention.key_length", width / query_heads)?;
        keys.only("attention.value_length", head_width)?;
        let layers = keys.size_up_to("block_count", MAX_LAYERS)?;
        let (experts, inner_width) = if family == Family::Qwen3Moe {
            let shared_out = keys.or("feed_forward_length", 0_usize)? / keys.size("expert_used_count")?;
            (
                keys.size_up_to("expert_count", MAX_EXPERTS / layers)?,
                keys.size_or("expert_feed_forward_length", shared_out)?,
            )
        } else {
            keys.only("expert_count", 0)?;
            keys.only("expert_used_count", 0)?;
            (0, keys.size("feed_forward_length")?)
        };
        Ok(Sizes {
            vocabulary: keys.metadata.texts("tokenizer.ggml.tokens")?.len(),
            context: keys.size("context_length")?,
            layers,
            width,
            inner_width,
            query_heads,
            key_heads: keys.size_or("attention.head_count_kv", query_heads)?,
            head_width,
            experts,
        })
    }
}

/// The file says 0 for none.
fn window(keys: &Keys, usual: u32) -> Result<Option<u32>> {
    Ok(Some(keys.or("attention.sliding_window", usual)?).filter(|&size| size > 0))
}

/// Which layers slide: those that a list names, or all but the last in each run of some length.
fn sliding_layers(keys: &Keys, layers: usize, usual_run: usize) -> Result<Vec<bool>> {
    let (metadata, key) = (keys.metadata, keys.key("attention.sliding_window_pattern"));
    if metadata.values.raw(&key).is_array() {
        return metadata.numbers(&key, Some(layers)).map(Option::unwrap_or_default);
    }
    let run = metadata.values.or(&key, usual_run)?;
    Ok((1..=layers).map(|number| !number.is_multiple_of(run)).collect())
}
