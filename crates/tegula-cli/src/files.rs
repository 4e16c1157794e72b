//! Writes output files whole or not at all.

use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tempfile::TempPath;

/// Writes one file.
pub fn write_whole(path: &Path, contents: &[u8]) -> Result<()> {
    Staged::new(path, contents)?.commit()
}

/// A file that is complete under a temporary name. Dropping it leaves the destination as it was.
pub struct Staged {
    destination: PathBuf,
    /// `None` if the destination is a pipe or a device, which has been written to directly.
    temporary: Option<TempPath>,
}

impl Staged {
    pub fn new(path: &Path, contents: &[u8]) -> Result<Self> {
        Self::from_reader(path, contents)
    }

    pub fn from_reader(path: &Path, contents: impl Read) -> Result<Self> {
        Self::write(path, contents).with_context(|| format!("cannot write {}", path.display()))
    }

    fn write(path: &Path, mut contents: impl Read) -> io::Result<Self> {
        let existing = fs::metadata(path).ok();
        if existing.as_ref().is_some_and(|existing| !existing.is_file()) {
            io::copy(&mut contents, &mut fs::File::create(path)?)?;
            return Ok(Self { destination: path.to_owned(), temporary: None });
        }
        // A link stays a link: what it points to is replaced.
        let destination = if existing.is_some() { path.canonicalize()? } else { std::path::absolute(path)? };
        let folder = destination.parent().ok_or(io::ErrorKind::IsADirectory)?;
        // `tempfile`'s own way to create a file would keep it from other users, whatever the umask says.
        let mut file = tempfile::Builder::new().make_in(folder, |path| fs::File::create_new(path))?;
        if let Some(existing) = existing {
            file.as_file().set_permissions(existing.permissions())?;
        }
        io::copy(&mut contents, file.as_file_mut())?;
        Ok(Self { destination, temporary: Some(file.into_temp_path()) })
    }

    pub fn commit(self) -> Result<()> {
        let Some(temporary) = self.temporary else { return Ok(()) };
        let renamed = temporary.persist(&self.destination).map_err(|failure| failure.error);
        renamed.with_context(|| format!("cannot write {}", self.destination.display()))
    }
}
