//! What `embed`, `classify`, `generate` and `serve` share: choosing a model and loading it.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use clap::{Args, ValueEnum};
use tegula::models::{LoadOptions, Quantization, Source};

use crate::compute::Compute;
use crate::hub::Hub;

#[derive(Args)]
#[command(next_help_heading = "Model")]
pub struct Task {
    /// A Hugging Face name (owner/name), a folder, a file of weights in one, or a GGUF file (also owner/name:Q4_K_M)
    #[arg(long)]
    model: Option<PathBuf>,

    #[command(flatten)]
    loading: Loading,
}

#[derive(Args)]
#[command(next_help_heading = "Model")]
pub struct Loading {
    /// The file of weights within the model [default: its safetensors, or else its ONNX or GGUF]
    #[arg(long)]
    file: Option<String>,

    /// Quantize the weights of linear layers as they are loaded
    #[arg(long, value_name = "TYPE")]
    quantize: Option<Bits>,

    #[command(flatten)]
    hub: Hub,

    #[command(flatten)]
    compute: Compute,
}

#[derive(Args)]
#[command(next_help_heading = "Model")]
pub struct CacheFlags {
    /// The most memory for a language model's KV cache [default: what the memory limit leaves]
    #[arg(long, value_name = "SIZE")]
    cache_size: Option<ByteSize>,

    /// Keep the KV cache in f32 [default: f16, unless the weights are f32]
    #[arg(long)]
    full_cache: bool,
}

impl CacheFlags {
    pub fn apply(&self, options: &LoadOptions) -> LoadOptions {
        let bytes = self.cache_size.map(|size| size.0.try_into().unwrap_or(usize::MAX));
        bytes.into_iter().fold(options.clone().full_cache(self.full_cache), LoadOptions::cache_size)
    }
}

#[derive(Clone, Copy, ValueEnum)]
enum Bits {
    Int8,
    Int4,
}

impl Task {
    /// Loads the chosen model, or else the default one.
    pub fn load<T>(&self, default: &str, load: impl Fn(Source, &LoadOptions) -> tegula::Result<T>) -> Result<T> {
        let options = self.loading.options()?;
        Ok(load(self.loading.source(self.model.as_deref().unwrap_or(Path::new(default)))?, &options)?)
    }

    pub fn quantizes(&self) -> bool {
        self.loading.quantize.is_some()
    }
}

impl Loading {
    pub fn options(&self) -> Result<LoadOptions> {
        let options = LoadOptions::default().device(self.compute.apply()?).precision(self.compute.precision);
        Ok(match self.quantize {
            None => options,
            Some(Bits::Int8) => options.quantize(Quantization::Int8),
            Some(Bits::Int4) => options.quantize(Quantization::Int4),
        })
    }

    pub fn source(&self, model: &Path) -> Result<Source> {
        let is_bare_name = model.parent() == Some(Path::new("")) && !model.exists();
        ensure!(
            !is_bare_name,
            "{}: there is no such file or folder, and a name on the hub is owner/name",
            model.display()
        );
        Ok(self.file.iter().fold(self.hub.source(model)?, Source::file))
    }

    /// For a model that is one ONNX file.
    #[cfg(feature = "serve")]
    pub fn onnx_options(&self) -> Result<tegula::onnx::LoadOptions> {
        ensure!(self.file.is_none() && self.quantize.is_none(), "--file and --quantize are not for an ONNX file");
        Ok(tegula::onnx::LoadOptions::default().device(self.compute.apply()?).precision(self.compute.precision))
    }
}

/// A number for JSON, with the digits of an `f32` and no more.
pub fn number(value: f32) -> serde_json::Value {
    value.to_string().parse::<f64>().ok().into()
}

/// The start of a user's text, to head a row with.
pub fn excerpt(text: &str) -> String {
    const CHARACTERS: usize = 48;
    match text.char_indices().nth(CHARACTERS) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}
