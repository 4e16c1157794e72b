//! Sound, as speech models take it: one channel at 16 kHz. It is decoded a piece at a time, so memory stays level.

mod container;
mod decoder;
mod failure;
mod mp4;
mod resample;
mod wav;

use std::fs::File;
use std::io::{Cursor, Read};
use std::ops::RangeInclusive;
use std::path::Path;

use symphonia::core::io::{MediaSource, ReadOnlySource};
use tegula_core::{Error, Result, ensure};
use tegula_runtime::{RunOptions, make_room};

use self::decoder::Decoder;
use self::resample::Resampler;

/// The samples in a second of what [`Audio`] gives.
pub const RATE: usize = 16_000;
const RATES: RangeInclusive<u32> = 1_000..=768_000;
const MAX_CHANNELS: usize = 1024;
const MAX_HOURS: f64 = 1000.0;
/// Full scale is 1, but some programs write floats on the scale of 32-bit integers.
const MAX_SAMPLE: f32 = 1e10;
const PIECE_SAMPLES: usize = 1 << 14;

/// A recording, which is decoded as it is used.
///
/// WAV, MP3, FLAC, Ogg Vorbis, M4A and AIFF files are read, as is the sound of an MP4 or Matroska video. The contents
/// tell the format, whatever the file's name. Damage past a file's header is found only when that part is reached.
pub struct Audio {
    source: Source,
    /// What errors call it.
    name: Option<String>,
    resampler: Option<Resampler>,
    piece: Vec<f32>,
    stated_seconds: Option<f64>,
    seconds_read: f64,
    watch: Box<dyn FnMut(f64) -> Result<()> + Send + Sync>,
}

enum Source {
    File(Box<Decoder>),
    Samples(std::vec::IntoIter<f32>, u32),
}

impl Audio {
    /// Opens a file, which errors then name.
    pub fn open(path: impl AsRef<Path>) -> Result<Audio> {
        let name = path.as_ref().display().to_string();
        let audio = File::open(path).map_err(Error::from).and_then(Audio::of_file);
        Ok(audio.map_err(|error| error.context(&name))?.named(name))
    }

    /// Says what later errors call the recording.
    #[must_use]
    pub fn named(self, name: impl Into<String>) -> Audio {
        Audio { name: Some(name.into()), ..self }
    }

    /// Calls `watch` with the seconds that have been decoded, after each piece. An error from it ends the recording.
    /// This can stop a transcription within a long silence, which gives no segments.
    #[must_use]
    pub fn watched(self, watch: impl FnMut(f64) -> Result<()> + Send + Sync + 'static) -> Audio {
        Audio { watch: Box::new(watch), ..self }
    }

    /// The contents of a file.
    pub fn from_bytes(bytes: impl AsRef<[u8]> + Send + Sync + 'static) -> Result<Audio> {
        Audio::of_file(Cursor::new(bytes))
    }

    /// A file that comes through a pipe or the like. MP4, whose index may come last, goes to a temporary file first.
    pub fn from_reader(reader: impl Read + Send + Sync + 'static) -> Result<Audio> {
        Audio::of_file(ReadOnlySource::new(reader))
    }

    /// The samples of one channel, from -1 to 1, with `rate` of them in a second.
    pub fn from_samples(samples: Vec<f32>, rate: u32) -> Result<Audio> {
        check_rate(rate)?;
        ensure!(!samples.is_empty(), InvalidArgument, "the sound is empty: it has no samples");
        let seconds = samples.len() as f64 / f64::from(rate);
        Audio::new(Source::Samples(samples.into_iter(), rate), Some(seconds))
    }

    fn of_file(file: impl MediaSource + 'static) -> Result<Audio> {
        let decoder = Decoder::open(Box::new(file))?;
        let seconds = decoder.duration();
        Audio::new(Source::File(Box::new(decoder)), seconds)
    }

    fn new(source: Source, stated_seconds: Option<f64>) -> Result<Audio> {
        stated_seconds.map_or(Ok(()), check_length)?;
        let watch = Box::new(|_| Ok(()));
        Ok(Audio { source, watch, name: None, resampler: None, piece: vec![], stated_seconds, seconds_read: 0.0 })
    }

    /// The length in seconds, if the file states it. That of an MP3 file may be an estimate.
    pub fn duration(&self) -> Option<f64> {
        self.stated_seconds
    }

    /// Decodes all of it, to one channel at 16 kHz.
    pub fn into_samples(mut self) -> Result<Vec<f32>> {
        let (mut samples, mut room) = (vec![], 0);
        while self.read(&mut samples)? {
            if samples.capacity() > room {
                room = samples.capacity();
                make_room(2 * room * size_of::<f32>())?;
            }
        }
        Ok(samples)
    }

    /// Appends the next piece, which may be empty, and tells whether more may follow.
    pub(crate) fn read(&mut self, samples: &mut Vec<f32>) -> Result<bool> {
        RunOptions::default().check()?;
        self.append(samples).map_err(|error| self.name.iter().fold(error, Error::context))
    }

    fn append(&mut self, samples: &mut Vec<f32>) -> Result<bool> {
        self.piece.clear();
        let rate = match &mut self.source {
            Source::File(decoder) => decoder.read(&mut self.piece)?,
            Source::Samples(given, rate) => {
                self.piece.extend(given.take(PIECE_SAMPLES));
                Some(*rate).filter(|_| !self.piece.is_empty())
            }
        };
        // Files that were joined end to end may differ in rate.
        if let Some(finished) = self.resampler.take_if(|resampler| Some(resampler.rate) != rate) {
            finished.finish(samples)?;
        }
        let Some(rate) = rate else {
            ensure!(self.seconds_read > 0.0, InvalidData, "the sound is empty: it has no samples");
            return Ok(false);
        };
        check_rate(rate)?;
        if let Some(wrong) = self.piece.iter().find(|sample| !(-MAX_SAMPLE..=MAX_SAMPLE).contains(*sample)) {
            return Err(failure::damaged(format_args!("a sample is {wrong:e}, where full scale is 1")));
        }
        self.seconds_read += self.piece.len() as f64 / f64::from(rate);
        check_length(self.seconds_read)?;
        (self.watch)(self.seconds_read)?;
        match &mut self.resampler {
            _ if rate as usize == RATE => samples.extend(&self.piece),
            Some(resampler) => resampler.push(&self.piece, samples)?,
            none => none.insert(Resampler::new(rate)?).push(&self.piece, samples)?,
        }
        Ok(true)
    }
}

fn check_rate(rate: u32) -> Result<()> {
    let (least, most) = RATES.into_inner();
    ensure!(RATES.contains(&rate), Unsupported, "the sound's rate is {rate} Hz, and must be from {least} to {most}");
    Ok(())
}

fn check_channels(count: usize) -> Result<()> {
    let is_allowed = (1..=MAX_CHANNELS).contains(&count);
    ensure!(is_allowed, Unsupported, "the sound has {count} channels, and must have from 1 to {MAX_CHANNELS}");
    Ok(())
}

fn check_length(seconds: f64) -> Result<()> {
    let hours = (seconds / 3600.0).ceil();
    ensure!(
        hours <= MAX_HOURS,
        Unsupported,
        "the sound is too long: it has {hours} hours, and the most are {MAX_HOURS}"
    );
    Ok(())
}
