use std::ops::Range;

use prost::Message;
use tegula_core::{DType, Result};
use tegula_runtime::{SharedBytes, Tensor, WatchedFile};

use super::outline::{self, Kind};

/// Enough to tell what kind of file it is.
const HEAD_BYTES: usize = 256;

/// The bytes of a model, of its external data, or of a value.
#[derive(Clone)]
pub enum Source {
    File(WatchedFile),
    Memory(SharedBytes),
}

impl Source {
    pub fn size(&self) -> usize {
        match self {
            Source::File(file) => file.size(),
            Source::Memory(bytes) => bytes.as_ref().len(),
        }
    }

    /// The outer error is one of reading, and the inner one of what was read.
    pub fn parse<M: Message + Default>(&self, kind: Kind) -> Result<Result<M>> {
        let parse = |fill: &dyn Fn(usize, &mut [u8])| outline::parse(kind, self.size(), fill);
        match self {
            Source::File(file) => file.read_with(|reader| parse(&|offset, out| reader.fill(offset, out))),
            Source::Memory(bytes) => {
                Ok(parse(&|offset, out| out.copy_from_slice(&bytes.as_ref()[offset..][..out.len()])))
            }
        }
    }

    pub fn head(&self) -> Result<Vec<u8>> {
        self.read(0..self.size().min(HEAD_BYTES))
    }

    /// `range` must lie within [`Source::size`].
    pub fn read(&self, range: Range<usize>) -> Result<Vec<u8>> {
        match self {
            Source::File(file) => file.read(range),
            Source::Memory(bytes) => Ok(bytes.as_ref()[range].to_vec()),
        }
    }

    pub fn tensor(&self, range: Range<usize>, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        match self {
            Source::File(file) => Tensor::from_file(file, range, dtype, shape),
            Source::Memory(bytes) => Tensor::from_shared_bytes(bytes, range, dtype, shape),
        }
    }
}
