//! Whisper's log-mel spectrogram, as `WhisperFeatureExtractor` computes it.

use tegula_core::{DType, Result, ensure};
use tegula_runtime::ops::{self, StftOptions};
use tegula_runtime::{Device, Model, Precision, Tensor, TensorSpec, shape, trace};

use crate::LoadOptions;
use crate::audio::RATE;
use crate::files::{Config, Folder};

/// The samples from one frame to the next.
pub const HOP: usize = 160;
/// The samples that a frame covers, half of them before its time.
pub const SPAN: usize = 400;
pub const FRAMES_PER_SECOND: usize = RATE / HOP;
/// The frames that the model hears at once.
pub const WINDOW: usize = 30 * FRAMES_PER_SECOND;
pub const WINDOW_SPAN: usize = (WINDOW - 1) * HOP + SPAN;
const FREQUENCIES: usize = SPAN / 2 + 1;
const LEAST_POWER: f32 = 1e-10;
const MAX_BINS: usize = 1024;

pub struct Features {
    model: Model,
    pub bins: usize,
}

impl Features {
    pub fn load(folder: &Folder, config: &Config, options: &LoadOptions) -> Result<Features> {
        let bins = config.size_or("num_mel_bins", 80)?;
        ensure!(bins <= MAX_BINS, Unsupported, "{}", config.unsupported("num_mel_bins"));
        let extractor = folder.optional_config("preprocessor_config.json")?;
        let fixed = [("feature_size", bins), ("sampling_rate", RATE), ("hop_length", HOP), ("n_fft", SPAN)];
        let others = [("chunk_length", WINDOW / FRAMES_PER_SECOND), ("dither", 0), ("padding_value", 0)];
        fixed.into_iter().chain(others).try_for_each(|(key, value)| extractor.only(key, value))?;
        Features::new(bins, options)
    }

    /// It always runs on the CPU, which has the samples and looks for silence in the result.
    pub fn new(bins: usize, options: &LoadOptions) -> Result<Features> {
        let graph = trace(&[TensorSpec::new("samples", DType::F32, shape![WINDOW_SPAN])], |inputs| {
            let hann = ops::cosine_window(SPAN, &[0.5, 0.5], true, DType::F32.on(Device::Cpu))?;
            let framing = StftOptions::default().hop_length(HOP).window(&hann).center(None);
            let spectrum = ops::stft(&inputs[0], SPAN, &framing)?.transpose(0, 1)?;
            let squared = |part| ops::square(&ops::select(&spectrum, -1, part)?);
            let filters = Tensor::from_slice(&mel_filters(bins), [bins, FREQUENCIES])?;
            let power = ops::linear(&ops::add(squared(0)?, squared(1)?)?, &filters, None)?;
            Ok(vec![ops::log10(&ops::maximum(power, LEAST_POWER)?)?])
        })?;
        let on_cpu = options.clone().device(Device::Cpu).precision(Precision::default());
        Ok(Features { model: graph.compile(on_cpu.for_graph()?)?, bins })
    }

    /// `[WINDOW, bins]`: the power in each band, in powers of ten, of [`WINDOW_SPAN`] samples.
    pub fn levels(&self, samples: &[f32]) -> Result<Vec<f32>> {
        self.model.run_with(vec![Tensor::from_slice(samples, [samples.len()])?], &Default::default())?[0].to_vec()
    }
}

/// `[bins, FREQUENCIES]`: triangles of equal area, spaced evenly on Slaney's scale, which is linear up to 1 kHz and
/// logarithmic from there.
fn mel_filters(bins: usize) -> Vec<f32> {
    let (knee, growth, highest) = (15.0, 6.4_f64.ln() / 27.0, RATE as f64 / 2.0);
    let hertz = |mel: f64| 1000.0 * if mel < knee { mel / knee } else { ((mel - knee) * growth).exp() };
    let step = (knee + (highest / 1000.0).ln() / growth) / (bins + 1) as f64;
    let triangle = |bin: usize| {
        let [low, peak, high] = [0, 1, 2].map(|edge| hertz((bin + edge) as f64 * step));
        let frequencies = (0..FREQUENCIES).map(|index| (index * RATE) as f64 / SPAN as f64);
        let height = move |at: f64| ((at - low) / (peak - low)).min((high - at) / (high - peak)).max(0.0);
        frequencies.map(move |at| (height(at) * 2.0 / (high - low)) as f32)
    };
    (0..bins).flat_map(triangle).collect()
}
