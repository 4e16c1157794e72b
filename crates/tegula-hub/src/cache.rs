//! One repository's folder in the cache.
//!
//! `blobs/ETAG` holds a file's bytes, `snapshots/COMMIT/FILE` links to it, `refs/BRANCH` names a commit,
//! `trees/COMMIT.json` lists a commit's files, and `.no_exist/COMMIT/FILE` records that it has no such file. Each is
//! written atomically, so nothing depends on locks, which some file systems ignore.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use tegula_core::Result;
use tempfile::NamedTempFile;

use crate::listing::Listing;
use crate::{environment, is_word, wait};

/// The cache also holds data sets and spaces, under other prefixes.
pub const MODEL_PREFIX: &str = "models--";
/// The contents of our `.no_exist` files. Python's are empty, and so are those that Tegula 0.1 wrote after any 404.
const CONFIRMATION: &str = "confirmed\n";
/// Keeps backup programs out of the cache.
const CACHE_TAG: &[u8] = b"Signature: 8a477f597d28d172789f06886806bc55\n";

pub struct Cache {
    root: PathBuf,
    pub folder: PathBuf,
    locks: PathBuf,
}

/// What the cache knows of one file of one commit.
pub enum Entry {
    Present(PathBuf),
    Absent,
    /// Recorded as absent, but perhaps wrongly.
    Unconfirmed,
    /// Not downloaded, though the commit has it or may have it.
    Missing,
    /// Never requested. The cache was filled by Python or by Tegula 0.1, which read fewer files.
    Unasked,
}

impl Cache {
    pub fn new(root: &Path, repository: &str) -> Cache {
        let name = format!("{MODEL_PREFIX}{}", repository.replace('/', "--"));
        Cache { root: root.to_owned(), folder: root.join(&name), locks: root.join(".locks").join(name) }
    }

    pub fn commit(&self, revision: &str) -> Option<String> {
        let text = fs::read_to_string(self.folder.join("refs").join(revision)).ok()?;
        is_word(text.trim()).then(|| text.trim().to_owned())
    }

    /// Records the commit that a revision resolved to. After this, a file with no record may be one that an interrupted
    /// run did not get to, so it is not assumed to be absent.
    pub fn set_commit(&self, revision: &str, commit: &str) -> io::Result<()> {
        // `huggingface_hub` treats a ref without a snapshot folder as corrupt.
        fs::create_dir_all(self.folder.join("snapshots").join(commit))?;
        if !self.visit(commit).exists() {
            write(&self.visit(commit), "")?;
            let _ = File::create_new(self.root.join("CACHEDIR.TAG")).and_then(|mut tag| tag.write_all(CACHE_TAG));
        }
        match revision == commit || self.commit(revision).as_deref() == Some(commit) {
            true => Ok(()),
            false => write(&self.folder.join("refs").join(revision), commit),
        }
    }

    pub fn entry(&self, commit: &str, file: &str) -> Entry {
        let path = self.file(commit, file);
        if path.is_file() {
            return Entry::Present(path);
        }
        if let Some(listing) = self.listing(commit) {
            return if listing.has(file) { Entry::Missing } else { Entry::Absent };
        }
        match fs::metadata(self.absence(commit, file)).ok().filter(|record| record.is_file()) {
            _ if path.is_symlink() => Entry::Missing,
            Some(record) if record.len() > 0 => Entry::Absent,
            Some(_) => Entry::Unconfirmed,
            None if self.visit(commit).exists() => Entry::Missing,
            None => Entry::Unasked,
        }
    }

    pub fn listing(&self, commit: &str) -> Option<Listing> {
        Listing::parse(&fs::read(self.tree(commit)).ok()?)
    }

    /// A commit's files if they were ever listed, and otherwise those that have been downloaded.
    pub fn files(&self, commit: &str) -> Vec<String> {
        self.listing(commit).map_or_else(|| files_under(&self.file(commit, "")), |listing| listing.files())
    }

    pub fn set_absent(&self, commit: &str, file: &str) -> io::Result<()> {
        write(&self.absence(commit, file), CONFIRMATION)
    }

    /// Withdraws any record that a file is absent, which would mislead Python too.
    pub fn set_existing(&self, commit: &str, file: &str) {
        let _ = fs::remove_file(self.absence(commit, file));
    }

    pub fn set_listing(&self, commit: &str, listing: &Listing) -> io::Result<()> {
        write(&self.tree(commit), &listing.to_json())
    }

