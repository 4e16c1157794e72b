//! I/O binding.

use ort::Result;
use ort::memory::{Allocator, MemoryInfo};
use ort::value::Tensor;
use serde_json::{Value as Json, json};

use crate::{Models, Trial, describe, rows};

pub const TRIALS: &[Trial] = &[("bound tensors", bound_tensors), ("outputs bound to a device", to_device)];

fn bound_tensors(models: &Models) -> Result<Json> {
    let mut session = models.open("perceptron")?;
    let mut binding = session.create_binding()?;
    let mut x = rows(2)?;
    binding.bind_output("probabilities", Tensor::<f32>::new(&Allocator::default(), [2i64, 3])?)?;
    let mut results = Vec::new();
    for first in [1.0, -2.0] {
        binding.clear_inputs();
        x[[0, 0]] = first;
        binding.bind_input("x", &x)?;
        binding.synchronize()?;
        results.push(describe::outputs(&session.run_binding(&binding)?)?);
    }
    Ok(json!(results))
}

/// An output that is kept must not change when the binding runs again.
fn to_device(models: &Models) -> Result<Json> {
    let mut session = models.open("perceptron")?;
    let mut binding = session.create_binding()?;
    let mut kept = Vec::new();
    for count in [1, 3] {
        binding.bind_input("x", &rows(count)?)?;
        binding.bind_output_to_device("hidden", &MemoryInfo::default())?;
        binding.bind_output_to_device("probabilities", &MemoryInfo::default())?;
        kept.extend(session.run_binding(&binding)?.into_iter().map(|(_, output)| output));
    }
    kept.iter().map(describe::value).collect()
}
