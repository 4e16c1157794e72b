//! Tiny random detectors and timm classifiers. `checks/tiny_detectors.py` records what `transformers` finds with them.

use std::sync::LazyLock;

use serde_json::Value;

use crate::tiny::{Tiny, noise, safetensors, weights_of};

const GAIN: f64 = 10.0;

pub static RECORDS: LazyLock<Value> = LazyLock::new(|| serde_json::from_str(include_str!("detectors.json")).unwrap());

pub fn recorded(name: &str) -> Tiny {
    let (tiny, record) = (Tiny::new("resnet"), &RECORDS[name]);
    let mut weights = weights_of(&record["shapes"]);
    for (_, shape, values) in weights.iter_mut().filter(|(_, shape, _)| shape.len() > 1) {
        let scale = GAIN / (shape[1..].iter().product::<usize>() as f64).sqrt();
        values.iter_mut().for_each(|value| *value *= scale as f32);
    }
    tiny.write("config.json", record["config"].to_string());
    tiny.write("preprocessor_config.json", record["processor"].to_string());
    tiny.write("model.safetensors", safetensors(&weights, "F32", f32::to_le_bytes));
    tiny
}

/// A PNG file of noise. The records are for one of 70 by 45 pixels.
pub fn picture(width: u32, height: u32) -> Vec<u8> {
    let levels = Vec::from_iter(noise("picture").take((3 * width * height) as usize).map(|level| level * 4));
    let mut file = vec![];
    let mut encoder = png::Encoder::new(&mut file, width, height);
    encoder.set_color(png::ColorType::Rgb);
    encoder.write_header().unwrap().write_image_data(&levels).unwrap();
    file
}
