//! The header of a GGUF file: its metadata, and where its tensors lie.
//!
//! Nothing in it is trusted. Each count is checked against the bytes that are left before anything is allocated for it,
//! so time and memory grow no faster than the header does. This file uses nothing else of the crate, so that the fuzzer
//! in `fuzz` can build it alone.

use std::collections::BTreeMap;
use std::ops::Range;

use serde_json::{Map, Value};
use tegula_core::{Error, Result, bail, ensure, error};

pub const MAGIC: &[u8] = b"GGUF";
/// The largest vocabularies take a quarter of this.
const MAX_HEADER_BYTES: usize = 64 << 20;
const MAX_KEYS: usize = 1 << 16;
const MAX_TENSORS: usize = 1 << 16;
const MAX_NAME_BYTES: usize = 256;
const MAX_RANK: usize = 4;
const DEFAULT_ALIGNMENT: u64 = 32;
/// The file is read in pieces of at least this size.
const PIECE_BYTES: usize = 1 << 18;

const TEXT: u32 = 8;
const LIST: u32 = 9;

/// The types of tensor that can be read: ggml's number and name for each, and the weights and the bytes in a block.
const TYPES: [(u32, &str, usize, usize); 15] = [
    (0, "F32", 1, 4),
    (1, "F16", 1, 2),
    (30, "BF16", 1, 2),
    (8, "Q8_0", 32, 34),
    (2, "Q4_0", 32, 18),
    (3, "Q4_1", 32, 20),
    (6, "Q5_0", 32, 22),
    (7, "Q5_1", 32, 24),
    (20, "IQ4_NL", 32, 18),
    (39, "MXFP4", 32, 17),
    (10, "Q2_K", 256, 84),
    (11, "Q3_K", 256, 110),
    (12, "Q4_K", 256, 144),
    (13, "Q5_K", 256, 176),
    (14, "Q6_K", 256, 210),
];

pub struct Header {
    /// The metadata that is one number, flag or text.
    pub values: Map<String, Value>,
    pub lists: BTreeMap<String, List>,
    pub tensors: BTreeMap<String, TensorInfo>,
}

pub enum List {
    Texts(Vec<String>),
    /// They stay as bytes, since most are never looked at.
    Numbers(Number, Vec<u8>),
}

pub struct TensorInfo {
    /// As ggml names it, such as `Q4_K`.
    pub type_name: &'static str,
    /// The outermost axis comes first, which is the reverse of the file's order.
    pub shape: Vec<usize>,
    /// Its bytes in the file.
    pub range: Range<usize>,
}

impl Header {
    /// Parses a file of `size` bytes, of which `read` gives any range.
    pub fn read(size: usize, read: &dyn Fn(Range<usize>) -> Result<Vec<u8>>) -> Result<Header> {
        check_start(&read(0..size.min(32))?)?;
        let mut cursor = Cursor { read, size, position: MAGIC.len() + 4, piece: vec![], piece_start: 0 };
        let (tensor_count, key_count) = (cursor.count("tensors", MAX_TENSORS)?, cursor.count("keys", MAX_KEYS)?);
        let mut header = Header { values: Map::new(), lists: BTreeMap::new(), tensors: BTreeMap::new() };
        for _ in 0..key_count {
            let key = cursor.name()?;
            header.read_value(&mut cursor, &key).map_err(|error| error.context(key))?;
        }
        for _ in 0..tensor_count {
            let name = cursor.name()?;
            let info = cursor.tensor().map_err(|error| error.context(format_args!("the tensor {name}")))?;
            ensure!(!header.tensors.contains_key(&name), InvalidData, "there are two tensors named {name}");
            header.tensors.insert(name, info);
        }
        header.place_tensors(cursor.position, size)?;
        Ok(header)
    }

    fn read_value(&mut self, cursor: &mut Cursor, key: &str) -> Result<()> {
        ensure!(!self.values.contains_key(key) && !self.lists.contains_key(key), InvalidData, "the key is there twice");
        // Other texts only describe the model, and some writers cut them short within a character.
        let is_exact = key.starts_with("tokenizer.");
        match cursor.u32()? {
            LIST => drop(self.lists.insert(key.to_owned(), cursor.list(is_exact)?)),
            TEXT => drop(self.values.insert(key.to_owned(), cursor.text(is_exact)?.into())),
            code => {
                let kind = Number::of(code)?;
                self.values.insert(key.to_owned(), kind.value(cursor.take(kind.bytes())?));
            }
        }
        Ok(())
    }

