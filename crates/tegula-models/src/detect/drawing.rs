//! Draws detections on their image.

use noto_sans_mono_bitmap::{FontWeight, RasterHeight, get_raster, get_raster_width};
use tegula_core::Result;

use super::{BoundingBox, Detection};
use crate::image::{self, Canvas, ImageFormat};

/// Lines and letters grow by one step for this many pixels of the image's longer side.
const PIXELS_PER_STEP: usize = 900;
const LINE_PIXELS: usize = 2;

/// The image, upright, with a box and a caption for each object, as the contents of a new file.
///
/// `image` is the contents of the file that [`Detector::detect`](super::Detector::detect) found the objects in.
pub fn draw_detections(image: &[u8], objects: &[Detection], format: ImageFormat) -> Result<Vec<u8>> {
    let mut canvas = Canvas::of(&image::decode(image).map_err(|error| image::blame(0, error))?)?;
    let [height, width] = canvas.size();
    let step = (height.max(width) as f32 / PIXELS_PER_STEP as f32).round().max(1.0) as usize;
    let mut labels = Vec::from_iter(objects.iter().map(|object| &object.label));
    labels.sort();
    labels.dedup();
    let color = |object: &Detection| {
        let palette = colorous::TABLEAU10;
        palette[labels.binary_search(&&object.label).unwrap_or(0) % palette.len()].into_array()
    };
    // A box may reach past the image, and is then drawn along its edge.
    let corners = |BoundingBox { xmin, ymin, xmax, ymax }| {
        [[ymin, xmin], [ymax, xmax]].map(|[y, x]| [(y.round() as usize).min(height), (x.round() as usize).min(width)])
    };
    // The best come last, and so lie on top, and no line crosses a caption.
    for object in objects.iter().rev() {
        frame(&mut canvas, corners(object.bounds), LINE_PIXELS * step, color(object));
    }
    for object in objects.iter().rev() {
        let text = format!(" {} {:.2} ", object.label, object.score);
        caption(&mut canvas, corners(object.bounds)[0], &text, step, color(object));
    }
    canvas.encode(format)
}

fn frame(canvas: &mut Canvas, [[top, left], [bottom, right]]: [[usize; 2]; 2], line: usize, color: [u8; 3]) {
    canvas.fill(top..top + line, left..right, color);
    canvas.fill(bottom.saturating_sub(line)..bottom, left..right, color);
    canvas.fill(top..bottom, left..left + line, color);
    canvas.fill(top..bottom, right.saturating_sub(line)..right, color);
}

/// Black letters on `ground`, above the box's corner if there is room, and inside it if not.
fn caption(canvas: &mut Canvas, [top, left]: [usize; 2], text: &str, step: usize, ground: [u8; 3]) {
    let (font, dot) = if step == 1 { (RasterHeight::Size16, 1) } else { (RasterHeight::Size32, step / 2) };
    let (advance, width) = (get_raster_width(FontWeight::Bold, font) * dot, canvas.size()[1]);
    let top = top.checked_sub(font.val() * dot).unwrap_or(top);
    let left = left.min(width.saturating_sub(advance * text.chars().count()));
    let glyph = |letter| get_raster(letter, FontWeight::Bold, font);
    let glyphs = text.chars().filter_map(|letter| glyph(letter).or_else(|| glyph('?')));
    for (left, glyph) in (left..width).step_by(advance).zip(glyphs) {
        for (y, row) in (top..).step_by(dot).zip(glyph.rows()) {
            for (x, &ink) in (left..).step_by(dot).zip(row) {
                let color = ground.map(|level| (u16::from(level) * u16::from(255 - ink) / 255) as u8);
                canvas.fill(y..y + dot, x..x + dot, color);
            }
        }
    }
}
