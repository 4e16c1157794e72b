//! Which files are read for a model.

use std::fs;

use serde_json::json;
use tegula_core::Result;
use tegula_models::{Embedder, LoadOptions, Source};

use crate::embed::export;
use crate::tiny::Tiny;

fn vector(source: impl Into<Source>) -> Result<Vec<f32>> {
    Embedder::load(source, &LoadOptions::default())?.embed(&["a z e"])?.vectors.to_vec()
}

#[track_caller]
fn assert_refused(source: impl Into<Source>, message: &str) {
    let error = vector(source).unwrap_err().to_string();
    assert!(error.contains(message), "{error}");
}

/// Makes a model take each feature's largest value, by the settings in the folder `path`.
fn pooled(tiny: Tiny, path: &str) -> Tiny {
    let module = |kind: &str, path: &str| json!({"type": format!("sentence_transformers.models.{kind}"), "path": path});
    tiny.write("modules.json", json!([module("Transformer", ""), module("Pooling", path)]).to_string());
    tiny.with("Pooling/config.json", json!({"pooling_mode": "max"}))
}

#[test]
fn a_model_names_no_file_outside_its_folder() {
    let other = pooled(Tiny::new("bert"), "Pooling");
    let relative = format!("../{}", other.path().file_name().unwrap().display());
    for outside in [&relative, &format!("Pooling/../{relative}"), other.path().to_str().unwrap()] {
        let (weights, message) = (format!("{outside}/model.safetensors"), "stay in the model's folder");
        assert_refused(pooled(Tiny::new("bert"), &format!("{outside}/Pooling")).path(), message);
        assert_refused(Tiny::new("bert").with("config.json", json!({"transformers_weights": weights})).path(), message);
        for index in ["model.safetensors.index.json", "deep/model.safetensors.index.json"] {
            let sharded = Tiny::new("bert").with(index, json!({"weight_map": {"any": weights}}));
            assert_refused(Source::from(sharded.path()).file(index), message);
        }
    }
    assert_eq!(vector(pooled(Tiny::new("bert"), "./Pooling/").path()).unwrap(), vector(other.path()).unwrap());
}

#[test]
fn the_settings_may_name_the_weights() {
    let tiny = Tiny::new("bert").with("config.json", json!({"transformers_weights": "chosen.safetensors"}));
    fs::rename(tiny.path().join("model.safetensors"), tiny.path().join("chosen.safetensors")).unwrap();
    tiny.write("model.safetensors", "something else");
    assert_eq!(vector(tiny.path()).unwrap(), vector(Tiny::new("bert").path()).unwrap());
}

#[cfg(unix)]
#[test]
fn a_broken_link_is_not_an_absent_file() {
    let tiny = Tiny::new("bert");
    std::os::unix::fs::symlink("../../blobs/lost", tiny.path().join("modules.json")).unwrap();
    assert_refused(tiny.path(), "modules.json: No such file");
}

#[test]
fn an_export_has_the_settings_of_its_model_by_any_path() {
    let tiny = pooled(export(), "Pooling");
    for file in ["config.json", "vocab.txt"] {
        fs::copy(tiny.path().join(file), tiny.path().join("onnx").join(file)).unwrap();
    }
    for path in ["", "onnx", "onnx/model.onnx"] {
        assert_eq!(vector(tiny.path().join(path)).unwrap(), [30.0], "{path}");
    }
}

#[test]
fn an_export_does_not_go_without_the_original_that_it_names() {
    let naming = |name: &str| export().with("config.json", json!({"_name_or_path": name}));
    assert_refused(Source::from(naming("maker/never-fetched").path()).offline(), "from its original");
    for path in ["/home/model", "./model", "runs/1/model", "model", ""] {
        assert_eq!(vector(naming(path).path()).unwrap(), vector(export().path()).unwrap());
    }
}

#[cfg(feature = "hub")]
mod cached {
    use std::path::PathBuf;

    use tegula_hub::Repository;
    use tempfile::TempDir;

    use super::*;

    /// Moves a model into a cache, with records that it lacks the files that Tegula 0.1 would have asked for.
    fn publish(cache: &TempDir, name: &str, tiny: Tiny) -> PathBuf {
        let (folder, commit) = (cache.path().join(format!("models--maker--{name}")), "0".repeat(40));
        let (snapshot, absent) = (folder.join("snapshots").join(&commit), folder.join(".no_exist").join(&commit));
        [&folder.join("refs"), &folder.join("snapshots"), &absent]
            .iter()
            .for_each(|it| fs::create_dir_all(it).unwrap());
        fs::write(folder.join("refs/main"), &commit).unwrap();
        fs::rename(tiny.path(), &snapshot).unwrap();
        let pipeline = ["modules.json", "sentence_bert_config.json", "config_sentence_transformers.json"];
        for file in pipeline.iter().chain(&["tokenizer.json"]).filter(|file| !snapshot.join(file).exists()) {
            fs::write(absent.join(file), "").unwrap();
        }
        snapshot
    }

    fn offline(cache: &TempDir, name: &str) -> Repository {
        Repository::new(&format!("maker/{name}")).unwrap().cache(cache.path()).offline(true)
    }

    #[test]
    fn an_export_takes_the_settings_of_its_original() {
        let cache = TempDir::new().unwrap();
        publish(&cache, "export", export().with("config.json", json!({"_name_or_path": "maker/original"})));
        assert_refused(offline(&cache, "export"), "from its original: maker/original: config.json is not in the cache");
        publish(&cache, "original", pooled(Tiny::new("bert"), "Pooling"));
        assert_eq!(vector(offline(&cache, "export")).unwrap(), [30.0]);
    }

    #[test]
    fn a_classifier_needs_no_record_of_a_chat_template() {
        let cache = TempDir::new().unwrap();
        publish(&cache, "model", Tiny::new("bert"));
        tegula_models::Classifier::load(offline(&cache, "model"), &LoadOptions::default()).unwrap();
    }

    #[test]
    fn settings_that_were_never_fetched_are_not_left_out() {
        for file in ["modules.json", "tokenizer_config.json", "Pooling/config.json", "model.safetensors"] {
            let cache = TempDir::new().unwrap();
            let snapshot = publish(&cache, "model", pooled(Tiny::new("bert"), "Pooling"));
            assert_eq!(vector(offline(&cache, "model")).unwrap(), vector(&snapshot).unwrap());
            fs::remove_file(snapshot.join(file)).unwrap();
            assert_refused(offline(&cache, "model"), &format!("{file} is not in the cache"));
        }
    }
}
