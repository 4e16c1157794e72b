//! Finds the ONNX file that a `MODEL` argument stands for.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use tegula::onnx::{self, LoadOptions, Model, Summary};

use crate::reader::{Reader, STANDARD_INPUT};

/// Where exporters put the model within a folder or a repository, in order of preference.
const USUAL_FILES: [&str; 2] = ["model.onnx", "onnx/model.onnx"];

#[derive(Args)]
pub struct Source {
    /// An ONNX file, a folder that holds one, a Hugging Face name (owner/name), or - for standard input
    model: PathBuf,

    /// The file within the folder or the repository [default: model.onnx or onnx/model.onnx]
    #[arg(long)]
    file: Option<String>,

    #[cfg(feature = "hub")]
    #[command(flatten)]
    hub: crate::hub::Hub,
}

/// A model that is on this machine.
pub enum Located {
    File(PathBuf),
    Piped(Vec<u8>),
}

impl Located {
    pub fn load(self, options: &LoadOptions) -> Result<Model> {
        match self {
            Located::File(path) => Ok(Model::load(path, options)?),
            Located::Piped(bytes) => Model::from_bytes(bytes, options).context("standard input"),
        }
    }

    pub fn inspect(self, options: &LoadOptions) -> Result<Summary> {
        match self {
            Located::File(path) => Ok(onnx::inspect(path, options)?),
            Located::Piped(bytes) => onnx::inspect_bytes(bytes, options).context("standard input"),
        }
    }
}

impl Source {
    pub fn locate(&self) -> Result<Located> {
        let path = self.path()?;
        let is_gguf = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gguf"));
        ensure!(!is_gguf, "{} is a GGUF file, which only `generate` and `serve` take", path.display());
        if path.as_os_str() != STANDARD_INPUT {
            return Ok(Located::File(path));
        }
        let mut input = Reader::open(&path)?;
        input.read_whole().map(Located::Piped).with_context(|| input.failure())
    }

    fn path(&self) -> Result<PathBuf> {
        #[cfg(feature = "hub")]
        if let Some(repository) = self.hub.repository(&self.model)? {
            return Ok(repository.onnx_file(self.file.as_deref())?);
        }
        match &self.file {
            None if self.model.is_dir() => find_in_folder(&self.model),
            None => Ok(self.model.clone()),
            Some(file) => {
                let model = self.model.display();
                ensure!(!self.model.is_file(), "--file chooses within a folder, but {model} is a file");
                Ok(self.model.join(file))
            }
        }
    }
}

fn find_in_folder(folder: &Path) -> Result<PathBuf> {
    if let Some(usual) = USUAL_FILES.iter().map(|file| folder.join(file)).find(|path| path.is_file()) {
        return Ok(usual);
    }
    let entries = fs::read_dir(folder).with_context(|| format!("cannot read {}", folder.display()))?;
    let mut models: Vec<PathBuf> = entries.flatten().map(|entry| entry.path()).collect();
    models.retain(|path| path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("onnx")));
    models.sort();
    match models.len() {
        0 => bail!("{} holds no .onnx file", folder.display()),
        1 => Ok(models.remove(0)),
        _ => {
            let names: Vec<_> =
                models.iter().filter_map(|path| path.file_name()).map(|n| n.to_string_lossy()).collect();
            bail!("{} holds several models; choose one with --file: {}", folder.display(), names.join(", "))
        }
    }
}
