//! A model's files, by name.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::io::ErrorKind;
use std::path::{Component, Path, PathBuf};

use tegula_core::{Error, Result, bail, ensure, error};
#[cfg(feature = "hub")]
use tegula_hub::Repository;

use super::Config;
use super::gguf::{Gguf, choice};

pub const SAFETENSORS_FILES: [&str; 2] = ["model.safetensors", "model.safetensors.index.json"];
pub const ONNX_FILES: [&str; 2] = ["model.onnx", "onnx/model.onnx"];
pub const MODULES: &str = "modules.json";
/// The `model_type` that `transformers` gives to the models of timm, which name none.
pub const TIMM: &str = "timm_wrapper";
/// The optional files that any program asks for. A cache that cannot say whether a model has one of them is incomplete,
/// whoever filled it.
#[cfg(feature = "hub")]
const PRIMARY_FILES: [&str; 5] =
    ["config.json", "tokenizer.json", "tokenizer_config.json", SAFETENSORS_FILES[0], SAFETENSORS_FILES[1]];
/// The same, for one task. A program that loaded the model for another has not asked for them.
const EMBEDDING_FILES: &[&str] = &[MODULES, "sentence_bert_config.json", "config_sentence_transformers.json"];
const GENERATION_FILES: &[&str] = &["generation_config.json", "chat_template.jinja"];

/// A model's files, each fetched when it is first asked for.
pub struct Folder {
    location: Location,
    form: Form,
    weights: Option<String>,
    /// The subfolder in which older versions of sentence-transformers keep the network's files, or nothing.
    network: String,
    #[cfg_attr(not(feature = "hub"), allow(dead_code))]
    offline: bool,
    #[cfg_attr(not(feature = "hub"), allow(dead_code))]
    task_files: &'static [&'static str],
}

pub enum Location {
    Disk(PathBuf),
    #[cfg(feature = "hub")]
    Hub(Box<Repository>),
}

enum Form {
    /// Settings, tokenizer and weights have files of their own.
    Transformers,
    /// A GGUF file, which is not fetched unless the task can use it.
    GgufNamed(String),
    /// It has all that the model needs, so the files beside it do not count.
    Gguf(String, Box<Gguf>),
}

pub enum WeightFiles {
    Safetensors(Vec<PathBuf>),
    Onnx(PathBuf),
}

impl Folder {
    pub(super) fn new(location: Location, weights: Option<String>, offline: bool) -> Folder {
        Folder { location, form: Form::Transformers, weights, network: String::new(), offline, task_files: &[] }
    }

    #[cfg(feature = "hub")]
    pub(super) fn on_hub(repository: Repository, weights: Option<String>, offline: bool) -> Folder {
        let repository = if offline { repository.offline(true) } else { repository };
        Folder::new(Location::Hub(Box::new(repository)), weights, offline)
    }

    pub(super) fn in_gguf(self, file: String) -> Folder {
        Folder { form: Form::GgufNamed(file), ..self }
    }

    pub(super) fn with_form_chosen(self) -> Result<Folder> {
        if let Some(file) = self.choose_gguf()? {
            return Ok(self.in_gguf(file));
        } else if self.weights.is_some() || !matches!(self.find("config.json"), Ok(None)) {
            return Ok(self);
        }
        let modules = self.optional_config(MODULES)?.entries();
        let network = modules.first().map_or(Ok(""), |first| first.text("path", ""))?.to_owned();
        Ok(Folder { network, ..self })
    }

    /// Where the network's files are, as the first entry of `modules.json` must say.
    pub fn network_path(&self) -> &str {
        &self.network
    }

