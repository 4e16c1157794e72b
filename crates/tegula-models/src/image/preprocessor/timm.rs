//! timm's `pretrained_cfg`, in the words of an image processor of `transformers`.

use serde_json::{Value, json};
use tegula_core::Result;

use super::geometry::MAX_SIDE;
use crate::files::Config;

/// In the order of Pillow's numbers for them.
const FILTERS: [&str; 6] = ["nearest", "lanczos", "bilinear", "bicubic", "box", "hamming"];

/// As in `transformers`, the size is the one that the model was trained at, and not its `test_input_size`.
pub fn translate(config: &Config) -> Result<Value> {
    let [channels, height, width] = config.or("input_size", [3, 224, 224])?;
    if channels != 3 || ![height, width].iter().all(|side| (1..=MAX_SIDE).contains(side)) {
        return Err(config.unsupported("input_size"));
    }
    let kept = config.or("crop_pct", 0.875)?;
    let resized = [height, width].map(|side| (side as f64 / kept) as usize);
    if !resized.iter().all(|side| (1..=MAX_SIDE).contains(side)) {
        return Err(config.unsupported("crop_pct"));
    }
    let size = match config.text("crop_mode", "center")? {
        "center" if height == width => json!({"shortest_edge": resized[0]}),
        "center" => return Err(config.unsupported("input_size")),
        "squash" => json!(resized),
        _ => return Err(config.unsupported("crop_mode")),
    };
    let filter = config.text("interpolation", "bicubic")?;
    let filter =
        FILTERS.iter().position(|&known| known == filter).ok_or_else(|| config.unsupported("interpolation"))?;
    let deviations = config.or("std", [0.229, 0.224, 0.225])?;
    if deviations.contains(&0.0) {
        return Err(config.unsupported("std"));
    }
    Ok(json!({
        "size": size, "resample": filter, "do_center_crop": true, "crop_size": [height, width],
        "image_mean": config.or("mean", [0.485, 0.456, 0.406])?, "image_std": deviations,
    }))
}
