use std::fs::{self, File};
use std::io::{Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use tegula_core::Result;
use tegula_onnx::{LoadOptions, Model};
use tempfile::{TempDir, tempdir};

use crate::build::*;

/// `x + w`, with two floats for `w` wherever `entries` say.
fn model_bytes(entries: &[(&str, &str)]) -> Vec<u8> {
    let entry = |(key, value): &(&str, &str)| EntryProto { key: (*key).into(), value: value.to_string().into() };
    let external_data = entries.iter().map(entry).collect();
    let w = TensorProto { raw_data: None, is_external: true, external_data, ..weight::<f32>("w", &[], &[2]) };
    GraphProto { initializer: vec![w], ..graph(&["x: float[2]"], [node("y = Add(x, w)")], &["y"]) }.bytes()
}

fn write_weights(path: &Path, offset: u64) {
    let mut file = File::create(path).unwrap();
    file.seek(SeekFrom::Start(offset)).unwrap();
    file.write_all(bytemuck::bytes_of(&[10.0_f32, 20.0])).unwrap();
}

fn load_in(folder: &Path, entries: &[(&str, &str)]) -> Result<Model> {
    fs::write(folder.join("model.onnx"), model_bytes(entries)).unwrap();
    Model::load(folder.join("model.onnx"), &LoadOptions::default())
}

/// An empty folder for a model, with weights outside it in `../outside.bin`.
fn folders() -> (TempDir, PathBuf) {
    let root = tempdir().unwrap();
    let folder = root.path().join("model");
    fs::create_dir(&folder).unwrap();
    write_weights(&root.path().join("outside.bin"), 0);
    (root, folder)
}

#[track_caller]
fn assert_runs(model: Result<Model>) {
    assert_eq!(run::<f32>(&model.unwrap(), &[vector(&[1.0_f32, 2.0])]), [11.0, 22.0]);
}

#[test]
fn any_offset_loads() {
    // The last makes a sparse file of over 4 GiB.
    for offset in [0, 3, (1 << 32) + 1] {
        let (_root, folder) = folders();
        write_weights(&folder.join("w.bin"), offset);
        assert_runs(load_in(&folder, &[("location", "w.bin"), ("offset", &offset.to_string())]));
    }
}

#[test]
fn a_subfolder_loads() {
    let (_root, folder) = folders();
    fs::create_dir(folder.join("data")).unwrap();
    write_weights(&folder.join("data/w.bin"), 0);
    assert_runs(load_in(&folder, &[("location", "./data/w.bin"), ("length", "8")]));
}

#[test]
fn bytes_need_a_folder() {
    let (root, _) = folders();
    let bytes = model_bytes(&[("location", "outside.bin")]);
    assert_refused(Model::from_bytes(bytes.clone(), &LoadOptions::default()), &["weight \"w\"", "another file"]);
    assert_runs(Model::from_bytes(bytes, &LoadOptions::default().data_folder(root.path())));
}

#[test]
fn paths_that_leave_the_folder_are_refused() {
    let (root, folder) = folders();
    for location in ["../outside.bin", "data/../../outside.bin", root.path().join("outside.bin").to_str().unwrap()] {
        assert_refused(load_in(&folder, &[("location", location)]), &["weight \"w\"", "stay in the model's folder"]);
    }
}

#[test]
fn wrong_ranges_are_refused() {
    let (_root, folder) = folders();
    write_weights(&folder.join("w.bin"), 4);
    let with = |key, value: &str| load_in(&folder, &[("location", "w.bin"), (key, value)]);
    assert_refused(with("offset", "5"), &["past the end of \"w.bin\""]);
    assert_refused(with("offset", &u64::MAX.to_string()), &["past the end"]);
    assert_refused(with("offset", "-1"), &["offset \"-1\""]);
    assert_refused(with("length", "12"), &["takes 8 bytes"]);
}

#[test]
fn data_that_was_not_downloaded_is_explained() {
    let (_root, folder) = folders();
    assert_refused(load_in(&folder, &[("location", "w.bin")]), &["external data \"w.bin\"", "No such file"]);
    fs::write(folder.join("w.bin"), "version https://git-lfs.github.com/spec/v1\n").unwrap();
    assert_refused(load_in(&folder, &[("location", "w.bin")]), &["\"w.bin\"", "Git LFS pointer"]);
}

#[cfg(unix)]
mod links {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn the_hugging_face_cache_loads() {
        let root = tempdir().unwrap();
        let (blobs, snapshot) = (root.path().join("blobs"), root.path().join("snapshots/abc/onnx"));
        [&blobs, &snapshot].into_iter().for_each(|folder| fs::create_dir_all(folder).unwrap());
        fs::write(blobs.join("1111"), model_bytes(&[("location", "model.onnx_data")])).unwrap();
        write_weights(&blobs.join("2222"), 0);
        symlink("../../../blobs/1111", snapshot.join("model.onnx")).unwrap();
        symlink("../../../blobs/2222", snapshot.join("model.onnx_data")).unwrap();
        assert_runs(Model::load(snapshot.join("model.onnx"), &LoadOptions::default()));
    }

    #[test]
    fn the_cache_loads_wherever_it_keeps_the_model_and_its_data() {
        let places = ["models--a--b/blobs", "blobs/11", "blobs/22", "models--a--b/snapshots/abc/onnx"];
        let strange = ["models--c--d/blobs", "blobs", "blobs/private", "models--a--b", ""];
        for (model_in, data_in) in places.iter().flat_map(|a| places.iter().chain(&strange).map(move |b| (a, b))) {
            let cache = tempdir().unwrap();
            let [snapshot, model, data] = [places[3], model_in, data_in].map(|folder| cache.path().join(folder));
            [&snapshot, &model, &data, &cache.path().join("blobs")]
                .iter()
                .for_each(|it| fs::create_dir_all(it).unwrap());
            let (model, data, bytes) = (model.join("1"), data.join("2"), model_bytes(&[("location", "w.bin")]));
            fs::write(cache.path().join("blobs/.huggingface-shared-blobs"), "1\n").unwrap();
            fs::write(&model, &bytes).unwrap();
            write_weights(&data, 0);
            symlink(model, snapshot.join("model.onnx")).unwrap();
            symlink(data, snapshot.join("w.bin")).unwrap();
            let by_path = Model::load(snapshot.join("model.onnx"), &LoadOptions::default());
            for model in [by_path, Model::from_bytes(bytes, &LoadOptions::default().data_folder(&snapshot))] {
                match strange.contains(data_in) {
                    true => drop(assert_refused(model, &["link that leaves the model's folder"])),
                    false => assert_runs(model),
                }
            }
        }
    }

    #[test]
    fn links_that_leave_the_folder_are_refused() {
        let (root, folder) = folders();
        symlink("../outside.bin", folder.join("w.bin")).unwrap();
        symlink(root.path(), folder.join("up")).unwrap();
        for location in ["w.bin", "up/outside.bin"] {
            assert_refused(load_in(&folder, &[("location", location)]), &["link that leaves the model's folder"]);
        }
    }
}