    /// The path of a file, if the model has it.
    pub fn find(&self, file: &str) -> Result<Option<PathBuf>> {
        let file = self.within(file)?;
        match &self.location {
            _ if self.gguf().is_some() => Ok(None),
            Location::Disk(folder) => {
                let path = folder.join(&file);
                // A link that has lost its target, or a file that cannot be reached, is not an absent one.
                match path.symlink_metadata().map_err(|cause| cause.kind()) {
                    Err(ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
                    _ => match path.metadata() {
                        Ok(found) => Ok(found.is_file().then_some(path)),
                        Err(cause) => Err(Error::from(cause).context(format_args!("{self}: {file}"))),
                    },
                }
            }
            #[cfg(feature = "hub")]
            Location::Hub(repository) if PRIMARY_FILES.iter().chain(self.task_files).any(|it| *it == file) => {
                repository.optional_file(&file)
            }
            #[cfg(feature = "hub")]
            Location::Hub(repository) => repository.secondary_file(&file),
        }
    }

    /// Whether the model has one of these files, or may have, for all that an offline cache knows. None is downloaded.
    pub fn has_any(&self, files: &[&str]) -> Result<bool> {
        let files = files.iter().map(|file| self.within(file)).collect::<Result<Vec<_>>>()?;
        match &self.location {
            Location::Disk(folder) => Ok(files.iter().any(|file| folder.join(file).symlink_metadata().is_ok())),
            #[cfg(feature = "hub")]
            Location::Hub(repository) => repository.may_have_any(&Vec::from_iter(files.iter().map(String::as_str))),
        }
    }

    /// Whether there are safetensors or an export, by the usual names.
    fn has_weights(&self) -> Result<bool> {
        self.has_any(&[SAFETENSORS_FILES, ONNX_FILES].concat())
    }

    pub fn has_export(&self) -> Result<bool> {
        self.weights.as_ref().map_or_else(|| self.has_any(&ONNX_FILES), |file| Ok(file.ends_with(".onnx")))
    }

    /// Whether [`Folder::weights`] would be an export.
    pub fn prefers_export(&self) -> Result<bool> {
        Ok((self.weights.is_some() || !self.has_any(&SAFETENSORS_FILES)?) && self.has_export()?)
    }

    pub fn is_on_hub(&self) -> bool {
        !matches!(self.location, Location::Disk(_))
    }

    /// The name on the hub, without a revision, or the path of the folder.
    pub fn origin(&self) -> String {
        match &self.location {
            Location::Disk(folder) => folder.display().to_string(),
            #[cfg(feature = "hub")]
            Location::Hub(repository) => repository.name().to_owned(),
        }
    }

    /// A path in its plain form. A model's files name other files, which must stay inside its folder.
    fn within(&self, file: &str) -> Result<String> {
        let is_networks = !file.contains('/') && ![MODULES, "config_sentence_transformers.json"].contains(&file);
        let path = Path::new(if is_networks { self.network_path() } else { "" }).join(file);
        let path: PathBuf = path.components().filter(|part| *part != Component::CurDir).collect();
        let descends = path.components().all(|part| matches!(part, Component::Normal(_)));
        ensure!(descends, InvalidData, "{self}: the path {path:?} must be relative, and stay in the model's folder");
        Ok(slashed(&path))
    }

    /// The same model, to be read as sentence-transformers would. Fails if there is no such model.
    pub fn for_embedding(self) -> Result<Folder> {
        self.refuse_gguf()?;
        self.file("config.json").map(|_| Folder { task_files: EMBEDDING_FILES, ..self })
    }

    /// The same model, to be read as a generator would.
    pub fn for_generating(self) -> Result<Folder> {
        let Form::GgufNamed(file) = &self.form else { return Ok(Folder { task_files: GENERATION_FILES, ..self }) };
        let parts = choice::parts(file).iter().map(|part| self.file(part)).collect::<Result<Vec<_>>>()?;
        Ok(Folder { form: Form::Gguf(file.clone(), Box::new(Gguf::open(&parts, self.to_string())?)), ..self })
    }

    /// Whether the model is in GGUF files, and so can only generate.
    pub fn is_gguf(&self) -> bool {
        !matches!(self.form, Form::Transformers)
    }

    pub(super) fn gguf(&self) -> Option<&Gguf> {
        if let Form::Gguf(_, gguf) = &self.form { Some(gguf) } else { None }
    }

    fn refuse_gguf(&self) -> Result<()> {
        ensure!(
            !self.is_gguf(),
            Unsupported,
            "{self}: GGUF files are read only for generating text; this task needs the model's safetensors or ONNX"
        );
        Ok(())
    }

    /// The GGUF file that was asked for, or the usual one of a model that has its weights in no other form.
    fn choose_gguf(&self) -> Result<Option<String>> {
        match (&self.location, &self.weights) {
            #[cfg(feature = "hub")]
            (Location::Hub(repository), file) if repository.tag().is_some() => {
                ensure!(file.is_none(), InvalidArgument, "{self}: a tag chooses the file, so no other can be chosen");
                let (files, tag) = (repository.files()?, repository.tag().unwrap_or_default());
                Ok(Some(choice::tagged(&choice::models(&files), tag).map_err(|error| error.context(self))?.to_owned()))
            }
            (_, Some(file)) => Ok(choice::has_extension(file).then(|| file.clone())),
            _ if self.has_weights()? => Ok(None),
            (Location::Disk(folder), None) => {
                let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
                let files = Vec::from_iter(entries.filter_map(|entry| entry.file_name().into_string().ok()));
                let file = choice::usual_in_folder(&choice::models(&files)).map_err(|error| error.context(self))?;
                Ok(file.map(str::to_owned))
            }
            #[cfg(feature = "hub")]
            (Location::Hub(repository), None) => {
                match repository.files() {
                    Ok(files) => Ok(choice::usual(&choice::models(&files)).map(str::to_owned)),
                    Err(error) if error.status() == tegula_core::Status::Interrupted => Err(error),
                    // Not every mirror lists files. What such a model lacks is the more useful error.
                    Err(_) if self.find("config.json")?.is_some() => Ok(None),
                    Err(error) => Err(Error::new(error.code(), format!("{}; {error}", self.missing("config.json")))),
                }
            }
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
        match &self.location {
            Location::Disk(_) => self.find(file)?.ok_or_else(|| self.missing(file)),
            #[cfg(feature = "hub")]
            Location::Hub(repository) => repository.file(&self.within(file)?),
        }
    }

    pub fn config(&self, file: &str) -> Result<Config> {
        Config::read(&self.file(file)?, format!("{self}: {file}"))
    }

    /// `config.json`, if it is in the form that `transformers` or timm writes.
    pub fn model_config(&self) -> Result<Config> {
        if let Some(gguf) = self.gguf() {
            return Ok(gguf.config.clone());
        }
        self.refuse_gguf()?;
        let mut config = self.config("config.json")?;
        if !config.has("model_type") && config.has("pretrained_cfg") {
            config.set("model_type", TIMM.into());
        }
        config.only("configuration_files", serde_json::json!([]))?;
        ensure!(
            self.find("adapter_config.json")?.is_none(),
            Unsupported,
            "{self}: adapter_config.json is not supported; merge the adapter into the weights, and save the result"
        );
        ensure!(
            config.has("model_type"),
            Unsupported,
            "{self}: config.json has no model_type; only models for `transformers` and timm are read"
        );
        Ok(config)
    }

    /// The settings in a file, or none if there is no such file.
    pub fn optional_config(&self, file: &str) -> Result<Config> {
        let name = format!("{self}: {file}");
        self.find(file)?.map_or_else(|| Ok(Config::empty(name.clone())), |path| Config::read(&path, name.clone()))
    }

    /// The model on the hub that this export was made from, if its `config.json` names one. It is an error if that
    /// cannot be had, or the same files would give other vectors.
    pub fn original(&self, config: &Config) -> Result<Option<Folder>> {
        let Some(name) = config.get::<String>("_name_or_path")? else { return Ok(None) };
        let is_path = name.starts_with(['/', '.', '~']) || name.matches('/').count() != 1;
        if is_path {
            return Ok(None);
        }
        self.neighbor(&name).map_err(|error| {
            let remedy = "to do without it, load the export from a folder that has the original's modules.json and \
                          settings, or whose config.json has no _name_or_path";
            Error::new(error.code(), format!("{self} takes its settings from its original: {error}; {remedy}"))
        })
    }

    /// Another model on the hub, or `None` if no model could have that name.
    #[cfg(feature = "hub")]
    fn neighbor(&self, name: &str) -> Result<Option<Folder>> {
        let repository = match &self.location {
            Location::Disk(_) => Repository::new(name),
            Location::Hub(repository) => repository.neighbor(name),
        };
        repository.ok().map(|repository| Folder::on_hub(repository, None, self.offline).for_embedding()).transpose()
    }

    #[cfg(not(feature = "hub"))]
    fn neighbor(&self, name: &str) -> Result<Option<Folder>> {
        bail!(Unsupported, "{name} cannot be fetched without the Cargo feature `hub`")
    }

    /// The file that was asked for or that `config.json` names, or safetensors, or else ONNX.
    pub fn weights(&self) -> Result<WeightFiles> {
        let named = match &self.weights {
            Some(file) => Some(file.clone()),
            None => self.optional_config("config.json")?.get("transformers_weights")?,
        };
        let found = match &named {
            Some(file) if file.ends_with(".onnx") => return self.export(file),
            Some(file) if file.ends_with(".safetensors") || file.ends_with(".safetensors.index.json") => {
                return self.safetensors(file);
            }
            Some(file) => bail!(Unsupported, "{self}: {file} is neither a .safetensors, an .onnx nor a .gguf file"),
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
        file.map(|file| self.export(file)).transpose()
    }

    /// The export that the hub's cache has. The hub is not asked.
    pub fn cached_onnx(&self) -> Option<WeightFiles> {
        match &self.location {
            Location::Disk(_) => None,
            #[cfg(feature = "hub")]
            Location::Hub(repository) => ONNX_FILES
                .into_iter()
                .filter(|_| self.weights.is_none())
                .find_map(|file| Folder::on_hub(Repository::clone(repository), Some(file.into()), true).onnx().ok()?),
        }
    }

    fn export(&self, file: &str) -> Result<WeightFiles> {
        let path = match &self.location {
            Location::Disk(_) => self.file(file),
            #[cfg(feature = "hub")]
            Location::Hub(repository) => repository.onnx_file(Some(&self.within(file)?)),
        };
        path.map(WeightFiles::Onnx)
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
        let paths = shards.into_iter().map(|shard| self.file(&format!("{beside}{}", self.within(shard)?)));
        paths.collect::<Result<_>>().map(WeightFiles::Safetensors)
    }
}

impl fmt::Display for Folder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.location, &self.form) {
            (Location::Disk(folder), Form::Transformers) => folder.display().fmt(f),
            (Location::Disk(folder), Form::GgufNamed(file) | Form::Gguf(file, _)) => folder.join(file).display().fmt(f),
            #[cfg(feature = "hub")]
            (Location::Hub(repository), _) => repository.fmt(f),
        }
    }
}

pub fn slashed(path: &Path) -> String {
    path.iter().map(|part| part.to_string_lossy()).collect::<Vec<_>>().join("/")
}
