//! Where a window may have speech. Whisper makes up text for silence, and is often sure enough of it to pass its own
//! test. Speech rises and falls, as silence, hiss and hum do not, so this asks only that of a sound, however faint.

use std::ops::Range;

use super::features::FRAMES_PER_SECOND;

/// Levels are averaged over an eighth of the bins and a syllable's frames. Those of noise then vary by about 1 dB.
const BANDS: usize = 8;
const SYLLABLE: usize = 16;
/// How far a band must rise above its lows, in powers of ten: 6 dB.
const RISE: f32 = 0.6;
/// How far before and after a frame those lows may be.
const REACH: usize = 2 * FRAMES_PER_SECOND;
/// Lower levels count as this one, which is about that of the rounding to 16 bits.
const INAUDIBLE: f32 = -9.0;

/// For each frame, whether some band stands out from what comes before it and from what comes after.
pub struct Activity(Vec<bool>);

impl Activity {
    /// `levels` is `[frames, bins]`.
    pub fn of(levels: &[f32], bins: usize) -> Activity {
        let (frames, width) = (levels.len() / bins, bins.div_ceil(BANDS));
        let mut active = vec![false; frames];
        for first in (0..bins).step_by(width) {
            let of_frame = |frame: &[f32]| mean(frame[first..].iter().take(width).map(|level| level.max(INAUDIBLE)));
            let band = Vec::from_iter(levels.chunks(bins).map(of_frame));
            let smooth = Vec::from_iter(band.windows(SYLLABLE).map(|levels| mean(levels.iter().copied())));
            let lows = Vec::from_iter(smooth.chunks(SYLLABLE).map(least));
            for (frame, level) in smooth.iter().enumerate() {
                let (own, reach) = (frame / SYLLABLE, REACH / SYLLABLE);
                let sides = [own.saturating_sub(reach)..own + 1, own..own + reach + 1];
                let is_cut = [own < reach, own + reach >= lows.len()];
                let rises = sides.map(|side| level - least(&lows[side.start..side.end.min(lows.len())]) > RISE);
                // A side that the window cuts off may have had a low.
                active[frame + SYLLABLE / 2] |= rises[0] && (rises[1] || is_cut[1]) || rises[1] && is_cut[0];
            }
        }
        Activity(active)
    }

    /// The first active frame from this one on.
    pub fn first_from(&self, frame: usize) -> Option<usize> {
        (frame..self.0.len()).find(|&frame| self.0[frame])
    }

    /// How many of these frames are active.
    pub fn count(&self, frames: Range<usize>) -> usize {
        self.0.iter().take(frames.end).skip(frames.start).filter(|&&is_active| is_active).count()
    }
}

fn mean(values: impl ExactSizeIterator<Item = f32>) -> f32 {
    let count = values.len();
    values.sum::<f32>() / count as f32
}

fn least(values: &[f32]) -> f32 {
    values.iter().copied().fold(f32::INFINITY, f32::min)
}
