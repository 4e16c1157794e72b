#![allow(unsafe_code)]

use std::fs::File;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use memmap2::Mmap;
use tegula_core::{Error, Result, ensure};

/// Read-only bytes that many tensors borrow: a mapped file, a buffer that was read whole, or another library's array.
#[derive(Clone)]
pub struct SharedBytes(Arc<Source>);

enum Source {
    Mapped(Mmap),
    Owned(Box<dyn AsRef<[u8]> + Send + Sync>),
}

impl SharedBytes {
    /// Maps a file. It must not be overwritten or cut short while any tensor borrows from it.
    pub fn map(path: &Path) -> Result<SharedBytes> {
        let in_file = |error: std::io::Error| Error::from(error).context(path.display());
        // Asked first, since opening a pipe would block.
        let is_file = path.metadata().map_err(in_file)?.is_file();
        ensure!(is_file, InvalidArgument, "{} is not a regular file", path.display());
        let file = File::open(path).map_err(in_file)?;
        // SAFETY: sound as long as nobody changes the file. No program can ensure that; the manual states the rule.
        let map = unsafe { Mmap::map(&file) }.map_err(in_file)?;
        Ok(SharedBytes(Arc::new(Source::Mapped(map))))
    }

    /// The bytes that `owner` holds, which is dropped with the last tensor that borrows them.
    pub fn owned_by(owner: impl AsRef<[u8]> + Send + Sync + 'static) -> SharedBytes {
        SharedBytes(Arc::new(Source::Owned(Box::new(owner))))
    }

    /// Stops a range of a mapped file from counting as resident. Reading it again still works.
    pub fn evict(&self, range: Range<usize>) {
        #[cfg(unix)]
        if let Source::Mapped(map) = &*self.0
            && map.get(range.clone()).is_some()
        {
            // A fault maps the pages around it too, up to a huge one. A small range is not worth that much.
            let margin = range.len().min(crate::mapping::PAGE);
            let range = range.start.saturating_sub(margin)..map.len().min(range.end + margin);
            // SAFETY: the map is shared and read-only, so the same bytes come back from the file on the next read.
            let _ = unsafe { map.unchecked_advise_range(memmap2::UncheckedAdvice::DontNeed, range.start, range.len()) };
        }
    }
}

impl From<Vec<u8>> for SharedBytes {
    fn from(bytes: Vec<u8>) -> Self {
        SharedBytes::owned_by(bytes)
    }
}

impl AsRef<[u8]> for SharedBytes {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        match &*self.0 {
            Source::Mapped(map) => map,
            Source::Owned(owner) => (**owner).as_ref(),
        }
    }
}
