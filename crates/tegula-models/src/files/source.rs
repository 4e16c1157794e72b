//! Where a model's files are: in a folder, or on the hub.

use std::path::{Path, PathBuf};

use tegula_core::{Result, ensure, error};
#[cfg(feature = "hub")]
use tegula_hub::Repository;

use super::folder::{Folder, Location, MODULES, ONNX_FILES, slashed};
use super::gguf;

/// Where a model is. A path or a hub `Repository` converts to it, and so does a string: a path if there is one of
/// that name, and otherwise a name on the hub. A name may end in a tag, as `owner/name:Q4_K_M` does, which chooses
/// one of its GGUF files.
#[derive(Clone, Debug)]
pub struct Source {
    place: Place,
    file: Option<String>,
    offline: bool,
}

#[derive(Clone, Debug)]
enum Place {
    PathOrName(String),
    Path(PathBuf),
    #[cfg(feature = "hub")]
    Hub(Box<Repository>),
}

impl Source {
    /// The file of weights to use, such as `onnx/model_quantized.onnx`. By default, safetensors, and otherwise ONNX or GGUF.
    #[must_use]
    pub fn file(self, file: impl Into<String>) -> Self {
        Self { file: Some(file.into()), ..self }
    }

    /// Reads only the cache of the hub. Even a folder may need the hub, if it is an export that names its original.
    #[must_use]
    pub fn offline(self) -> Self {
        Self { offline: true, ..self }
    }

    pub(crate) fn open(self) -> Result<Folder> {
        let Source { place, file, offline } = self;
        let path = match place {
            #[cfg(feature = "hub")]
            Place::Hub(repository) => return Folder::on_hub(*repository, file, offline).with_form_chosen(),
            #[cfg(feature = "hub")]
            Place::PathOrName(name) if is_on_hub(&name) => {
                return Folder::on_hub(Repository::new(&name)?, file, offline).with_form_chosen();
            }
            Place::PathOrName(path) => PathBuf::from(path),
            Place::Path(path) => path,
        };
        ensure!(path.exists(), NotFound, "{}: there is no such file or folder", path.display());
        let absolute = std::path::absolute(&path)?;
        let (folder, weights) = if path.is_dir() {
            (path, file)
        } else {
            ensure!(file.is_none(), InvalidArgument, "{} is itself a file, so no other can be chosen", path.display());
            if let Some(name) = path.file_name().and_then(|name| name.to_str()).filter(|_| gguf::is_gguf(&path)) {
                return Ok(Folder::new(Location::Disk(path.with_file_name("")), None, offline).in_gguf(name.to_owned()));
            }
            // Exports often lie one folder below the settings.
            let folder = absolute.ancestors().skip(1).take(2).find(|folder| folder.join("config.json").is_file());
            let folder =
                folder.ok_or_else(|| error!(NotFound, "{}: there is no config.json beside it", path.display()))?;
            (folder.to_owned(), absolute.strip_prefix(folder).ok().map(slashed))
        };
        // A model's `onnx` folder may have copies of some of its settings, but not those of sentence-transformers.
        let export = std::path::absolute(&folder)?;
        let is_model = |folder: &Path| [MODULES, "config.json"].iter().all(|file| folder.join(file).is_file());
        let folder =
            match export.parent().filter(|whole| export.ends_with("onnx") && !is_model(&export) && is_model(whole)) {
                Some(whole) => {
                    let weights = format!("onnx/{}", weights.as_deref().unwrap_or(ONNX_FILES[0]));
                    Folder::new(Location::Disk(whole.to_owned()), Some(weights), offline)
                }
                None => Folder::new(Location::Disk(folder), weights, offline),
            };
        folder.with_form_chosen()
    }
}

#[cfg(feature = "hub")]
fn is_on_hub(name: &str) -> bool {
    let is_file_name = gguf::choice::has_extension(name) && !name.contains(':');
    !is_file_name && !Path::new(name).exists() && Repository::new(name).is_ok()
}

macro_rules! sources {
    ($($(#[$condition:meta])? $kind:ty => $place:ident,)*) => {$(
        $(#[$condition])?
        impl From<$kind> for Source {
            fn from(place: $kind) -> Source {
                Source { place: Place::$place(place.into()), file: None, offline: false }
            }
        }
    )*};
}

sources! {
    &str => PathOrName,
    &String => PathOrName,
    String => PathOrName,
    &Path => Path,
    &PathBuf => Path,
    PathBuf => Path,
    #[cfg(feature = "hub")] Repository => Hub,
}
