//! A file's packets of sound, and what it says of their length.

use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;

use symphonia::core::codecs::audio::AudioCodecParameters;
use symphonia::core::errors::Result as Outcome;
use symphonia::core::formats::well_known::*;
use symphonia::core::formats::{FormatOptions, FormatReader, TrackType};
use symphonia::core::io::{MediaSource, MediaSourceStream, ReadBytes, ReadOnlySource, SeekBuffered};
use symphonia::core::meta::MetadataOptions;
use symphonia::core::packet::Packet;
use tegula_core::{Result, ensure};

use super::failure::{cut_short, explain, needs_converting};
use super::mp4::{self, Edit};
use super::wav::Wav;

pub enum Container {
    Wav(Box<Wav>),
    Other(Box<dyn FormatReader>, Vec<Edit>),
}

/// The sound of a file. Its times are in seconds, since a decoder's rate need not be the one that the file states.
#[derive(Default)]
pub struct Track {
    pub id: u32,
    pub codec: AudioCodecParameters,
    /// How long it is heard, which may be an estimate.
    pub duration: Option<f64>,
    /// Whether a file that gives less than that is damaged.
    pub is_duration_exact: bool,
    /// What the encoder put before the sound.
    pub delay: f64,
    /// What it put after. Joined MP3 files go on beyond that.
    pub padding: Range<f64>,
}

impl Container {
    pub fn open(source: Box<dyn MediaSource>) -> Result<Container> {
        let (mut file, mut start) = (MediaSourceStream::new(source, Default::default()), vec![]);
        (&mut file).take(12).read_to_end(&mut start)?;
        ensure!(!start.is_empty(), InvalidData, "the file is empty");
        file.seek_buffered_rev(start.len());
        let mut edits = vec![];
        if Wav::is_start(&start) {
            return Ok(Container::Wav(Box::new(Wav::open(file)?)));
        } else if mp4::is_start(&start) {
            if !file.is_seekable() {
                let mut copy = tempfile::tempfile()?;
                io::copy(&mut file, &mut copy)?;
                file = MediaSourceStream::new(Box::new(copy), Default::default());
            }
            if mp4::is_cut_short(&mut file).map_err(explain)? {
                return Err(cut_short());
            }
            // Symphonia tells better what is wrong with a damaged file.
            edits = mp4::edits(&mut file).unwrap_or_default();
            file.rewind()?;
        }
        let (tag, mut reader) = (closing_tag(&mut file)?, probe(file)?);
        // The reader of FLAC would take it for a part of the last packet.
        if let Some(tag) = tag.filter(|_| reader.format_info().format == FORMAT_ID_FLAC) {
            let mut file = reader.into_inner();
            file.rewind()?;
            reader = probe(MediaSourceStream::new(Box::new(ReadOnlySource::new(file.take(tag))), Default::default()))?;
        }
        Ok(Container::Other(reader, edits))
    }

    pub fn next_packet(&mut self) -> Outcome<Option<Packet>> {
        match self {
            Container::Wav(wav) => Ok(wav.next_packet()?),
            Container::Other(reader, _) => reader.next_packet(),
        }
    }

    /// The default track, or else the first one of sound.
    pub fn track(&mut self) -> Result<Track> {
        let (reader, edits) = match self {
            Container::Wav(wav) => {
                let duration = wav.frames_left().zip(wav.codec.sample_rate).map(|(n, rate)| n as f64 / f64::from(rate));
                return Ok(Track { codec: wav.codec.clone(), duration, ..Track::default() });
            }
            Container::Other(reader, edits) => (reader, edits),
        };
        let (format, apple_gaps) = (reader.format_info().format, apple_gaps(&mut **reader));
        let track = reader.default_track(TrackType::Audio);
        let Some((track, codec)) = track.and_then(|track| Some((track, track.codec_params.as_ref()?.audio()?))) else {
            return Err(needs_converting("the file has no sound, or none of a kind that is read"));
        };
        let tick = track.time_base.map_or(0.0, |base| f64::from(base.numer.get()) / f64::from(base.denom.get()));
        let seconds = |ticks: u64| ticks as f64 * tick;
        let duration = track.duration.map(|ticks| seconds(ticks.get())).filter(|&seconds| seconds > 0.0);
        let plain = Track { id: track.id, codec: codec.clone(), duration, ..Track::default() };
        Ok(match format {
            FORMAT_ID_MP3 if track.delay.is_some() => {
                let [delay, padding] = [track.delay, track.padding].map(|it| seconds(it.unwrap_or(0).into()));
                let padding = duration.map_or(0.0..0.0, |heard| delay + heard..delay + heard + padding);
                Track { is_duration_exact: true, delay, padding, ..plain }
            }
            FORMAT_ID_ISOMP4 => {
                let (delay, heard) = match (edits.iter().find(|edit| edit.track == track.id), apple_gaps) {
                    (Some(edit), gaps) if edit.start > 0 || gaps.is_none() => (seconds(edit.start), edit.seconds),
                    (_, Some([delay, heard])) => (seconds(delay), Some(seconds(heard))),
                    _ => (0.0, None),
                };
                let end = heard.map_or(f64::INFINITY, |heard| delay + heard);
                let duration = duration.map(|whole| (whole.min(end) - delay).max(0.0));
                Track { duration, delay, padding: end..f64::INFINITY, ..plain }
            }
            FORMAT_ID_AIFF | FORMAT_ID_FLAC | FORMAT_ID_OGG => Track { is_duration_exact: true, ..plain },
            _ => plain,
        })
    }
}

fn probe(file: MediaSourceStream<'static>) -> Result<Box<dyn FormatReader>> {
    let (hint, format, metadata) = (Default::default(), FormatOptions::default(), MetadataOptions::default());
    symphonia::default::get_probe().probe(&hint, file, format, metadata).map_err(explain)
}

/// Where the ID3v1 tag starts, which takes the last 128 bytes.
fn closing_tag(file: &mut MediaSourceStream) -> io::Result<Option<u64>> {
    let start = file.byte_len().filter(|_| file.is_seekable()).and_then(|length| length.checked_sub(128));
    let Some(start) = start else { return Ok(None) };
    file.seek(SeekFrom::Start(start))?;
    let is_tag = &file.read_triple_bytes()? == b"TAG";
    file.rewind().map(|()| is_tag.then_some(start))
}

/// The delay and the length, which Apple's encoders put in a tag.
fn apple_gaps(reader: &mut dyn FormatReader) -> Option<[u64; 2]> {
    let mut metadata = reader.metadata();
    let tag = metadata.skip_to_latest()?.media.tags.iter().find(|tag| tag.raw.key.ends_with("iTunSMPB"))?;
    let text = tag.raw.value.to_string();
    let number = |index| u64::from_str_radix(text.split_whitespace().nth(index)?, 16).ok();
    Some([number(1)?, number(3).filter(|&length| length > 0)?])
}
