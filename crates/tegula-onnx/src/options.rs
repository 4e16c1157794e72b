use std::path::PathBuf;
use std::sync::Arc;

use tegula_core::{Error, Result, bail, error};
use tegula_runtime::{Device, Precision, RunOptions, SharedBytes, Tensor};

use crate::graph::canonical_domain;
use crate::overrides::Overrides;
use crate::{Attributes, Value};

/// How to load a [`Model`](crate::Model).
#[derive(Clone, Default)]
#[must_use]
pub struct LoadOptions {
    pub(crate) device: Option<Device>,
    pub(crate) threads: usize,
    pub(crate) precision: Precision,
    pub(crate) interruption: RunOptions,
    pub(crate) data_folder: Option<PathBuf>,
    pub(crate) data_files: Vec<(PathBuf, SharedBytes)>,
    pub(crate) custom_ops: Vec<Arc<CustomOpMaker>>,
    pub(crate) cpu_fallback: bool,
    pub(crate) overrides: Overrides,
}

impl LoadOptions {
    /// The device that the model runs on, if not the default device.
    pub fn device(self, device: Device) -> Self {
        Self { device: Some(device), ..self }
    }

    /// Lets the CPU run the operators that this model's GPU lacks, whatever the setting of the process.
    pub fn cpu_fallback(self, cpu_fallback: bool) -> Self {
        Self { cpu_fallback, ..self }
    }

    /// How many threads a run may use on the CPU. 0, the default, takes the setting of the process.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads, ..self }
    }

    /// Lets the device compute the model's `f32` parts less precisely, and so faster.
    pub fn precision(self, precision: Precision) -> Self {
        Self { precision, ..self }
    }

    /// Lets the deadline or the cancellation in `options` stop the load, which computes the model's constant parts.
    pub fn interrupted_by(self, options: RunOptions) -> Self {
        Self { interruption: options, ..self }
    }

    /// Where the model's external data lies. The default is beside its file; a model loaded from bytes has none.
    pub fn data_folder(self, folder: impl Into<PathBuf>) -> Self {
        Self { data_folder: Some(folder.into()), ..self }
    }

    /// The contents of the file of external data that the model knows by this name, which is then not opened.
    pub fn data_file(mut self, name: impl Into<PathBuf>, contents: Vec<u8>) -> Self {
        self.data_files.push((name.into(), SharedBytes::owned_by(contents)));
        self
    }

    /// Fixes the size of the inputs' and outputs' free dimensions that have this name.
    pub fn dimension(mut self, name: &str, size: usize) -> Self {
        self.overrides.sizes_by_name.insert(name.to_owned(), size);
        self
    }

    /// As [`LoadOptions::dimension`], for those with a denotation such as `DATA_BATCH`.
    pub fn denoted_dimension(mut self, denotation: &str, size: usize) -> Self {
        self.overrides.sizes_by_denotation.insert(denotation.to_ascii_lowercase(), size);
        self
    }

    /// Takes the place of the main graph's initializer of this name, if it has one, whose data is then never read.
    pub fn initializer(mut self, name: &str, value: Value) -> Self {
        self.overrides.initializers.insert(name.to_owned(), value);
        self
    }

    /// As [`LoadOptions::initializer`], but the load fails if the main graph has none of this name.
    pub fn required_initializer(mut self, name: &str, value: Value) -> Self {
        self.overrides.required.insert(name.to_owned());
        self.initializer(name, value)
    }

    /// Makes the model's random values repeatable, by seeding the nodes that have no seed of their own.
    pub fn seed(mut self, seed: u64) -> Self {
        self.overrides.seed = Some(seed);
        self
    }

    /// Supplies an operator, or replaces a built-in one. On every run, `function` gets a node's inputs and
    /// attributes, and gives its outputs. The default domain is `""`.
    pub fn custom_op(
        self,
        domain: &str,
        name: &str,
        function: impl Fn(&[Tensor], &Attributes) -> CustomOpResult + Send + Sync + 'static,
    ) -> Self {
        let function = Arc::new(function);
        self.prepared_custom_op(domain, name, move |attributes| {
            let (function, attributes) = (Arc::clone(&function), attributes.clone());
            Ok(move |inputs: &[Tensor]| function(inputs, &attributes))
        })
    }

    /// As [`custom_op`](Self::custom_op), in two steps. As the model loads, `prepare` gets the attributes of each such
    /// node, and gives the function that runs it.
    pub fn prepared_custom_op<F: Fn(&[Tensor]) -> CustomOpResult + Send + Sync + 'static>(
        mut self,
        domain: &str,
        name: &str,
        prepare: impl Fn(&Attributes) -> Result<F> + Send + Sync + 'static,
    ) -> Self {
        let (domain, name) = (canonical_domain(domain).to_owned(), name.to_owned());
        let prepare = Box::new(move |attributes: &Attributes| Ok(Box::new(prepare(attributes)?) as _));
        self.custom_ops.push(Arc::new(CustomOpMaker { domain, name, prepare }));
        self
    }
}

/// The outputs of a [custom operator](LoadOptions::custom_op), or an error of any type.
pub type CustomOpResult = Result<Vec<Tensor>, Box<dyn std::error::Error + Send + Sync>>;

type CustomFunction = Box<dyn Fn(&[Tensor]) -> CustomOpResult + Send + Sync>;
type Prepare = Box<dyn Fn(&Attributes) -> Result<CustomFunction> + Send + Sync>;

pub struct CustomOpMaker {
    pub domain: String,
    pub name: String,
    prepare: Prepare,
}

/// A custom operator, prepared for one node.
pub struct CustomOp {
    pub maker: Arc<CustomOpMaker>,
    function: CustomFunction,
}

impl CustomOp {
    pub fn new(maker: &Arc<CustomOpMaker>, attributes: &Attributes) -> Result<CustomOp> {
        Ok(CustomOp { maker: Arc::clone(maker), function: (maker.prepare)(attributes)? })
    }

    pub fn apply(&self, mut inputs: Vec<Option<Value>>) -> Result<Vec<Value>> {
        while inputs.pop_if(|input| input.is_none()).is_some() {}
        let tensors = inputs.iter().map(|input| match input {
            Some(value) => value.tensor().cloned(),
            None => bail!(Unsupported, "a custom operator may only leave out its last inputs"),
        });
        let outputs = (self.function)(&tensors.collect::<Result<Vec<_>>>()?).map_err(|cause| {
            cause.downcast::<Error>().map_or_else(|other| error!(InvalidArgument, "{other}"), |ours| *ours)
        })?;
        Ok(outputs.into_iter().map(Value::Tensor).collect())
    }
}
