//! `OrtIoBinding`: inputs and outputs that stay bound from run to run.

use std::ffi::c_char;
use std::sync::Arc;

use indexmap::IndexMap;
use ort_sys::OrtValue;
use parking_lot::Mutex;
use rustc_hash::FxBuildHasher;
use tegula::Device;
use tegula::bindings::check_device;

use crate::ffi::{Allocated, Allocator, Out};
use crate::memory::MemoryInfo;
use crate::run::{Few, named_views};
use crate::run_options::RunOptions;
use crate::session::Session;
use crate::status::{Result, ensure};
use crate::value::Value;
use crate::value::tensors::write_all;

/// A name that is bound again keeps its place.
type Bound<T> = IndexMap<String, T, FxBuildHasher>;

pub struct Binding {
    session: Arc<Session>,
    inputs: Bound<Arc<Value>>,
    /// A run fills these in through a `const` handle.
    outputs: Mutex<Bound<BoundOutput>>,
}

struct BoundOutput {
    /// The caller's value, or the result of the last run.
    value: Arc<Value>,
    is_given: bool,
    device: Device,
}

impl Binding {
    pub fn new(session: Arc<Session>) -> Self {
        Self { session, inputs: Bound::default(), outputs: Mutex::default() }
    }

    pub fn bind_input(&mut self, name: &str, value: Arc<Value>) -> Result<()> {
        ensure!(self.session.input_names.contains(name), "the model has no input {name:?}");
        self.inputs.insert(name.to_owned(), value);
        Ok(())
    }

    pub fn bind_output(&mut self, name: &str, value: Arc<Value>) {
        let output = BoundOutput { is_given: value.header().is_ok(), device: value.device(), value };
        self.outputs.get_mut().insert(name.to_owned(), output);
    }

    pub fn bind_output_to_device(&mut self, name: &str, info: &MemoryInfo) -> Result<()> {
        let device = info.device()?;
        check_device(device)?;
        let output = BoundOutput { value: Arc::new(Value::absent()), is_given: false, device };
        self.outputs.get_mut().insert(name.to_owned(), output);
        Ok(())
    }

    pub fn clear_inputs(&mut self) {
        self.inputs.clear();
    }

    pub fn clear_outputs(&mut self) {
        self.outputs.get_mut().clear();
    }

    /// The names end to end, and the length of each.
    pub fn output_names(
        &self,
        allocator: Allocator,
        names_out: Out<Allocated<c_char>>,
        lengths_out: Out<Allocated<usize>>,
    ) -> Result<usize> {
        let outputs = self.outputs.lock();
        let names = String::from_iter(outputs.keys().map(String::as_str));
        let names = allocator.array(names.bytes().map(|byte| byte as c_char))?;
        lengths_out.set(allocator.array(outputs.keys().map(String::len))?)?;
        names_out.set(names).map(|()| outputs.len())
    }

    pub fn output_values(&self, allocator: Allocator, out: Out<Allocated<*mut OrtValue>>) -> Result<usize> {
        let outputs = self.outputs.lock();
        out.set(allocator.array(outputs.values().map(|output| output.value.clone()))?).map(|()| outputs.len())
    }
}

pub fn run(session: &Session, options: Option<&RunOptions>, binding: &Binding) -> Result<()> {
    let inputs = named_views(binding.inputs.iter().map(|(name, value)| (&**name, &**value)))?;
    let mut outputs = binding.outputs.lock();
    let names = Few::from_iter(outputs.keys().map(String::as_str));
    let mut results = session.run(&inputs, &names, options.into())?;
    drop(names);
    if write_all(&mut results.values, outputs.values().map(|output| Some(&*output.value))) {
        return Ok(());
    }
    let results = session.hand_over(results, |index| outputs[index].device)?;
    for ((name, output), result) in outputs.iter().zip(&results).filter(|((_, output), _)| output.is_given) {
        output.value.check_takes(result, name)?;
    }
    for (output, result) in outputs.values_mut().zip(results) {
        // As in ONNX Runtime, the last run's result is written again, so that its address stays good.
        match output.value.header().is_ok() && output.value.takes(&result) {
            true => output.value.assign(&result)?,
            false => output.value = result,
        }
    }
    Ok(())
}
