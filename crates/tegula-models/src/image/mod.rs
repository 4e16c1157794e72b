//! Image files, as `transformers` opens them: upright, in RGB, and without their alpha.

mod canvas;
mod jpeg;
mod orientation;
mod picture;
mod preprocessor;
mod resample;

use std::fmt::Display;
use std::io::Cursor;

use image_webp::WebPDecoder;
use tegula_core::{Error, Result, bail, ensure, error};
use zune_jpeg::JpegDecoder;
use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;

pub use self::canvas::{Canvas, ImageFormat};
use self::orientation::Metadata;
pub use self::picture::Picture;
pub use self::preprocessor::{Owlv2Preprocessor, Preprocessor};
pub use self::resample::{Axis, Filter, resample};

/// The size of the largest image file that is read.
pub const MAX_IMAGE_BYTES: usize = 1 << 30;
/// Room for a phone's 200 megapixels.
const MAX_PIXELS: usize = 1 << 28;
/// Resizing takes memory for each pixel of a side, which for a thin picture is more than the picture itself takes.
const MAX_SIDE: usize = 1 << 20;
/// What the WebP decoder holds for each pixel at worst, beside its result: planes, alpha, and an animation's canvas.
const WEBP_STILL_BYTES: usize = 7;
const WEBP_ANIMATION_BYTES: usize = 12;

/// The first frame, if there are several.
pub fn decode(file: &[u8]) -> Result<Picture> {
    ensure!(file.len() <= MAX_IMAGE_BYTES, Unsupported, "the image file is too large: the most is 1 GiB");
    let (picture, metadata) = match file {
        [] => bail!(InvalidData, "the image file is empty"),
        [0xff, 0xd8, 0xff, ..] => decode_jpeg(file)?,
        [0x89, b'P', b'N', b'G', ..] => decode_png(file)?,
        _ if file.starts_with(b"RIFF") && file.get(8..12) == Some(b"WEBP") => decode_webp(file)?,
        _ => bail!(Unsupported, "only JPEG, PNG and WebP images are read, and this is {}", other_format(file)),
    };
    Ok(metadata.upright(picture))
}

/// Says which of a call's images an error is about. The command and Python put the file's name in place of the number.
pub fn blame(index: usize, error: Error) -> Error {
    error.context(format_args!("input {index}"))
}

fn other_format(file: &[u8]) -> &'static str {
    match file {
        [b'G', b'I', b'F', b'8', ..] => "GIF",
        [b'I', b'I', b'*', 0, ..] | [b'M', b'M', 0, b'*', ..] => "TIFF",
        [b'B', b'M', ..] => "BMP",
        _ if file.get(4..12) == Some(b"ftypavif") => "AVIF",
        _ if matches!(file.get(4..12), Some(b"ftypheic" | b"ftypheix")) => "HEIC",
        _ => "none of them",
    }
}

fn decode_jpeg(file: &[u8]) -> Result<(Picture, Metadata)> {
    // The decoder would fill the rest with grey.
    let outline = jpeg::outline(file).ok_or_else(|| damaged("the file is cut short"))?;
    // The decoder copies the file's metadata, which may be most of it.
    let held = 2 * file.len();
    tegula_runtime::make_room(held)?;
    // `blank` applies our own limits on size.
    let options = DecoderOptions::default().set_strict_mode(false).set_max_width(usize::MAX).set_max_height(usize::MAX);
    let mut decoder = JpegDecoder::new_with_options(ZCursor::new(file), options);
    decoder.decode_headers().map_err(damaged)?;
    let info = decoder.info().ok_or_else(|| damaged("it has no header"))?;
    let colors = match decoder.input_colorspace() {
        Some(stored @ (ColorSpace::Luma | ColorSpace::LumaA | ColorSpace::RGBA)) => stored,
        _ => ColorSpace::RGB,
    };
    decoder.set_options(options.jpeg_set_out_colorspace(colors));
    let size = (info.width.into(), info.height.into());
    let mut picture = blank(size, colors.num_components(), held, outline.working_bytes())?;
    decoder.decode_into(picture.bytes_mut()).map_err(damaged)?;
    Ok((picture, outline.metadata))
}

fn decode_webp(file: &[u8]) -> Result<(Picture, Metadata)> {
    let mut decoder = WebPDecoder::new(Cursor::new(file)).map_err(damaged)?;
    let [exif, xmp] = [decoder.exif_metadata(), decoder.xmp_metadata()].map(|it| it.ok().flatten().unwrap_or_default());
    let working_bytes = if decoder.is_animated() { WEBP_ANIMATION_BYTES } else { WEBP_STILL_BYTES };
    let channels = if decoder.has_alpha() { 4 } else { 3 };
    let mut picture = blank(decoder.dimensions(), channels, 2 * file.len(), working_bytes)?;
    decoder.read_image(picture.bytes_mut()).map_err(damaged)?;
    Ok((picture, Metadata { exif, xmp }))
}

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
