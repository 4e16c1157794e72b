//! `Run`, and the part that `RunAsync` and `RunWithBinding` share with it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use smallvec::SmallVec;
use tegula::bindings::with_threads;
use tegula::{Device, Profile, onnx};

use crate::ffi::{Array, Len, OutputArray, Outputs};
use crate::profile::Profiler;
use crate::run_options::{RunOptions, RunSettings};
use crate::session::Session;
use crate::status::{Result, ensure, status};
use crate::value::Value;
use crate::value::tensors::write_all;

/// A list of inputs or outputs. Most models have so few that it needs no allocation.
pub type Few<T> = SmallVec<[T; 4]>;

pub type Inputs<'a> = [(&'a str, onnx::Value)];

/// The outputs that a run was asked for, and the position of each among the model's.
pub struct Results {
    pub values: Vec<onnx::Value>,
    positions: Few<usize>,
}

#[expect(clippy::too_many_arguments, reason = "they are the header's")]
pub fn run(
    session: &Session,
    options: Option<&RunOptions>,
    input_names: Array<&str>,
    inputs: Array<&Value>,
    input_count: Len,
    output_names: Array<&str>,
    output_count: Len,
    outputs: OutputArray,
) -> Result<()> {
    let inputs = named_views(input_names.read(input_count)?.into_iter().zip(inputs.read(input_count)?))?;
    session.run_into(&inputs, &output_names.read(output_count)?, options.into(), &mut outputs.with_len(output_count)?)
}

/// The inputs as the runtime takes them.
#[inline]
pub fn named_views<'n, 'v>(inputs: impl Iterator<Item = (&'n str, &'v Value)>) -> Result<Few<(&'n str, onnx::Value)>> {
    let mut views = Few::with_capacity(inputs.size_hint().0);
    for (name, value) in inputs {
        views.push((name, value.view().map_err(|error| error.context(format_args!("input {name:?}")))?));
    }
    Ok(views)
}

impl Session {
    /// Nothing is written to `outputs` unless the run succeeds.
    pub fn run_into(
        &self,
        inputs: &Inputs,
        names: &[&str],
        settings: RunSettings,
        outputs: &mut Outputs,
    ) -> Result<()> {
        let mut results = self.run(inputs, names, settings)?;
        if write_all(&mut results.values, (0..names.len()).map(|index| outputs.given(index))) {
            return Ok(());
        }
        let results = self.hand_over(results, |_| Device::Cpu)?;
        for (index, result) in results.iter().enumerate() {
            outputs.given(index).map_or(Ok(()), |given| given.check_takes(result, names[index]))?;
        }
        for (index, result) in results.into_iter().enumerate() {
            match outputs.given(index) {
                Some(given) => given.assign(&result)?,
                None => outputs.set(index, result)?,
            }
        }
        Ok(())
    }

    pub fn run(&self, inputs: &Inputs, names: &[&str], settings: RunSettings) -> Result<Results> {
        ensure!(!names.is_empty(), "at least one output must be requested");
        let mut positions = Few::with_capacity(names.len());
        for (place, name) in names.iter().enumerate() {
            let is_in_place = self.model.outputs().get(place).is_some_and(|output| output.name == *name);
            positions.push(if is_in_place { place } else { self.output_position(name)? });
        }
        let mut wanted = self.compute(inputs, settings)?;
        if !positions.iter().copied().eq(0..wanted.len()) {
            // This drops the others, since an output's memory can be handed over only if nothing else refers to it.
            wanted = positions.iter().map(|&position| wanted[position].clone()).collect();
        }
        Ok(Results { values: wanted, positions })
    }

    /// Each result on the device that `place` gives for its index. They share memory with nothing, so they can be copied
    /// in any order to buffers that were inputs too.
    pub fn hand_over(&self, results: Results, place: impl Fn(usize) -> Device) -> Result<Few<Arc<Value>>> {
        let Results { values, positions } = results;
        with_threads(self.threads, || {
            let mut results = Few::with_capacity(values.len());
            for (index, (value, position)) in values.into_iter().zip(positions).enumerate() {
                let declared = &self.model.outputs()[position].value_type;
                results.push(Arc::new(Value::from_output(value, declared, place(index))?));
            }
            Ok(results)
        })
    }

    fn output_position(&self, name: &str) -> Result<usize> {
        self.output_positions.get(name).copied().ok_or_else(|| {
            let names = Vec::from_iter(self.model.outputs().iter().map(|output| &output.name));
            status!(ORT_INVALID_ARGUMENT, "the model has no output {name:?}; it gives {names:?}")
        })
    }

    fn compute(&self, inputs: &Inputs, settings: RunSettings) -> Result<Vec<onnx::Value>> {
        let own_profiler = settings.profile_prefix.as_deref().map(Profiler::new);
        let profiler = self.profiler.as_ref().filter(|profiler| profiler.is_active());
        if profiler.is_none() && own_profiler.is_none() {
            return self.run_model(inputs, &settings.options);
        }
        let (profile, start) = (Profile::default(), Instant::now());
        let outputs = self.run_model(inputs, &settings.options.profile(&profile));
        let steps = profile.take();
        profiler.into_iter().chain(&own_profiler).for_each(|it| it.record("model_run", start, &steps, self.device));
        own_profiler.as_ref().map_or(Ok(None), Profiler::finish)?;
        outputs
    }

    fn run_model(&self, inputs: &Inputs, options: &tegula::RunOptions) -> Result<Vec<onnx::Value>> {
        let mut outputs = self.model.run_needed(inputs, options);
        if self.device != Device::Cpu {
            // Work that is still queued may read the caller's buffers, even if the run failed.
            let waited = tegula::synchronize(self.device);
            outputs = outputs.and_then(|outputs| waited.map(|()| outputs));
            self.report_cpu_fallbacks();
        }
        outputs.map_err(|error| match error.status() {
            tegula::Status::Interrupted => status!(ORT_FAIL, "the run was stopped, since its terminate flag is set"),
            _ => error.into(),
        })
    }

    /// Warns once of each op that the CPU has run in a GPU's place.
    fn report_cpu_fallbacks(&self) {
        static REPORTED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
        let new = tegula::cpu_fallbacks().into_iter().filter(|fallback| REPORTED.lock().insert(fallback.clone()));
        new.for_each(|fallback| self.logger.warn(&fallback));
    }
}
