use tegula_core::Result;
use tegula_runtime::{CompileOptions, Device, Precision, default_device};

/// How to load a model.
#[derive(Clone, Debug, Default)]
pub struct LoadOptions {
    device: Option<Device>,
    threads: usize,
    pub(crate) precision: Precision,
    pub(crate) quantization: Option<Quantization>,
    pub(crate) cache_size: Option<usize>,
    pub(crate) full_cache: bool,
}

/// A quantized format for the weights of linear layers: blocks of 32 that share a 16-bit scale.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Quantization {
    /// 8.5 bits a weight.
    Int8,
    /// 4.5 bits a weight, and 8.5 in a language model's output layer.
    Int4,
}

impl LoadOptions {
    /// Where the model runs. By default, on the default device.
    #[must_use]
    pub fn device(self, device: Device) -> Self {
        Self { device: Some(device), ..self }
    }

    /// The threads that a run may use on the CPU. 0, the default, takes the process's setting.
    #[must_use]
    pub fn threads(self, threads: usize) -> Self {
        Self { threads, ..self }
    }

    /// Lets a GPU compute the model's `f32` parts less precisely, and so faster.
    #[must_use]
    pub fn precision(self, precision: Precision) -> Self {
        Self { precision, ..self }
    }

    /// Quantizes safetensors weights as they are loaded.
    #[must_use]
    pub fn quantize(self, quantization: Quantization) -> Self {
        Self { quantization: Some(quantization), ..self }
    }

    /// Limits a language model's KV cache to this many bytes, all of which may then keep prefixes. By default it grows as
    /// far as the memory limit allows.
    #[must_use]
    pub fn cache_size(self, bytes: usize) -> Self {
        Self { cache_size: Some(bytes), ..self }
    }

    /// Keeps a language model's KV cache in `f32`. By default it is `f16`, unless the weights are `f32`.
    #[must_use]
    pub fn full_cache(self, full_cache: bool) -> Self {
        Self { full_cache, ..self }
    }

    pub(crate) fn chosen_device(&self) -> Result<Device> {
        self.device.map_or_else(default_device, Ok)
    }

    pub(crate) fn for_graph(&self) -> Result<CompileOptions> {
        Ok(CompileOptions::new(self.chosen_device()?).threads(self.threads).precision(self.precision))
    }

    pub(crate) fn for_onnx(&self) -> Result<tegula_onnx::LoadOptions> {
        Ok(tegula_onnx::LoadOptions::default()
            .device(self.chosen_device()?)
            .threads(self.threads)
            .precision(self.precision))
    }
}
