//! A speech model's logits, for another program to check or to score: `speech_logits MODEL SOUND TOKEN...`.
//!
//! For each token, the logits of what follows it go to standard output as raw `f32`.

use std::error::Error;
use std::io::{self, Write};

use tegula::models::{Audio, LoadOptions, Transcriber};

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [model, sound, tokens @ ..] = &arguments[..] else {
        return Err("usage: speech_logits MODEL SOUND TOKEN...".into());
    };
    let tokens = tokens.iter().map(|token| token.parse()).collect::<Result<Vec<u32>, _>>()?;
    let logits = Transcriber::load(model, &LoadOptions::default())?.logits(Audio::open(sound)?, &tokens)?;
    Ok(io::stdout().write_all(&logits.to_bytes()?)?)
}
