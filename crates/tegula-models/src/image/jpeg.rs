//! What a JPEG file's segments say that its decoder does not.

use super::orientation::{EXIF_PREFIX, Metadata};

const XMP_PREFIX: &[u8] = b"http://ns.adobe.com/xap/1.0/\0";
const END: u8 = 0xd9;
const SCAN: u8 = 0xda;
const APP1: u8 = 0xe1;

#[derive(Default)]
pub struct Outline {
    pub metadata: Metadata,
    components: usize,
    is_progressive: bool,
    scans: usize,
}

impl Outline {
    /// For each pixel. A picture that comes in several scans waits as 16-bit coefficients until the last.
    pub fn working_bytes(&self) -> usize {
        if self.is_progressive || self.scans > 1 { 2 * self.components } else { 0 }
    }
}

/// `None` if the file has no end marker. A thumbnail has one of its own, so segments are skipped whole.
pub fn outline(file: &[u8]) -> Option<Outline> {
    let (mut outline, mut rest) = (Outline::default(), file);
    loop {
        rest = &rest[rest.iter().position(|&byte| byte == 0xff)? + 1..];
        let (marker, len) = match *rest {
            [END, ..] => return Some(outline),
            [marker @ (0xc0..=0xcf | 0xda..=0xfe), high, low, ..] => (marker, u16::from_be_bytes([high, low])),
            _ => continue,
        };
        let (segment, after) = rest[1..].split_at_checked(len.into())?;
        rest = after;
        match (marker, segment.get(2..).unwrap_or_default()) {
            (0xc0..=0xc2, &[_, _, _, _, _, components, ..]) => {
                (outline.components, outline.is_progressive) = (components.into(), marker == 0xc2);
            }
            (SCAN, _) => outline.scans += 1,
            (APP1, contents) if outline.scans == 0 => {
                // EXIF data goes on in the next segment if one is too short for it.
                outline.metadata.exif.extend(contents.strip_prefix(EXIF_PREFIX).unwrap_or_default());
                if let Some(xmp) = contents.strip_prefix(XMP_PREFIX) {
                    outline.metadata.xmp = xmp.to_vec();
                }
            }
            _ => {}
        }
    }
}
