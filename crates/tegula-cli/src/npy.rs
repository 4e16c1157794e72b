//! NumPy's `.npy` files.

use std::io::ErrorKind;

use anyhow::{Context, Result, anyhow, bail, ensure};
use npyz::{Endianness, NpyHeader, Order, WriteOptions, WriterBuilder};
use tegula::{DType, Tensor, ops};

/// How every `.npy` file begins.
pub const MAGIC: &[u8] = b"\x93NUMPY";
const REMEDY: &str = "save an array of bools, integers or floats of up to 64 bits";
/// The header of an array of numbers opens two.
const MAX_BRACKETS: usize = 8;

/// NumPy's code for a type, without its byte order.
fn type_code(dtype: DType) -> Option<String> {
    let kind = match dtype {
        DType::BF16 => return None,
        DType::Bool => 'b',
        _ if dtype.is_float() => 'f',
        _ if dtype.is_signed() => 'i',
        _ => 'u',
    };
    Some(format!("{kind}{}", dtype.size()))
}

pub fn decode(mut file: Vec<u8>) -> Result<Tensor> {
    // The header's parser takes time exponential in their nesting.
    ensure!(brackets_in_header(&file) <= MAX_BRACKETS, "the array holds records, or the header is damaged: {REMEDY}");
    let mut rest = file.as_slice();
    let header = NpyHeader::from_reader(&mut rest).map_err(|error| match error.kind() {
        ErrorKind::UnexpectedEof => anyhow!("the file ends within its header"),
        _ => anyhow!("the header is damaged: {}", error.to_string().lines().next().unwrap_or_default()),
    })?;
    let header_len = file.len() - rest.len();
    let data = &mut file[header_len..];

    let (dtype, byte_order) = element_type(&header)?;
    let mut sizes = header.shape().iter().map(|&size| usize::try_from(size)).collect::<Result<Vec<_>, _>>()?;
    let needed = sizes.iter().try_fold(dtype.size(), |bytes, &size| bytes.checked_mul(size));
    let needed = needed.with_context(|| format!("the shape {sizes:?} is too large"))?;
    let held = data.len();
    ensure!(held >= needed, "the file is cut short: {dtype}{sizes:?} needs {needed} bytes, and it holds {held}");
    ensure!(held == needed, "the file holds {} bytes after its {dtype}{sizes:?}: save one array a file", held - needed);

    if byte_order != Endianness::Irrelevant && byte_order != Endianness::of_machine() {
        data.chunks_exact_mut(dtype.size()).for_each(<[u8]>::reverse);
    }
    if header.order() == Order::C {
        return Ok(Tensor::from_bytes(data, sizes, dtype)?);
    }
    sizes.reverse();
    let reversed_axes: Vec<i64> = (0..sizes.len() as i64).rev().collect();
    Ok(ops::contiguous(&ops::permute(&Tensor::from_bytes(data, sizes, dtype)?, reversed_axes.as_slice())?)?)
}

fn brackets_in_header(file: &[u8]) -> usize {
    let (length, text) = match *file.strip_prefix(MAGIC).unwrap_or_default() {
        [1, _, a, b, ref text @ ..] => (u32::from_le_bytes([a, b, 0, 0]), text),
        [_, _, a, b, c, d, ref text @ ..] => (u32::from_le_bytes([a, b, c, d]), text),
        _ => return 0,
    };
    text.iter().take(length as usize).filter(|byte| b"([{".contains(byte)).count()
}

fn element_type(header: &NpyHeader) -> Result<(DType, Endianness)> {
    let npyz::DType::Plain(plain) = header.dtype() else { bail!("the array holds records: {REMEDY}") };
    ensure!(!plain.uses_pickled_array(), "the array holds Python objects: {REMEDY}");
    let code = Some(format!("{}{}", plain.type_char(), plain.size_field()));
    let dtype = DType::ALL.iter().find(|&&dtype| type_code(dtype) == code);
    Ok((*dtype.with_context(|| format!("the array has the type '{plain}': {REMEDY}"))?, plain.endianness()))
}

pub fn encode(tensor: &Tensor) -> Result<Vec<u8>> {
    let mut file = header(tensor.dtype(), &tensor.sizes()?)?;
    file.extend(tensor.to_bytes()?);
    Ok(file)
}

/// What comes before the elements, which follow in row-major order and this machine's byte order.
pub fn header(dtype: DType, sizes: &[usize]) -> Result<Vec<u8>> {
    let code = type_code(dtype).with_context(|| format!(".npy cannot hold {dtype}"))?;
    let byte_order = if dtype.size() == 1 { Endianness::Irrelevant } else { Endianness::of_machine() };
    let dtype = npyz::DType::Plain(format!("{}{code}", byte_order.to_str()).parse()?);
    let shape: Vec<u64> = sizes.iter().map(|&size| size as u64).collect();
    Ok(WriteOptions::new_header_only().dtype(dtype).shape(&shape).writer(vec![]).write_header_only()?)
}
