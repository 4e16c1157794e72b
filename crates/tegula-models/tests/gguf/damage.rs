//! Files that are cut short, changed at random, or made to cost much.

use std::panic::catch_unwind;
use std::process::Command;

use fastrand::Rng;
use serde_json::{Value, json};
use tegula_core::Result;
use tegula_models::GenerateOptions;
use tegula_runtime::{Device, set_memory_limit};

use crate::convert::Model;
use crate::tokens::Vocabulary;
use crate::writer::{Gguf, load_bytes};
use crate::{architectures, assert_close, assert_fails, formats};

const MEMORY_LIMIT: usize = 256 << 20;
/// The system's limits, on writable memory in KiB and on seconds of processor time. They also cover what is not in the
/// pool, and end a test that runs away.
const CAPS: &str = "ulimit -d 1048576 && ulimit -t 300";
const IS_CAPPED: &str = "TEGULA_TEST_IS_CAPPED";

/// Runs the calling test in a process of its own, under the limits.
fn capped(test: impl FnOnce()) {
    if std::env::var_os(IS_CAPPED).is_some() || !cfg!(target_os = "linux") {
        set_memory_limit(Device::Cpu, Some(MEMORY_LIMIT)).unwrap();
        return tegula_runtime::with_threads(1, test);
    }
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!(r#"{CAPS} && exec "$0" "$@""#)]).arg(std::env::current_exe().unwrap());
    let output = shell.args(["--exact", std::thread::current().name().unwrap()]).env(IS_CAPPED, "1").output().unwrap();
    let [said, errors] = [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    assert!(output.status.success() && said.contains("1 passed"), "{}\n{said}\n{errors}", output.status);
}

fn llama() -> Gguf {
    Model::named("llama").gguf()
}

fn patched(mut bytes: Vec<u8>, place: usize, patch: &[u8]) -> Vec<u8> {
    bytes[place..][..patch.len()].copy_from_slice(patch);
    bytes
}

/// Changes the bytes that lie so far after a text.
fn patched_after(text: &str, skipped: usize, patch: &[u8]) -> Vec<u8> {
    let bytes = llama().with(json!({"general.name": "Tile"})).bytes();
    let place = bytes.windows(text.len()).position(|window| window == text.as_bytes()).unwrap();
    patched(bytes, place + text.len() + skipped, patch)
}

#[test]
fn harmless_differences_are_accepted() {
    let files = [
        patched(llama().bytes(), 4, &[2]),
        llama().with(json!({"general.alignment": 4096})).bytes(),
        llama().with(json!({"general.alignment": 1, "general.tags": ["a"], "maker.note": "b"})).bytes(),
        patched_after("general.name", 12, &[0xff]),
        [llama().bytes(), vec![0; 100]].concat(),
    ];
    let plain = llama().load().unwrap();
    files.iter().for_each(|bytes| assert_close("harmless", &load_bytes(bytes).unwrap(), &plain, 0.0));
}

#[test]
fn each_fault_is_named() {
    let tensor = |change: fn(&mut crate::writer::Tensor)| llama().with_tensor("output_norm.weight", change).bytes();
    let mut twice = llama();
    twice.metadata.push(("llama.block_count".into(), json!(1)));
    let huge = &(1_u64 << 60).to_le_bytes();
    let faults = [
        (vec![], "it is not a GGUF file"),
        (b"<!DOCTYPE html>".to_vec(), "it is not a GGUF file"),
        (b"version https://git-lfs.github.com/spec/v1\n".to_vec(), "it is a Git LFS pointer"),
        (patched(llama().bytes(), 4, &[0, 0, 0, 3]), "big-endian"),
        (patched(llama().bytes(), 4, &[1]), "version 1 of GGUF"),
        (patched(llama().bytes(), 8, huge), "tensors, and the limit is 65536"),
        (patched(llama().bytes(), 16, huge), "keys, and the limit is 65536"),
        (patched(llama().bytes(), 24, huge), "bytes in a name"),
        (patched(llama().bytes(), 32, b"\x1b"), "the name at byte 24 is damaged"),
        (patched_after("general.name", 0, &[13]), "general.name: there is no type of value with the number 13"),
        (patched_after("general.name", 4, huge), "general.name: the file is cut short"),
        (patched_after("ggml.tokens", 8, huge), "tokenizer.ggml.tokens: the file is cut short"),
        (patched_after("ggml.token_type", 8, &u64::MAX.to_le_bytes()), "token_type: the file is cut short"),
        (patched_after("ggml.tokens", 24, &[0xff]), "is not UTF-8"),
        (patched_after("rms_epsilon", 4, &f32::NAN.to_le_bytes()), r#"rms_epsilon: invalid type: string "NaN""#),
        (llama().with(json!({"general.tags": [[1]]})).bytes(), "general.tags: lists within lists"),
        (llama().with(json!({"general.alignment": 24})).bytes(), "general.alignment must be a power of two"),
        (llama().with(json!({"general.alignment": 0})).bytes(), "general.alignment must be a power of two"),
        (llama().with(json!({"llama.block_count": u32::MAX})).bytes(), "llama.block_count is 4294967295"),
        (twice.bytes(), "llama.block_count: the key is there twice"),
        (tensor(|it| it.name = "output.weight".into()), "there are two tensors named output.weight"),
        (tensor(|it| it.offset = Some(32)), "the tensor output_norm.weight overlaps another"),
        (tensor(|it| it.offset = Some(4)), "does not start at a multiple of 32 bytes"),
        (tensor(|it| it.offset = Some(1 << 40)), "the file is cut short"),
        (tensor(|it| it.offset = Some(u64::MAX - 31)), "no file can hold"),
        (tensor(|it| it.shape = vec![1 << 31; 3]), "no file can hold"),
        (tensor(|it| it.shape = vec![0]), "no file can hold"),
        (tensor(|it| it.shape = vec![2; 5]), "it has 5 axes"),
        (tensor(|it| it.type_code = 12), "its rows of 32 are not whole blocks of Q4_K"),
    ];
    capped(|| faults.iter().for_each(|(bytes, message)| assert_fails(load_bytes(bytes), message)));
}

#[test]
fn a_header_past_the_limit_is_refused_unread() {
    let file = tempfile::Builder::new().suffix(".gguf").tempfile().unwrap();
    std::fs::write(&file, patched_after("general.name", 4, &(65_u64 << 20).to_le_bytes())).unwrap();
    file.as_file().set_len(66 << 20).unwrap();
    capped(|| assert_fails(crate::load(file.path()), "the header is longer than 64 MiB"));
}

#[test]
fn a_file_that_is_cut_anywhere_says_so() {
    capped(|| {
        let (header, bytes) = (llama().halves().0, llama().bytes());
        for len in (0..header.len()).step_by(3).chain((header.len()..bytes.len()).rev().step_by(997)) {
            assert_fails(load_bytes(&bytes[..len]), "cut short");
        }
    });
}

fn odd_value(rng: &mut Rng) -> Value {
    let odd = json!([
        0,
        1,
        2,
        3,
        7,
        16,
        33,
        257,
        65536,
        u32::MAX,
        -1,
        0.0,
        1e-30,
        0.5,
        1e30,
        -2.5,
        true,
        "",
        "yarn",
        [],
        [1, 2],
        null
    ]);
    rng.choice(odd.as_array().unwrap()).unwrap().clone()
}

/// Changes that keep a file well formed, and so reach past the parser.
fn mutate(rng: &mut Rng, mut gguf: Gguf, donor: &Gguf) -> Gguf {
    let (key, tensor) = (rng.usize(..gguf.metadata.len()), rng.usize(..gguf.tensors.len()));
    let prefix = gguf.metadata.last().unwrap().0.split('.').next().unwrap().to_owned();
    let (donated_key, donated) = rng.choice(&donor.metadata).unwrap().clone();
    match rng.u8(..7) {
        0 | 1 => return gguf.clone().with(json!({&gguf.metadata[key].0: odd_value(rng)})),
        2 => return gguf.with(json!({format!("{prefix}.{}", donated_key.split_once('.').unwrap().1): donated})),
        3 => return gguf.with(json!({donated_key: donated})),
        4 => gguf.tensors[tensor] = rng.choice(&donor.tensors).unwrap().clone(),
        5 => gguf.tensors[tensor].type_code = rng.choice([0, 1, 2, 3, 6, 7, 8, 12, 14, 20, 30, 39]).unwrap(),
        _ => gguf.tensors[tensor].shape.reverse(),
    }
    gguf
}

fn damaged(rng: &mut Rng, gguf: &Gguf) -> Vec<u8> {
    let (mut header, mut data) = gguf.halves();
    let bytes = if rng.u8(..8) == 0 { &mut data } else { &mut header };
    for _ in 0..rng.u8(1..4) {
        let place = rng.usize(..bytes.len() - 8);
        match rng.u8(..6) {
            0 => drop(bytes.remove(place)),
            1 => bytes[place..][..rng.usize(1..=8)].fill(0xff),
            2 => bytes[place] = rng.u8(..),
            _ => bytes[place] ^= 1 << rng.u8(..8),
        }
    }
    [header, data].concat()
}

fn load_and_run(bytes: &[u8]) -> Result<String> {
    load_bytes(bytes)?.complete("ab é</s>", &GenerateOptions::default().max_tokens(2))?.collect()
}

#[test]
fn mutants_are_refused_or_run() {
    capped(|| {
        let mut files = Vec::from_iter(architectures::models().iter().map(|(_, model)| model.gguf()));
        files.extend([Vocabulary::of_pieces().saying(&[]), formats::quantized("qwen2", |_| Some("q4_k")).0]);
        let count = std::env::var("TEGULA_MUTANTS").map_or(600, |count| count.parse().unwrap());
        let (mut ran, mut panicked) = (0, vec![]);
        for seed in 0..count {
            let rng = &mut Rng::with_seed(seed);
            let [file, donor] = [(); 2].map(|()| rng.choice(&files).unwrap());
            let bytes = if rng.bool() { damaged(rng, file) } else { mutate(rng, file.clone(), donor).bytes() };
            // After an abort, the last line is the culprit. The harness would hold back `eprintln`.
            std::io::Write::write_all(&mut std::io::stderr(), format!("seed {seed}\n").as_bytes()).unwrap();
            match catch_unwind(|| load_and_run(&bytes)) {
                Ok(outcome) => ran += u64::from(outcome.is_ok()),
                Err(_) => panicked.push(seed),
            }
        }
        assert!(panicked.is_empty(), "these seeds panicked: {panicked:?}");
        assert!(ran > count / 20, "only {ran} mutants ran, so little beyond the parser was tested");
    });
}
