//! One repository's folder in the cache.
//!
//! `blobs/ETAG` holds a file's bytes, `snapshots/COMMIT/FILE` links to it, `refs/BRANCH` names a commit, and
//! `.no_exist/COMMIT/FILE` records that the commit has no such file. Each appears whole or not at all.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use crate::{is_hex, variable};

/// The folder that holds the cache and the token.
pub fn home() -> PathBuf {
    let caches = || match variable("XDG_CACHE_HOME") {
        Some(folder) => PathBuf::from(folder),
        None => std::env::home_dir().unwrap_or_default().join(".cache"),
    };
    path_variable("HF_HOME").unwrap_or_else(|| caches().join("huggingface"))
}

/// A path from the environment, where `~` may have been left unexpanded.
pub fn path_variable(name: &str) -> Option<PathBuf> {
    let path = PathBuf::from(variable(name)?);
    match (path.strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => Some(home.join(rest)),
        _ => Some(path),
    }
}

pub struct Cache {
    pub folder: PathBuf,
    locks: PathBuf,
}

impl Cache {
    pub fn new(root: &Path, repository: &str) -> Cache {
        let name = format!("models--{}", repository.replace('/', "--"));
        Cache { folder: root.join(&name), locks: root.join(".locks").join(name) }
    }

    pub fn commit(&self, revision: &str) -> Option<String> {
        let text = fs::read_to_string(self.folder.join("refs").join(revision)).ok()?;
        is_hex(text.trim(), 40).then(|| text.trim().to_owned())
    }

    pub fn set_commit(&self, revision: &str, commit: &str) -> io::Result<()> {
        let _lock = self.lock("refs")?;
        let (draft, path) = (self.locks.join("refs.incomplete"), self.folder.join("refs").join(revision));
        fs::write(&draft, commit)?;
        fs::rename(draft, with_parents(path)?)
    }

    pub fn file(&self, commit: &str, file: &str) -> PathBuf {
        self.folder.join("snapshots").join(commit).join(file)
    }

    pub fn is_absent(&self, commit: &str, file: &str) -> bool {
        self.absence(commit, file).is_file()
    }

    pub fn set_absent(&self, commit: &str, file: &str) -> io::Result<()> {
        fs::write(with_parents(self.absence(commit, file))?, "")
    }

    fn absence(&self, commit: &str, file: &str) -> PathBuf {
        self.folder.join(".no_exist").join(commit).join(file)
    }

    pub fn blob(&self, etag: &str) -> io::Result<PathBuf> {
        with_parents(self.folder.join("blobs").join(etag))
    }

    /// Waits until no other thread or process holds the lock. It is held until the file is dropped.
    pub fn lock(&self, name: &str) -> io::Result<File> {
        let file = File::create(with_parents(self.locks.join(format!("{name}.lock")))?)?;
        file.lock()?;
        Ok(file)
    }

    /// Puts a blob in a snapshot, in place of any link that has lost its blob.
    pub fn link(&self, commit: &str, file: &str, etag: &str) -> io::Result<()> {
        let path = with_parents(self.file(commit, file))?;
        if path.is_symlink() {
            fs::remove_file(&path)?;
        }
        #[cfg(unix)]
        let linked =
            std::os::unix::fs::symlink(format!("{}blobs/{etag}", "../".repeat(file.split('/').count() + 1)), &path);
        #[cfg(not(unix))]
        let linked = fs::hard_link(self.blob(etag)?, &path);
        // Some file systems have no links.
        linked.or_else(|_| fs::rename(self.blob(etag)?, &path))
    }
}

fn with_parents(path: PathBuf) -> io::Result<PathBuf> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    Ok(path)
}
