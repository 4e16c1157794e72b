//! From a picture to a network's input, as the model's image processor in `transformers` does it with Pillow.

mod dpt;
mod geometry;
mod owlv2;
mod settings;
mod timm;

use serde::Deserialize;
use tegula_core::{DType, Result, ensure};
use tegula_runtime::Tensor;

use self::geometry::Geometry;
pub use self::owlv2::Owlv2Preprocessor;
use self::settings::Settings;
use super::{Filter, Picture, decode, resample};
use crate::files::{Config, Folder};

pub struct Preprocessor {
    settings: Settings,
    /// The height and width of the result. Zeros fill it below a smaller picture, and to its right.
    pad_size: Option<[usize; 2]>,
    geometry: Geometry,
    filter: Filter,
    /// For each channel, the value of each level.
    values: [[f32; 256]; 3],
    is_bgr: bool,
}

impl Preprocessor {
    pub fn load(folder: &Folder, model: &Config) -> Result<Preprocessor> {
        let settings = Settings::load(folder, model)?;
        let geometry = Geometry::new(&settings)?;
        // With no `pad_size`, a picture is padded to the largest of its batch, which is itself.
        let is_padded = settings.is_on("do_pad")? && settings.get::<serde_json::Value>("pad_size")?.is_some();
        let pad_size = is_padded.then(|| geometry::exact_size(&settings, "pad_size")).transpose()?;
        let number = if settings.is_on("do_resize")? { settings.need::<usize>("resample")? } else { 0 };
        let filter = *Filter::ALL.get(number).ok_or_else(|| settings.unsupported("resample"))?;
        let (values, is_bgr) = (values(&settings)?, settings.is_on("do_flip_channel_order")?);
        Ok(Preprocessor { settings, pad_size, geometry, filter, values, is_bgr })
    }

    /// The height and width of the result, if they are the same for every picture.
    pub fn size(&self) -> Option<[u32; 2]> {
        self.pad_size.or(self.geometry.fixed_size()).map(|size| size.map(|side| side as u32))
    }

    /// The same, for a network that takes just one size.
    pub fn fixed_size(&self) -> Result<[u32; 2]> {
        let why = "do_resize, size and do_center_crop give pictures no one size, which is not supported";
        self.size().ok_or_else(|| self.settings.invalid(why))
    }

    /// Whether it adds zeros to a picture, to bring it to one size.
    pub fn pads(&self) -> bool {
        self.pad_size.is_some()
    }

    /// The size that a picture of this size has within its padding.
    pub fn unpadded_size(&self, size: [usize; 2]) -> Result<[usize; 2]> {
        Ok(self.geometry.axes(size)?.map(|axis| axis.kept.len()))
    }

    /// The [`pixels`](Self::pixels) of an image file.
    pub fn read(&self, file: &[u8]) -> Result<Tensor> {
        self.pixels(decode(file)?)
    }

    /// `f32[1, 3, height, width]`.
    pub fn pixels(&self, picture: Picture) -> Result<Tensor> {
        let axes = self.geometry.axes(picture.size())?;
        let [rows, columns] = axes.each_ref().map(|axis| axis.kept.len());
        let [height, width] = self.pad_size.unwrap_or([rows, columns]);
        ensure!(
            rows <= height && columns <= width,
            InvalidData,
            "the image comes to {columns} by {rows} pixels, which is more than the model's pad_size"
        );
        let picture = resample(picture, axes, self.filter)?;
        let channels = if self.is_bgr { [2, 1, 0] } else { [0, 1, 2] };
        let write = |bytes: &mut [u8]| {
            bytes.fill(0);
            for (row, target) in (0..rows).zip(bytes.as_chunks_mut().0.as_chunks_mut().0.chunks_mut(width)) {
                for (levels, target) in picture.row(row, 0..columns).zip(target) {
                    *target = channels.map(|channel| self.values[channel][usize::from(levels[channel])].to_ne_bytes());
                }
            }
            Ok(())
        };
        Tensor::written([1, height, width, 3], DType::F32, write)?.permute([0, 3, 1, 2])
    }
}

/// Rescales and normalises.
fn values(settings: &Settings) -> Result<[[f32; 256]; 3]> {
    let (scale, offset) = match settings.is_on("do_rescale")? {
        true => (settings.need("rescale_factor")?, f32::from(settings.is_on("rescale_offset")?)),
        false => (1.0, 0.0),
    };
    let mean = per_channel(settings, "image_mean", "do_normalize")?.unwrap_or([0.0; 3]);
    let mut deviations = vec![];
    for step in ["do_normalize", "include_top"] {
        deviations.extend(per_channel(settings, "image_std", step)?);
    }
    if deviations.as_flattened().contains(&0.0) {
        return Err(settings.unsupported("image_std"));
    }
    Ok(std::array::from_fn(|channel| {
        let centered = |level: usize| (level as f64 * scale) as f32 - offset - mean[channel];
        std::array::from_fn(|level| deviations.iter().fold(centered(level), |value, by| value / by[channel]))
    }))
}

/// `None` if the step that uses the setting is off.
fn per_channel(settings: &Settings, key: &str, step: &str) -> Result<Option<[f32; 3]>> {
    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Spelling {
        Number(f32),
        One([f32; 1]),
        Each([f32; 3]),
    }
    Ok(settings.is_on(step)?.then(|| settings.need(key)).transpose()?.map(|spelling| match spelling {
        Spelling::Number(value) | Spelling::One([value]) => [value; 3],
        Spelling::Each(values) => values,
    }))
}
