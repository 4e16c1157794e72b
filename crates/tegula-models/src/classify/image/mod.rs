//! Image files, as `transformers` opens them: upright, in RGB, and without their alpha.

mod jpeg;
mod orientation;
mod picture;
mod resample;

use std::fmt::Display;
use std::io::Cursor;

use image::codecs::jpeg::JpegDecoder;
use image::codecs::webp::WebPDecoder;
use image::{ImageDecoder, ImageFormat};
use tegula_core::{Error, Result, bail, ensure, error};

use self::orientation::Metadata;
pub use self::picture::Picture;
pub use self::resample::{Axis, Filter, resample};

/// Room for a phone's 200 megapixels.
const MAX_PIXELS: usize = 1 << 28;
/// Resizing takes memory for each pixel of a side, which for a thin picture is more than the picture itself takes.
const MAX_SIDE: usize = 1 << 20;
/// What the WebP decoder holds for each pixel at worst, beside its result: planes, alpha, and an animation's canvas.
const WEBP_STILL_BYTES: usize = 7;
const WEBP_ANIMATION_BYTES: usize = 12;

/// The first frame, if there are several.
pub fn decode(file: &[u8]) -> Result<Picture> {
    let (picture, metadata) = match image::guess_format(file) {
        Ok(ImageFormat::Jpeg) => decode_jpeg(file)?,
        Ok(ImageFormat::Png) => decode_png(file)?,
        Ok(ImageFormat::WebP) => decode_webp(file)?,
        Ok(other) => bail!(Unsupported, "only JPEG, PNG and WebP images are read, not {}", other.to_mime_type()),
        Err(_) => bail!(Unsupported, "only JPEG, PNG and WebP images are read, and this is none of them"),
    };
    Ok(metadata.upright(picture))
}

fn decode_jpeg(file: &[u8]) -> Result<(Picture, Metadata)> {
    // The decoder would fill the rest with grey.
    let outline = jpeg::outline(file).ok_or_else(|| damaged("the file is cut short"))?;
    // The decoder copies the file.
    let held = 2 * file.len();
    tegula_runtime::make_room(held)?;
    let decoder = JpegDecoder::new(Cursor::new(file)).map_err(damaged)?;
    Ok((read(decoder, held, outline.working_bytes())?, outline.metadata))
}

fn decode_webp(file: &[u8]) -> Result<(Picture, Metadata)> {
    let mut decoder = WebPDecoder::new(Cursor::new(file)).map_err(damaged)?;
    let [exif, xmp] = [decoder.exif_metadata(), decoder.xmp_metadata()].map(|it| it.ok().flatten().unwrap_or_default());
    let working_bytes = if decoder.has_animation() { WEBP_ANIMATION_BYTES } else { WEBP_STILL_BYTES };
    Ok((read(decoder, 2 * file.len(), working_bytes)?, Metadata { exif, xmp }))
}

fn read(decoder: impl ImageDecoder, held: usize, working_bytes: usize) -> Result<Picture> {
    let mut picture = blank(decoder.dimensions(), decoder.color_type().bytes_per_pixel().into(), held, working_bytes)?;
    decoder.read_image(picture.bytes_mut()).map_err(damaged)?;
    Ok(picture)
}

/// `image` would not read the chunks after the pixels, where the orientation may be.
fn decode_png(file: &[u8]) -> Result<(Picture, Metadata)> {
    let mut decoder = png::Decoder::new(Cursor::new(file));
    decoder.set_transformations(png::Transformations::normalize_to_color8());
    decoder.set_ignore_iccp_chunk(true);
    let size = decoder.read_header_info().map_err(damaged)?.size();
    checked_size(size)?;
    let mut reader = decoder.read_info().map_err(damaged)?;
    let mut picture = blank(size, reader.output_color_type().0.samples(), file.len(), 0)?;
    reader.next_frame(picture.bytes_mut()).map_err(damaged)?;
    // The pixels are whole, whatever follows them.
    let _ = reader.finish();
    Ok((picture, Metadata::of_png(reader.info())))
}

/// Room for a decoder's result, if it fits beside `held` bytes, and `working_bytes` more for each pixel.
fn blank(size: (u32, u32), channels: usize, held: usize, working_bytes: usize) -> Result<Picture> {
    let [height, width] = checked_size(size)?;
    let room =
        tegula_runtime::make_room((height * width).saturating_mul(channels + working_bytes).saturating_add(held));
    room.and_then(|()| Picture::black([height, width], channels))
        .map_err(|error| error.context(format_args!("the image has {width} by {height} pixels")))
}

fn checked_size((width, height): (u32, u32)) -> Result<[usize; 2]> {
    let [height, width] = [height, width].map(|side| side as usize);
    ensure!(height > 0 && width > 0, InvalidData, "the image is empty");
    ensure!(
        height.max(width) <= MAX_SIDE && height.saturating_mul(width) <= MAX_PIXELS,
        Unsupported,
        "the image is too large: it has {width} by {height} pixels, and the most are {MAX_PIXELS}, or {MAX_SIDE} a side"
    );
    Ok([height, width])
}

fn damaged(cause: impl Display) -> Error {
    error!(InvalidData, "the image is damaged: {cause}")
}
