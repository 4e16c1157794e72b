//! Tensors of strings, which the protocol calls `BYTES`.

use std::sync::Arc;

use serde_json::Value;
use serde_json::value::RawValue;
use tegula::onnx::Strings;

use crate::error::{Error, Result};

pub const DATATYPE: &str = "BYTES";
/// What a string takes beside its text, while it is read or written.
pub const STRING_BYTES: usize = 96;
/// In binary, each string follows its length.
pub const LENGTH_BYTES: usize = 4;

/// The `data` of an input, flat or nested.
pub fn from_json(data: &RawValue, shape: &[usize]) -> Result<Strings> {
    fn flatten<'a>(data: &'a Value, texts: &mut Vec<&'a str>) -> Result<()> {
        match data {
            Value::Array(items) => items.iter().try_for_each(|item| flatten(item, texts))?,
            Value::String(text) => texts.push(text),
            other => return Err(Error::bad_request(format_args!("value {} is no string: {other}", texts.len()))),
        }
        Ok(())
    }
    let (data, mut texts) = (serde_json::from_str(data.get()).map_err(Error::bad_request)?, vec![]);
    flatten(&data, &mut texts)?;
    Ok(Strings::new(shape, texts)?)
}

pub fn from_binary(mut bytes: &[u8], shape: &[usize]) -> Result<Strings> {
    let (mut texts, count) = (vec![], shape.iter().product());
    for index in 0..count {
        let split = |(length, rest)| <[u8]>::split_at_checked(rest, u32::from_le_bytes(length) as usize);
        let Some((text, rest)) = bytes.split_first_chunk().map(|(length, rest)| (*length, rest)).and_then(split) else {
            return Err(Error::bad_request(format_args!("its bytes end within string {index} of {count}")));
        };
        texts.push(str::from_utf8(text).map_err(|_| Error::bad_request(format_args!("string {index} is not UTF-8")))?);
        bytes = rest;
    }
    if !bytes.is_empty() {
        return Err(Error::bad_request(format_args!("{} bytes follow its {count} strings", bytes.len())));
    }
    Ok(Strings::new(shape, texts)?)
}

pub fn to_binary(texts: &[Arc<str>]) -> Result<Vec<u8>> {
    let mut bytes = vec![];
    for text in texts {
        let length = u32::try_from(text.len()).map_err(|_| Error::bad_request("a string is longer than 4 GiB"))?;
        bytes.extend(length.to_le_bytes());
        bytes.extend(text.as_bytes());
    }
    Ok(bytes)
}
