//! What `embed`, `classify` and `generate` share: choosing a model and loading it.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};
use tegula::models::{LoadOptions, Quantization, Source};

use crate::compute::Compute;
use crate::hub::Hub;

#[derive(Args)]
#[command(next_help_heading = "Model")]
pub struct Task {
    /// A Hugging Face name (owner/name), a folder, or a file of weights in one
    #[arg(long)]
    model: Option<PathBuf>,

    /// The file of weights within the model [default: its safetensors, or else its ONNX]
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

#[derive(Clone, Copy, ValueEnum)]
enum Bits {
    Int8,
    Int4,
}

impl Task {
    pub fn quantizes(&self) -> bool {
        self.quantize.is_some()
    }

    /// Loads the chosen model, or else the default one.
    pub fn load<T>(&self, default: &str, load: fn(Source, &LoadOptions) -> tegula::Result<T>) -> Result<T> {
        let mut options = LoadOptions::default().device(self.compute.apply()?).precision(self.compute.precision);
        options = match self.quantize {
            None => options,
            Some(Bits::Int8) => options.quantize(Quantization::Int8),
            Some(Bits::Int4) => options.quantize(Quantization::Int4),
        };
        let model = self.model.as_deref().unwrap_or(Path::new(default));
        let is_bare_name = model.parent() == Some(Path::new("")) && !model.exists();
        ensure!(
            !is_bare_name,
            "{}: there is no such file or folder, and a name on the hub is owner/name",
            model.display()
        );
        let mut source = self.hub.source(model)?;
        if let Some(file) = &self.file {
            source = source.file(file);
        }
        Ok(load(source, &options)?)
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
