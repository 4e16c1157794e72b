//! A language model's logits, for another program to check or to score: `logits MODEL [int8|int4|full-cache]`.
//!
//! Each line of standard input holds token numbers. For each token, the logits of what follows it go to standard
//! output as raw `f32`. For an encoder-decoder model, a line starts with the prompt's tokens and a `|`.

use std::error::Error;
use std::io::{self, Write};

use tegula::models::{Generator, LoadOptions, Quantization};

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let options = LoadOptions::default();
    let generator = match &arguments[..] {
        [model] => Generator::load(model, &options)?,
        [model, bits] if bits == "int8" => Generator::load(model, &options.quantize(Quantization::Int8))?,
        [model, bits] if bits == "int4" => Generator::load(model, &options.quantize(Quantization::Int4))?,
        [model, cache] if cache == "full-cache" => Generator::load(model, &options.full_cache(true))?,
        _ => return Err("usage: logits MODEL [int8|int4|full-cache]".into()),
    };
    for line in io::stdin().lines() {
        let (line, tokens) =
            (line?, |text: &str| text.split_whitespace().map(str::parse).collect::<Result<Vec<_>, _>>());
        let logits = match line.split_once('|') {
            Some((prompt, text)) => generator.logits_given(&tokens(prompt)?, &tokens(text)?)?,
            None => generator.logits(&tokens(&line)?)?,
        };
        io::stdout().write_all(&logits.to_bytes()?)?;
        io::stdout().flush()?;
    }
    Ok(())
}
