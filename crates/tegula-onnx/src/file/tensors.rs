//! `TensorProto` to and from tensors.

use std::ops::Range;
use std::path::PathBuf;

use bytes::Bytes;
use tegula_core::{MAX_RANK, Result, bail, ensure, error};
use tegula_runtime::{SharedBytes, Tensor, make_room, ops};

use super::Source;
use super::external::ExternalData;
use super::proto::{SparseTensorProto, TensorProto};
use crate::operators::scatter_nd;
use crate::{ElementType, Strings, Value};

/// Turns the tensors of one file into values. Large ones stay where they are, if their layout allows.
pub struct TensorReader {
    file: Source,
    external: ExternalData,
    /// The bytes of all the ranges of `file` that were read.
    bytes_read: usize,
}

impl TensorReader {
    pub(super) fn new(file: Source, external: Option<ExternalData>) -> Self {
        Self { file, external: external.unwrap_or_default(), bytes_read: 0 }
    }

    /// Gives the contents of files of external data, which are then not opened.
    pub fn supply(&mut self, files: &[(PathBuf, SharedBytes)]) {
        self.external.supply(files);
    }

    /// At least so many bytes of tensors were read more than once, as those in a function are for each call.
    pub fn repeated_bytes(&self) -> usize {
        self.bytes_read.saturating_sub(self.file.size())
    }

    pub fn read(&mut self, proto: &TensorProto) -> Result<Value> {
        let element = ElementType::from_code(proto.data_type.into())?;
        let shape = sizes(&proto.dims)?;
        if element == ElementType::String {
            return read_strings(&shape, &proto.string_data);
        }
        let dtype = element.storage()?;
        let count = shape.iter().try_fold(1_usize, |count, &size| count.checked_mul(size));
        let Some((count, bits)) = count.and_then(|count| Some((count, count.checked_mul(element.bits())?))) else {
            bail!(InvalidData, "its shape {shape:?} is impossibly large")
        };
        let expected = bits.div_ceil(8);
        let (file, data) = self.data(proto, element, expected)?;
        ensure!(
            data.len() == expected,
            InvalidData,
            "{element}{shape:?} takes {expected} bytes, but its data has {}",
            data.len()
        );
        let stored = match element.bits() {
            width @ ..8 => {
                make_room(count.saturating_mul(2).saturating_add(expected))?;
                Tensor::from_slice(&unpack(&file.read(data)?, width, count), &shape[..])?
            }
            _ => file.tensor(data, dtype, &shape)?,
        };
        Ok(Value::from_storage(element, stored))
    }

    pub fn read_sparse(&mut self, proto: &SparseTensorProto) -> Result<Value> {
        let (values, indices) = (self.read(&proto.values)?, self.read(&proto.indices)?);
        let (values, indices) = (values.tensor()?, indices.tensor()?);
        let zeros = ops::full(&sizes(&proto.dims)?[..], 0, values.dtype())?;
        // Each index is either a row of coordinates, or a position in the flattened tensor.
        let dense = match indices.rank() {
            1 => scatter_nd(&ops::flatten(&zeros, 0, -1)?, &ops::unsqueeze(indices, 1)?, values, None)?,
            _ => scatter_nd(&zeros, indices, values, None)?,
        };
        Ok(ops::reshape(&dense, zeros.shape())?.into())
    }

    /// Where the tensor's elements lie, in the layout of `raw_data`.
    fn data(&mut self, proto: &TensorProto, element: ElementType, expected: usize) -> Result<(Source, Range<usize>)> {
        if proto.is_external {
            return self.external.read(proto, expected);
        }
        let range = proto.data_range.as_ref().map_or(0..0, |range| range.start as usize..range.end as usize);
        ensure!(range.start <= range.end && range.end <= self.file.size(), InvalidData, "its data is outside the file");
        self.bytes_read += range.len();
        if !range.is_empty() && proto.float_data.is_empty() && proto.double_data.is_empty() {
            return Ok((self.file.clone(), range));
        }
        let (width, raw) = (element.bits().div_ceil(8), proto.raw_data.as_deref().unwrap_or_default());
        let bytes = match element {
            _ if !raw.is_empty() => raw.to_vec(),
            ElementType::F32 => [&self.file.read(range)?, bytemuck::cast_slice(&proto.float_data)].concat(),
            ElementType::F64 => [&self.file.read(range)?, bytemuck::cast_slice(&proto.double_data)].concat(),
            ElementType::I64 => proto.int64_data.iter().flat_map(|number| number.to_le_bytes()).collect(),
            ElementType::U32 | ElementType::U64 => {
                proto.uint64_data.iter().flat_map(|number| number.to_le_bytes().into_iter().take(width)).collect()
            }
            // 6-bit codes come one to a number, where 4- and 2-bit codes come packed in bytes.
            ElementType::F6E2M3 | ElementType::F6E3M2 => {
                pack(&proto.int32_data.iter().map(|&code| code as u8).collect::<Vec<_>>(), 6)
            }
            _ => proto.int32_data.iter().flat_map(|number| number.to_le_bytes().into_iter().take(width)).collect(),
        };
        let range = 0..bytes.len();
        Ok((Source::Memory(SharedBytes::owned_by(bytes)), range))
    }
}

