//! Uses the `ort` crate on the models in a folder, and prints a line of JSON for each trial: its name and its result.
//! `ORT_DYLIB_PATH` names the library.

mod bindings;
mod describe;
mod runs;
mod sessions;
mod values;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use ort::Result;
use ort::environment::{Environment, GlobalThreadPoolOptions};
use ort::session::Session;
use ort::session::builder::SessionBuilder;
use ort::value::Tensor;
use serde_json::{Value as Json, json};

type Trial = (&'static str, fn(&Models) -> Result<Json>);

struct Models {
    environment: Environment,
    folder: PathBuf,
}

impl Models {
    fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name).with_extension("onnx")
    }

    fn builder(&self) -> Result<SessionBuilder> {
        Session::builder(&self.environment)
    }

    fn open(&self, name: &str) -> Result<Session> {
        self.builder()?.commit_from_file(self.path(name))
    }
}

/// An input for the model `perceptron`.
fn rows(count: usize) -> Result<Tensor<f32>> {
    Tensor::from_array(([count, 4], (0..count * 4).map(|i| (i as f32).sin()).collect::<Vec<_>>()))
}

fn main() -> Result<ExitCode> {
    let folder = std::env::args_os().nth(1).expect("the folder of models").into();
    let pool = GlobalThreadPoolOptions::default().with_intra_threads(2)?.with_spin_control(false)?;
    let environment = ort::init()
        .with_telemetry(false)
        .with_logger(Arc::new(|_, _, _, _, _| ()))
        .with_global_thread_pool(pool)
        .build()?;
    let models = Models { environment, folder };

    let mut code = ExitCode::SUCCESS;
    for (name, trial) in [sessions::TRIALS, values::TRIALS, runs::TRIALS, bindings::TRIALS].concat() {
        match catch_unwind(AssertUnwindSafe(|| trial(&models).expect(name))) {
            Ok(result) => println!("{}", json!([name, result])),
            Err(_) => code = ExitCode::FAILURE,
        }
    }
    Ok(code)
}
