//! How to load a model.

use tegula::Result;
use tegula::onnx::LoadOptions;

use super::value::{TegulaOnnxValue, value_of};
use crate::boundary::{CText, slice};
use crate::device::TegulaDevice;
use crate::dtype::{TegulaPrecision, read_precision};
use crate::run_options::{TegulaRunOptions, read_run_options};

/// Fixes the size of the inputs' and outputs' free dimensions that have a name.
#[repr(C)]
pub struct TegulaOnnxDimension {
    name: CText,
    size: usize,
    /// Whether `name` is a denotation, such as `DATA_BATCH`.
    is_denotation: bool,
}

/// A value with its name.
#[repr(C)]
pub struct TegulaOnnxNamedValue<'a> {
    pub name: CText,
    pub value: Option<&'a TegulaOnnxValue>,
}

/// How to load an ONNX model.
#[repr(C)]
pub struct TegulaOnnxLoadOptions<'a> {
    device: TegulaDevice,
    /// The threads that a run may use on the CPU. 0 takes the setting of the process.
    threads: usize,
    precision: TegulaPrecision,
    /// Lets the CPU run the operators that the model's GPU lacks.
    cpu_fallback: bool,
    /// Where the model's external data lies. The default is beside its file; a model loaded from bytes has none.
    data_folder: CText,
    /// Makes the model's random values repeatable, by seeding the nodes that have no seed of their own.
    seed: Option<&'a u64>,
    dimensions: *const TegulaOnnxDimension,
    dimension_count: usize,
    /// Values that take the place of the main graph's initializers of the same names.
    initializers: *const TegulaOnnxNamedValue<'a>,
    initializer_count: usize,
    /// Lets a timeout or a cancellation stop the load, which computes the model's constant parts.
    interrupted_by: Option<&'a TegulaRunOptions<'a>>,
}

pub fn read_load_options(given: Option<&TegulaOnnxLoadOptions>) -> Result<LoadOptions> {
    let Some(given) = given else { return Ok(LoadOptions::default()) };
    let mut options = LoadOptions::default()
        .device(given.device.read()?)
        .threads(given.threads)
        .precision(read_precision(given.precision)?)
        .cpu_fallback(given.cpu_fallback)
        .interrupted_by(read_run_options(given.interrupted_by));
    if !given.data_folder.is_null() {
        options = options.data_folder(given.data_folder.path("data_folder")?);
    }
    // SAFETY: only C makes the struct, and the header asks that its lists have these counts.
    let (dimensions, initializers) = unsafe {
        let dimensions = slice(given.dimensions, given.dimension_count, "dimensions")?;
        (dimensions, slice(given.initializers, given.initializer_count, "initializers")?)
    };
    for dimension in dimensions {
        let fix = if dimension.is_denotation { LoadOptions::denoted_dimension } else { LoadOptions::dimension };
        options = fix(options, dimension.name.read("name")?, dimension.size);
    }
    for initializer in initializers {
        options = options.initializer(initializer.name.read("name")?, value_of(initializer.value)?.clone());
    }
    Ok(given.seed.copied().into_iter().fold(options, LoadOptions::seed))
}
