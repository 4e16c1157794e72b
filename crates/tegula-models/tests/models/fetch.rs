//! Downloading a model without loading it, from a hub on loopback.

#[allow(dead_code)]
#[path = "../../../tegula-hub/tests/hub/mock.rs"]
mod mock;

use std::fs;
use std::path::Path;

use serde_json::json;
use tegula_core::Result;
use tegula_models::*;

use self::mock::Hub;
use crate::embed::export;
use crate::tiny::Tiny;
use crate::tiny_detectors::recorded;
use crate::tiny_text::with_head;
use crate::tiny_vit::model;
use crate::tiny_whisper::whisper;

/// What a repository has beside the files that a task reads.
const UNWANTED: [&str; 5] =
    ["README.md", "pytorch_model.bin", "tf_model.h5", "onnx/model_O4.onnx", "other.safetensors"];

fn files_in(folder: &Path, prefix: &str) -> Vec<(&'static str, Vec<u8>)> {
    let read = |entry: fs::DirEntry| match format!("{prefix}{}", entry.file_name().display()) {
        name if entry.path().is_dir() => files_in(&entry.path(), &format!("{name}/")),
        name => vec![(&*name.leak(), fs::read(entry.path()).unwrap())],
    };
    fs::read_dir(folder).unwrap().flatten().flat_map(read).collect()
}

fn published(tiny: &Tiny) -> Hub {
    let hub = Hub::new(&UNWANTED.map(|name| (name, name.as_bytes())));
    hub.state().commits[0].extend(files_in(tiny.path(), ""));
    hub
}

fn downloaded(hub: &Hub) -> Vec<String> {
    hub.model().cached().unwrap().files
}

/// Fetches a model, and loads it offline. Loading it online must then find nothing more to ask for.
#[track_caller]
fn assert_is_fetched<T>(tiny: &Tiny, task: Task, load: fn(Source, &LoadOptions) -> Result<T>) {
    let hub = published(tiny);
    task.fetch(hub.model()).unwrap();
    hub.requests();
    for offline in [true, false] {
        load(hub.model().offline(offline).into(), &LoadOptions::default()).map(drop).unwrap();
    }
    Task::of(hub.model()).unwrap();
    assert_eq!(hub.requests(), [""; 0]);
    assert!(downloaded(&hub).iter().all(|file| !UNWANTED.contains(&file.as_str())), "{:?}", downloaded(&hub));
}

#[test]
fn what_is_fetched_loads_offline() {
    let chat = Tiny::new("llama").with("generation_config.json", json!({"top_k": 3}));
    chat.write("chat_template.jinja", "{{ messages[0].content }}");
    assert_is_fetched(&chat, Task::Generate, Generator::load);
    assert_is_fetched(&Tiny::new("t5"), Task::Generate, Generator::load);
    assert_is_fetched(&Tiny::new("bert"), Task::Classify, Classifier::load);
    assert_is_fetched(&Tiny::new("vit"), Task::Classify, Classifier::load);
    assert_is_fetched(&model("dinov2"), Task::Embed, Embedder::load);
    assert_is_fetched(&model("clip"), Task::Embed, Classifier::load);
    assert_is_fetched(&model("depth"), Task::Depth, DepthEstimator::load);
    assert_is_fetched(&model("owlv2"), Task::Detect, Detector::load);
    assert_is_fetched(&with_head("bert", "tag"), Task::Tag, Tagger::load);
    assert_is_fetched(&with_head("bert", "answer"), Task::Answer, Answerer::load);
    assert_is_fetched(&recorded("rt_detr"), Task::Detect, Detector::load);
    assert_is_fetched(&recorded("resnet18"), Task::Classify, Classifier::load);
    assert_is_fetched(&whisper(), Task::Transcribe, Transcriber::load);
    assert_is_fetched(&export(), Task::Embed, Embedder::load);

    let module = |kind: &str| json!({"type": format!("sentence_transformers.models.{kind}"), "path": kind});
    let mut modules = ["Transformer", "Pooling", "Normalize"].map(module);
    modules[0]["path"] = "".into();
    let embedder = Tiny::new("bert").with("Pooling/config.json", json!({"pooling_mode": "max"}));
    embedder.write("modules.json", json!(modules).to_string());
    assert_is_fetched(&embedder, Task::Embed, Embedder::load);
}

#[test]
fn the_weights_are_fetched_in_one_form_and_not_read() {
    let tiny = Tiny::new("bert");
    ["model.safetensors", "onnx/model.onnx"].into_iter().for_each(|file| tiny.write(file, file));
    let hub = published(&tiny);
    Task::Embed.fetch(hub.model()).unwrap();
    assert_eq!(downloaded(&hub), ["config.json", "model.safetensors", "tokenizer_config.json", "vocab.txt"]);
}

#[test]
fn no_weights_are_fetched_for_a_network_that_we_lack() {
    let hub = published(&Tiny::new("bert").with("config.json", json!({"model_type": "albert"})));
    let error = Task::Embed.fetch(hub.model()).unwrap_err().to_string();
    let commands = "`optimum-cli export onnx --model maker/model --task feature-extraction model-onnx`, \
                    then run `tegula embed --model model-onnx`";
    assert!(error.contains(commands), "{error}");
    assert_eq!(downloaded(&hub), ["config.json"]);
}

#[test]
fn weights_for_pytorch_are_not_fetched_but_explained() {
    let tiny = Tiny::new("llama");
    fs::remove_file(tiny.path().join("model.safetensors")).unwrap();
    let hub = published(&tiny);
    let error = Generator::load(hub.model(), &LoadOptions::default()).unwrap_err().to_string();
    assert!(error.contains("`hf download maker/model --local-dir model && (cd model && python -c"), "{error}");
    assert!(error.ends_with("`tegula generate --model model`"), "{error}");
    assert_eq!(downloaded(&hub), ["config.json", "tokenizer.json"]);
}

#[test]
fn an_export_is_not_fetched_for_a_task_that_takes_none() {
    let tiny = Tiny::new("llama");
    fs::rename(tiny.path().join("model.safetensors"), tiny.path().join("model.onnx")).unwrap();
    let hub = Hub::new(&[]);
    hub.state().commits[0] = files_in(tiny.path(), "");
    let error = Task::Generate.fetch(hub.model()).unwrap_err().to_string();
    assert!(error.ends_with("not an ONNX export; load the model that it was exported from"), "{error}");
    assert!(!downloaded(&hub).contains(&"model.onnx".to_owned()));
}

#[test]
fn an_export_brings_the_settings_of_its_original() {
    // The hub serves the same files under this name, which the cache keeps apart.
    let tiny = export().with("config.json", json!({"_name_or_path": "maker/renamed"}));
    assert_is_fetched(&tiny, Task::Embed, Embedder::load);
}

#[test]
fn a_cache_that_has_only_the_export_loads_offline() {
    let hub = published(&export().with("config.json", json!({"model_type": "bert"})));
    Embedder::load(Source::from(hub.model()).file("onnx/model.onnx"), &LoadOptions::default()).unwrap();
    Embedder::load(hub.model().offline(true), &LoadOptions::default()).unwrap();
}