pub fn write(name: &str, value: &Value) -> Result<TensorProto> {
    let (element, tensor) = value.storage()?;
    let dims = tensor.sizes()?.iter().map(|&size| size as i64).collect();
    let mut proto = TensorProto { name: name.to_owned(), data_type: element as i32, dims, ..TensorProto::default() };
    match (value, element.bits()) {
        (Value::Strings(strings), _) => proto.string_data = write_strings(strings)?,
        (_, width @ ..8) => proto.raw_data = Some(pack(&tensor.to_vec::<u8>()?, width).into()),
        _ => proto.raw_data = Some(tensor.to_bytes()?.into()),
    }
    Ok(proto)
}

pub fn read_strings(shape: &[usize], data: &[Bytes]) -> Result<Value> {
    let texts = data.iter().enumerate().map(|(index, bytes)| {
        str::from_utf8(bytes).map_err(|cause| error!(InvalidData, "its string {index} is not UTF-8: {cause}"))
    });
    Ok(Strings::new(shape, texts.collect::<Result<Vec<_>>>()?)?.into())
}

pub fn write_strings(strings: &Strings) -> Result<Vec<Bytes>> {
    let texts = strings.texts()?;
    make_room(texts.iter().fold(0_usize, |bytes, text| bytes.saturating_add(text.len())))?;
    Ok(texts.into_iter().map(|text| Bytes::copy_from_slice(text.as_bytes())).collect())
}

fn sizes(dims: &[i64]) -> Result<Vec<usize>> {
    ensure!(dims.len() <= MAX_RANK, InvalidData, "it has {} axes, and the limit is {MAX_RANK}", dims.len());
    let sizes = dims.iter().map(|&dim| usize::try_from(dim));
    sizes.collect::<Result<_, _>>().map_err(|_| error!(InvalidData, "its shape {dims:?} has a negative extent"))
}

/// Splits a stream of bits, lowest first, into `count` codes of `width` bits.
pub fn unpack(packed: &[u8], width: usize, count: usize) -> Vec<u8> {
    let code_at = |bit: usize| {
        let pair = [packed[bit / 8], packed.get(bit / 8 + 1).copied().unwrap_or(0)];
        (u16::from_le_bytes(pair) >> (bit % 8)) as u8 & ((1 << width) - 1)
    };
    (0..count).map(|index| code_at(index * width)).collect()
}

/// The inverse of [`unpack`].
pub fn pack(codes: &[u8], width: usize) -> Vec<u8> {
    let length = (codes.len() * width).div_ceil(8);
    let mut packed = vec![0; length + 1];
    for (code, bit) in codes.iter().zip((0..).step_by(width)) {
        let [low, high] = (u16::from(code & ((1 << width) - 1)) << (bit % 8)).to_le_bytes();
        packed[bit / 8] |= low;
        packed[bit / 8 + 1] |= high;
    }
    packed.truncate(length);
    packed
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn low_bit_elements_are_packed_lowest_bits_first() {
        let cases: [(usize, &[u8], &[u8]); 3] = [
            (4, &[1, 2, 15], &[0x21, 0x0f]),
            (2, &[0, 1, 2, 3, 1], &[0b1110_0100, 0b01]),
            (6, &[0b11_1111, 0b00_0110, 0b10_0001, 0b00_0011], &[0b1011_1111, 0b0001_0001, 0b0000_1110]),
        ];
        for (width, codes, packed) in cases {
            assert_eq!(pack(codes, width), packed);
            assert_eq!(unpack(packed, width, codes.len()), codes);
        }
    }
}
