mod architectures;
mod choice;
mod convert;
mod damage;
mod formats;
#[cfg(feature = "hub")]
mod hub;
#[allow(dead_code)]
#[path = "../models/tiny.rs"]
mod tiny;
mod tokens;
mod writer;

use tegula_core::Result;
use tegula_models::{Generator, LoadOptions, Source};

fn load(source: impl Into<Source>) -> Result<Generator> {
    Generator::load(source, &LoadOptions::default())
}

/// The logits after each token of a text that is longer than any of the models' windows.
fn logits(generator: &Generator) -> Vec<f32> {
    let tokens = Vec::from_iter(b"Tiles keep the rain out, row upon row.".map(u32::from));
    generator.logits(&tokens).unwrap().to_vec().unwrap()
}

#[track_caller]
fn assert_close(what: &str, ours: &Generator, theirs: &Generator, tolerance: f32) {
    let (ours, theirs) = (logits(ours), logits(theirs));
    assert_eq!(ours.len(), theirs.len());
    let difference: f32 = ours.iter().zip(&theirs).map(|(a, b)| (a - b).powi(2)).sum();
    let error = (difference / theirs.iter().map(|b| b * b).sum::<f32>()).sqrt();
    println!("{what}: relative error {error:.1e}");
    assert!(error <= tolerance, "{what}: relative error {error}");
}

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(outcome: Result<T>, message: &str) {
    let error = outcome.unwrap_err().to_string();
    assert!(error.contains(message), "{error}");
}
