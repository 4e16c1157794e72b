//! `fetch` and `list`, on caches as `huggingface_hub` leaves them.

use std::fs;

use serde_json::json;

use crate::models;
use crate::shell::Shell;
use crate::tiny::Tiny;

const COMMIT: &str = "0123456789012345678901234567890123456789";

fn snapshot(name: &str) -> String {
    format!("hub/models--maker--{name}/snapshots/{COMMIT}")
}

fn plant(shell: &Shell, name: &str, file: &str, contents: impl AsRef<[u8]>) {
    shell.write(&format!("hub/models--maker--{name}/refs/main"), COMMIT);
    shell.write(&format!("{}/{file}", snapshot(name)), contents);
}

#[test]
fn list_gives_each_models_size_and_task() {
    let shell = Shell::with_product();
    assert_eq!((shell.output("list").as_str(), shell.json("list")), ("", json!({"models": []})));
    let config = r#"{"model_type": "whisper"}"#;
    plant(&shell, "Speech", "config.json", config);
    plant(&shell, "Speech", "model.safetensors", [0; 2000]);
    plant(&shell, "chat", "sub/model-Q4_0.gguf", [0; 30]);
    plant(&shell, "damaged", "config.json", "{");
    plant(&shell, "plain", "net.onnx", [0; 7]);
    shell.write("hub/datasets--maker--words/snapshots/0/config.json", config);
    shell.write("hub/models--maker--empty/refs/main", COMMIT);

    let listed = shell.json("list");
    let keys = ["name", "task", "bytes", "has_weights"];
    let rows = listed["models"].as_array().unwrap().iter().map(|model| keys.map(|key| &model[key]));
    let expected = json!([
        ["maker/chat", "generate", 30, true],
        ["maker/damaged", null, 1, false],
        ["maker/plain", "run", 7, true],
        ["maker/Speech", "transcribe", 2000 + config.len(), true],
    ]);
    assert_eq!(json!(Vec::from_iter(rows)), expected);
    assert!(shell.output("list").ends_with("maker/Speech   2.0 kB  transcribe\n"));
}

#[cfg(unix)]
#[test]
fn a_file_that_revisions_share_counts_once() {
    let shell = Shell::with_product();
    shell.write("hub/blobs/ab/large", [0; 1000]);
    shell.write("hub/models--maker--model/blobs/small", [0; 100]);
    shell.write("hub/models--maker--model/blobs/next.incomplete", [0; 10]);
    for commit in ["a", "b"] {
        let folder = shell.path(&format!("hub/models--maker--model/snapshots/{commit}"));
        fs::create_dir_all(&folder).unwrap();
        for (file, target) in [("one", "../../blobs/small"), ("two", "../../../blobs/ab/large"), ("lost", "none")] {
            std::os::unix::fs::symlink(target, folder.join(file)).unwrap();
        }
    }
    let model = &shell.json("list")["models"][0];
    assert_eq!((&model["bytes"], &model["files"]), (&json!(1110), &json!(["one", "two"])));
}

#[test]
fn fetch_tells_whether_a_model_is_whole() {
    let (shell, tiny) = (Shell::with_product(), Tiny::new("vit"));
    for file in ["config.json", "preprocessor_config.json"] {
        plant(&shell, "vit", file, fs::read(tiny.path().join(file)).unwrap());
    }
    shell.refuses("fetch maker/vit", &["maker/vit", "model.safetensors is not in the cache"]);
    plant(&shell, "vit", "model.safetensors", "");
    plant(&shell, "web", "model.onnx", models::product());
    assert_eq!(shell.json("fetch maker/vit maker/web"), shell.json("list"));
    shell.refuses("fetch model.onnx", &["owner/name"]);
    shell.refuses("fetch maker/vit maker/web --file model.onnx", &["--file"]);
}
