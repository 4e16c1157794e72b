//! NumPy's arrays of text, in which every element is padded with zeros to one width.

use anyhow::{Context, Result, ensure};
use tegula::onnx::Strings;
use tegula::{DType, Tensor};

use super::{PIECE_ELEMENTS, header};
use crate::files::Draft;

/// `units` has the padded texts along its last axis: as bytes of UTF-8, or as code points.
pub fn decode(units: &Tensor) -> Result<Strings> {
    let (mut sizes, bytes) = (units.sizes()?, units.to_bytes()?);
    let width = sizes.pop().context("the texts have no width")? * units.dtype().size();
    let text = |index: usize| {
        let padded = &bytes[index * width..][..width];
        let code_points = padded.as_chunks().0.iter().map(|unit| char::from_u32(u32::from_ne_bytes(*unit)));
        let text = match units.dtype() {
            DType::U8 => String::from_utf8(padded.to_vec()).ok(),
            _ => code_points.collect(),
        };
        Ok(text.with_context(|| format!("its string {index} is not valid Unicode"))?.trim_end_matches('\0').to_owned())
    };
    let count = sizes.iter().try_fold(1_usize, |count, &size| count.checked_mul(size)).unwrap_or(usize::MAX);
    tegula::make_room(count.saturating_mul(size_of::<String>()))?;
    Ok(Strings::new(&sizes, (0..count).map(text).collect::<Result<Vec<_>>>()?)?)
}

pub fn write(file: &mut Draft, strings: &Strings) -> Result<()> {
    let texts = strings.to_vec()?;
    let is_whole = !texts.iter().any(|text| text.ends_with('\0'));
    ensure!(is_whole, "a string ends with a NUL character, which .npy cannot hold: add --format pb");
    let width = texts.iter().map(|text| text.chars().count()).max().unwrap_or(0).max(1);
    file.write(&header::write_for_text(width, &strings.sizes()?)?)?;
    texts.chunks(PIECE_ELEMENTS.div_ceil(width)).try_for_each(|texts| {
        let padded = texts.iter().flat_map(|text| text.chars().map(u32::from).chain(std::iter::repeat(0)).take(width));
        file.write(&Vec::from_iter(padded.flat_map(u32::to_ne_bytes)))
    })
}
