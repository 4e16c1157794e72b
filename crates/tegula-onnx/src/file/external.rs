//! Weights kept in files beside the model. The model chooses their paths, so those are confined to its folder.

use std::collections::HashMap;
use std::ops::Range;
use std::path::{Component, Path, PathBuf};

use tegula_core::{Error, Result, bail, ensure, error};
use tegula_runtime::{SharedBytes, WatchedFile};

use super::proto::TensorProto;
use super::{Source, impostor, links};

/// Some models have a file for each weight, and some systems allow a process just 256 open files.
const MAX_OPEN_FILES: usize = 64;

/// The folder that a model's data files lie in, and those of them that are open.
#[derive(Default)]
pub struct ExternalData {
    /// A model that was loaded from bytes may have none.
    folder: Option<PathBuf>,
    /// The folder that the model's own file really is in, should it be a link.
    blobs: Option<PathBuf>,
    open: HashMap<PathBuf, Source>,
    resolved: HashMap<String, Source>,
    supplied: HashMap<PathBuf, SharedBytes>,
    /// How many files stay open. Only large ones are read after loading.
    handles: usize,
}

impl ExternalData {
    pub fn in_folder(folder: &Path) -> Result<Self> {
        let folder = folder.canonicalize().map_err(|error| Error::from(error).context(folder.display()))?;
        Ok(Self { folder: Some(folder), ..Self::default() })
    }

    pub fn beside(model: &Path) -> Result<Self> {
        let absolute = std::path::absolute(model)?;
        let blobs = model.canonicalize()?.parent().map(Path::to_owned);
        Ok(Self { blobs, ..Self::in_folder(absolute.parent().unwrap_or(&absolute))? })
    }

    pub fn supply(&mut self, files: &[(PathBuf, SharedBytes)]) {
        self.supplied.extend(files.iter().map(|(name, bytes)| (without_dots(name), bytes.clone())));
    }

    /// The file that holds the data of `tensor`, and where. Without a stated length it has `expected` bytes.
    pub fn read(&mut self, tensor: &TensorProto, expected: usize) -> Result<(Source, Range<usize>)> {
        let entry = |key: &str| {
            let found = tensor.external_data.iter().find(|entry| entry.key == key);
            found.map(|entry| String::from_utf8_lossy(&entry.value))
        };
        let number = |key: &str, default: usize| {
            entry(key).map_or(Ok(default), |text| {
                text.parse()
                    .map_err(|_| error!(InvalidData, "the {key} {text:?} of its external data is no byte count"))
            })
        };
        let Some(location) = entry("location") else { bail!(InvalidData, "its external data has no location") };
        let (offset, length) = (number("offset", 0)?, number("length", expected)?);
        let file = self.file(&location).map_err(|error| error.context(format_args!("external data {location:?}")))?;
        let size = file.size();
        let Some(end) = offset.checked_add(length).filter(|end| *end <= size) else {
            bail!(InvalidData, "{length} bytes at offset {offset} lie past the end of {location:?}, which has {size}")
        };
        Ok((file, offset..end))
    }

    fn file(&mut self, location: &str) -> Result<Source> {
        if let Some(file) = self.resolved.get(location) {
            return Ok(file.clone());
        }
        if let Some(bytes) = self.supplied.get(&without_dots(Path::new(location))) {
            return Ok(Source::Memory(bytes.clone()));
        }
        let path = self.resolve(Path::new(location))?;
        // Many spellings may name one file, which is still opened once.
        let file = match self.open.get(&path) {
            Some(file) => file.clone(),
            None => {
                let file = WatchedFile::open(&path)?;
                let keeps_handle = file.is_large() && self.handles < MAX_OPEN_FILES;
                self.handles += usize::from(keeps_handle);
                Source::File(if keeps_handle { file } else { file.without_handle() })
            }
        };
        if let Some(message) = impostor::failed_download(&file.head()?) {
            bail!(InvalidData, "{message}");
        }
        self.open.insert(path, file.clone());
        self.resolved.insert(location.to_owned(), file.clone());
        Ok(file)
    }

    fn resolve(&self, location: &Path) -> Result<PathBuf> {
        let Some(folder) = &self.folder else {
            bail!(InvalidArgument, "its data is in another file: load the model by its path, or name the folder")
        };
        let descends = location.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
        ensure!(descends, InvalidData, "the path must be relative, and stay in the model's folder");
        let path = folder.join(location).canonicalize()?;
        let inside = links::may_lead_to(&path, folder, self.blobs.as_deref());
        ensure!(inside, InvalidData, "it is a link that leaves the model's folder");
        Ok(path)
    }
}

fn without_dots(path: &Path) -> PathBuf {
    path.components().filter(|part| *part != Component::CurDir).collect()
}
