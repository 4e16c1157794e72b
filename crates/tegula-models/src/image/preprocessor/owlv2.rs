//! OWLv2's image processor. It pads a picture to a square, and resizes it as scikit-image does: a Gaussian blur and
//! then linear interpolation, both in floats and mirrored at the edges.

use tegula_core::{DType, Result};
use tegula_runtime::Tensor;

use super::settings::{Class, Settings};
use super::{geometry, per_channel};
use crate::files::{Config, Folder};
use crate::image::Picture;

/// How many standard deviations the blur reaches to either side.
const BLUR_REACH: f64 = 4.0;

pub struct Owlv2Preprocessor {
    /// The height and width of the result.
    pub size: [usize; 2],
    pads: bool,
    /// For each channel, what a level is multiplied by, and what is then added.
    scales: [f32; 3],
    offsets: [f32; 3],
}

/// One pixel of the result, as a weighted sum of neighbours in the picture.
struct Taps {
    first: usize,
    weights: Vec<f32>,
}

impl Owlv2Preprocessor {
    /// `None` if the model has another processor.
    pub fn load(folder: &Folder, model: &Config) -> Result<Option<Self>> {
        let settings = Settings::load(folder, model)?;
        if settings.class != Class::Owlv2 {
            return Ok(None);
        } else if !settings.is_on("do_resize")? {
            return Err(settings.unsupported("do_resize"));
        }
        let scale: f32 = if settings.is_on("do_rescale")? { settings.need("rescale_factor")? } else { 1.0 };
        let mean = per_channel(&settings, "image_mean", "do_normalize")?.unwrap_or([0.0; 3]);
        let deviation = per_channel(&settings, "image_std", "do_normalize")?.unwrap_or([1.0; 3]);
        if deviation.contains(&0.0) {
            return Err(settings.unsupported("image_std"));
        }
        Ok(Some(Owlv2Preprocessor {
            size: geometry::exact_size(&settings, "size")?,
            pads: settings.is_on("do_pad")?,
            scales: deviation.map(|deviation| scale / deviation),
            offsets: std::array::from_fn(|channel| -mean[channel] / deviation[channel]),
        }))
    }

    /// The size of a picture with its padding, which is black and lies below it or to its right.
    pub fn padded(&self, size: [usize; 2]) -> [usize; 2] {
        if self.pads { [size[0].max(size[1]); 2] } else { size }
    }

    /// `f32[1, 3, height, width]`. Each row of the picture is resized once, and added to the rows that it is part of.
    pub fn pixels(&self, picture: &Picture) -> Result<Tensor> {
        let (size, [height, width]) = (picture.size(), self.size);
        let [rows, columns] = [0, 1].map(|axis| taps(size[axis], self.padded(size)[axis], self.size[axis]));
        let (mut sums, mut source, mut line) = (vec![[0.0_f32; 3]; height * width], vec![], vec![]);
        for row in 0..size[0] {
            source.clear();
            source.extend(picture.row(row, 0..size[1]).map(|levels| levels.map(f32::from)));
            line.clear();
            line.extend(columns.iter().map(|taps| taps.sum(&source)));
            for (taps, target) in rows.iter().zip(sums.chunks_mut(width)) {
                let Some(weight) = row.checked_sub(taps.first).and_then(|tap| taps.weights.get(tap)) else { continue };
                let pairs = target.as_flattened_mut().iter_mut().zip(line.as_flattened());
                pairs.for_each(|(sum, value)| *sum += weight * value);
            }
        }
        let write = |bytes: &mut [u8]| {
            for (target, sum) in bytes.as_chunks_mut().0.as_chunks_mut().0.iter_mut().zip(&sums) {
                *target = [0, 1, 2].map(|at| (sum[at] * self.scales[at] + self.offsets[at]).to_ne_bytes());
            }
            Ok(())
        };
        Tensor::written([1, height, width, 3], DType::F32, write)?.permute([0, 3, 1, 2])
    }
}

impl Taps {
    fn sum(&self, source: &[[f32; 3]]) -> [f32; 3] {
        let add = |[red, green, blue]: [f32; 3], (weight, pixel): (&f32, &[f32; 3])| {
            [red + weight * pixel[0], green + weight * pixel[1], blue + weight * pixel[2]]
        };
        self.weights.iter().zip(&source[self.first..]).fold([0.0; 3], add)
    }
}

/// The blur and the interpolation as one filter, over `len` pixels. It ends with the last that sees more than padding.
fn taps(len: usize, padded: usize, resized: usize) -> Vec<Taps> {
    let scale = padded as f64 / resized as f64;
    let blur = gaussian((scale - 1.0) / 2.0);
    let (radius, period) = (blur.len() as i64 / 2, (2 * padded as i64 - 2).max(1));
    let mirrored = |pixel: i64| pixel.rem_euclid(period).min((-pixel).rem_euclid(period)) as usize;
    let of = |position: usize| {
        let center = (position as f64 + 0.5) * scale - 0.5;
        let (left, share) = (center.floor() as i64, center - center.floor());
        let blurred = |(pixel, share): (i64, f64)| {
            (pixel - radius..).zip(&blur).map(move |(pixel, weight)| (mirrored(pixel), weight * share))
        };
        let terms = [(left, 1.0 - share), (left + 1, share)].into_iter().flat_map(blurred).filter(|term| term.0 < len);
        let (first, last) = (terms.clone().map(|term| term.0).min()?, terms.clone().map(|term| term.0).max()?);
        let mut weights = vec![0.0; last + 1 - first];
        terms.for_each(|(pixel, weight)| weights[pixel - first] += weight as f32);
        Some(Taps { first, weights })
    };
    (0..resized).map_while(of).collect()
}

fn gaussian(deviation: f64) -> Vec<f64> {
    let radius = (BLUR_REACH * deviation + 0.5) as i64;
    if radius <= 0 {
        return vec![1.0];
    }
    let weights = (-radius..=radius).map(|offset| (-0.5 * (offset as f64 / deviation).powi(2)).exp());
    let total: f64 = weights.clone().sum();
    weights.map(|weight| weight / total).collect()
}