    pub fn file(&self, commit: &str, file: &str) -> PathBuf {
        self.folder.join("snapshots").join(commit).join(file)
    }

    pub fn blob(&self, etag: &str) -> PathBuf {
        self.folder.join("blobs").join(etag)
    }

    fn absence(&self, commit: &str, file: &str) -> PathBuf {
        self.folder.join(".no_exist").join(commit).join(file)
    }

    fn tree(&self, commit: &str) -> PathBuf {
        self.folder.join("trees").join(format!("{commit}.json"))
    }

    fn visit(&self, commit: &str) -> PathBuf {
        self.folder.join(".tegula").join(commit)
    }

    /// Locks a blob against other downloads, until the returned file is dropped. The lock only prevents a duplicate
    /// download, so where locking is impossible this returns `None`.
    pub fn lock(&self, etag: &str) -> Result<Option<File>> {
        let path = self.locks.join(format!("{etag}.lock"));
        let _ = fs::create_dir_all(&self.locks).and_then(|()| create_for_group(&path));
        // NFS locks only files that are open for writing, but another user's lock file may be read-only for us.
        let Ok(file) = File::options().write(true).open(&path).or_else(|_| File::open(&path)) else { return Ok(None) };
        while let Err(TryLockError::WouldBlock) = file.try_lock() {
            wait::pause(wait::TICK)?;
        }
        Ok(Some(file))
    }

    /// Links a blob into a snapshot. Without symbolic links, a new blob is moved there, and an existing one is copied.
    pub fn link(&self, commit: &str, file: &str, etag: &str, is_new: bool) -> io::Result<()> {
        let (path, blob) = (self.file(commit, file), self.blob(etag));
        let target = format!("{}blobs/{etag}", "../".repeat(file.split('/').count() + 1));
        let link = environment::allows_symlinks().then(|| temporary(&path, ".tmp", |link| symlink(&target, link)));
        let outcome = match link {
            Some(Ok(link)) => link.persist(&path).map_err(io::Error::from),
            _ if is_new => create_parents(&path).and_then(|_| fs::rename(blob, &path)),
            _ => File::open(blob).and_then(|mut blob| publish(&path, |file| io::copy(&mut blob, file).map(drop))),
        };
        // Another process may have been quicker.
        outcome.or_else(|error| if path.is_file() { Ok(()) } else { Err(error) })
    }
}

/// The paths from a folder of all that is in it, at any depth, but folders.
pub fn files_under(root: &Path) -> Vec<String> {
    let (mut files, mut folders) = (vec![], vec![String::new()]);
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(root.join(&folder)).into_iter().flatten().flatten() {
            let path = format!("{folder}{}", entry.file_name().display());
            match entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                true => folders.push(path + "/"),
                false => files.push(path),
            }
        }
    }
    files
}

/// A new file beside `path` that no other writer has. Unlike other temporary files, it has the usual permissions.
pub fn new_file(path: &Path, suffix: &str) -> io::Result<NamedTempFile> {
    temporary(path, suffix, |path| File::create_new(path))
}

/// Writes a file under another name, and moves it into place.
pub fn publish(path: &Path, fill: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
    let mut file = new_file(path, ".tmp")?;
    fill(file.as_file_mut())?;
    Ok(file.persist(path).map(drop)?)
}

fn write(path: &Path, text: &str) -> io::Result<()> {
    publish(path, |file| file.write_all(text.as_bytes()))
}

fn temporary<T>(path: &Path, suffix: &str, make: impl FnMut(&Path) -> io::Result<T>) -> io::Result<NamedTempFile<T>> {
    let prefix = format!("{}.", path.file_name().unwrap_or_default().display());
    tempfile::Builder::new().prefix(&prefix).suffix(suffix).make_in(create_parents(path)?, make)
}

fn create_parents(path: &Path) -> io::Result<&Path> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder).map(|()| folder)
}

/// Python opens a lock for writing, so all who share a cache need that right, whatever the umask.
#[cfg(unix)]
fn create_for_group(path: &Path) -> io::Result<()> {
    File::create_new(path)?.set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o664))
}

#[cfg(not(unix))]
fn create_for_group(path: &Path) -> io::Result<()> {
    File::create_new(path).map(drop)
}

#[cfg(unix)]
fn symlink(target: &str, link: &Path) -> io::Result<()> {
    std::os::unix::fs::symlink(target, link)
}

#[cfg(not(unix))]
fn symlink(_: &str, _: &Path) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
