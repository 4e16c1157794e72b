//! Generating under the memory limit. That is the whole process's, so this is a program of its own.

#[allow(dead_code)]
#[path = "models/tiny.rs"]
mod tiny;

use serde_json::json;
use tegula_core::{Result, Status};
use tegula_models::{GenerateOptions, Generator, LoadOptions};
use tegula_runtime::{Device, set_memory_limit, spare_memory};
use tiny::Tiny;

fn generate(generator: &Generator, len: usize) -> Result<String> {
    generator.complete(&"a".repeat(len), &GenerateOptions::default().max_tokens(3).ignore_eos(true))?.collect()
}

#[test]
fn two_models_take_turns_in_room_for_one_cache() -> Result<()> {
    let tiny = Tiny::new("llama").with("config.json", json!({"max_position_embeddings": 4096}));
    let [free, first, second] = [(); 3].map(|()| Generator::load(tiny.path(), &LoadOptions::default()).unwrap());
    set_memory_limit(Device::Cpu, Some(1 << 30))?;
    let before = spare_memory(Device::Cpu)?;
    let expected = generate(&free, 1000)?;
    let cache_bytes = before - spare_memory(Device::Cpu)?;
    drop(free);

    // What the cache leaves is too little for a whole step.
    set_memory_limit(Device::Cpu, Some((1 << 30) - spare_memory(Device::Cpu)? + cache_bytes * 3 / 2))?;
    assert_eq!(generate(&first, 1000)?, expected);
    assert_eq!(generate(&second, 1000)?, expected);
    assert_eq!(first.usage().pages, 0);
    assert_eq!(generate(&second, 3000).unwrap_err().status(), Status::OutOfMemory);
    assert_eq!(generate(&second, 1000)?, expected);
    Ok(())
}
