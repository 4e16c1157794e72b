//! The logits of a text's tokens, for another program to check: `token_logits TAGGER TEXT`, or
//! `token_logits ANSWERER QUESTION CONTEXT`. They go to standard output as raw `f32`.

use std::error::Error;
use std::io::{self, Write};

use tegula::models::{Answerer, LoadOptions, Tagger};

fn main() -> Result<(), Box<dyn Error>> {
    let (arguments, options) = (Vec::from_iter(std::env::args().skip(1)), LoadOptions::default());
    let parts = match &arguments[..] {
        [model, text] => vec![Tagger::load(model, &options)?.logits(text)?],
        [model, question, context] => Answerer::load(model, &options)?.logits(question, context)?,
        _ => return Err("usage: token_logits MODEL [QUESTION] TEXT".into()),
    };
    for logits in parts {
        io::stdout().write_all(&logits.to_bytes()?)?;
    }
    Ok(io::stdout().flush()?)
}
