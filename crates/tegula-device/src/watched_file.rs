//! Files that are read piece by piece, long after they were opened, with a check that they have not changed.
//!
//! They are never memory-mapped: a mapping changes with its file, and crashes the process if the file is truncated.

use std::fs::{File, Metadata};
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tegula_core::{Error, Result, ensure, error};

use crate::pool;

/// A smaller file is read whole while its model loads, since reading it on demand would save little memory.
const LARGE_BYTES: usize = 16 << 20;
/// How many samples of a large file are kept to detect changes, and the bytes in each.
const SAMPLES: usize = 128;
const SAMPLE_BYTES: usize = 64;

/// A file as it was when it was opened. Once its contents have changed, every read is an error.
#[derive(Clone)]
pub struct WatchedFile {
    watch: Arc<Watch>,
    /// Keeps the contents readable if the file is moved, deleted, or replaced by a rename.
    handle: Option<Arc<File>>,
}

struct Watch {
    path: PathBuf,
    size: usize,
    last_seen: Mutex<Metadata>,
    /// Bytes from across the file, compared when its timestamps cannot tell whether the contents changed.
    sample: Vec<u8>,
}

/// Reads from any number of threads. Trust the bytes only after [`WatchedFile::read_with`] has succeeded.
pub struct Reader<'a> {
    file: &'a File,
    failure: OnceLock<io::Error>,
}

impl WatchedFile {
    pub fn open(path: &Path) -> Result<WatchedFile> {
        let in_file = |error: io::Error| Error::from(error).context(path.display());
        // Asked first, since opening a pipe would block.
        let is_file = path.metadata().map_err(in_file)?.is_file();
        ensure!(is_file, InvalidArgument, "{} is not a regular file", path.display());
        let file = File::open(path).map_err(in_file)?;
        let metadata = file.metadata().map_err(in_file)?;
        let (path, size) = (std::path::absolute(path)?, usize::try_from(metadata.len()).unwrap_or(usize::MAX));
        let sample = sample(&file, size).map_err(|error| Error::from(error).context(path.display()))?;
        let watch = Arc::new(Watch { path, size, last_seen: Mutex::new(metadata), sample });
        Ok(WatchedFile { watch, handle: Some(Arc::new(file)) })
    }

    /// The same file, reopened for each read, so that it does not hold a file descriptor.
    #[must_use]
    pub fn without_handle(self) -> WatchedFile {
        WatchedFile { handle: None, ..self }
    }

    pub fn size(&self) -> usize {
        self.watch.size
    }

    /// Whether its weights stay in it until they are needed.
    pub fn is_large(&self) -> bool {
        self.size() >= LARGE_BYTES
    }

    /// The bytes of `range`, as far as the file reaches.
    pub fn read(&self, range: Range<usize>) -> Result<Vec<u8>> {
        let len = range.end.min(self.size()).saturating_sub(range.start);
        pool::make_room(len)?;
        let mut bytes = vec![0; len];
        self.read_with(|reader| reader.fill(range.start, &mut bytes))?;
        Ok(bytes)
    }

    /// Calls `reads`, and then checks that the file has not changed since it was opened.
    pub fn read_with<R>(&self, reads: impl FnOnce(&Reader) -> R) -> Result<R> {
        let path = &self.watch.path;
        let in_file = |error: io::Error| Error::from(error).context(path.display());
        let file = self.handle.clone().map_or_else(|| File::open(path).map(Arc::new), Ok).map_err(in_file)?;
        let reader = Reader { file: &file, failure: OnceLock::new() };
        let result = reads(&reader);
        // A write updates the timestamps before the data, so checking after the read misses no change.
        let mut last_seen = self.watch.last_seen.lock();
        let now = file.metadata().map_err(in_file)?;
        let has_same_sample = || sample(&file, self.size()).is_ok_and(|sample| sample == self.watch.sample);
        if !has_same_contents(&last_seen, &now, path, has_same_sample) {
            return Err(error!(
                InvalidData,
                "{} has changed since it was opened: load the model again",
                path.display()
            ));
        }
        *last_seen = now;
        reader.failure.into_inner().map_or(Ok(result), |error| Err(in_file(error)))
    }
}

impl Reader<'_> {
    pub fn fill(&self, offset: usize, out: &mut [u8]) {
        if let Err(error) = read_exact_at(self.file, out, offset as u64) {
            _ = self.failure.set(error);
        }
    }
}

fn sample(file: &File, size: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; if size < LARGE_BYTES { 0 } else { SAMPLES * SAMPLE_BYTES }];
    for (index, place) in bytes.chunks_mut(SAMPLE_BYTES).enumerate() {
        read_exact_at(file, place, (size / SAMPLES * index) as u64)?;
    }
    Ok(bytes)
}

#[cfg(unix)]
fn has_same_contents(before: &Metadata, now: &Metadata, path: &Path, has_same_sample: impl Fn() -> bool) -> bool {
    use std::os::unix::fs::MetadataExt;

    let identity = |file: &Metadata| (file.dev(), file.ino());
    let contents = |file: &Metadata| (identity(file), file.len(), file.mtime(), file.mtime_nsec());
    // `cp -p` can restore mtime, but nothing can restore ctime. However, ctime also changes on a link, unlink, rename,
    // chmod or chown. In those cases the sample decides whether the contents changed too.
    let changed_at = |file: &Metadata| (file.ctime(), file.ctime_nsec());
    let standing = |file: &Metadata| (file.nlink(), file.mode(), file.uid(), file.gid());
    let has_moved = || !path.metadata().is_ok_and(|there| identity(&there) == identity(now));
    let is_explained = || (standing(before) != standing(now) || has_moved()) && has_same_sample();
    contents(before) == contents(now) && (changed_at(before) == changed_at(now) || is_explained())
}

#[cfg(not(unix))]
fn has_same_contents(before: &Metadata, now: &Metadata, _: &Path, _: impl Fn() -> bool) -> bool {
    before.len() == now.len() && before.modified().ok() == now.modified().ok()
}

#[cfg(unix)]
fn read_exact_at(file: &File, out: &mut [u8], offset: u64) -> io::Result<()> {
    std::os::unix::fs::FileExt::read_exact_at(file, out, offset)
}

#[cfg(windows)]
fn read_exact_at(file: &File, mut out: &mut [u8], mut offset: u64) -> io::Result<()> {
    while !out.is_empty() {
        match std::os::windows::fs::FileExt::seek_read(file, out, offset)? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            count => (out, offset) = (&mut out[count..], offset + count as u64),
        }
    }
    Ok(())
}
