//! A file's packets as samples of one channel.

use std::ops::Range;

use symphonia::core::audio::GenericAudioBufferRef;
use symphonia::core::codecs::audio::well_known::{CODEC_ID_AAC, CODEC_ID_MP3, CODEC_ID_OPUS};
use symphonia::core::codecs::audio::{AudioCodecParameters, AudioDecoder, AudioDecoderOptions};
use symphonia::core::errors::Error as Cause;
use symphonia::core::io::MediaSource;
use tegula_core::Result;

use super::container::{Container, Track};
use super::failure::{damaged, explain, guarded, needs_converting, unknown_format};
use super::{check_channels, check_rate};

/// How much shorter than it states a file may be, in seconds. Encoders differ by a packet or two in how they count.
const LENGTH_SLACK: f64 = 0.15;
/// The bad packets that an MP3 file may have between good ones: a fifth of a second, or a tag that looked like sound.
const MAX_BAD_PACKETS: usize = 8;
/// So many good packets in a row are sound, and no chance match in a tag.
const SURE_PACKETS: usize = 8;

pub struct Decoder {
    container: Container,
    track: Track,
    codec: Box<dyn AudioDecoder>,
    rate: u32,
    channels: Vec<Vec<f32>>,
    /// What has been decoded of the track, with its delay.
    seconds: f64,
    health: Health,
}

impl Decoder {
    pub fn open(source: Box<dyn MediaSource>) -> Result<Decoder> {
        guarded(|| {
            let mut container = Container::open(source)?;
            let track = container.track()?;
            let codec = codec_for(&track.codec)?;
            let rate = codec.codec_params().sample_rate.unwrap_or(0);
            check_rate(rate)?;
            Ok(Decoder { container, track, codec, rate, channels: vec![], seconds: 0.0, health: Health::default() })
        })
    }

    pub fn duration(&self) -> Option<f64> {
        self.track.duration
    }

    /// Puts the samples of one packet, which may be none, in an empty list. Gives their rate, or `None` at the end.
    pub fn read(&mut self, samples: &mut Vec<f32>) -> Result<Option<u32>> {
        guarded(|| {
            match self.container.next_packet() {
                Ok(Some(packet)) if packet.track_id != self.track.id => {}
                Ok(Some(packet)) => self.decode(&packet, samples)?,
                Ok(None) => return self.check_whole().map(|()| None),
                // Another Ogg stream follows.
                Err(Cause::ResetRequired) => {
                    self.check_whole()?;
                    self.track = self.container.track()?;
                    (self.codec, self.seconds) = (codec_for(&self.track.codec)?, 0.0);
                }
                Err(cause) => return Err(explain(cause)),
            }
            Ok(Some(self.rate))
        })
    }

    fn decode(&mut self, packet: &symphonia::core::packet::Packet, samples: &mut Vec<f32>) -> Result<()> {
        match self.codec.decode(packet) {
            Ok(sound) => {
                self.rate = sound.spec().rate();
                mix(&sound, &mut self.channels, samples);
                self.trim(samples);
                self.health.note_good()
            }
            // Nothing marks off an MP3 file's packets from its tags. A new decoder also takes another rate.
            Err(_) if self.track.codec.codec == CODEC_ID_MP3 => {
                self.codec = codec_for(&self.track.codec)?;
                self.health.note_bad();
                Ok(())
            }
            Err(cause) => Err(explain(cause).context(format_args!("at {:.1} seconds", self.seconds))),
        }
    }

    fn trim(&mut self, samples: &mut Vec<f32>) {
        let (rate, count, start) = (f64::from(self.rate), samples.len(), self.seconds);
        let index = |seconds: f64| (((seconds - start) * rate).round() as usize).min(count);
        let Range { start: first, end: last } = self.track.padding;
        samples.drain(index(first)..index(last));
        samples.drain(..index(self.track.delay).min(samples.len()));
        self.seconds += count as f64 / rate;
    }

    /// The readers of MP3, FLAC and Ogg pass over damage in silence.
    fn check_whole(&self) -> Result<()> {
        let found = (self.seconds - self.track.delay).max(0.0);
        match self.track.duration {
            Some(stated) if self.track.is_duration_exact && found + LENGTH_SLACK < stated => {
                Err(damaged(format_args!("it is cut short or has gaps, and holds {found:.1} of {stated:.1} seconds")))
            }
            _ if self.health.bad > 0 && !self.health.has_sound => Err(unknown_format()),
            _ => Ok(()),
        }
    }
}

/// Tells damage to an MP3 file's sound from the tags at its end.
#[derive(Default)]
struct Health {
    /// Since the last packets that were surely sound.
    bad: usize,
    good_in_a_row: usize,
    has_sound: bool,
}

impl Health {
    fn note_bad(&mut self) {
        (self.bad, self.good_in_a_row) = (self.bad + 1, 0);
    }

    fn note_good(&mut self) -> Result<()> {
        self.good_in_a_row += 1;
        if self.good_in_a_row == SURE_PACKETS {
            self.has_sound = true;
            if let bad @ MAX_BAD_PACKETS.. = std::mem::take(&mut self.bad) {
                return Err(damaged(format_args!("{bad} packets in a row cannot be decoded")));
            }
        }
        Ok(())
    }
}

fn codec_for(stated: &AudioCodecParameters) -> Result<Box<dyn AudioDecoder>> {
    stated.channels.iter().try_for_each(|channels| check_channels(channels.count()))?;
    let mut params = stated.clone();
    match (params.codec, params.extra_data.as_deref()) {
        (CODEC_ID_OPUS, _) => return Err(needs_converting("the sound is in Opus, which is not read")),
        // HE-AAC adds high tones and stereo to a core of plain AAC, which has all that speech models hear.
        (CODEC_ID_AAC, Some(&[first, second, ..])) if matches!(first >> 3, 5 | 29) => {
            params.extra_data = Some([2 << 3 | first & 7, second & 0xf8].into());
        }
        _ => {}
    }
    // Symphonia would cut an MP3 file at a length that it has only estimated.
    let options = AudioDecoderOptions::default().gapless(params.codec != CODEC_ID_MP3);
    symphonia::default::get_codecs().make_audio_decoder(&params, &options).map_err(|cause| match cause {
        Cause::Unsupported(_) if params.codec == CODEC_ID_AAC => {
            needs_converting("AAC is read only in its usual profiles, and with one or two channels")
        }
        Cause::Unsupported(what) if what.starts_with("core") => needs_converting("the sound's codec is not read"),
        cause => explain(cause),
    })
}

/// The mean of the channels.
fn mix(sound: &GenericAudioBufferRef, channels: &mut Vec<Vec<f32>>, mixed: &mut Vec<f32>) {
    sound.copy_to_vecs_planar(channels);
    let Some((first, others)) = channels.split_first() else { return };
    mixed.extend(first);
    for channel in others {
        mixed.iter_mut().zip(channel).for_each(|(sum, sample)| *sum += sample);
    }
    if !others.is_empty() {
        mixed.iter_mut().for_each(|sum| *sum /= channels.len() as f32);
    }
}
