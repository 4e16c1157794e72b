//! Each way to write a decoder's config and weights, against `transformers`. `checks/tiny_decoders.py` records the cases.

use serde_json::{Value, json};
use tegula_core::{Status, bf16};
use tegula_models::{GenerateOptions, Generator, LoadOptions, Quantization};

use crate::generate::{finished, load};
use crate::references::{PROMPT, assert_agrees, logits, relative_error};
use crate::tiny::{self, REFERENCES, Tiny, Weight};

fn write(tiny: &Tiny, weights: &[Weight]) {
    tiny.write("model.safetensors", tiny::safetensors(weights, "F32", f32::to_le_bytes));
}

fn model_of(case: &Value) -> Tiny {
    let model = case["model"].as_str().unwrap();
    let renamed: Vec<(String, Option<String>)> = serde_json::from_value(case["renamed"].clone()).unwrap();
    let rename = |(name, shape, values): Weight| {
        let Some((old, new)) = renamed.iter().find(|(old, _)| name.starts_with(old)) else {
            return Some((name, shape, values));
        };
        Some((name.replacen(old, new.as_ref()?, 1), shape, values))
    };
    let tiny = Tiny::new(model);
    tiny.write("config.json", case["config"].to_string());
    if !renamed.is_empty() {
        write(&tiny, &Vec::from_iter(tiny::weights(model).into_iter().filter_map(rename)));
    }
    tiny
}

#[test]
fn each_config_gives_the_same_logits_and_tokens() {
    let cases: Vec<Value> = serde_json::from_str(include_str!("decoders.json")).unwrap();
    assert!(cases.len() > 20);
    for case in cases {
        let generator = load(&model_of(&case));
        let theirs: Vec<f32> = serde_json::from_value(case["logits"].clone()).unwrap();
        let all: Vec<f32> = generator.logits(&generator.tokenize(PROMPT).unwrap()).unwrap().to_vec().unwrap();
        let error = relative_error(&all[all.len() - all.len() / PROMPT.len()..][..theirs.len()], &theirs);
        assert!(error < 1e-4, "{case}: relative error {error}");
        let tokens = finished(generator.complete(PROMPT, &GenerateOptions::default().max_tokens(12))).1;
        assert_eq!(json!(tokens), case["greedy"], "{case}");
    }
}

#[test]
fn what_is_not_implemented_is_refused_by_name() {
    let with_text = |key: &str, value: Value| {
        let mut text = REFERENCES["gemma3"]["config"]["text_config"].clone();
        text[key] = value;
        json!({"text_config": text})
    };
    for (model, changes, name) in [
        ("mistral", json!({"layer_types": ["chunked_attention", "full_attention"]}), "layer_types"),
        ("gemma2", json!({"use_bidirectional_attention": true}), "use_bidirectional_attention"),
        ("gemma2", json!({"hidden_activation": "mish"}), "hidden_activation"),
        ("gemma2", json!({"attn_logit_softcapping": 0}), "attn_logit_softcapping"),
        ("gemma3_text", json!({"rope_parameters": {"rope_theta": 5.0}}), "rope_theta"),
        ("gemma3_text", json!({"rope_scaling": {"type": "linear", "factor": 8.0}}), "rope_scaling: type"),
        ("gemma3", with_text("use_bidirectional_attention", json!(true)), "text_config: use_bidirectional_attention"),
        ("gemma3", with_text("per_layer_config", json!({"0": {"sliding_window": 4}})), "per_layer_config"),
        ("gemma3", with_text("model_type", json!("gemma3n_text")), "text_config: model_type"),
        ("phi3", json!({"rope_scaling": {"type": "linear", "factor": 2.0}}), "rope_scaling: type"),
        ("phi3", json!({"rope_parameters": {"partial_rotary_factor": 2.0}}), "partial_rotary_factor"),
        ("phi3", json!({"auto_map": {"AutoModelForCausalLM": "modeling_own.OwnForCausalLM"}}), "auto_map"),
    ] {
        let tiny = Tiny::new(model).with("config.json", changes);
        let error = Generator::load(tiny.path(), &LoadOptions::default()).unwrap_err();
        assert!(error.status() == Status::Unsupported && error.to_string().contains(name), "{error}");
    }
}

#[test]
fn a_wrong_count_of_experts_is_an_error_at_load() {
    for (key, count, named) in [
        ("num_experts_per_tok", 7, "num_experts_per_tok"),
        ("num_local_experts", 7, "router"),
        ("num_local_experts", 5, "router"),
    ] {
        let tiny = Tiny::new("qwen3_moe").with("config.json", json!({key: count}));
        let error = Generator::load(tiny.path(), &LoadOptions::default()).unwrap_err();
        assert!(error.to_string().contains(named), "{error}");
    }
}

#[test]
fn stacks_of_experts_that_do_not_fit_together_are_an_error() {
    let (tiny, mut weights) = (Tiny::new("qwen3_moe-stacked"), tiny::weights("qwen3_moe-stacked"));
    weights.iter_mut().find(|(name, ..)| name.ends_with("experts.gate_up_proj")).unwrap().1.swap(1, 2);
    write(&tiny, &weights);
    let error = Generator::load(tiny.path(), &LoadOptions::default()).unwrap_err();
    assert!(error.to_string().contains("layers.0.mlp.experts.gate_up_proj"), "{error}");
}

#[test]
fn experts_may_be_narrow_or_quantized() {
    for name in ["qwen3_moe", "qwen3_moe-stacked"] {
        let (tiny, options) = (Tiny::new(name), LoadOptions::default().full_cache(true));
        let halves = tiny::safetensors(&tiny::weights(name), "BF16", |value| bf16::from_f32(value).to_le_bytes());
        tiny.write("model.safetensors", halves);
        let exact = logits(&tiny, &options);
        assert_agrees(name, "logits", &exact);
        // With every expert chosen, rounding cannot change a choice.
        let tiny = tiny.with("config.json", json!({"num_experts_per_tok": 6}));
        let error = |bits| relative_error(&logits(&tiny, &options.clone().quantize(bits)), &logits(&tiny, &options));
        let [int8, int4] = [Quantization::Int8, Quantization::Int4].map(error);
        assert!(0.0 < int8 && int8 < 0.03 && 0.03 < int4 && int4 < 0.4, "{name}: {int8}, {int4}");
    }
}

#[test]
fn a_tokens_logits_do_not_depend_on_the_experts_of_later_tokens() {
    let (tiny, options) = (Tiny::new("qwen3_moe"), LoadOptions::default().device(tegula_runtime::Device::Cpu));
    for options in [options.clone(), options.quantize(Quantization::Int4)] {
        let generator = Generator::load(tiny.path(), &options).unwrap();
        let tokens = generator.tokenize(PROMPT).unwrap();
        let logits = |count: usize| generator.logits(&tokens[..count]).unwrap().to_vec::<f32>().unwrap();
        let all = logits(tokens.len());
        assert!([1, 2, 9].into_iter().all(|count| all.starts_with(&logits(count))));
    }
}
