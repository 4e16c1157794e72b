//! Drives the binary as a user does.

mod bench;
mod cache;
mod detect;
mod inspect;
mod models;
mod npy;
mod reading;
mod run;
mod shell;
#[cfg(unix)]
mod signals;
mod tasks;
mod text;
#[path = "../../../tegula-models/tests/models/tiny.rs"]
mod tiny;
#[path = "../../../tegula-models/tests/models/tiny_detectors.rs"]
mod tiny_detectors;
#[path = "../../../tegula-models/tests/models/tiny_text.rs"]
mod tiny_text;
#[path = "../../../tegula-models/tests/models/tiny_vit.rs"]
mod tiny_vit;
#[path = "../../../tegula-models/tests/models/tiny_whisper.rs"]
mod tiny_whisper;
mod transcribe;
mod vit;
