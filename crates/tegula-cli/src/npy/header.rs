//! The header of a `.npy` file, which is a Python dictionary.

use std::io::{ErrorKind, Read};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Deserialize;
use serde_json::Value;
use tegula::DType;

use super::MAGIC;

const REMEDY: &str = "save an array of strings (`.astype(str)`), or of bools, integers or floats of up to 64 bits";
/// The longest header that we read. NumPy's own limit is far lower.
const MAX_BYTES: usize = 1 << 16;
/// What NumPy pads a header to.
const ALIGNMENT: usize = 64;
const OWN_ORDER: char = if cfg!(target_endian = "big") { '>' } else { '<' };
const OTHER_ORDER: char = if cfg!(target_endian = "big") { '<' } else { '>' };

/// Each type's code, and then NumPy's other names for it on a 64-bit Unix.
const SPELLINGS: [(DType, &[&str]); 12] = [
    (DType::Bool, &["b1", "?", "bool", "bool_"]),
    (DType::I8, &["i1", "b", "int8", "byte"]),
    (DType::I16, &["i2", "h", "int16", "short"]),
    (DType::I32, &["i4", "i", "int32", "intc"]),
    (DType::I64, &["i8", "l", "q", "n", "p", "int64", "int", "int_", "intp", "long", "longlong"]),
    (DType::U8, &["u1", "B", "uint8", "ubyte"]),
    (DType::U16, &["u2", "H", "uint16", "ushort"]),
    (DType::U32, &["u4", "I", "uint32", "uintc"]),
    (DType::U64, &["u8", "L", "Q", "N", "P", "uint64", "uint", "uintp", "ulong", "ulonglong"]),
    (DType::F16, &["f2", "e", "float16", "half"]),
    (DType::F32, &["f4", "f", "float32", "single"]),
    (DType::F64, &["f8", "d", "float64", "float", "double"]),
];

pub struct Header {
    pub dtype: DType,
    pub sizes: Vec<usize>,
    /// If the elements are texts: how many units of `dtype` each has.
    pub text_width: Option<usize>,
    pub is_column_major: bool,
    pub is_byte_swapped: bool,
    /// The bytes before the elements.
    pub len: usize,
}

pub fn read(file: &mut impl Read) -> Result<Header> {
    let mut next = |len: usize| {
        let mut bytes = vec![0; len];
        match file.read_exact(&mut bytes) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => bail!("the file ends within its header"),
            result => Ok(result.map(|()| bytes)?),
        }
    };
    let width = match next(MAGIC.len() + 2)?[MAGIC.len()] {
        1 => 2,
        2 | 3 => 4,
        other => bail!("the file has version {other} of the format, and the newest that is read is 3"),
    };
    let len = next(width)?.iter().rfold(0, |high, &low| high << 8 | usize::from(low));
    ensure!(len <= MAX_BYTES, "the header is damaged: it claims {len} bytes");

    #[derive(Deserialize)]
    struct Dictionary {
        descr: Value,
        fortran_order: bool,
        shape: Vec<usize>,
    }
    let Dictionary { descr, fortran_order, shape } =
        serde_json::from_str(&to_json(&String::from_utf8_lossy(&next(len)?)))
            .map_err(|cause| anyhow!("the header is damaged: {cause}"))?;
    let descr = descr.as_str().with_context(|| format!("the array holds records: {REMEDY}"))?;
    let name = descr.strip_prefix(['<', '>', '=', '|']).unwrap_or(descr);
    ensure!(!name.starts_with('O'), "the array holds Python objects: {REMEDY}");
    let text = |code, unit| Some((unit, Some(name.strip_prefix(code)?.parse().ok()?)));
    let number = SPELLINGS.iter().find(|(_, names)| names.contains(&name)).map(|&(dtype, _)| (dtype, None));
    let found = number.or_else(|| text('U', DType::U32)).or_else(|| text('S', DType::U8));
    let (dtype, text_width) = found.with_context(|| format!("the array has the type '{descr}': {REMEDY}"))?;
    let (is_byte_swapped, len) = (descr.starts_with(OTHER_ORDER), MAGIC.len() + 2 + width + len);
    Ok(Header { dtype, sizes: shape, text_width, is_column_major: fortran_order, is_byte_swapped, len })
}

/// Rewrites a Python literal as JSON, word by word. Python 2's syntax is accepted too.
fn to_json(python: &str) -> String {
    let mut json = String::new();
    for piece in python.split_inclusive(['{', '}', '(', ')', '[', ']', ':', ',']) {
        let word = piece.trim_end_matches(['{', '}', '(', ')', '[', ']', ':', ',']);
        let mark = piece[word.len()..].replace('(', "[").replace(')', "]");
        match word.trim() {
            "" if json.ends_with(',') && (mark == "]" || mark == "}") => _ = json.pop(),
            word @ ("True" | "False") => json.push_str(&word.to_lowercase()),
            word if word.starts_with(|first: char| first.is_ascii_digit()) => json.push_str(word.trim_end_matches('L')),
            word => json.push_str(&word.trim_start_matches('u').replace('\'', "\"")),
        }
        json.push_str(&mark);
    }
    json
}

/// The header for row-major elements in native byte order. For a matrix its length does not depend on the sizes, so it
/// can be overwritten later.
pub fn write(dtype: DType, sizes: &[usize]) -> Result<Vec<u8>> {
    let found = SPELLINGS.iter().find(|&&(known, _)| known == dtype);
    let code = found.with_context(|| format!(".npy cannot hold {dtype}"))?.1[0];
    let order = if dtype.size() == 1 { '|' } else { OWN_ORDER };
    write_for(&format!("{order}{code}"), sizes)
}

/// As [`write`], for texts of `width` code points.
pub fn write_for_text(width: usize, sizes: &[usize]) -> Result<Vec<u8>> {
    write_for(&format!("{OWN_ORDER}U{width}"), sizes)
}

fn write_for(descr: &str, sizes: &[usize]) -> Result<Vec<u8>> {
    let shape = Vec::from_iter(sizes.iter().map(usize::to_string)).join(", ") + if sizes.len() == 1 { "," } else { "" };
    let text = format!("{{'descr': '{descr}', 'fortran_order': False, 'shape': ({shape}), }}");
    let start = MAGIC.len() + 4;
    let len = (start + text.len() + 1).next_multiple_of(ALIGNMENT) - start;
    let text = format!("{text:0$}\n", len - 1);
    Ok([MAGIC, &[1, 0], &u16::try_from(len)?.to_le_bytes(), text.as_bytes()].concat())
}
