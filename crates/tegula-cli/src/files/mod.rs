//! Writes output files atomically, and leaves no temporary files behind.

mod leftovers;
mod nameless;
#[cfg(unix)]
pub mod signals;

use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::builder::{PathBufValueParser, TypedValueParser};

use self::leftovers::{Leftover, Leftovers};

/// Parses the name of an output.
pub fn output_path() -> impl TypedValueParser<Value = PathBuf> {
    PathBufValueParser::new().try_map(|path| {
        if path.as_os_str() == "-" { Err("give a name; it is --json that prints to standard output") } else { Ok(path) }
    })
}

/// Writes one file.
pub fn write_whole(path: &Path, contents: &[u8]) -> Result<()> {
    let mut draft = Draft::new(path)?;
    draft.write(contents)?;
    commit(vec![draft.stage()?])
}

/// A file that is being written. Its destination is untouched until it is committed.
pub struct Draft {
    /// As the user wrote it.
    path: PathBuf,
    file: File,
    kind: Kind,
}

enum Kind {
    /// It has no name yet, so not even a process that is killed leaves it behind.
    Nameless {
        destination: PathBuf,
    },
    Named {
        destination: PathBuf,
        name: Leftover,
    },
    /// The destination is a pipe, a device, or a stream that is open already. It gets a copy at the end.
    Spool(Option<File>),
}

impl Draft {
    pub fn new(path: &Path) -> Result<Draft> {
        let (file, kind) = Self::create(path).with_context(|| cannot_write(path))?;
        Ok(Draft { path: path.to_owned(), file, kind })
    }

    fn create(path: &Path) -> Result<(File, Kind)> {
        let existing = fs::metadata(path).ok();
        if let Some(stream) = existing.as_ref().and_then(standard_stream) {
            return Ok((tempfile::tempfile()?, Kind::Spool(Some(stream))));
        }
        if let Some(existing) = existing.as_ref().filter(|existing| !existing.is_file()) {
            ensure!(!existing.is_dir(), "it is a folder");
            return Ok((tempfile::tempfile()?, Kind::Spool(None)));
        }
        // A link stays a link: what it points to is replaced.
        let destination = match fs::read_link(path) {
            _ if existing.is_some() => path.canonicalize()?,
            Ok(target) => std::path::absolute(folder_of(path).join(target))?,
            Err(_) => std::path::absolute(path)?,
        };
        let (file, kind) = match nameless::create(folder_of(&destination)) {
            Some(file) => (file, Kind::Nameless { destination }),
            None => {
                let (file, name) = Leftovers::lock().file_in(folder_of(&destination), |path| File::create_new(path))?;
                (file, Kind::Named { destination, name })
            }
        };
        existing.map_or(Ok(()), |existing| file.set_permissions(existing.permissions()))?;
        Ok((file, kind))
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.file.write_all(bytes).with_context(|| cannot_write(&self.path))
    }

    /// Goes back to the start, to write over it.
    pub fn rewind(&mut self) -> Result<()> {
        self.file.rewind().with_context(|| cannot_write(&self.path))
    }

    /// Closes the finished file, since a model may have more outputs than the limit on open files.
    pub fn stage(mut self) -> Result<Staged> {
        self.rewind()?;
        let Draft { path, mut file, kind } = self;
        let rename = match kind {
            Kind::Named { destination, name } => Ok(Some((name, destination))),
            Kind::Nameless { destination } => {
                let linked = Leftovers::lock().file_in(folder_of(&destination), |path| nameless::link(&file, path));
                linked.map(|((), name)| Some((name, destination)))
            }
            Kind::Spool(stream) => {
                let pipe = stream.map_or_else(|| File::create(&path), Ok);
                pipe.and_then(|mut pipe| io::copy(&mut file, &mut pipe)).map(|_| None)
            }
        };
        Ok(Staged(rename.with_context(|| cannot_write(&path))?))
    }
}

/// A file that is complete under a temporary name, with its destination.
pub struct Staged(Option<(Leftover, PathBuf)>);

/// Renames the files to their destinations. An interrupt is delayed until all are done.
pub fn commit(files: Vec<Staged>) -> Result<()> {
    let mut leftovers = Leftovers::lock();
    for (name, destination) in files.iter().flat_map(|file| &file.0) {
        fs::rename(name.path(), destination).with_context(|| cannot_write(destination))?;
        leftovers.forget(name);
    }
    Ok(())
}

/// The folders that were created for outputs, the outermost first. Those that stay empty are removed again.
pub struct NewFolders(Vec<Leftover>);

impl NewFolders {
    pub fn up_to(folder: &Path) -> Result<NewFolders> {
        let mut made = NewFolders(vec![]);
        for path in Vec::from_iter(folder.ancestors().filter(|path| !path.as_os_str().is_empty())).into_iter().rev() {
            if !path.is_dir() {
                let result = Leftovers::lock().folder(path);
                // Another run may have made it meanwhile.
                let result = result.map(Some).or_else(|error| if path.is_dir() { Ok(None) } else { Err(error) });
                made.0.extend(result.with_context(|| format!("cannot create the folder {}", folder.display()))?);
            }
        }
        Ok(made)
    }
}

impl Drop for NewFolders {
    fn drop(&mut self) {
        self.0.reverse();
    }
}

/// Standard output or error, if it is redirected to this file. Replacing the file would lose what is already in it.
#[cfg(unix)]
fn standard_stream(file: &fs::Metadata) -> Option<File> {
    use std::os::fd::AsFd;
    use std::os::unix::fs::MetadataExt;

    let streams = [io::stdout().as_fd().try_clone_to_owned(), io::stderr().as_fd().try_clone_to_owned()];
    let is_same = |other: fs::Metadata| (other.dev(), other.ino()) == (file.dev(), file.ino());
    streams.into_iter().flatten().map(File::from).find(|stream| stream.metadata().is_ok_and(is_same))
}

#[cfg(not(unix))]
fn standard_stream(_: &fs::Metadata) -> Option<File> {
    None
}

fn folder_of(file: &Path) -> &Path {
    file.parent().unwrap_or(file)
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}
