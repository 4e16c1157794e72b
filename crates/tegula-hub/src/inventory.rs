//! The models that the cache holds, whichever program put them there.

use std::collections::BTreeSet;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use tegula_core::{Error, Result};

use crate::cache::{Cache, MODEL_PREFIX, files_under};
use crate::environment;
use crate::repository::DEFAULT_BRANCH;

/// A model in the cache.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CachedModel {
    /// Such as `owner/name`.
    pub name: String,
    /// The size of its files in all revisions, unfinished downloads included. A file that several share counts once.
    pub bytes: u64,
    /// The folder of `main`, or else of the commit that was fetched last.
    pub folder: PathBuf,
    /// The files of that commit that have been downloaded.
    pub files: Vec<String>,
}

/// The models in the cache that `HF_HOME` or `HF_HUB_CACHE` chooses, in order of name. The hub is not asked.
pub fn cached_models() -> Result<Vec<CachedModel>> {
    let root = environment::cache();
    let entries = match fs::read_dir(&root) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(vec![]),
        entries => entries.map_err(|cause| Error::from(cause).context(root.display()))?,
    };
    let name = |entry: fs::DirEntry| Some(entry.file_name().to_str()?.strip_prefix(MODEL_PREFIX)?.replace("--", "/"));
    let mut names: Vec<String> = entries.flatten().filter_map(name).collect();
    names.sort_by_cached_key(|name| name.to_lowercase());
    Ok(names.into_iter().filter_map(|name| CachedModel::read(&root, name, None)).collect())
}

impl CachedModel {
    /// `None` if the cache has no commit of the model.
    pub(crate) fn read(root: &Path, name: String, commit: Option<&str>) -> Option<CachedModel> {
        let cache = Cache::new(root, &name);
        let (blobs, snapshots) = (cache.folder.join("blobs"), cache.folder.join("snapshots"));
        let commit = commit.map(str::to_owned).or_else(|| cache.commit(DEFAULT_BRANCH));
        let latest = || {
            let folders = fs::read_dir(&snapshots).ok()?.flatten().filter(|entry| entry.path().is_dir());
            folders.max_by_key(|entry| entry.metadata().and_then(|it| it.modified()).ok()).map(|entry| entry.path())
        };
        let folder = commit.map(|it| snapshots.join(it)).filter(|folder| folder.is_dir()).or_else(latest)?;
        let mut files = files_under(&folder);
        files.retain(|file| folder.join(file).is_file());
        files.sort();
        // A snapshot's file may be a plain one, or a link to a blob here or in the store that all models share.
        let paths =
            [&blobs, &snapshots].into_iter().flat_map(|it| files_under(it).into_iter().map(|file| it.join(file)));
        let distinct: BTreeSet<PathBuf> = paths.filter_map(|path| path.canonicalize().ok()).collect();
        let bytes = distinct.iter().filter_map(|path| path.metadata().ok()).map(|file| file.len()).sum();
        Some(CachedModel { name, bytes, folder, files })
    }
}
