//! Each architecture against `transformers`.

use image::RgbImage;
use serde_json::{Value, json};
use tegula_core::{bf16, f16};
use tegula_models::{Classifier, Embedder, GenerateOptions, Generator, Input, LoadOptions, Quantization};
use tegula_runtime::ops;

use crate::classify::{png, scores};
use crate::tiny::{self, REFERENCES, Tiny};

pub const TEXTS: [&str; 2] = ["t e g u l a", "r o o f s"];
pub const PROMPT: &str = "Tiles keep the rain out, row upon row.";

pub fn relative_error(ours: &[f32], theirs: &[f32]) -> f32 {
    assert_eq!(ours.len(), theirs.len());
    let difference: f32 = ours.iter().zip(theirs).map(|(a, b)| (a - b).powi(2)).sum();
    (difference / theirs.iter().map(|b| b * b).sum::<f32>()).sqrt()
}

pub fn expected(model: &str, output: &str) -> Vec<f32> {
    serde_json::from_value(REFERENCES[model][output].clone()).unwrap()
}

#[track_caller]
pub fn assert_agrees(model: &str, output: &str, ours: &[f32]) {
    let error = relative_error(ours, &expected(model, output));
    println!("{model}: {output}: relative error {error:.1e}");
    assert!(error < 1e-4, "{model}: {output}: relative error {error}");
}

fn models(is_wanted: fn(&Value) -> bool) -> Vec<&'static str> {
    let all = REFERENCES.as_object().unwrap().iter();
    let names: Vec<_> = all.filter(|(_, model)| is_wanted(model)).map(|(name, _)| name.as_str()).collect();
    assert!(names.len() >= 4);
    names
}

pub fn logits(tiny: &Tiny, options: &LoadOptions) -> Vec<f32> {
    let generator = Generator::load(tiny.path(), options).unwrap();
    let logits = generator.logits(&generator.tokenize(PROMPT).unwrap()).unwrap();
    ops::narrow(&logits, 1, 0, 2).unwrap().to_vec().unwrap()
}

#[test]
fn encoders_agree() {
    for name in models(|model| model.get("embeddings").is_some()) {
        let tiny = Tiny::new(name);
        let embeddings = Embedder::load(tiny.path(), &LoadOptions::default()).unwrap().embed(&TEXTS).unwrap();
        assert_agrees(name, "embeddings", &embeddings.vectors.to_vec().unwrap());
        let classifier = Classifier::load(tiny.path(), &LoadOptions::default()).unwrap();
        assert_agrees(name, "scores", &scores(&classifier, Input::Pair(TEXTS[0], TEXTS[1])));
    }
}

#[test]
fn image_classifiers_agree() {
    let pixels = tiny::noise("pixels").take(32 * 32 * 3).map(|level| level * 4).collect();
    let file = png(RgbImage::from_vec(32, 32, pixels).unwrap());
    for name in models(|model| model["config"].get("num_channels").is_some()) {
        let classifier = Classifier::load(Tiny::new(name).path(), &LoadOptions::default()).unwrap();
        assert_agrees(name, "scores", &scores(&classifier, Input::Image(&file)));
    }
}

#[test]
fn decoders_agree() {
    for name in models(|model| model.get("greedy").is_some()) {
        let tiny = Tiny::new(name);
        assert_agrees(name, "logits", &logits(&tiny, &LoadOptions::default()));
        let generator = Generator::load(tiny.path(), &LoadOptions::default()).unwrap();
        let mut generation = generator.complete(PROMPT, &GenerateOptions::default().max_tokens(12)).unwrap();
        generation.by_ref().for_each(|piece| drop(piece.unwrap()));
        assert_eq!(json!(generation.token_ids()), REFERENCES[name]["greedy"], "{name}");
    }
}

#[test]
fn rotary_settings_in_their_older_place_agree() {
    let mut scaling = REFERENCES["llama3"]["config"]["rope_parameters"].clone();
    let (theta, kind) = (scaling["rope_theta"].take(), scaling["rope_type"].take());
    scaling["type"] = kind;
    let older = json!({"rope_parameters": null, "rope_theta": theta, "rope_scaling": scaling});
    assert_agrees("llama3", "logits", &logits(&Tiny::new("llama3").with("config.json", older), &Default::default()));
}

#[test]
fn an_output_layer_in_the_weights_counts_even_if_the_settings_call_it_tied() {
    let tiny = Tiny::new("llama").with("config.json", json!({"tie_word_embeddings": true}));
    assert_agrees("llama", "logits", &logits(&tiny, &LoadOptions::default()));
}

#[test]
fn quantized_weights_agree() {
    for name in ["gpt2", "qwen2"] {
        let (tiny, weights) = (Tiny::new(name), tiny::weights(name));
        let halves = tiny::safetensors(&weights, "F16", |value| f16::from_f32(value).to_le_bytes());
        for file in [halves, tiny::safetensors(&weights, "BF16", |value| bf16::from_f32(value).to_le_bytes())] {
            tiny.write("model.safetensors", file);
            assert_agrees(name, "logits", &logits(&tiny, &LoadOptions::default().full_cache(true)));
        }
    }
}

#[test]
fn quantizing_rounds_only_what_its_bits_cannot_hold() {
    for name in ["gpt2", "llama", "llama-linear"] {
        let errors = |tiny: &Tiny| {
            let options = LoadOptions::default();
            let of = |bits| relative_error(&logits(tiny, &options.clone().quantize(bits)), &logits(tiny, &options));
            [Quantization::Int8, Quantization::Int4].map(of)
        };
        // What 8 bits cost, in weights or in a product's inputs.
        let (tiny, mut weights, small) = (Tiny::new(name), tiny::weights(name), 0.03);
        let [int8, int4] = errors(&tiny);
        assert!(0.0 < int8 && int8 < small && small < int4, "{name}: {int8}, {int4}");

        // Sixteen levels, with the lowest in each run of 32 along either axis, are exact in 4 bits.
        for (_, shape, values) in weights.iter_mut().filter(|(_, shape, _)| shape.len() == 2) {
            for (index, value) in values.iter_mut().enumerate() {
                let is_lowest = (index / shape[1] + index % shape[1]).is_multiple_of(32);
                *value = if is_lowest { -0.25 } else { (*value * 32.0).floor() / 32.0 };
            }
        }
        tiny.write("model.safetensors", tiny::safetensors(&weights, "F32", f32::to_le_bytes));
        assert!(errors(&tiny).iter().all(|&error| error < small), "{name}: {:?}", errors(&tiny));
    }
}
