//! The result, and its picture.

use tegula_core::{DType, Result, ensure, error};
use tegula_runtime::{Tensor, make_room, ops};

/// What [`DepthEstimator::estimate`](super::DepthEstimator::estimate) gives.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DepthMap {
    /// `f32[height, width]`, as large as the upright image.
    pub values: Tensor,
    /// The least value.
    pub min: f32,
    /// The greatest value.
    pub max: f32,
    /// Whether the values are distances in metres. If not, a greater value is nearer.
    pub is_metric: bool,
}

impl DepthMap {
    pub(super) fn new(values: Tensor, is_metric: bool) -> Result<DepthMap> {
        let (min, max) = (ops::amin(&values, [0, 1], false)?.item()?, ops::amax(&values, [0, 1], false)?.item()?);
        ensure!(f32::is_finite(min) && f32::is_finite(max), InvalidData, "the model's depths are not finite numbers");
        Ok(DepthMap { values, min, max, is_metric })
    }

    /// A PNG file in the colours of the Inferno scale: yellow for the nearest pixel, and black for the farthest.
    pub fn to_png(&self) -> Result<Vec<u8>> {
        let sizes = self.values.sizes()?;
        make_room(sizes[0] * sizes[1] * (size_of::<f32>() + 2))?;
        let (far, near) = if self.is_metric { (self.max, self.min) } else { (self.min, self.max) };
        let step = if near == far { 0.0 } else { 255.0 / (near - far) };
        let levels = (((&self.values - far)? * step)? + 0.5)?.cast(DType::U8)?.to_vec::<u8>()?;
        let palette = (0..=255).flat_map(|level| colorous::INFERNO.eval_rational(level, 256).as_array());

        let mut file = vec![];
        let mut encoder = png::Encoder::new(&mut file, sizes[1] as u32, sizes[0] as u32);
        encoder.set_color(png::ColorType::Indexed);
        encoder.set_palette(Vec::from_iter(palette));
        let written = encoder.write_header().and_then(|mut writer| {
            writer.write_image_data(&levels)?;
            writer.finish()
        });
        written.map_err(|cause| error!(InvalidData, "the picture cannot be written: {cause}"))?;
        Ok(file)
    }
}
