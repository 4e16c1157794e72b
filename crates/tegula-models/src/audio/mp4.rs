//! The edit lists of an MP4 file, which Symphonia passes over. They say which part of a track is heard: what comes
//! before it is the encoder's delay, or what a user trimmed away.

use std::io::{self, Seek, SeekFrom};
use std::ops::Range;

use symphonia::core::io::{MediaSourceStream, ReadBytes};

/// More boxes than these side by side are the fragments of a stream, or damage.
const MAX_BOXES: usize = 256;

pub struct Edit {
    pub track: u32,
    /// In the track's own ticks.
    pub start: u64,
    pub seconds: Option<f64>,
}

pub fn is_start(bytes: &[u8]) -> bool {
    bytes.get(4..8) == Some(b"ftyp")
}

/// Whether the index or the media reach beyond the end of the file.
pub fn is_cut_short(file: &mut MediaSourceStream) -> io::Result<bool> {
    let whole = 0..file.seek(SeekFrom::End(0))?;
    Ok([boxes(file, &whole, b"moov")?, boxes(file, &whole, b"mdat")?].concat().iter().any(|it| it.end > whole.end))
}

/// The edit of each track that has just one, pauses aside.
pub fn edits(file: &mut MediaSourceStream) -> io::Result<Vec<Edit>> {
    let whole = 0..file.seek(SeekFrom::End(0))?;
    let movie = first(file, &whole, b"moov")?;
    let header = first(file, &movie, b"mvhd")?;
    let ticks_per_second = after_dates(file, &header)?;
    let mut edits = vec![];
    for track in boxes(file, &movie, b"trak")? {
        let Ok(list) = first(file, &track, b"edts").and_then(|edits| first(file, &edits, b"elst")) else { continue };
        if let [(ticks @ 0.., start)] = entries(file, &list)?[..] {
            let seconds = (ticks > 0 && ticks_per_second > 0).then(|| ticks as f64 / f64::from(ticks_per_second));
            let header = first(file, &track, b"tkhd")?;
            edits.push(Edit { track: after_dates(file, &header)?, start: start as u64, seconds });
        }
    }
    Ok(edits)
}

/// The length and the start of each edit that is not a pause.
fn entries(file: &mut MediaSourceStream, list: &Range<u64>) -> io::Result<Vec<(i64, i64)>> {
    let is_wide = has_wide_numbers(file, list)?;
    let mut entries = vec![];
    for _ in 0..file.read_be_u32()?.min(MAX_BOXES as u32) {
        let (ticks, start) = match is_wide {
            true => (file.read_be_i64()?, file.read_be_i64()?),
            false => (file.read_be_u32()?.into(), file.read_be_i32()?.into()),
        };
        let _speed = file.read_be_u32()?;
        entries.extend((start >= 0).then_some((ticks, start)));
    }
    Ok(entries)
}

/// The number that follows a header's two dates: a movie's time scale, or a track's id.
fn after_dates(file: &mut MediaSourceStream, header: &Range<u64>) -> io::Result<u32> {
    let dates = if has_wide_numbers(file, header)? { 16 } else { 8 };
    file.ignore_bytes(dates)?;
    file.read_be_u32()
}

/// Reads the version and the flags of a box.
fn has_wide_numbers(file: &mut MediaSourceStream, contents: &Range<u64>) -> io::Result<bool> {
    file.seek(SeekFrom::Start(contents.start))?;
    Ok(file.read_quad_bytes()?[0] == 1)
}

fn first(file: &mut MediaSourceStream, within: &Range<u64>, name: &[u8; 4]) -> io::Result<Range<u64>> {
    boxes(file, within, name)?.into_iter().next().ok_or(io::ErrorKind::NotFound.into())
}

/// Where the boxes of a name have their contents.
fn boxes(file: &mut MediaSourceStream, within: &Range<u64>, name: &[u8; 4]) -> io::Result<Vec<Range<u64>>> {
    let (mut found, mut at) = (vec![], within.start);
    for _ in 0..MAX_BOXES {
        if within.end.saturating_sub(at) < 8 {
            break;
        }
        file.seek(SeekFrom::Start(at))?;
        let (size, own_name) = (file.read_be_u32()?, file.read_quad_bytes()?);
        at = match size {
            0 => within.end,
            1 => at.saturating_add(file.read_be_u64()?.max(16)),
            _ => at + u64::from(size.max(8)),
        };
        found.extend((&own_name == name).then(|| file.pos()..at));
    }
    Ok(found)
}
