//! `OrtIoBinding`: inputs and outputs that stay bound from run to run.

use std::ffi::c_char;
use std::sync::Arc;

use ort_sys::OrtValue;
use parking_lot::Mutex;
use tegula::Device;
use tegula::bindings::check_device;

use crate::ffi::{Allocated, Allocator, Out};
use crate::memory::MemoryInfo;
use crate::run::{Few, named_views};
use crate::run_options::RunOptions;
use crate::session::Session;
use crate::status::{Result, ensure};
use crate::value::Value;

pub struct Binding {
    session: Arc<Session>,
    inputs: Vec<(String, Arc<Value>)>,
    /// A run fills these in through a `const` handle.
    outputs: Mutex<Vec<(String, BoundOutput)>>,
}

struct BoundOutput {
    /// The caller's value, or the result of the last run.
    value: Arc<Value>,
    is_given: bool,
    device: Device,
}

/// A name that is bound again keeps its place.
fn bind<T>(bound: &mut Vec<(String, T)>, name: &str, value: T) {
    match bound.iter_mut().find(|(known, _)| known == name) {
        Some((_, old)) => *old = value,
        None => bound.push((name.to_owned(), value)),
    }
}

impl Binding {
    pub fn new(session: Arc<Session>) -> Self {
        Self { session, inputs: vec![], outputs: Mutex::default() }
    }

    pub fn bind_input(&mut self, name: &str, value: Arc<Value>) -> Result<()> {
        let model = &self.session.model;
        let is_known = model.inputs().iter().chain(model.overridable_inputs()).any(|input| input.name == name);
        ensure!(is_known, "the model has no input {name:?}");
        bind(&mut self.inputs, name, value);
        Ok(())
    }

    pub fn bind_output(&mut self, name: &str, value: Arc<Value>) {
        let output = BoundOutput { is_given: value.header().is_ok(), device: value.device(), value };
        bind(self.outputs.get_mut(), name, output);
    }

    pub fn bind_output_to_device(&mut self, name: &str, info: &MemoryInfo) -> Result<()> {
        let device = info.device()?;
        check_device(device)?;
        bind(self.outputs.get_mut(), name, BoundOutput { value: Arc::new(Value::absent()), is_given: false, device });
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
        let names = String::from_iter(outputs.iter().map(|(name, _)| &**name));
        let names = allocator.array(names.bytes().map(|byte| byte as c_char))?;
        lengths_out.set(allocator.array(outputs.iter().map(|(name, _)| name.len()))?)?;
        names_out.set(names).map(|()| outputs.len())
    }

    pub fn output_values(&self, allocator: Allocator, out: Out<Allocated<*mut OrtValue>>) -> Result<usize> {
        let outputs = self.outputs.lock();
        out.set(allocator.array(outputs.iter().map(|(_, output)| output.value.clone()))?).map(|()| outputs.len())
    }
}

pub fn run(session: &Session, options: Option<&RunOptions>, binding: &Binding) -> Result<()> {
    let inputs = named_views(binding.inputs.iter().map(|(name, value)| (&**name, &**value)))?;
    let mut outputs = binding.outputs.lock();
    let names = Few::from_iter(outputs.iter().map(|(name, _)| &**name));
    let results = session.run(&inputs, &names, options.into(), |index| outputs[index].1.device)?;
    drop(names);
    for ((name, output), result) in outputs.iter().zip(&results).filter(|((_, output), _)| output.is_given) {
        output.value.check_takes(result, name)?;
    }
    for ((_, output), result) in outputs.iter_mut().zip(results) {
        // As in ONNX Runtime, the last run's result is written again, so that its address stays good.
        match output.value.header().is_ok() && output.value.takes(&result) {
            true => output.value.assign(&result)?,
            false => output.value = result,
        }
    }
    Ok(())
}