    /// Makes the ranges count from the start of the file, and checks that each has bytes of its own there.
    fn place_tensors(&mut self, header_end: usize, size: usize) -> Result<()> {
        let alignment = self.values.get("general.alignment").map_or(Some(DEFAULT_ALIGNMENT), Value::as_u64);
        let Some(alignment) = alignment.and_then(|it| u32::try_from(it).ok()).filter(|it| it.is_power_of_two()) else {
            bail!(InvalidData, "general.alignment must be a power of two")
        };
        let (alignment, mut taken) = (alignment as usize, 0);
        let data_start = header_end.next_multiple_of(alignment);
        let mut in_order = Vec::from_iter(&mut self.tensors);
        in_order.sort_by_key(|(_, tensor)| tensor.range.start);
        for (name, TensorInfo { range, .. }) in in_order {
            let is_aligned = range.start.is_multiple_of(alignment);
            ensure!(is_aligned, InvalidData, "the tensor {name} does not start at a multiple of {alignment} bytes");
            ensure!(range.start >= taken, InvalidData, "the tensor {name} overlaps another");
            let end = data_start.saturating_add(range.end);
            ensure!(end <= size, InvalidData, "the file is cut short: it has {size} bytes, and {name} ends at {end}");
            (taken, *range) = (range.end, data_start + range.start..end);
        }
        Ok(())
    }
}

fn check_start(start: &[u8]) -> Result<()> {
    let is_pointer = start.starts_with(b"version https://git-lfs");
    ensure!(!is_pointer, InvalidData, "it is a Git LFS pointer, not the model: run `git lfs pull`");
    let Some(version) = start.strip_prefix(MAGIC).and_then(<[u8]>::first_chunk) else {
        bail!(InvalidData, "it is not a GGUF file, or is cut short")
    };
    match (u32::from_le_bytes(*version), u32::from_be_bytes(*version)) {
        (2 | 3, _) => Ok(()),
        (_, 1..=3) => bail!(Unsupported, "it is a big-endian GGUF file, and only little-endian ones are read"),
        (version, _) => bail!(Unsupported, "it is version {version} of GGUF, and only 2 and 3 are read"),
    }
}

fn unsupported_type(code: u32) -> Error {
    let name = match code {
        9 => "Q8_1",
        15 => "Q8_K",
        16..=19 => ["IQ2_XXS", "IQ2_XS", "IQ3_XXS", "IQ1_S"][code as usize - 16],
        21..=29 => ["IQ3_S", "IQ2_S", "IQ4_XS", "I8", "I16", "I32", "I64", "F64", "IQ1_M"][code as usize - 21],
        34 => "TQ1_0",
        35 => "TQ2_0",
        40..=43 => ["NVFP4", "Q1_0", "Q2_0", "F8_E4M3"][code as usize - 40],
        _ => &format!("number {code}"),
    };
    error!(Unsupported, "its type is {name}, which is not supported; the types are {}", TYPES.map(|it| it.1).join(", "))
}

/// A type of metadata with a fixed size, in bytes.
#[derive(Clone, Copy)]
pub enum Number {
    Unsigned(usize),
    Signed(usize),
    Float(usize),
    Flag,
}

impl Number {
    fn of(code: u32) -> Result<Number> {
        use Number::*;
        Ok(match code {
            0 | 2 | 4 => Unsigned(1 << (code / 2)),
            1 | 3 | 5 => Signed(1 << (code / 2)),
            6 => Float(4),
            7 => Flag,
            10 => Unsigned(8),
            11 => Signed(8),
            12 => Float(8),
            LIST => bail!(Unsupported, "lists within lists are not supported"),
            _ => bail!(InvalidData, "there is no type of value with the number {code}"),
        })
    }

    pub fn bytes(self) -> usize {
        match self {
            Number::Unsigned(bytes) | Number::Signed(bytes) | Number::Float(bytes) => bytes,
            Number::Flag => 1,
        }
    }

    /// JSON has no infinity or NaN, so those become text, which no reader of a number takes.
    pub fn value(self, bytes: &[u8]) -> Value {
        let bits = bytes.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte));
        let float = |float: f64| if float.is_finite() { float.into() } else { float.to_string().into() };
        match self {
            Number::Unsigned(_) => bits.into(),
            Number::Signed(len) => (bits.cast_signed() << (64 - 8 * len) >> (64 - 8 * len)).into(),
            Number::Float(4) => float(f32::from_bits(bits as u32).into()),
            Number::Float(_) => float(f64::from_bits(bits)),
            Number::Flag => (bits != 0).into(),
        }
    }
}

