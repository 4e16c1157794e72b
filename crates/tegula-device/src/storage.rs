//! The kinds of memory behind an array: inline, pooled, prepacked, borrowed, file-backed, pinned or on a GPU.

use std::any::Any;
use std::ops::Range;
use std::sync::LazyLock;

use tegula_core::Result;

use crate::pool::Block;
use crate::{Device, FilePart, SharedBytes};

/// Tensors up to this size are stored inline, with no second allocation.
const INLINE_BYTES: usize = 128;
/// As a float of any width this is NaN, so it spreads to every result that reads it.
const POISON_BYTE: u8 = 0xFF;

static POISON: LazyLock<bool> = LazyLock::new(|| std::env::var_os("TEGULA_POISON").is_some_and(|value| value == "1"));

/// Host memory that a GPU reads and writes directly. Access to its bytes waits for any copy that is under way.
pub trait PinnedBytes: Any + Send + Sync {
    fn peer(&self) -> Device;

    /// Aligned for any element type.
    fn bytes(&self) -> &[u8];

    fn bytes_mut(&mut self) -> &mut [u8];

    /// Allocates more pinned memory for the same GPU.
    fn another(&self, bytes: usize) -> Result<Box<dyn PinnedBytes>>;
}

/// The bytes behind one or more arrays.
pub enum Storage {
    Inline([u64; INLINE_BYTES / 8], usize),
    Pooled(Block),
    /// Weights prepacked in a back end's own layout, with a label that describes it.
    Packed(Block, Box<dyn Any + Send + Sync>),
    /// The only kind that can be misaligned.
    Borrowed(SharedBytes, Range<usize>),
    InFile(Box<FilePart>),
    Pinned(Box<dyn PinnedBytes>),
    /// In a GPU's memory, which only its back end can reach.
    Resident(Box<dyn Any + Send + Sync>),
}

impl Storage {
    #[inline]
    pub fn new(bytes: usize) -> Result<Storage> {
        let mut storage =
            if bytes <= INLINE_BYTES { Storage::Inline([0; _], bytes) } else { Storage::Pooled(Block::new(bytes)?) };
        if cfg!(debug_assertions) && *POISON {
            storage.bytes_mut().unwrap_or_default().fill(POISON_BYTE);
        }
        Ok(storage)
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        match self {
            Storage::Inline(words, len) => &bytemuck::cast_slice(words)[..*len],
            Storage::Pooled(block) | Storage::Packed(block, _) => block.bytes(),
            Storage::Borrowed(shared, range) => &shared.as_ref()[range.clone()],
            Storage::Pinned(pinned) => pinned.bytes(),
            Storage::InFile(_) => unreachable!("an array in a file is fetched before it is read"),
            Storage::Resident(_) => unreachable!("an array on a GPU is downloaded before the host reads it"),
        }
    }

    #[inline]
    pub fn bytes_mut(&mut self) -> Option<&mut [u8]> {
        match self {
            Storage::Inline(words, len) => Some(&mut bytemuck::cast_slice_mut(words)[..*len]),
            Storage::Pooled(block) => Some(block.bytes_mut()),
            Storage::Pinned(pinned) => Some(pinned.bytes_mut()),
            Storage::Packed(..) | Storage::Borrowed(..) | Storage::InFile(_) | Storage::Resident(_) => None,
        }
    }
}
