//! What happens to a model's file after loading must not change an answer.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use tegula_onnx::{LoadOptions, Model, Value};
use tempfile::{TempDir, tempdir};

use crate::build::*;

const WIDTH: usize = 256;
/// Enough for the table, and with it the other weights, to stay in the file while the model loads.
const MANY_ROWS: usize = 17 << 10;

/// Row `i` of the table is all `value + i`, and the matrix `w` is all `value`.
fn with_weights(main: GraphProto, rows: usize, value: f32) -> Vec<u8> {
    let table: Vec<f32> = (0..rows).flat_map(|row| [value + row as f32; WIDTH]).collect();
    let main = main.weight("table", &table, &[rows as i64, WIDTH as i64]);
    main.weight("w", &vec![value; WIDTH * WIDTH], &[WIDTH as i64; 2]).bytes()
}

fn lookup(rows: usize, value: f32) -> Vec<u8> {
    with_weights(graph(&["i: int64[n]"], [node("y = Gather(table, i)")], &["y"]), rows, value)
}

fn loaded(bytes: Vec<u8>) -> (TempDir, PathBuf, Model) {
    let folder = tempdir().unwrap();
    let path = folder.path().join("model.onnx");
    fs::write(&path, bytes).unwrap();
    let model = Model::load(&path, &LoadOptions::default()).unwrap();
    (folder, path, model)
}

#[track_caller]
fn assert_rows(model: &Model, rows: &[i64], expected: &[f32]) {
    assert!(run::<f32>(model, &[vector(rows)]) == Vec::from_iter(expected.iter().flat_map(|&value| [value; WIDTH])));
}

#[test]
fn a_small_table_outlives_its_file() {
    for replacement in [lookup(4096, 2.0), vec![]] {
        let (_folder, path, model) = loaded(lookup(4096, 1.0));
        fs::write(path, replacement).unwrap();
        assert_rows(&model, &[4000], &[4001.0]);
    }
}

#[test]
fn weights_outlive_their_file_whenever_they_are_compiled() {
    let product = || node("y = MatMul(x, w)");
    let branch = graph(&[], [node("inner = MatMul(x, w)")], &["inner"]);
    let choice = node("y = If(c)").with("then_branch", branch.clone()).with("else_branch", branch);
    let ones = || tensor(&[1.0_f32; WIDTH], &[1, WIDTH]);
    let cases: [(GraphProto, Vec<Value>, f32); 5] = [
        (graph(&["x: float[n, 256]"], [product()], &["y"]), vec![ones()], 768.0),
        (graph(&["x: float"], [product()], &["y"]), vec![ones()], 768.0),
        (graph(&["x: float[n, 256]", "c: bool[]"], [choice], &["y"]), vec![ones(), scalar(true)], 768.0),
        (graph(&["x: float[n, 256]"], [node("y = Add(x, w)")], &["y"]), vec![ones()], 4.0),
        (graph(&[], [node("y = Transpose(w)")], &["y"]), vec![], 3.0),
    ];
    for (main, inputs, expected) in cases {
        let (_folder, path, model) = loaded(with_weights(main, MANY_ROWS, 3.0));
        fs::write(path, "").unwrap();
        assert!(run::<f32>(&model, &inputs).iter().all(|&y| y == expected));
    }
}

#[test]
fn a_large_table_is_an_error_once_its_file_has_changed() {
    let same_size = lookup(MANY_ROWS, 2.0);
    let keep_time = |path: &Path| {
        let modified = path.metadata().unwrap().modified().unwrap();
        fs::write(path, &same_size).unwrap();
        File::options().write(true).open(path).unwrap().set_modified(modified).unwrap();
    };
    let cover_up = |path: &Path| {
        keep_time(path);
        fs::remove_file(path).unwrap();
    };
    let changes: [&dyn Fn(&Path); 4] =
        [&|path| fs::write(path, "").unwrap(), &|path| fs::write(path, &same_size).unwrap(), &keep_time, &cover_up];
    for change in &changes[..if cfg!(unix) { 4 } else { 2 }] {
        let (_folder, path, model) = loaded(lookup(MANY_ROWS, 1.0));
        assert_rows(&model, &[5, -1], &[6.0, MANY_ROWS as f32]);
        // A file system's clock may tick only now and then.
        let time = |path: &Path| path.metadata().unwrap().modified().unwrap();
        while fs::write(path.with_file_name("clock"), "now").is_ok()
            && time(&path.with_file_name("clock")) == time(&path)
        {}
        change(&path);
        assert_refused(model.run(&[vector(&[7_i64])]), &["model.onnx has changed"]);
    }
}

#[test]
fn a_large_table_survives_its_file_being_moved_replaced_or_deleted() {
    let changes: [fn(&Path); 3] = [
        |path| fs::rename(path, path.with_extension("old")).unwrap(),
        |path| {
            fs::write(path.with_extension("new"), "").unwrap();
            fs::rename(path.with_extension("new"), path).unwrap();
        },
        |path| fs::remove_file(path).unwrap(),
    ];
    for change in changes {
        let (_folder, path, model) = loaded(lookup(MANY_ROWS, 1.0));
        change(&path);
        assert_rows(&model, &[9], &[10.0]);
    }
}

#[test]
fn a_table_that_is_much_used_moves_into_memory() {
    let (_folder, path, model) = loaded(lookup(MANY_ROWS, 1.0));
    let rows = Vec::from_iter((0..500).map(|row| row * 31));
    (0..10).for_each(|_| assert_rows(&model, &rows, &Vec::from_iter(rows.iter().map(|&row| row as f32 + 1.0))));
    fs::write(path, "").unwrap();
    assert_rows(&model, &[9], &[10.0]);
    assert_refused(model.run(&[vector(&[MANY_ROWS as i64])]), &["out of range"]);
}
