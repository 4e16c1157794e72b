//! Image files, as a viewer shows them.

use std::io::Cursor;

use image::{DynamicImage, ImageDecoder, ImageError, ImageReader, ImageResult, Limits, Rgb, RgbImage, Rgba};
use tegula_core::{Result, ensure, error};

/// Room for a phone's 200 megapixels, with alpha.
const MAX_DECODED_BYTES: u64 = 1 << 30;

/// The picture, upright, in RGB, and on white where it is transparent.
pub fn decode(file: &[u8]) -> Result<RgbImage> {
    let image = upright(file).map_err(|cause| match cause {
        ImageError::Unsupported(cause) => error!(Unsupported, "only JPEG, PNG and WebP images are read: {cause}"),
        ImageError::Limits(_) => error!(Unsupported, "the image is too large: it would take over 1 GiB"),
        cause => error!(InvalidData, "the image is damaged: {cause}"),
    })?;
    ensure!(!is_cut_jpeg(file), InvalidData, "the image is damaged: the file is cut short");
    if !image.color().has_alpha() {
        return Ok(image.into_rgb8());
    }
    let image = image.into_rgba8();
    Ok(RgbImage::from_fn(image.width(), image.height(), |x, y| {
        let Rgba([colors @ .., alpha]) = image[(x, y)];
        Rgb(colors.map(|color| 255 - ((u32::from(255 - color) * u32::from(alpha) + 127) / 255) as u8))
    }))
}

fn upright(file: &[u8]) -> ImageResult<DynamicImage> {
    let (mut reader, mut limits) = (ImageReader::new(Cursor::new(file)).with_guessed_format()?, Limits::default());
    limits.max_alloc = Some(MAX_DECODED_BYTES);
    reader.limits(limits.clone());
    let mut decoder = reader.into_decoder()?;
    limits.reserve(decoder.total_bytes())?;
    let orientation = decoder.orientation()?;
    let mut image = DynamicImage::from_decoder(decoder)?;
    image.apply_orientation(orientation);
    Ok(image)
}

/// The decoder would fill the rest with grey. A thumbnail has an end marker of its own, so segments are skipped whole.
fn is_cut_jpeg(file: &[u8]) -> bool {
    let Some(mut rest) = file.strip_prefix(&[0xff, 0xd8]) else { return false };
    loop {
        let len = match *rest {
            [] => return true,
            [0xff, 0xd9, ..] => return false,
            [0xff, 0xc0..=0xcf | 0xda..=0xfe, high, low, ..] => 2 + usize::from(u16::from_be_bytes([high, low])),
            _ => 1,
        };
        rest = rest.get(len..).unwrap_or_default();
    }
}
