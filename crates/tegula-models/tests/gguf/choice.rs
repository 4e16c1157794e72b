//! Which files of a folder are read.

use std::fs;

use serde_json::json;
use tegula_core::Result;
use tegula_models::Source;
use tempfile::TempDir;

use crate::convert::Model;
use crate::tiny::Tiny;
use crate::writer::Gguf;
use crate::{assert_close, assert_fails, load};

/// A model that can be told from others by the length of its context.
pub fn marked(mark: usize) -> Gguf {
    Model::named("llama").gguf().with(json!({"llama.context_length": mark}))
}

pub fn mark(source: impl Into<Source>) -> Result<usize> {
    Ok(load(source)?.context_length())
}

/// Each file is marked with 100 and its place in the list.
fn folder(files: &[&str]) -> TempDir {
    let folder = TempDir::new().unwrap();
    files.iter().zip(100..).for_each(|(file, mark)| fs::write(folder.path().join(file), marked(mark).bytes()).unwrap());
    folder
}

#[test]
fn a_folder_gives_the_usual_quantization_of_its_model() {
    assert_eq!(mark(folder(&["m-F16.gguf", "m-Q8_0.gguf", "m-q4_k_m.gguf"]).path()).unwrap(), 102);
    assert_eq!(mark(folder(&["F16.gguf", "Q8_0.gguf"]).path()).unwrap(), 101);
    assert_eq!(mark(folder(&["._tile.GGUF", "mmproj-Q8_0.gguf", "tile.GGUF", "tile.txt"]).path()).unwrap(), 102);
    assert_fails(mark(folder(&["mmproj-F16.gguf"]).path()), "there is no config.json");

    let several = folder(&["one-Q8_0.gguf", "other-Q4_K_M.gguf"]);
    assert_fails(mark(several.path()), r#"choose one of the files ["one-Q8_0.gguf", "other-Q4_K_M.gguf"]"#);
    assert_eq!(mark(Source::from(several.path()).file("one-Q8_0.gguf")).unwrap(), 100);
}

#[test]
fn a_file_needs_no_extension_and_none_beside_it_counts() {
    assert_eq!(mark(folder(&["sha256-0123"]).path().join("sha256-0123")).unwrap(), 100);
    assert_fails(mark("no-such-model.gguf"), "no-such-model.gguf: there is no such file");

    let tiny = Tiny::new("llama");
    tiny.write("model.gguf", marked(100).bytes());
    assert_eq!(mark(tiny.path()).unwrap(), 640);
    tiny.write("generation_config.json", "not JSON");
    tiny.write("chat_template.jinja", "not the file's");
    assert!(!load(tiny.path().join("model.gguf")).unwrap().can_chat());
    fs::remove_file(tiny.path().join("model.safetensors")).unwrap();
    assert_eq!(mark(tiny.path()).unwrap(), 100);
}

#[test]
fn the_parts_of_a_split_model_are_joined() {
    let (folder, model) = (TempDir::new().unwrap(), Model::named("llama"));
    let (parts, path) =
        (model.gguf().split(3), |number: usize| folder.path().join(format!("m-0000{number}-of-00003.gguf")));
    (1..=3).for_each(|number| fs::write(path(number), parts[number - 1].bytes()).unwrap());
    for source in [folder.path().to_owned(), path(1), path(2)] {
        assert_close("split", &load(source).unwrap(), &model.original(), 1e-5);
    }
    assert_fails(parts[0].load(), "is part 1 of 3, so its name must end in -00001-of-00003.gguf");

    fs::write(path(3), parts[1].bytes()).unwrap();
    assert_fails(load(path(1)), "m-00003-of-00003.gguf is part 2 of 3");
    fs::write(path(3), parts[1].clone().with(json!({"split.no": 2})).bytes()).unwrap();
    assert_fails(load(path(1)), "another part has the tensor");
    fs::write(path(3), Gguf { tensors: vec![], ..parts[2].clone() }.bytes()).unwrap();
    assert_fails(load(path(1)), "split.tensors.count is 21, but its parts have 14");
    fs::remove_file(path(3)).unwrap();
    assert_fails(load(path(1)), "there is no m-00003-of-00003.gguf");
}
