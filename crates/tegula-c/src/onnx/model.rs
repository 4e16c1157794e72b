//! Loading and running.

use std::ffi::c_void;
use std::ptr;

use tegula::bindings::error;
use tegula::onnx::{Model, Value};
use tegula::{Result, RunOptions};

use super::info::{Description, TegulaOnnxModelInfo};
use super::options::{TegulaOnnxLoadOptions, TegulaOnnxNamedValue, read_load_options};
use super::value::{TegulaOnnxValue, value_of};
use crate::boundary::{CText, attempt, free, give, required, slice, slice_mut};
use crate::error::TegulaError;
use crate::run_options::{TegulaRunOptions, read_run_options};

/// An ONNX model, compiled and ready to run at any size, from any number of threads.
pub struct TegulaOnnxModel {
    model: Model,
    description: Description,
}

impl From<Model> for TegulaOnnxModel {
    fn from(model: Model) -> Self {
        Self { description: Description::new(&model), model }
    }
}

/// Loads a model, with any external data beside it.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_onnx_model_load(
    path: CText,
    options: Option<&TegulaOnnxLoadOptions>,
    out: Option<&mut *mut TegulaOnnxModel>,
) -> Option<Box<TegulaError>> {
    give(out, || Ok(Model::load(path.path("path")?, &read_load_options(options)?)?.into()))
}

/// Loads a model from the contents of its file, which it copies.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tegula_onnx_model_from_bytes(
    data: *const c_void,
    size: usize,
    options: Option<&TegulaOnnxLoadOptions>,
    out: Option<&mut *mut TegulaOnnxModel>,
) -> Option<Box<TegulaError>> {
    give(out, || {
        // SAFETY: as the header asks of the caller.
        let bytes = unsafe { slice(data.cast::<u8>(), size, "data") }?;
        tegula::make_room(size)?;
        Ok(Model::from_bytes(bytes.to_vec(), &read_load_options(options)?)?.into())
    })
}

/// The model's inputs, outputs and metadata, which last as long as it does. It is null only if `model` is.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_onnx_model_info(model: Option<&TegulaOnnxModel>) -> Option<&TegulaOnnxModelInfo> {
    Some(&model?.description.info)
}

/// Runs the model on one value for each of its inputs, and writes a new value for each of its outputs.
///
/// A GPU's outputs come back to the CPU, unless an input is on a GPU.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tegula_onnx_model_run(
    model: Option<&TegulaOnnxModel>,
    inputs: *const Option<&TegulaOnnxValue>,
    input_count: usize,
    options: Option<&TegulaRunOptions>,
    outputs: *mut *mut TegulaOnnxValue,
    output_count: usize,
) -> Option<Box<TegulaError>> {
    attempt(|| {
        // SAFETY: as the header asks of the caller.
        run(model, options, unsafe { slice_mut(outputs, output_count, "outputs") }?, |model, options| {
            // SAFETY: likewise.
            let inputs = unsafe { slice(inputs, input_count, "inputs") }?.iter().map(|&input| value_of(input).cloned());
            model.run_with(&inputs.collect::<Result<Vec<_>>>()?, options)
        })
    })
}

/// As `tegula_onnx_model_run`, with inputs by name. An optional input may be left out, and a default overridden.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tegula_onnx_model_run_named(
    model: Option<&TegulaOnnxModel>,
    inputs: *const TegulaOnnxNamedValue,
    input_count: usize,
    options: Option<&TegulaRunOptions>,
    outputs: *mut *mut TegulaOnnxValue,
    output_count: usize,
) -> Option<Box<TegulaError>> {
    attempt(|| {
        // SAFETY: as the header asks of the caller.
        run(model, options, unsafe { slice_mut(outputs, output_count, "outputs") }?, |model, options| {
            // SAFETY: likewise.
            let inputs = unsafe { slice(inputs, input_count, "inputs") }?.iter();
            let inputs = inputs.map(|input| Ok((input.name.read("name")?, value_of(input.value)?.clone())));
            model.run_named(&inputs.collect::<Result<Vec<_>>>()?, options)
        })
    })
}

fn run(
    model: Option<&TegulaOnnxModel>,
    options: Option<&TegulaRunOptions>,
    outputs: &mut [*mut TegulaOnnxValue],
    compute: impl FnOnce(&Model, &RunOptions) -> Result<Vec<Value>>,
) -> Result<()> {
    outputs.fill(ptr::null_mut());
    let model = &required(model, "model")?.model;
    if outputs.len() != model.outputs().len() {
        return Err(error!(InvalidArgument, "the model has {} outputs, not {}", model.outputs().len(), outputs.len()));
    }
    for (out, value) in outputs.iter_mut().zip(compute(model, &read_run_options(options))?) {
        *out = Box::into_raw(Box::new(TegulaOnnxValue(value)));
    }
    Ok(())
}

#[unsafe(no_mangle)]
pub extern "C" fn tegula_onnx_model_free(model: Option<Box<TegulaOnnxModel>>) {
    free(model);
}
