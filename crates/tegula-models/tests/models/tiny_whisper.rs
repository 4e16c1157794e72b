//! A tiny random Whisper, and sounds for it. `checks/tiny_speech.py` records what `transformers` makes of them.

use std::f64::consts::PI;
use std::sync::LazyLock;

use serde_json::{Value, json};

use crate::tiny::{Tiny, safetensors, weights_of};

pub static SPEECH: LazyLock<Value> = LazyLock::new(|| serde_json::from_str(include_str!("speech.json")).unwrap());
const SPECIAL: &str =
    "endoftext startoftranscript en de fr translate transcribe startoflm startofprev nospeech notimestamps";

/// Its tokens are the bytes, the special ones, and the timestamps. `edit` may change each weight, by its name.
pub fn whisper_with(bins: &str, edit: impl Fn(&str, &mut [f32])) -> Tiny {
    let special = |(name, id): (&str, u32)| {
        json!({
            "id": id, "content": format!("<|{name}|>"), "special": true,
            "single_word": false, "lstrip": false, "rstrip": false, "normalized": false,
        })
    };
    let added_tokens = Value::from_iter(SPECIAL.split(' ').zip(256..).map(special));
    let model = Tiny::new("gpt2").with("tokenizer.json", json!({"added_tokens": added_tokens}));
    let mut weights = weights_of(&SPEECH[bins]["shapes"]);
    for (name, _, values) in &mut weights {
        if name == "model.decoder.layer_norm.weight" {
            values.iter_mut().for_each(|value| *value *= 16.0);
        }
        edit(name, values);
    }
    model.write("model.safetensors", safetensors(&weights, "F32", f32::to_le_bytes));
    model.write("config.json", SPEECH[bins]["config"].to_string());
    model.write("generation_config.json", SPEECH[bins]["generation"].to_string());
    model
}

pub fn whisper() -> Tiny {
    whisper_with("80", |_, _| {})
}

/// Four beeps a second, at changing pitches and ever softer. A steady tone would be taken for silence.
pub fn babble(seconds: usize) -> Vec<f32> {
    let sample = |index: usize| {
        let (time, beep) = (index as f64 / 16_000.0, index / 4000);
        let tone = (2.0 * PI * (200 + beep * 737 % 3000) as f64 * time).sin() * (4.0 * PI * time).sin().powi(2);
        (tone * f64::from(beep % 3 != 2) / (2.0 + time)) as f32
    };
    (0..seconds * 16_000).map(sample).collect()
}

/// A WAV file of samples that are already encoded in the format of that `tag`.
pub fn wav_of(tag: u16, bits: u16, channels: u16, rate: u32, data: &[u8]) -> Vec<u8> {
    let (block, length) = (channels.wrapping_mul(bits / 8), data.len() as u32);
    let pair = |low: u16, high: u16| u32::from(high) << 16 | u32::from(low);
    let format = [16, pair(tag, channels), rate, rate.wrapping_mul(block.into()), pair(block, bits)];
    let format = format.map(u32::to_le_bytes).concat();
    [b"RIFF", &(36 + length).to_le_bytes()[..], b"WAVEfmt ", &format, b"data", &length.to_le_bytes(), data].concat()
}

/// One channel of floats at 16 kHz.
pub fn wav(samples: &[f32]) -> Vec<u8> {
    wav_of(3, 32, 1, 16_000, &Vec::from_iter(samples.iter().flat_map(|sample| sample.to_le_bytes())))
}
