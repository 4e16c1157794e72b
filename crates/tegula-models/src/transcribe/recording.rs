//! A window that moves along a recording. Only its own samples are held.

use tegula_core::Result;
use tegula_runtime::Tensor;

use super::activity::Activity;
use super::features::{Features, HOP, SPAN, WINDOW, WINDOW_SPAN};
use crate::Audio;
use crate::audio::RATE;

/// How far below the loudest level the model tells levels apart, in powers of ten.
const DYNAMIC_RANGE: f32 = 8.0;

pub struct Recording<'a> {
    audio: Audio,
    features: &'a Features,
    samples: Vec<f32>,
    /// How many came before them.
    dropped: usize,
    has_ended: bool,
    /// Whisper takes the loudest level of the whole recording, which would have to be read twice. This is that so far.
    loudest: f32,
}

pub struct Window {
    /// The frame of the recording at which it starts.
    pub start: usize,
    /// Those of its frames that are within the recording.
    pub frames: usize,
    pub activity: Activity,
    /// `[frames, bins]`, with the silence that fills up a short recording.
    levels: Vec<f32>,
    bins: usize,
    floor: f32,
}

impl<'a> Recording<'a> {
    pub fn new(audio: Audio, features: &'a Features) -> Self {
        Recording { audio, features, samples: vec![], dropped: 0, has_ended: false, loudest: f32::MIN }
    }

    /// In seconds: what the file states, until its end has been read.
    pub fn duration(&self) -> Option<f64> {
        let read = self.read() as f64 / RATE as f64;
        if self.has_ended { Some(read) } else { self.audio.duration().map(|stated| stated.max(read)) }
    }

    pub fn is_over_at(&self, frame: usize) -> bool {
        self.has_ended && frame >= self.read() / HOP
    }

    fn read(&self) -> usize {
        self.dropped + self.samples.len()
    }

    /// The window from a frame on, which is within the window before.
    pub fn window(&mut self, start: usize) -> Result<Window> {
        // The mirror image of the recording's end needs up to a frame's span.
        let needless = (start * HOP).saturating_sub(SPAN + self.dropped).min(self.samples.len());
        self.samples.drain(..needless);
        self.dropped += needless;
        while !self.has_ended && self.read() < start * HOP + WINDOW_SPAN {
            self.has_ended = !self.audio.read(&mut self.samples)?;
        }
        // As in `transformers`, silence fills a short recording up to a window, and features beyond that are zeros.
        let (bins, filled) = (self.features.bins, self.read().max(WINDOW * HOP));
        let frames_up_to = |end: usize| (end / HOP).saturating_sub(start).min(WINDOW);
        let mut levels = self.features.levels(&self.span(start, filled))?;
        levels.truncate(frames_up_to(filled) * bins);
        self.loudest = levels.iter().copied().fold(self.loudest, f32::max);
        let frames = frames_up_to(self.read());
        let activity = Activity::of(&levels[..frames * bins], bins);
        Ok(Window { start, frames, activity, levels, bins, floor: self.loudest - DYNAMIC_RANGE })
    }

    /// The samples under a window's frames, mirrored at the start and at `end`.
    fn span(&self, start: usize, end: usize) -> Vec<f32> {
        let sample = |offset: usize| {
            let at = (start * HOP + offset).abs_diff(SPAN / 2);
            let at = if at < end { Some(at) } else { (2 * (end - 1)).checked_sub(at) };
            at.and_then(|at| self.samples.get(at.checked_sub(self.dropped)?)).copied().unwrap_or(0.0)
        };
        (0..WINDOW_SPAN).map(sample).collect()
    }
}

impl Window {
    /// `f32[1, bins, WINDOW]`, for the encoder.
    pub fn features(&self) -> Result<Tensor> {
        let mut values = Vec::from_iter(self.levels.iter().map(|level| (level.max(self.floor) + 4.0) / 4.0));
        values.resize(WINDOW * self.bins, 0.0);
        Tensor::from_slice(&values, [1, WINDOW, self.bins])?.transpose(1, 2)
    }
}

#[cfg(test)]
mod tests {
    use std::f64::consts::PI;

    use super::*;
    use crate::LoadOptions;

    /// As `babble` in `checks/tiny_speech.py`, which records what `transformers` makes of it.
    fn beeps(seconds: usize) -> Audio {
        let loudness =
            |beep: usize, time: f64| f64::from(beep % 3 != 2) * (4.0 * PI * time).sin().powi(2) / (2.0 + time);
        let sample = |beep, time| loudness(beep, time) * (2.0 * PI * (200 + beep * 737 % 3000) as f64 * time).sin();
        let samples = (0..seconds * RATE).map(|index| sample(index / 4000, index as f64 / RATE as f64) as f32);
        Audio::from_samples(samples.collect(), RATE as u32).unwrap()
    }

    #[test]
    fn features_are_those_of_transformers() {
        let recorded: serde_json::Value = serde_json::from_str(include_str!("../../tests/models/speech.json")).unwrap();
        let cases =
            [("short", 3, 0, &[0, 1, 112, 299, 301, 2999][..]), ("long", 31, 1000, &[1000, 1001, 2210, 3098, 3099])];
        for bins in [80, 128] {
            let features = Features::new(bins, &LoadOptions::default()).unwrap();
            for (name, seconds, start, frames) in cases {
                let mut recording = Recording::new(beeps(seconds), &features);
                recording.window(0).unwrap();
                let all = &recording.window(start).unwrap().features().unwrap().to_vec::<f32>().unwrap();
                let at = |frame| (0..bins).step_by(9).map(move |bin| f64::from(all[bin * WINDOW + frame - start]));
                let (ours, theirs) = (frames.iter().flat_map(at), recorded[bins.to_string()][name].as_array().unwrap());
                for (index, (ours, theirs)) in ours.zip(theirs).enumerate() {
                    assert!(
                        (ours - theirs.as_f64().unwrap()).abs() < 1e-4,
                        "{bins}, {name}, {index}: {ours}, {theirs}"
                    );
                }
            }
        }
    }
}
