//! Where a window may have speech. Whisper makes up text for silence, and is often sure enough of it to pass its own
//! test. Speech rises and falls, as silence, hiss and hum do not, so this asks only that of a sound, however faint.

use std::ops::Range;

use super::features::FRAMES_PER_SECOND;

/// Levels are averaged over an eighth of the bins and a syllable's frames. Those of noise then vary by about 1 dB.
const BANDS: usize = 8;
const SYLLABLE: usize = 16;
/// They are first the median of so many frames, in which a click is lost.
const MEDIAN: usize = 9;
/// How far a band must rise above its lows, in powers of ten: 6 dB.
const RISE: f32 = 0.6;
/// How far before and after a frame those lows may be.
const REACH: usize = 2 * FRAMES_PER_SECOND;
/// A band is steady where it varies by less than this, for this many syllables: longer than a vowel.
const STEADY_RANGE: f32 = 0.45;
const STEADY_SYLLABLES: usize = 5;
/// The syllables over which averaging spreads the start or the end of a steady sound.
const EDGE: usize = 2;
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
            let band = without_clicks(&Vec::from_iter(levels.chunks(bins).map(of_frame)));
            let smooth = Vec::from_iter(band.windows(SYLLABLE).map(|levels| mean(levels.iter().copied())));
            let lows = Vec::from_iter(smooth.chunks(SYLLABLE).map(least));
            let steady = steady_levels(&smooth);
            for (frame, level) in smooth.iter().enumerate().filter(|&(at, level)| level - steady[at / SYLLABLE] > RISE)
            {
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

fn without_clicks(band: &[f32]) -> Vec<f32> {
    let median = |frame: usize| {
        let mut near: [f32; MEDIAN] =
            std::array::from_fn(|at| band[(frame + at).saturating_sub(MEDIAN / 2).min(band.len() - 1)]);
        *near.select_nth_unstable_by(MEDIAN / 2, f32::total_cmp).1
    };
    (0..band.len()).map(median).collect()
}

/// For each syllable, the level of the loudest steady sound that it is in or beside. Hiss that starts or stops, as it
/// does between the zeros that recorders leave, would otherwise stand out.
fn steady_levels(smooth: &[f32]) -> Vec<f32> {
    let mut levels = vec![f32::MIN; smooth.len().div_ceil(SYLLABLE)];
    for (first, run) in smooth.windows(STEADY_SYLLABLES * SYLLABLE).step_by(SYLLABLE).enumerate() {
        let low = least(run);
        if run.iter().all(|level| level - low < STEADY_RANGE) {
            let near = levels.iter_mut().take(first + STEADY_SYLLABLES + EDGE).skip(first.saturating_sub(EDGE));
            near.for_each(|level| *level = level.max(low));
        }
    }
    levels
}

fn mean(values: impl ExactSizeIterator<Item = f32>) -> f32 {
    let count = values.len();
    values.sum::<f32>() / count as f32
}

fn least(values: &[f32]) -> f32 {
    values.iter().copied().fold(f32::INFINITY, f32::min)
}
