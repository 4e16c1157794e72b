//! Embedding texts and images.

use std::ffi::c_void;

use tegula::models::{EmbedOptions, Embedder, Pooling};

use super::inputs::{choose, each, flag, input, text};
use super::load::{TegulaTaskLoadOptions, load};
use super::options::{TegulaOptions, unknown};
use crate::argument::TegulaArgument;
use crate::boundary::{CText, attempt, free, give, required};
use crate::error::TegulaError;
use crate::tensor::TegulaTensor;

/// Turns texts or images into vectors that lie close together if they mean much the same.
pub struct TegulaEmbedder(Embedder);

/// How much of an input was embedded.
#[repr(C)]
pub struct TegulaEmbedded {
    /// The input's position, from 0.
    pub input: usize,
    /// How many tokens the model read, special ones included. For an image, 0.
    pub token_count: usize,
    /// Whether the text was cut to `tegula_embedder_max_length`.
    pub truncated: bool,
}

#[unsafe(no_mangle)]
pub extern "C" fn tegula_embedder_load(
    model: CText,
    options: TegulaTaskLoadOptions,
    out: Option<&mut *mut TegulaEmbedder>,
) -> Option<Box<TegulaError>> {
    give(out, || load(model, options, Embedder::load).map(TegulaEmbedder))
}

#[unsafe(no_mangle)]
pub extern "C" fn tegula_embedder_free(embedder: Option<Box<TegulaEmbedder>>) {
    free(embedder);
}

/// Whether the model embeds texts. False for null.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_embedder_takes_texts(embedder: Option<&TegulaEmbedder>) -> bool {
    embedder.is_some_and(|it| it.0.takes_texts())
}

/// Whether the model embeds images. False for null.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_embedder_takes_images(embedder: Option<&TegulaEmbedder>) -> bool {
    embedder.is_some_and(|it| it.0.takes_images())
}

/// The most tokens of a text that count, special ones included. 0 for null, or if the model takes no texts.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_embedder_max_length(embedder: Option<&TegulaEmbedder>) -> usize {
    embedder.map_or(0, |it| it.0.max_length())
}

/// Fails past the positions that the model has.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_embedder_set_max_length(
    embedder: Option<&mut TegulaEmbedder>,
    tokens: usize,
) -> Option<Box<TegulaError>> {
    attempt(|| required(embedder, "embedder")?.0.set_max_length(tokens))
}

/// Overrides the model's pooling with `mean`, `cls`, `max`, `last`, `mean_sqrt_length` or `weighted_mean`.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_embedder_set_pooling(
    embedder: Option<&mut TegulaEmbedder>,
    pooling: CText,
) -> Option<Box<TegulaError>> {
    let modes = [
        ("mean", Pooling::Mean),
        ("cls", Pooling::Cls),
        ("max", Pooling::Max),
        ("last", Pooling::Last),
        ("mean_sqrt_length", Pooling::MeanSqrtLength),
        ("weighted_mean", Pooling::WeightedMean),
    ];
    attempt(|| {
        required(embedder, "embedder")?.0.set_pooling(choose(pooling.read("pooling")?, &modes)?);
        Ok(())
    })
}

/// Gives `float32[inputs, width]`. An input is a text, or the bytes of an image file. `visit` may be null.
///
/// The options are `prompt`, `prompt_name` and `normalize`.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_embedder_embed(
    embedder: Option<&TegulaEmbedder>,
    inputs: TegulaArgument,
    options: TegulaOptions,
    visit: Option<extern "C" fn(context: *mut c_void, embedded: &TegulaEmbedded)>,
    context: *mut c_void,
    out: Option<&mut *mut TegulaTensor>,
) -> Option<Box<TegulaError>> {
    give(out, || {
        let options = options.fold(EmbedOptions::default(), |options, name, value| match name {
            "prompt" => Ok(options.prompt(text(value)?)),
            "prompt_name" => Ok(options.prompt_name(text(value)?)),
            "normalize" => Ok(options.normalize(flag(value)?)),
            _ => Err(unknown()),
        })?;
        let embeddings = required(embedder, "embedder")?.0.embed_with(&each(&inputs, "inputs", input)?, &options)?;
        if let Some(visit) = visit {
            let mut truncated = vec![false; embeddings.token_counts.len()];
            embeddings.truncated.iter().for_each(|&input| truncated[input] = true);
            for (input, &token_count) in embeddings.token_counts.iter().enumerate() {
                visit(context, &TegulaEmbedded { input, token_count, truncated: truncated[input] });
            }
        }
        Ok(TegulaTensor(embeddings.vectors))
    })
}