struct Cursor<'a> {
    read: &'a dyn Fn(Range<usize>) -> Result<Vec<u8>>,
    size: usize,
    position: usize,
    /// What was last read of the file, and from where.
    piece: Vec<u8>,
    piece_start: usize,
}

impl Cursor<'_> {
    /// Where the next `len` bytes end, if the header can have so many more.
    fn end_of(&self, len: usize) -> Result<usize> {
        let end = self.position.saturating_add(len);
        ensure!(end <= self.size, InvalidData, "the file is cut short, or damaged: its header goes past its end");
        ensure!(end <= MAX_HEADER_BYTES, InvalidData, "the header is longer than {} MiB", MAX_HEADER_BYTES >> 20);
        Ok(end)
    }

    fn take(&mut self, len: usize) -> Result<&[u8]> {
        let (start, end) = (self.position, self.end_of(len)?);
        if end > self.piece_start + self.piece.len() {
            (self.piece, self.piece_start) = ((self.read)(start..end.max(start + PIECE_BYTES).min(self.size))?, start);
        }
        self.position = end;
        Ok(&self.piece[start - self.piece_start..][..len])
    }

    fn u32(&mut self) -> Result<u32> {
        Ok(u32::from_le_bytes(self.take(4)?.try_into().expect("four bytes were taken")))
    }

    /// A 64-bit length or offset.
    fn len(&mut self) -> Result<usize> {
        let len = u64::from_le_bytes(self.take(8)?.try_into().expect("eight bytes were taken"));
        Ok(len.try_into().unwrap_or(usize::MAX))
    }

    fn count(&mut self, of: &str, limit: usize) -> Result<usize> {
        let count = self.len()?;
        ensure!(count <= limit, InvalidData, "the header claims {count} {of}, and the limit is {limit}");
        Ok(count)
    }

    /// The name of a key or a tensor, which is safe to put in a message.
    fn name(&mut self) -> Result<String> {
        let (place, len) = (self.position, self.count("bytes in a name", MAX_NAME_BYTES)?);
        let name = str::from_utf8(self.take(len)?).ok().filter(|it| !it.is_empty() && !it.contains(char::is_control));
        name.map(str::to_owned).ok_or_else(|| error!(InvalidData, "the name at byte {place} is damaged"))
    }

    fn text(&mut self, is_exact: bool) -> Result<String> {
        let (place, len) = (self.position, self.len()?);
        match String::from_utf8_lossy(self.take(len)?) {
            std::borrow::Cow::Owned(_) if is_exact => bail!(InvalidData, "the text at byte {place} is not UTF-8"),
            text => Ok(text.into_owned()),
        }
    }

    fn list(&mut self, is_exact: bool) -> Result<List> {
        let (code, count) = (self.u32()?, self.len()?);
        if code == TEXT {
            // Each text has at least its length.
            self.end_of(count.saturating_mul(8))?;
            return (0..count).map(|_| self.text(is_exact)).collect::<Result<_>>().map(List::Texts);
        }
        let kind = Number::of(code)?;
        Ok(List::Numbers(kind, self.take(count.saturating_mul(kind.bytes()))?.to_vec()))
    }

    /// Its range counts from the start of the data.
    fn tensor(&mut self) -> Result<TensorInfo> {
        let rank = self.u32()? as usize;
        ensure!((1..=MAX_RANK).contains(&rank), InvalidData, "it has {rank} axes, not 1 to {MAX_RANK}");
        let mut shape = (0..rank).map(|_| self.len()).collect::<Result<Vec<_>>>()?;
        shape.reverse();
        let (code, offset) = (self.u32()?, self.len()?);
        let found = TYPES.into_iter().find(|&(number, ..)| number == code);
        let (_, type_name, block_len, block_bytes) = found.ok_or_else(|| unsupported_type(code))?;
        let row = shape[rank - 1];
        ensure!(row.is_multiple_of(block_len), InvalidData, "its rows of {row} are not whole blocks of {type_name}");
        let bytes =
            shape[..rank - 1].iter().chain([&block_bytes]).try_fold(row / block_len, |n, &by| n.checked_mul(by));
        match bytes.filter(|&bytes| bytes > 0).and_then(|bytes| offset.checked_add(bytes)) {
            Some(end) => Ok(TensorInfo { type_name, shape, range: offset..end }),
            None => bail!(InvalidData, "no file can hold the shape {shape:?} at the offset {offset}"),
        }
    }
}
