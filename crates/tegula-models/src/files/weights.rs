//! Safetensors weights by name, and the layers that are made of them.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::Range;
use std::path::PathBuf;
use std::rc::Rc;

use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};
use tegula_core::{DType, Result, bail, ensure, error};
use tegula_runtime::ops::{self, Window};
use tegula_runtime::{Keep, Tensor, WatchedFile, make_room, set_trace_label};

use crate::Quantization;

/// A safetensors file starts with the length of its header.
const LENGTH_BYTES: usize = 8;
/// The format allows no longer a header.
const MAX_HEADER_BYTES: usize = 100_000_000;
/// Two bytes of JSON, such as `0,`, take up to this many times as much while they are parsed.
const HEADER_GROWTH: usize = 32;
/// The block size: how many weights share a scale.
const BLOCK: usize = 32;

/// The weights whose names start with some prefix, as one module of a PyTorch model holds them.
#[derive(Clone)]
pub struct Weights {
    stored: Rc<BTreeMap<String, Stored>>,
    prefix: String,
    quantization: Option<Quantization>,
    biased: bool,
}

struct Stored {
    file: WatchedFile,
    range: Range<usize>,
    info: TensorInfo,
}

impl Weights {
    /// Opens the files. Nothing is read but their headers.
    pub fn open(paths: &[PathBuf], quantization: Option<Quantization>) -> Result<Weights> {
        let mut stored = BTreeMap::new();
        for path in paths {
            let file = WatchedFile::open(path)?;
            let (header, data_start) = read_header(&file, path.display())?;
            let entry = |info: &TensorInfo| {
                let (start, end) = info.data_offsets;
                Stored { file: file.clone(), range: data_start + start..data_start + end, info: info.clone() }
            };
            stored.extend(header.tensors().into_iter().map(|(name, info)| (name, entry(info))));
        }
        Ok(Weights { stored: Rc::new(stored), prefix: String::new(), quantization, biased: true })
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

    /// The same weights, but without any biases unless the settings say that the layers are `biased`.
    pub fn biased(&self, biased: bool) -> Weights {
        Weights { biased, ..self.clone() }
    }

    /// The same weights, quantized to no fewer than 8 bits.
    pub fn precise(&self) -> Weights {
        Weights { quantization: self.quantization.map(|_| Quantization::Int8), ..self.clone() }
    }

    /// A tensor in its stored type, which may stay in the file until it is packed. What is traced next carries this
    /// module's name.
    pub fn stored(&self, name: &str) -> Result<Tensor> {
        let Some(Stored { file, range, info }) = self.find(name) else {
            bail!(InvalidData, "the weights have no {}{name}", self.prefix)
        };
        let dtype = match info.dtype {
            Dtype::F32 => DType::F32,
            Dtype::F16 => DType::F16,
            Dtype::BF16 => DType::BF16,
            other => bail!(Unsupported, "the weight {}{name} is {other}, not F32, F16 or BF16", self.prefix),
        };
        set_trace_label(Some(self.prefix.trim_end_matches('.').into()));
        Tensor::from_file(file, range.clone(), dtype, &info.shape)
    }

    pub fn float(&self, name: &str) -> Result<Tensor> {
        self.stored(name)?.cast(DType::F32)
    }

    /// A weight for eager ops, which would otherwise read it from the file on each call.
    pub fn in_memory(&self, name: &str) -> Result<Tensor> {
        let weight = self.float(name)?;
        weight.keep(Keep::ForGood)?;
        Ok(weight)
    }

    fn find(&self, name: &str) -> Option<&Stored> {
        self.stored.get(&format!("{}{name}", self.prefix))
    }

    fn has(&self, name: &str) -> bool {
        self.find(name).is_some() && (self.biased || name != "bias")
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
        self.project(x, &self.stored("weight")?, self.bias()?)
    }

    /// A linear layer whose weight is stored as `[in, out]`.
    pub fn transposed_linear(&self, x: &Tensor) -> Result<Tensor> {
        self.project(x, &self.stored("weight")?.transpose(0, 1)?, self.bias()?)
    }

    /// The linear layers of these submodules as one product, with their outputs side by side.
    pub fn joined_linears(&self, names: &[&str], x: &Tensor) -> Result<Tensor> {
        let layers: Vec<_> = names.iter().map(|name| self.at(name)).collect();
        let join = |name: &str| {
            let parts = layers.iter().map(|layer| layer.stored(name)).collect::<Result<Vec<_>>>()?;
            self.named(ops::cat(&parts, 0))
        };
        let has_bias = layers.iter().any(|layer| layer.has("bias"));
        self.project(x, &join("weight")?, has_bias.then(|| join("bias")?.cast(DType::F32)).transpose()?)
    }

    /// Two linear layers of one width. Joining them costs a copy at load, which pays only for quantized weights: those
    /// are read so quickly that the fixed cost of a GEMM matters.
    pub fn twin_linears(&self, names: [&str; 2], x: &Tensor) -> Result<[Tensor; 2]> {
        if self.quantization.is_none() {
            return Ok([self.at(names[0]).linear(x)?, self.at(names[1]).linear(x)?]);
        }
        let halves = ops::chunk(&self.joined_linears(&names, x)?, -1, 2)?;
        Ok([halves[0].clone(), halves[1].clone()])
    }

    fn project(&self, x: &Tensor, weight: &Tensor, bias: Option<Tensor>) -> Result<Tensor> {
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

/// The header, and where the data starts.
fn read_header(file: &WatchedFile, path: impl Display) -> Result<(Metadata, usize)> {
    const LFS_POINTER: &[u8] = b"version https://git-lfs";
    let head = file.read(0..LFS_POINTER.len())?;
    ensure!(head != LFS_POINTER, InvalidData, "{path} is a Git LFS pointer, not the weights: run `git lfs pull`");
    let damaged =
        |cause: &dyn Display| error!(InvalidData, "{path} is cut short, or is not a safetensors file ({cause})");
    let len = head.first_chunk().and_then(|&len| usize::try_from(u64::from_le_bytes(len)).ok());
    let len = len.filter(|&len| len <= MAX_HEADER_BYTES && LENGTH_BYTES + len <= file.size());
    let data_start = LENGTH_BYTES + len.ok_or_else(|| damaged(&"it has no whole header"))?;
    make_room(data_start * HEADER_GROWTH).map_err(|error| error.context(&path))?;
    let header: Metadata =
        serde_json::from_slice(&file.read(LENGTH_BYTES..data_start)?).map_err(|cause| damaged(&cause))?;
    let (promised, found) = (header.data_len(), file.size() - data_start);
    if promised != found {
        return Err(damaged(&format_args!("its header promises {promised} bytes of data, and it has {found}")));
    }
    Ok((header, data_start))
}
