//! Where a model's files are: in a folder, or on the hub.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::{Path, PathBuf};

use tegula_core::{Error, Result, bail, ensure, error};
#[cfg(feature = "hub")]
use tegula_hub::Repository;

use super::Config;

const SAFETENSORS_FILES: [&str; 2] = ["model.safetensors", "model.safetensors.index.json"];
const ONNX_FILES: [&str; 2] = ["model.onnx", "onnx/model.onnx"];

/// Where a model is. A path or a hub `Repository` converts to it, and so does a string: a path if there is one of
/// that name, and otherwise a name on the hub.
#[derive(Clone, Debug)]
pub struct Source {
    place: Place,
    file: Option<String>,
}

#[derive(Clone, Debug)]
enum Place {
    PathOrName(String),
    Path(PathBuf),
    #[cfg(feature = "hub")]
    Hub(Repository),
}

impl Source {
    /// The file of weights to use, such as `onnx/model_quantized.onnx`. By default, safetensors, and otherwise ONNX.
    #[must_use]
    pub fn file(self, file: impl Into<String>) -> Self {
        Self { file: Some(file.into()), ..self }
    }

    pub(crate) fn open(self) -> Result<Folder> {
        let Source { place, file } = self;
        let path = match place {
            #[cfg(feature = "hub")]
            Place::Hub(repository) => return Ok(Folder { location: Location::Hub(repository), weights: file }),
            #[cfg(feature = "hub")]
            Place::PathOrName(name) if !Path::new(&name).exists() && Repository::new(&name).is_ok() => {
                return Source { place: Place::Hub(Repository::new(&name)?), file }.open();
            }
            Place::PathOrName(path) => PathBuf::from(path),
            Place::Path(path) => path,
        };
        ensure!(path.exists(), NotFound, "{}: there is no such file or folder", path.display());
        if path.is_dir() {
            return Ok(Folder { location: Location::Disk(path), weights: file });
        }
        ensure!(file.is_none(), InvalidArgument, "{} is itself a file, so no other can be chosen", path.display());
        // Exports often lie one folder below the settings.
        let absolute = std::path::absolute(&path)?;
        let folder = absolute.ancestors().skip(1).take(2).find(|folder| folder.join("config.json").is_file());
        let Some(folder) = folder else { bail!(NotFound, "{}: there is no config.json beside it", path.display()) };
        let weights = absolute.strip_prefix(folder).ok().map(|file| file.to_string_lossy().into_owned());
        Ok(Folder { location: Location::Disk(folder.to_owned()), weights })
    }
}

