mod absence;
mod cache;
mod downloads;
#[cfg(unix)]
mod environment;
mod mock;
mod onnx;
mod requests;
mod token;

use tegula_hub::Repository;

fn read(repository: &Repository, file: &str) -> Vec<u8> {
    std::fs::read(repository.file(file).unwrap()).unwrap()
}

fn weights() -> Vec<u8> {
    (0..200_000_u32).map(|index| (index % 251) as u8).collect()
}

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(outcome: tegula_core::Result<T>, message: &str) {
    let error = outcome.unwrap_err().to_string();
    assert!(error.contains(message), "{error}");
}
