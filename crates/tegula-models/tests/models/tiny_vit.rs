//! Tiny random vision transformers on disk. `checks/tiny_vit.py` records what `transformers` computes with them.

use std::sync::LazyLock;

use serde_json::Value;

use crate::tiny::{self, Tiny};

pub static RECORDS: LazyLock<Value> = LazyLock::new(|| serde_json::from_str(include_str!("vit.json")).unwrap());
pub const SIZES: [[usize; 2]; 3] = [[45, 70], [150, 101], [13, 18]];
pub const LABELS: [&str; 3] = ["a cat", "the tile", "roof!"];

pub fn model(name: &str) -> Tiny {
    let tiny = Tiny::empty();
    for (file, contents) in RECORDS[name]["files"].as_object().unwrap() {
        tiny.write(file, contents.as_str().map_or_else(|| contents.to_string(), str::to_owned));
    }
    let mut weights = tiny::weights_of(&RECORDS[name]["shapes"]);
    // Its random value would leave nothing after the last ReLU.
    weights.iter_mut().filter(|(name, ..)| name == "head.conv3.bias").for_each(|(.., values)| values[0] = 0.1875);
    tiny.write("model.safetensors", tiny::safetensors(&weights, "F32", f32::to_le_bytes));
    tiny
}

/// A PNG file of noise.
pub fn picture([height, width]: [usize; 2]) -> Vec<u8> {
    let (levels, mut file) = (tiny::noise("pixels").take(height * width * 3).map(|level| level * 4), vec![]);
    let mut encoder = png::Encoder::new(&mut file, width as u32, height as u32);
    encoder.set_color(png::ColorType::Rgb);
    encoder.write_header().unwrap().write_image_data(&Vec::from_iter(levels)).unwrap();
    file
}
