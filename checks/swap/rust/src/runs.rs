//! The ways to run a session, and to stop it.

use std::thread;
use std::time::Duration;

use ort::logging::LogLevel;
use ort::memory::Allocator;
use ort::session::{OutputSelector, RunOptions};
use ort::value::Tensor;
use ort::{Result, inputs};
use serde_json::{Value as Json, json};

use crate::{Models, Trial, describe, rows};

pub const TRIALS: &[Trial] = &[
    ("batches of several sizes", batches),
    ("an input with a default", default_input),
    ("run options", options),
    ("an output of the caller's", preallocated),
    ("run_async", asynchronous),
    ("threads", threads),
    ("terminate", terminate),
    ("errors of running", errors),
];

fn batches(models: &Models) -> Result<Json> {
    let mut session = models.open("perceptron")?;
    [1, 5, 0, 2].into_iter().map(|count| describe::outputs(&session.run(inputs![rows(count)?])?)).collect()
}

fn default_input(models: &Models) -> Result<Json> {
    let mut session = models.open("perceptron")?;
    let temperature = Tensor::from_array(([1], vec![0.5f32]))?;
    let given = describe::outputs(&session.run(inputs!["temperature" => temperature, "x" => rows(1)?])?)?;
    Ok(json!([given, describe::outputs(&session.run(inputs!["x" => rows(1)?])?)?]))
}

fn options(models: &Models) -> Result<Json> {
    let mut options = RunOptions::new()?.with_tag("first")?;
    options.set_log_level(LogLevel::Error)?;
    options.set("an.entry.of.the.program", "1")?;
    let entries = [options.get("an.entry.of.the.program"), options.get("missing")];
    let settings = json!([entries, options.tag()?, format!("{:?}", options.log_level()?)]);
    let options = options.with_outputs(OutputSelector::no_default().with("hidden"));
    let outputs = describe::outputs(&models.open("perceptron")?.run_with_options(inputs![rows(2)?], &options)?)?;
    Ok(json!([settings, outputs]))
}

fn preallocated(models: &Models) -> Result<Json> {
    let mut session = models.open("perceptron")?;
    let output = Tensor::<f32>::new(&Allocator::default(), [2i64, 3])?;
    let options = RunOptions::new()?.with_outputs(OutputSelector::default().preallocate("probabilities", output));
    let fitting = describe::outputs(&session.run_with_options(inputs![rows(2)?], &options)?)?;
    let too_small = session.run_with_options(inputs![rows(3)?], &options).is_err();
    Ok(json!([fitting, too_small]))
}

fn asynchronous(models: &Models) -> Result<Json> {
    let (mut session, options) = (models.open("perceptron")?, RunOptions::new()?);
    let outputs = describe::outputs(&pollster::block_on(session.run_async(inputs![rows(3)?], &options)?)?)?;
    let refused = session.run_async(inputs!["y" => rows(3)?], &options).and_then(pollster::block_on);
    Ok(json!([outputs, describe::error(refused)]))
}

fn threads(models: &Models) -> Result<Json> {
    let work = |count| {
        let mut session = models.open("perceptron")?;
        (0..20).map(|_| describe::value(&session.run(inputs![rows(count)?])?[0])).collect::<Result<Json>>()
    };
    thread::scope(|scope| {
        let threads = [1, 2, 3, 4].map(|count| scope.spawn(move || work(count)));
        threads.into_iter().map(|thread| thread.join().expect("no panic")).collect()
    })
}

fn terminate(models: &Models) -> Result<Json> {
    let (mut session, options) = (models.open("endless")?, RunOptions::new()?);
    let mut run = |steps: i64| {
        let inputs = inputs![Tensor::from_array(((), vec![steps]))?, Tensor::from_array(([2], vec![0f32, 1.0]))?];
        describe::outputs(&session.run_with_options(inputs, &options)?)
    };
    let during = thread::scope(|scope| {
        scope.spawn(|| {
            thread::sleep(Duration::from_millis(100));
            options.terminate()
        });
        describe::error(run(i64::MAX))
    });
    let still = describe::error(run(3));
    options.unterminate()?;
    Ok(json!([during, still, run(3)?]))
}

fn errors(models: &Models) -> Result<Json> {
    let mut session = models.open("perceptron")?;
    let floats = |shape: &[usize]| Tensor::from_array((shape, vec![1f32; shape.iter().product()]));
    let no_such_output = RunOptions::new()?.with_outputs(OutputSelector::no_default().with("y"));
    Ok(json!({
        "input's name": describe::error(session.run(inputs!["y" => rows(1)?])),
        "output's name": describe::error(session.run_with_options(inputs![rows(1)?], &no_such_output)),
        "size": describe::error(session.run(inputs![floats(&[1, 3])?])),
        "rank": describe::error(session.run(inputs![floats(&[4])?])),
        "type": describe::error(session.run(inputs![Tensor::from_array(([1, 4], vec![1i32; 4]))?])),
        "index": describe::error(models.open("lookup")?.run(inputs![Tensor::from_array(([1], vec![3i64]))?])),
        "afterwards": describe::outputs(&session.run(inputs![rows(1)?])?)?,
    }))
}
