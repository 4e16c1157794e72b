//! Safetensors weights by name, and the layers that are made of them.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use safetensors::tensor::TensorInfo;
use safetensors::{Dtype, SafeTensors};
use tegula_core::{DType, Result, bail, error};
use tegula_runtime::ops::{self, Window};
use tegula_runtime::{SharedBytes, Tensor, set_trace_label};

use crate::Quantization;

/// A safetensors file starts with the length of its header.
const LENGTH_BYTES: usize = 8;
/// The weights that share a scale.
const BLOCK: usize = 32;

/// The weights whose names start with some prefix, as one module of a PyTorch model holds them.
#[derive(Clone)]
pub struct Weights {
    stored: Rc<BTreeMap<String, Stored>>,
    prefix: String,
    quantization: Option<Quantization>,
}

struct Stored {
    file: SharedBytes,
    data_start: usize,
    info: TensorInfo,
}

impl Weights {
    /// Maps the files. Nothing is read but their headers.
    pub fn map(paths: &[PathBuf], quantization: Option<Quantization>) -> Result<Weights> {
        let mut stored = BTreeMap::new();
        for path in paths {
            let file = SharedBytes::map(path)?;
            let (header_len, header) =
                SafeTensors::read_metadata(file.as_ref()).map_err(|cause| damaged(path, file.as_ref(), cause))?;
            let entry = |info: &TensorInfo| Stored {
                file: file.clone(),
                data_start: LENGTH_BYTES + header_len,
                info: info.clone(),
            };
            stored.extend(header.tensors().into_iter().map(|(name, info)| (name, entry(info))));
        }
        Ok(Weights { stored: Rc::new(stored), prefix: String::new(), quantization })
    }

    /// The weights of a submodule.
    pub fn at(&self, name: impl Display) -> Weights {
        Weights { prefix: format!("{}{name}.", self.prefix), ..self.clone() }
    }

    /// The submodule if there is one. A network is saved under its name if it has a head, and bare if not.
    pub fn base(&self, name: &str) -> Weights {
        Some(self.at(name)).filter(Weights::exists).unwrap_or_else(|| self.clone())
    }

    pub fn exists(&self) -> bool {
        self.stored.range(self.prefix.clone()..).next().is_some_and(|(name, _)| name.starts_with(&self.prefix))
    }

    /// The same weights, quantised to no fewer than 8 bits.
    pub fn precise(&self) -> Weights {
        Weights { quantization: self.quantization.map(|_| Quantization::Int8), ..self.clone() }
    }

    /// A tensor in its stored type, borrowed from the file. What is traced next carries this module's name.
    pub fn stored(&self, name: &str) -> Result<Tensor> {
        let name = format!("{}{name}", self.prefix);
        let Some(Stored { file, data_start, info }) = self.stored.get(&name) else {
            bail!(InvalidData, "the weights have no {name}")
        };
        let dtype = match info.dtype {
            Dtype::F32 => DType::F32,
            Dtype::F16 => DType::F16,
            Dtype::BF16 => DType::BF16,
            other => bail!(Unsupported, "the weight {name} is {other}, and only F32, F16 and BF16 are supported"),
        };
        set_trace_label(Some(self.prefix.trim_end_matches('.').into()));
        let (start, end) = info.data_offsets;
        Tensor::from_shared_bytes(file, data_start + start..data_start + end, dtype, &info.shape)
    }

    pub fn float(&self, name: &str) -> Result<Tensor> {
        self.stored(name)?.cast(DType::F32)
    }

    fn has(&self, name: &str) -> bool {
        self.stored.contains_key(&format!("{}{name}", self.prefix))
    }

    pub fn bias(&self) -> Result<Option<Tensor>> {
        self.has("bias").then(|| self.float("bias")).transpose()
    }

    /// Puts the module's name on an error, which means that its weights do not fit the settings.
    fn named(&self, result: Result<Tensor>) -> Result<Tensor> {
        result.map_err(|error| error.context(self.prefix.trim_end_matches('.')))
    }

    pub fn embedding(&self, indices: &Tensor) -> Result<Tensor> {
        self.named(ops::embedding(indices, &self.stored("weight")?))?.cast(DType::F32)
    }

    pub fn linear(&self, x: &Tensor) -> Result<Tensor> {
        self.project(x, &self.stored("weight")?)
    }

    /// A linear layer whose weight is stored as `[in, out]`.
    pub fn transposed_linear(&self, x: &Tensor) -> Result<Tensor> {
        self.project(x, &self.stored("weight")?.transpose(0, 1)?)
    }

    fn project(&self, x: &Tensor, weight: &Tensor) -> Result<Tensor> {
        let bias = self.bias()?;
        let quantized = |bits| ops::linear_quantized(x, &ops::quantize_blocks(weight, bits, BLOCK)?, bias.as_ref());
        self.named(match self.quantization {
            None => ops::linear(x, weight, bias.as_ref()),
            Some(Quantization::Int8) => quantized(8),
            Some(Quantization::Int4) => quantized(4),
        })
    }

    pub fn conv(&self, x: &Tensor, window: &Window) -> Result<Tensor> {
        self.named(ops::conv(x, &self.float("weight")?, self.bias()?.as_ref(), window, 1))
    }

    pub fn layer_norm(&self, x: &Tensor, epsilon: f64) -> Result<Tensor> {
        // Models that came from TensorFlow keep its names.
        let [weight, bias] = if self.has("gamma") { ["gamma", "beta"] } else { ["weight", "bias"] };
        self.named(ops::layer_norm(x, -1, Some(&self.float(weight)?), Some(&self.float(bias)?), epsilon))
    }

    pub fn rms_norm(&self, x: &Tensor, epsilon: f64) -> Result<Tensor> {
        self.named(ops::rms_norm(x, -1, Some(&self.float("weight")?), epsilon))
    }

    pub fn batch_norm(&self, x: &Tensor, epsilon: f64) -> Result<Tensor> {
        let [mean, variance, weight, bias] = ["running_mean", "running_var", "weight", "bias"].map(|n| self.float(n));
        self.named(ops::batch_norm(x, &mean?, &variance?, Some(&weight?), Some(&bias?), epsilon))
    }
}

fn damaged(path: &Path, bytes: &[u8], cause: impl Display) -> tegula_core::Error {
    if bytes.starts_with(b"version https://git-lfs") {
        return error!(InvalidData, "{} is a Git LFS pointer, not the weights: run `git lfs pull`", path.display());
    }
    error!(InvalidData, "{} is cut short, or is not a safetensors file ({cause})", path.display())
}
