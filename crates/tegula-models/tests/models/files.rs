//! Model folders in their several forms, and those that are wrong.

use std::fs;

use serde_json::{Value, json};
use tegula_core::Status;
use tegula_models::{Classifier, Embedder, Generator, Input, LoadOptions};

use crate::references::{TEXTS, assert_agrees, logits};
use crate::tiny::{self, Tiny};

fn failure(name: &str, tiny: &Tiny) -> tegula_core::Error {
    let options = LoadOptions::default();
    let is_decoder = ["greedy", "decoder_logits"].iter().any(|key| tiny::REFERENCES[name].get(key).is_some());
    if is_decoder {
        Generator::load(tiny.path(), &options).err()
    } else {
        Classifier::load(tiny.path(), &options).err()
    }
    .expect("it loaded")
}

#[test]
fn sharded_weights_are_joined() {
    let (tiny, weights) = (Tiny::new("llama"), tiny::weights("llama"));
    fs::remove_file(tiny.path().join("model.safetensors")).unwrap();
    let mut shard_of = json!({});
    for (number, shard) in weights.chunks(8).enumerate() {
        tiny.write(&format!("{number}.safetensors"), tiny::safetensors(shard, "F32", f32::to_le_bytes));
        shard.iter().for_each(|(name, ..)| shard_of[name] = format!("{number}.safetensors").into());
    }
    let tiny = tiny.with("model.safetensors.index.json", json!({"weight_map": shard_of}));
    assert_agrees("llama", "logits", &logits(&tiny, &LoadOptions::default()));

    fs::remove_file(tiny.path().join("1.safetensors")).unwrap();
    assert!(failure("llama", &tiny).to_string().contains("there is no 1.safetensors"));
}

#[test]
fn older_names_and_files_from_windows_are_read() {
    let (tiny, mut weights) = (Tiny::new("bert"), tiny::weights("bert"));
    for (name, ..) in &mut weights {
        *name = name.replace("bert.", "").replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta");
    }
    tiny.write("model.safetensors", tiny::safetensors(&weights, "F32", f32::to_le_bytes));
    let text = |file: &str| fs::read_to_string(tiny.path().join(file)).unwrap();
    tiny.write("config.json", format!("\u{feff}{}", text("config.json")));
    tiny.write("vocab.txt", text("vocab.txt").replace('\n', "\r\n"));
    let embeddings = Embedder::load(tiny.path(), &LoadOptions::default()).unwrap().embed(&TEXTS).unwrap();
    assert_agrees("bert", "embeddings", &embeddings.vectors.to_vec().unwrap());
}

#[test]
fn pythons_infinity_is_read() {
    let tiny = Tiny::new("bert");
    let config = fs::read_to_string(tiny.path().join("config.json")).unwrap();
    tiny.write("config.json", config.replace("LABEL_0", "to Infinity"));
    tiny.write("tokenizer_config.json", r#"{"model_max_length": Infinity, "unused": [-Infinity]}"#);
    assert_eq!(Embedder::load(tiny.path(), &LoadOptions::default()).unwrap().max_length(), 24);
    let answers = Classifier::load(tiny.path(), &LoadOptions::default()).unwrap().classify(&[Input::Text("a")]);
    assert!(answers.unwrap()[0].labels.iter().any(|label| label.name == "to Infinity"));
}

#[test]
fn an_option_that_is_not_implemented_is_named() {
    for (name, file, key, value) in [
        ("bert", "config.json", "position_embedding_type", json!("relative_key")),
        ("bert", "config.json", "hidden_act", json!("mish")),
        ("bert", "config.json", "model_type", json!("deberta")),
        ("resnet", "config.json", "model_type", Value::Null),
        ("bert", "config.json", "architectures", json!(["BertForTokenClassification"])),
        ("vit", "preprocessor_config.json", "image_processor_type", json!("DonutImageProcessor")),
        ("llama", "config.json", "quantization_config", json!({"quant_method": "gptq"})),
        ("llama", "config.json", "auto_map", json!({"AutoModel": "custom.Model"})),
        ("llama", "generation_config.json", "num_return_sequences", json!(4)),
        ("gpt2", "config.json", "num_return_sequences", json!(3)),
    ] {
        let error = failure(name, &Tiny::new(name).with(file, json!({key: value})));
        let text = error.to_string();
        assert!(error.status() == Status::Unsupported && text.contains(key) && text.contains(file), "{text}");
    }
}

#[test]
fn no_wrong_size_in_the_settings_is_a_panic() {
    for name in [
        "bart",
        "bart-classifier",
        "t5",
        "bert",
        "distilbert",
        "gpt2",
        "phi3",
        "qwen3-yarn",
        "qwen3_moe",
        "vit",
        "resnet",
    ] {
        let config = tiny::REFERENCES[name]["config"].as_object().unwrap();
        let tiny = Tiny::new(name);
        for key in config.keys().filter(|key| config[*key].is_u64()) {
            for wrong in [json!(0), json!(-1), json!(3), json!(u32::MAX), json!("2")] {
                let mut changed = config.clone();
                changed[key] = wrong;
                tiny.write("config.json", Value::from(changed).to_string());
                let _ = Classifier::load(tiny.path(), &LoadOptions::default());
                let _ = Generator::load(tiny.path(), &LoadOptions::default()).and_then(|model| model.logits(&[1, 2]));
            }
        }
    }
}

#[test]
fn a_damaged_or_missing_file_is_named() {
    let whole = tiny::safetensors(&tiny::weights("gpt2"), "F32", f32::to_le_bytes);
    let integers = tiny::safetensors(&tiny::weights("gpt2"), "I8", |_| [0]);
    let foreign = tiny::safetensors(&tiny::weights("bert"), "F32", f32::to_le_bytes);
    for (file, contents, message) in [
        ("model.safetensors", Some(&whole[..whole.len() - 1]), "model.safetensors is cut short"),
        ("model.safetensors", Some(b"version https://git-lfs.github.com/spec/v1"), "git lfs pull"),
        ("model.safetensors", Some(&integers), "is I8"),
        ("model.safetensors", Some(&foreign), "the weights have no wpe.weight"),
        ("model.safetensors", None, "there is no model.safetensors"),
        ("tokenizer.json", Some(b"{}"), "tokenizer.json cannot be read"),
        ("tokenizer.json", None, "there is no tokenizer.json"),
        ("config.json", Some(b"{"), "config.json is not valid JSON"),
        ("config.json", None, "there is no config.json"),
    ] {
        let tiny = Tiny::new("gpt2");
        contents.map_or_else(|| fs::remove_file(tiny.path().join(file)).unwrap(), |bytes| tiny.write(file, bytes));
        let error = failure("gpt2", &tiny).to_string();
        assert!(error.contains(message), "{error}");
    }
}
