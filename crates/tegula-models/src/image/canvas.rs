//! A picture to draw on, and to save.

use std::fmt::Display;
use std::ops::Range;

use tegula_core::{Error, Result, error};

use super::Picture;

const JPEG_QUALITY: u8 = 92;

/// The kind of file that an image is written as.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ImageFormat {
    /// Exact, and large.
    Png,
    /// At a quality of 92.
    Jpeg,
}

/// Its bytes are RGB, row after row.
pub struct Canvas(Picture);

impl Canvas {
    pub fn of(picture: &Picture) -> Result<Canvas> {
        let [height, width] = picture.size();
        // The file that it becomes may be as large again.
        tegula_runtime::make_room(picture.memory() + 2 * 3 * height * width)?;
        let mut copy = Picture::black([height, width], 3)?;
        for (row, target) in copy.bytes_mut().as_chunks_mut().0.chunks_mut(width).enumerate() {
            target.iter_mut().zip(picture.row(row, 0..width)).for_each(|(target, pixel)| *target = pixel);
        }
        Ok(Canvas(copy))
    }

    /// The height and the width.
    pub fn size(&self) -> [usize; 2] {
        self.0.size()
    }

    /// What lies outside is left out.
    pub fn fill(&mut self, rows: Range<usize>, columns: Range<usize>, color: [u8; 3]) {
        let width = self.size()[1];
        for row in self.0.bytes_mut().as_chunks_mut().0.chunks_mut(width).take(rows.end).skip(rows.start) {
            row.get_mut(columns.start..columns.end.min(width)).unwrap_or_default().fill(color);
        }
    }

    pub fn encode(mut self, format: ImageFormat) -> Result<Vec<u8>> {
        let ([height, width], mut file) = (self.size(), vec![]);
        match format {
            ImageFormat::Png => {
                let mut encoder = png::Encoder::new(&mut file, width as u32, height as u32);
                encoder.set_color(png::ColorType::Rgb);
                encoder.set_compression(png::Compression::Fast);
                let mut writer = encoder.write_header().map_err(unwritten)?;
                writer.write_image_data(self.0.bytes_mut()).and_then(|()| writer.finish()).map_err(unwritten)?;
            }
            ImageFormat::Jpeg => {
                let side = |len| u16::try_from(len).map_err(|_| unwritten("a JPEG has at most 65535 pixels a side"));
                let encoder = jpeg_encoder::Encoder::new(&mut file, JPEG_QUALITY);
                let colors = jpeg_encoder::ColorType::Rgb;
                encoder.encode(self.0.bytes_mut(), side(width)?, side(height)?, colors).map_err(unwritten)?;
            }
        }
        Ok(file)
    }
}

fn unwritten(cause: impl Display) -> Error {
    error!(Unsupported, "the image cannot be written: {cause}")
}
