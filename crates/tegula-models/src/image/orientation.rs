//! Which way up a picture is, from every place where Pillow looks.

use super::Picture;

pub const EXIF_PREFIX: &[u8] = b"Exif\0\0";
const ORIENTATION_TAG: u32 = 0x112;

/// Either part may be empty or damaged, and then says nothing.
#[derive(Default)]
pub struct Metadata {
    pub exif: Vec<u8>,
    pub xmp: Vec<u8>,
}

impl Metadata {
    pub fn of_png(info: &png::Info) -> Metadata {
        // ImageMagick keeps EXIF data as text: three lines of heading, and then hexadecimal digits.
        let spelled = || {
            let text = png_text(info, "Raw profile type exif")?;
            let digits = text.split('\n').skip(3).flat_map(str::chars).filter_map(|digit| digit.to_digit(16));
            Some(Vec::from_iter(digits).chunks_exact(2).map(|pair| (pair[0] * 16 + pair[1]) as u8).collect())
        };
        Metadata {
            exif: info.exif_metadata.as_deref().map(<[u8]>::to_vec).or_else(spelled).unwrap_or_default(),
            xmp: png_text(info, "XML:com.adobe.xmp").unwrap_or_default().into_bytes(),
        }
    }

    pub fn upright(&self, picture: Picture) -> Picture {
        match exif_orientation(&self.exif).or_else(|| xmp_orientation(&self.xmp)) {
            Some(2) => picture.reversed(1),
            Some(3) => picture.reversed(0).reversed(1),
            Some(4) => picture.reversed(0),
            Some(5) => picture.transposed(),
            Some(6) => picture.transposed().reversed(1),
            Some(7) => picture.transposed().reversed(0).reversed(1),
            Some(8) => picture.transposed().reversed(0),
            _ => picture,
        }
    }
}

/// `get_text` alone would inflate a chunk without bound.
fn png_text(info: &png::Info, keyword: &str) -> Option<String> {
    if let Some(mut chunk) = info.utf8_text.iter().rfind(|chunk| chunk.keyword == keyword).cloned() {
        return chunk.decompress_text().and_then(|()| chunk.get_text()).ok();
    }
    if let Some(mut chunk) = info.compressed_latin1_text.iter().rfind(|chunk| chunk.keyword == keyword).cloned() {
        return chunk.decompress_text().and_then(|()| chunk.get_text()).ok();
    }
    info.uncompressed_latin1_text.iter().rfind(|chunk| chunk.keyword == keyword).map(|chunk| chunk.text.clone())
}

/// From the first directory of the TIFF structure. Some writers give the value 32 bits.
fn exif_orientation(mut tiff: &[u8]) -> Option<u32> {
    while let Some(rest) = tiff.strip_prefix(EXIF_PREFIX) {
        tiff = rest;
    }
    let is_big_endian = match tiff.get(..2)? {
        b"MM" => true,
        b"II" => false,
        _ => return None,
    };
    let number = |start: usize, len: usize| {
        let (bytes, append) = (tiff.get(start..)?.get(..len)?.iter(), |high, &low| high << 8 | u32::from(low));
        Some(if is_big_endian { bytes.fold(0, append) } else { bytes.rfold(0, append) })
    };
    let directory = number(4, 4)? as usize;
    let mut entries = (0..number(directory, 2)? as usize).map(|index| directory + 2 + 12 * index);
    let entry = entries.rfind(|&entry| number(entry, 2) == Some(ORIENTATION_TAG))?;
    match number(entry + 2, 2)? {
        3 | 8 => number(entry + 8, 2),
        4 | 9 => number(entry + 8, 4),
        _ => None,
    }
}

/// From an attribute or an element.
fn xmp_orientation(xmp: &[u8]) -> Option<u32> {
    String::from_utf8_lossy(xmp)
        .split("tiff:Orientation")
        .skip(1)
        .find_map(|rest| rest.strip_prefix("=\"").or_else(|| rest.strip_prefix('>'))?.chars().next()?.to_digit(10))
}
