//! A stream of samples at 16 kHz, from one at another rate. It keeps its length, and is not delayed.

use std::fmt::Display;

use rubato::audioadapter_buffers::direct::InterleavedSlice;
use rubato::{Async, FixedAsync, Resampler as _, SincInterpolationParameters, SincInterpolationType, WindowFunction};
use tegula_core::{Error, Result, error};

use super::RATE;

/// The filter's length, in samples at the lower of the two rates. It passes up to 7.5 kHz whole.
const TAPS: usize = 128;
/// The most positions between two samples that have a filter of their own. The usual rates need no more.
const MAX_PHASES: usize = 640;
const CHUNK: usize = 1024;

pub struct Resampler {
    pub rate: u32,
    inner: Async<f32>,
    waiting: Vec<f32>,
    /// The samples that the filter makes before the sound's first.
    delay: u64,
    /// The samples that have come in, and those that the filter has made of them, its delay included.
    taken: u64,
    made: u64,
}

impl Resampler {
    pub fn new(rate: u32) -> Result<Resampler> {
        let exact_phases = (1..=MAX_PHASES).find(|phases| (phases * rate as usize).is_multiple_of(RATE));
        let (phases, between) = match exact_phases {
            Some(phases) => (phases, SincInterpolationType::Nearest),
            None => (128, SincInterpolationType::Linear),
        };
        let (taps, ratio) = (TAPS.max(TAPS * rate as usize / RATE).next_multiple_of(8), RATE as f64 / f64::from(rate));
        let filter = SincInterpolationParameters::new(taps, WindowFunction::Blackman);
        let filter = filter.f_cutoff(0.98).oversampling_factor(phases).interpolation(between);
        let inner = Async::new_sinc(ratio, 1.0, &filter, CHUNK, 1, FixedAsync::Input).map_err(failed)?;
        // Rubato states its delay only to within two samples. Some zeros at the start make the true one a whole number.
        let delay = |zeros: usize| ((taps / 2 + zeros) as f64 - 1.0 / phases as f64) * ratio - 1.0;
        let zeros = (0..CHUNK).min_by_key(|&zeros| ((delay(zeros) - delay(zeros).round()).abs() * 1e3) as u32);
        let (waiting, delay) = (vec![0.0; zeros.unwrap_or(0)], delay(zeros.unwrap_or(0)).round() as u64);
        Ok(Resampler { rate, inner, waiting, delay, taken: 0, made: 0 })
    }

    pub fn push(&mut self, samples: &[f32], out: &mut Vec<f32>) -> Result<()> {
        self.taken += samples.len() as u64;
        self.waiting.extend(samples);
        self.filter(out)
    }

    pub fn finish(mut self, out: &mut Vec<f32>) -> Result<()> {
        while self.made < self.due() {
            self.waiting.resize(CHUNK, 0.0);
            self.filter(out)?;
        }
        Ok(())
    }

    /// Where the result of all that has come in ends.
    fn due(&self) -> u64 {
        self.delay + (self.taken * RATE as u64).div_ceil(self.rate.into())
    }

    fn filter(&mut self, out: &mut Vec<f32>) -> Result<()> {
        let (room, wanted) = (self.inner.output_frames_max(), self.delay..self.due());
        let mut result = vec![0.0; room];
        for chunk in self.waiting.chunks_exact(CHUNK) {
            let input = InterleavedSlice::new(chunk, 1, CHUNK).map_err(failed)?;
            let mut output = InterleavedSlice::new_mut(&mut result, 1, room).map_err(failed)?;
            let (_, count) = self.inner.process_into_buffer(&input, &mut output, None).map_err(failed)?;
            let index = |at: u64| at.saturating_sub(self.made).min(count as u64) as usize;
            out.extend(&result[index(wanted.start)..index(wanted.end)]);
            self.made += count as u64;
        }
        self.waiting.drain(..self.waiting.len() / CHUNK * CHUNK);
        Ok(())
    }
}

fn failed(cause: impl Display) -> Error {
    error!(Internal, "resampling failed: {cause}")
}
