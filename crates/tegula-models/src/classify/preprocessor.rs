//! From a picture to a network's input, as `preprocessor_config.json` says.

use image::RgbImage;
use image::imageops::{self, FilterType};
use tegula_core::{DType, Result, ensure};
use tegula_runtime::Tensor;

use crate::files::Config;

/// From this size on, ConvNeXt's preprocessing, which ResNet uses, squeezes the picture and does not crop it.
const CONVNEXT_UNCROPPED: u32 = 384;
/// A longer picture loses its ends before it is resized, which would otherwise take memory without bound.
const MAX_ASPECT: u32 = 16;
const MAX_SIDE: usize = 4096;

pub struct Preprocessor {
    /// The height and width of the result, to which the picture is cropped about its centre.
    pub size: [u32; 2],
    resize: Resize,
    filter: FilterType,
    rescale: f64,
    mean: Tensor,
    deviation: Tensor,
}

#[derive(Clone, Copy)]
enum Resize {
    To([u32; 2]),
    ShortestEdge(u32),
}

impl Preprocessor {
    pub fn new(config: &Config, model: &Config) -> Result<Preprocessor> {
        let key = if config.has("image_processor_type") { "image_processor_type" } else { "feature_extractor_type" };
        let class = config.text(key, if model.raw("model_type") == "resnet" { "ConvNext" } else { "ViT" })?;
        let family = ["ImageProcessor", "FeatureExtractor"].iter().find_map(|end| class.split_once(end));
        let is_convnext = match family.map_or(class, |(family, _)| family) {
            "ConvNext" => true,
            "ViT" => false,
            _ => return Err(config.unsupported(key)),
        };
        config.only("do_resize", true)?;
        config.only("do_pad", false)?;

        let (resize, size) = match read_size(config, "size", is_convnext)? {
            Resize::ShortestEdge(edge) if is_convnext && edge >= CONVNEXT_UNCROPPED => {
                (Resize::To([edge; 2]), [edge; 2])
            }
            Resize::ShortestEdge(edge) if is_convnext => {
                let kept: f64 = config.or("crop_pct", 224.0 / 256.0)?;
                if !(0.25..=1.0).contains(&kept) {
                    return Err(config.unsupported("crop_pct"));
                }
                (Resize::ShortestEdge((f64::from(edge) / kept) as u32), [edge; 2])
            }
            resize => {
                match (resize, config.or("do_center_crop", false)?.then(|| read_size(config, "crop_size", false))) {
                    (Resize::To(size), None) => (resize, size),
                    (_, Some(Ok(Resize::To(size)))) => (resize, size),
                    _ => return Err(config.unsupported("size")),
                }
            }
        };
        let filter = match config.or("resample", if is_convnext { 3 } else { 2 })? {
            0 => FilterType::Nearest,
            1 => FilterType::Lanczos3,
            2 => FilterType::Triangle,
            3 => FilterType::CatmullRom,
            _ => return Err(config.unsupported("resample")),
        };
        let normalizes = config.or("do_normalize", true)?;
        let per_channel = |key: &str, neutral: f32| {
            let values = match config.raw(key).as_f64() {
                _ if !normalizes => [neutral; 3],
                Some(value) => [value as f32; 3],
                None => config.or(key, [0.5; 3])?,
            };
            Tensor::from_slice(&values, [3])
        };
        let rescale = if config.or("do_rescale", true)? { config.or("rescale_factor", 1.0 / 255.0)? } else { 1.0 };
        let (mean, deviation) = (per_channel("image_mean", 0.0)?, per_channel("image_std", 1.0)?);
        Ok(Preprocessor { size, resize, filter, rescale, mean, deviation })
    }

    /// `f32[1, 3, height, width]`.
    pub fn pixels(&self, mut image: RgbImage) -> Result<Tensor> {
        let shortest = image.width().min(image.height());
        ensure!(shortest > 0, InvalidData, "the image is empty");
        let [height, width] = match self.resize {
            Resize::To(size) => size,
            Resize::ShortestEdge(edge) => {
                image = center(image, [shortest.saturating_mul(MAX_ASPECT); 2]);
                let scaled = |side: u32| (u64::from(side) * u64::from(edge) / u64::from(shortest)) as u32;
                [image.height(), image.width()].map(scaled)
            }
        };
        // The width first and then the height, rounding between them, as Pillow does and so as models were trained.
        let turned = imageops::resize(&imageops::rotate90(&image), image.height(), width, self.filter);
        let image = center(imageops::resize(&imageops::rotate270(&turned), width, height, self.filter), self.size);
        let levels = Tensor::from_slice(image.as_raw(), [1, image.height(), image.width(), 3])?.cast(DType::F32)?;
        (((levels * self.rescale)? - &self.mean)? / &self.deviation)?.permute([0, 3, 1, 2])
    }
}

/// The middle of a picture, of at most this height and width.
fn center(image: RgbImage, [height, width]: [u32; 2]) -> RgbImage {
    if image.height() <= height && image.width() <= width {
        return image;
    }
    let (left, top) = (image.width().saturating_sub(width) / 2, image.height().saturating_sub(height) / 2);
    imageops::crop_imm(&image, left, top, width, height).to_image()
}

/// A bare number is a square, or for ConvNeXt the shortest edge.
fn read_size(config: &Config, key: &str, is_convnext: bool) -> Result<Resize> {
    let side = |config: &Config, key: &str, default: usize| match config.size_or(key, default)? {
        side @ 1..=MAX_SIDE => Ok(side as u32),
        _ => Err(config.unsupported(key)),
    };
    let sides = config.section(key);
    sides.only("longest_edge", serde_json::Value::Null)?;
    Ok(match config.raw(key).is_object() {
        true if sides.has("shortest_edge") => Resize::ShortestEdge(side(&sides, "shortest_edge", 0)?),
        true => Resize::To([side(&sides, "height", 0)?, side(&sides, "width", 0)?]),
        false if is_convnext => Resize::ShortestEdge(side(config, key, CONVNEXT_UNCROPPED as usize)?),
        false => Resize::To([side(config, key, 224)?; 2]),
    })
}