macro_rules! sources {
    ($($(#[$condition:meta])? $kind:ty => $place:ident,)*) => {$(
        $(#[$condition])?
        impl From<$kind> for Source {
            fn from(place: $kind) -> Source {
                Source { place: Place::$place(place.into()), file: None }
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

/// A model's files, each fetched when it is first asked for.
pub struct Folder {
    location: Location,
    weights: Option<String>,
}

enum Location {
    Disk(PathBuf),
    #[cfg(feature = "hub")]
    Hub(Repository),
}

pub enum WeightFiles {
    Safetensors(Vec<PathBuf>),
    Onnx(PathBuf),
}

impl Folder {
    pub fn find(&self, file: &str) -> Result<Option<PathBuf>> {
        match &self.location {
            Location::Disk(folder) => Ok(Some(folder.join(file)).filter(|path| path.is_file())),
            #[cfg(feature = "hub")]
            Location::Hub(repository) => repository.optional_file(file),
        }
    }

    pub fn missing(&self, file: &str) -> Error {
        match &self.location {
            Location::Disk(_) => error!(NotFound, "{self}: there is no {file}"),
            #[cfg(feature = "hub")]
            Location::Hub(repository) => repository.missing(file),
        }
    }

    pub fn file(&self, file: &str) -> Result<PathBuf> {
        self.find(file)?.ok_or_else(|| self.missing(file))
    }

    pub fn config(&self, file: &str) -> Result<Config> {
        Config::read(&self.file(file)?, format!("{self}: {file}"))
    }

    /// `config.json`, if it is in the form that `transformers` writes.
    pub fn model_config(&self) -> Result<Config> {
        let config = self.config("config.json")?;
        ensure!(
            config.has("model_type"),
            Unsupported,
            "{self}: config.json has no model_type; only models for `transformers` are read, not timm's or others'"
        );
        Ok(config)
    }

    /// The settings in a file, or none if there is no such file.
    pub fn optional_config(&self, file: &str) -> Result<Config> {
        let name = format!("{self}: {file}");
        self.find(file)?.map_or_else(|| Ok(Config::empty(name.clone())), |path| Config::read(&path, name.clone()))
    }

    /// The model on the hub that this one was exported from, if its `config.json` names one that exists.
    #[cfg_attr(not(feature = "hub"), expect(unused_variables))]
    pub fn original(&self, config: &Config) -> Result<Option<Folder>> {
        #[cfg(feature = "hub")]
        if let Location::Hub(repository) = &self.location
            && let Some(name) = config.get::<String>("_name_or_path")?.filter(|name| name.contains('/'))
            && let Ok(original) = repository.neighbor(&name)
        {
            return match original.file("config.json") {
                Err(error) if error.status() == tegula_core::Status::NotFound => Ok(None),
                Err(error) => Err(error.context(format_args!("{self} takes its settings from its original"))),
                Ok(_) => Ok(Some(Folder { location: Location::Hub(original), weights: None })),
            };
        }
        Ok(None)
    }

    /// The file that was asked for, or safetensors, or else ONNX.
    pub fn weights(&self) -> Result<WeightFiles> {
        let found = match &self.weights {
            Some(file) if file.ends_with(".onnx") => return self.onnx()?.ok_or_else(|| self.missing(file)),
            Some(file) if file.ends_with(".safetensors") || file.ends_with(".safetensors.index.json") => {
                return self.safetensors(file);
            }
            Some(file) => bail!(Unsupported, "{self}: {file} is neither a .safetensors nor an .onnx file"),
            None => match self.first_of(&SAFETENSORS_FILES)? {
                Some(file) => Some(self.safetensors(file)?),
                None => self.onnx()?,
            },
        };
        found.ok_or_else(|| self.missing("model.safetensors or model.onnx (PyTorch's .bin files are not read)"))
    }

    /// The model as ONNX, if it has that form and no other was asked for.
    pub fn onnx(&self) -> Result<Option<WeightFiles>> {
        let file = match &self.weights {
            Some(file) if file.ends_with(".onnx") => self.find(file)?.map(|_| file.as_str()),
            Some(_) => None,
            None => self.first_of(&ONNX_FILES)?,
        };
        let path = |file| match &self.location {
            Location::Disk(_) => self.file(file),
            #[cfg(feature = "hub")]
            Location::Hub(repository) => repository.onnx_file(Some(file)),
        };
        file.map(|file| path(file).map(WeightFiles::Onnx)).transpose()
    }

    fn first_of(&self, files: &[&'static str]) -> Result<Option<&'static str>> {
        files.iter().find_map(|file| self.find(file).map(|path| path.map(|_| *file)).transpose()).transpose()
    }

    fn safetensors(&self, file: &str) -> Result<WeightFiles> {
        if !file.ends_with(".json") {
            return Ok(WeightFiles::Safetensors(vec![self.file(file)?]));
        }
        let shard_of: BTreeMap<String, String> = self.config(file)?.need("weight_map")?;
        let beside = &file[..file.rfind('/').map_or(0, |slash| slash + 1)];
        let shards: BTreeSet<_> = shard_of.values().collect();
        let paths = shards.into_iter().map(|shard| self.file(&format!("{beside}{shard}")));
        paths.collect::<Result<_>>().map(WeightFiles::Safetensors)
    }
}

impl fmt::Display for Folder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.location {
            Location::Disk(folder) => folder.display().fmt(f),
            #[cfg(feature = "hub")]
            Location::Hub(repository) => repository.fmt(f),
        }
    }
}
