//! Making sessions, and asking them about their models.

use std::fs;

use ort::device::Device;
use ort::logging::LogLevel;
use ort::memory::DeviceType;
use ort::session::Session;
use ort::session::builder::{AutoDevicePolicy, GraphOptimizationLevel, PrepackedWeights};
use ort::value::{Outlet, Tensor};
use ort::{Result, ep, inputs};
use serde_json::{Value as Json, json};

use crate::{Models, Trial, describe, rows};

pub const TRIALS: &[Trial] = &[
    ("metadata", metadata),
    ("inputs and outputs", signatures),
    ("builder options", options),
    ("fixed sizes", fixed_sizes),
    ("from bytes", from_bytes),
    ("external weights", external_weights),
    ("replaced weights", replaced_weights),
    ("devices", devices),
    ("errors of loading", errors),
];

fn classify(mut session: Session) -> Result<Json> {
    describe::outputs(&session.run(inputs![rows(2)?])?)
}

fn read(models: &Models, file: &str) -> Vec<u8> {
    fs::read(models.folder.join(file)).expect(file)
}

fn signature(session: &Session) -> Json {
    let list = |all: &[Outlet]| all.iter().map(|it| format!("{}: {}", it.name(), it.dtype())).collect::<Json>();
    let defaults = session.overridable_initializers();
    let defaults: Json = defaults.iter().map(|it| format!("{}: {}", it.name(), it.dtype())).collect();
    json!([list(session.inputs()), list(session.outputs()), defaults])
}

fn metadata(models: &Models) -> Result<Json> {
    assert!(!ort::info().is_empty());
    let of = |name| {
        let session = models.open(name)?;
        let it = session.metadata()?;
        let mut keys = it.custom_keys()?;
        keys.sort();
        let custom: Json = keys.iter().map(|key| json!([key, it.custom(key)])).collect();
        let texts = [it.name(), it.producer(), it.domain(), it.description(), it.graph_description()];
        Ok(json!([texts, it.version(), custom, it.custom("missing")]))
    };
    ["perceptron", "echo"].into_iter().map(of).collect()
}

fn signatures(models: &Models) -> Result<Json> {
    let names = ["perceptron", "types", "scalar", "strings", "sequences", "classifier", "dictionary"];
    names.into_iter().map(|name| Ok(signature(&models.open(name)?))).collect()
}

fn options(models: &Models) -> Result<Json> {
    let builder = models
        .builder()?
        .with_execution_providers([ep::CPU::default().with_arena_allocator(true).build().error_on_failure()])?
        .with_independent_thread_pool()?
        .with_intra_threads(2)?
        .with_inter_threads(1)?
        .with_parallel_execution(true)?
        .with_intra_op_spinning(false)?
        .with_optimization_level(GraphOptimizationLevel::Level3)?
        .with_memory_pattern(false)?
        .with_deterministic_compute(true)?
        .with_prepacked_weights(&PrepackedWeights::new())?
        .with_auto_device(AutoDevicePolicy::PreferCPU)?
        .with_log_id("check")?
        .with_log_level(LogLevel::Error)?
        .with_log_verbosity(0)?
        .with_config_entry("an.entry.of.the.program", "1")?;
    classify(builder.clone().commit_from_file(models.path("perceptron"))?)
}

fn fixed_sizes(models: &Models) -> Result<Json> {
    let mut builder = models.builder()?.with_dimension_override("batch", 2)?;
    let mut session = builder.commit_from_file(models.path("perceptron"))?;
    let another_size = describe::error(session.run(inputs![rows(3)?]));
    Ok(json!([signature(&session), another_size, classify(session)?]))
}

fn from_bytes(models: &Models) -> Result<Json> {
    let mut bytes = read(models, "perceptron.onnx");
    let borrowing = describe::outputs(&models.builder()?.commit_from_memory_directly(&bytes)?.run(inputs![rows(1)?])?)?;
    let session = models.builder()?.commit_from_memory(&bytes)?;
    bytes.fill(0);
    Ok(json!([borrowing, classify(session)?]))
}

fn external_weights(models: &Models) -> Result<Json> {
    let weights = read(models, "external.data").into();
    let mut builder = models.builder()?.with_external_initializer_file_in_memory("external.data", weights)?;
    let in_memory = builder.commit_from_memory(&read(models, "external.onnx"))?;
    Ok(json!([classify(models.open("external")?)?, classify(in_memory)?]))
}

fn replaced_weights(models: &Models) -> Result<Json> {
    let bias = || Tensor::from_array(([64], vec![0.25f32; 64])).map(Tensor::into_dyn);
    let shared = models.builder()?.with_initializer("b1", bias()?)?.commit_from_file(models.path("perceptron"))?;
    let external =
        models.builder()?.with_external_initializer("b1", bias()?)?.commit_from_file(models.path("external"))?;
    Ok(json!([classify(shared)?, classify(external)?]))
}

fn devices(models: &Models) -> Result<Json> {
    let is_cpu = |device: &Device| device.hardware_device().ty() == DeviceType::CPU;
    let cpu = models.environment.devices().find(is_cpu).expect("a device for the CPU");
    let provider = cpu.ep()?;
    let session = models.builder()?.with_devices([cpu], None)?.commit_from_file(models.path("perceptron"))?;
    Ok(json!([provider, classify(session)?]))
}

fn errors(models: &Models) -> Result<Json> {
    let bytes = read(models, "perceptron.onnx");
    Ok(json!({
        "not a model": describe::error(models.builder()?.commit_from_memory(b"roof tiles")),
        "cut short": describe::error(models.builder()?.commit_from_memory(&bytes[..bytes.len() / 2])),
    }))
}
