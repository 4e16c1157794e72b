//! Each setting of a language model against `transformers`. `checks/tiny_generation.py` records the cases.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use tegula_core::Status;
use tegula_models::{Finish, GenerateOptions, Generator, LoadOptions};

use crate::generate::{finished, load};
use crate::references::{PROMPT, logits, relative_error};
use crate::tiny::{self, Tiny};

/// The cases that have this answer, each with its model.
fn cases(answer: &str) -> impl Iterator<Item = (Value, Tiny)> {
    let mut cases: Vec<Value> = serde_json::from_str(include_str!("generation.json")).unwrap();
    cases.retain(|case| case.get(answer).is_some());
    assert!(cases.len() > 5);
    cases.into_iter().map(|case| {
        let tiny = Tiny::new(case["model"].as_str().unwrap()).with("config.json", case["config"].clone());
        if !case["generation"].is_null() {
            tiny.write("generation_config.json", case["generation"].to_string());
        }
        (case, tiny)
    })
}

#[test]
fn settings_give_the_same_tokens_and_logits() {
    for (case, tiny) in cases("tokens") {
        let (generator, prompt) = (load(&tiny), case["prompt"].as_str().unwrap());
        if let Ok(theirs) = serde_json::from_value::<Vec<f32>>(case["logits"].clone()) {
            let all: Vec<f32> = generator.logits(&generator.tokenize(prompt).unwrap()).unwrap().to_vec().unwrap();
            let last = all.rchunks(all.len() / prompt.len()).next().unwrap();
            assert!(relative_error(&last[..theirs.len()], &theirs) < 1e-4, "{case}");
        }
        assert_eq!(
            json!(finished(generator.complete(prompt, &GenerateOptions::default())).1),
            case["tokens"],
            "{case}"
        );
    }
}

#[test]
fn settings_draw_from_the_same_tokens() {
    for (case, tiny) in cases("drawn") {
        let (generator, prompt) = (load(&tiny), case["prompt"].as_str().unwrap());
        let draw = |seed| finished(generator.complete(prompt, &GenerateOptions::default().seed(seed))).1[0];
        let seeds = 0..12 * case["drawn"].as_array().unwrap().len() as u64;
        assert_eq!(json!(BTreeSet::from_iter(seeds.map(draw))), case["drawn"], "{case}");
    }
}

#[test]
fn what_is_not_implemented_is_refused_by_name() {
    let networks = [
        ("is_causal", json!(false)),
        ("attention_chunk_size", json!(4)),
        ("kv_sharing_modes", json!(["reuse", "reuse"])),
        ("per_layer_config", json!({"0": {"sliding_window": 4}})),
        ("layer_types", json!(["sliding_attention", "full_attention"])),
        ("rope_parameters", json!({"full_attention": {"rope_theta": 5.0}})),
        ("rope_scaling", json!({"type": "linear", "factor": 2.0, "partial_rotary_factor": 0.5})),
        ("rope_scaling", json!({"type": "su"})),
        ("quantization_config", json!({"quant_method": "gptq"})),
    ];
    let networks = networks
        .map(|(key, value)| (json!({"refused": key}), Tiny::new("qwen2").with("config.json", json!({key: value}))));
    for (case, tiny) in cases("refused").chain(networks) {
        let error = Generator::load(tiny.path(), &LoadOptions::default()).unwrap_err();
        assert!(
            error.status() == Status::Unsupported && error.to_string().contains(case["refused"].as_str().unwrap()),
            "{error}"
        );
    }
}

#[test]
fn the_callers_limit_comes_before_the_models_and_the_models_before_a_default() {
    let count = |tiny: &Tiny, options: &GenerateOptions| {
        load(tiny).complete(PROMPT, options).map(|generation| finished(Ok(generation)).1.len())
    };
    let limited = |limit| Tiny::new("llama").with("generation_config.json", limit);
    let options = GenerateOptions::default().default_max_tokens(2);
    assert_eq!(count(&limited(json!({})), &options).unwrap(), 2);
    assert_eq!(count(&limited(json!({"max_new_tokens": 3})), &options).unwrap(), 3);
    let short = limited(json!({"max_length": 20}));
    assert!(count(&short, &options).unwrap_err().to_string().contains("max_length"));
    assert_eq!(count(&short, &options.clone().max_tokens(4)).unwrap(), 4);
    assert_eq!(finished(load(&limited(json!({"max_time": 0}))).complete(PROMPT, &options)).2, Finish::MaxTime);
}

#[test]
fn tied_weights_may_be_stored_under_either_name() {
    for (name, table) in [("qwen2", "model.embed_tokens.weight"), ("gpt2", "transformer.wte.weight")] {
        let (tiny, mut weights, options) = (Tiny::new(name), tiny::weights(name), LoadOptions::default());
        let usual = logits(&tiny, &options);
        weights.iter_mut().find(|(name, ..)| name == table).unwrap().0 = "lm_head.weight".into();
        tiny.write("model.safetensors", tiny::safetensors(&weights, "F32", f32::to_le_bytes));
        assert_eq!(logits(&tiny, &options), usual);
    }
}
