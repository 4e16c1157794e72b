//! The tensors in safetensors files.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::PathBuf;

use safetensors::tensor::{Metadata, TensorInfo};
use tegula_core::{Result, ensure, error};
use tegula_runtime::{WatchedFile, make_room};

use super::stored::{Encoding, Stored};

/// A safetensors file starts with the length of its header.
const LENGTH_BYTES: usize = 8;
/// The format allows no longer a header.
const MAX_HEADER_BYTES: usize = 100_000_000;
/// Two bytes of JSON, such as `0,`, take up to this many times as much while they are parsed.
const HEADER_GROWTH: usize = 32;

/// Opens the files. Nothing is read but their headers.
pub fn open(paths: &[PathBuf]) -> Result<BTreeMap<String, Stored>> {
    let mut stored = BTreeMap::new();
    for path in paths {
        let file = WatchedFile::open(path)?;
        let (header, data_start) = read_header(&file, path.display())?;
        let entry = |TensorInfo { dtype, shape, data_offsets: (start, end) }: &TensorInfo| {
            let range = data_start + start..data_start + end;
            Stored::new(file.clone(), range, Encoding::named(&dtype.to_string()), shape.clone())
        };
        stored.extend(header.tensors().into_iter().map(|(name, info)| (name, entry(info))));
    }
    Ok(stored)
}

/// The header, and where the data starts.
fn read_header(file: &WatchedFile, path: impl Display) -> Result<(Metadata, usize)> {
    const LFS_POINTER: &[u8] = b"version https://git-lfs";
    let head = file.read(0..LFS_POINTER.len())?;
    ensure!(head != LFS_POINTER, InvalidData, "{path} is a Git LFS pointer, not the weights: run `git lfs pull`");
    let damaged =
        |cause: &dyn Display| error!(InvalidData, "{path} is cut short, or is not a safetensors file ({cause})");
    let len = head.first_chunk().and_then(|&len| usize::try_from(u64::from_le_bytes(len)).ok());
    let len = len.filter(|&len| len <= MAX_HEADER_BYTES && LENGTH_BYTES + len <= file.size());
    let data_start = LENGTH_BYTES + len.ok_or_else(|| damaged(&"it has no whole header"))?;
    make_room(data_start * HEADER_GROWTH).map_err(|error| error.context(&path))?;
    let header: Metadata =
        serde_json::from_slice(&file.read(LENGTH_BYTES..data_start)?).map_err(|cause| damaged(&cause))?;
    let (promised, found) = (header.data_len(), file.size() - data_start);
    if promised != found {
        return Err(damaged(&format_args!("its header promises {promised} bytes of data, and it has {found}")));
    }
    Ok((header, data_start))
}
