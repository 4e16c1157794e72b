//! The tasks that find spans of a text: tagging and answering.

use std::ffi::c_void;

use tegula::models::{Answer, Answerer, Entity, Tagger};

use super::inputs::{each, flag, one, text};
use super::load::{TegulaTaskLoadOptions, load};
use super::options::{TegulaOptions, unknown};
use crate::argument::TegulaArgument;
use crate::boundary::{CText, attempt, free, give, required};
use crate::error::TegulaError;
use crate::string::TegulaString;

/// Finds entities in texts.
pub struct TegulaTagger(Tagger);

/// One or more whole words with one label.
#[repr(C)]
pub struct TegulaEntity<'a> {
    /// The position of the text that has it, from 0.
    pub input: usize,
    /// The model's name for its kind, without a `B-` or an `I-`.
    pub label: &'a TegulaString,
    /// The probability of each word's label, averaged over the words.
    pub score: f32,
    pub text: &'a TegulaString,
    /// The offset of its first byte in the text.
    pub start: usize,
    /// The offset after its last byte.
    pub end: usize,
}

#[unsafe(no_mangle)]
pub extern "C" fn tegula_tagger_load(
    model: CText,
    options: TegulaTaskLoadOptions,
    out: Option<&mut *mut TegulaTagger>,
) -> Option<Box<TegulaError>> {
    give(out, || load(model, options, Tagger::load).map(TegulaTagger))
}

#[unsafe(no_mangle)]
pub extern "C" fn tegula_tagger_free(tagger: Option<Box<TegulaTagger>>) {
    free(tagger);
}

/// Visits the entities of each text, in order. It has no options yet.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_tagger_tag(
    tagger: Option<&TegulaTagger>,
    texts: TegulaArgument,
    options: TegulaOptions,
    visit: Option<extern "C" fn(context: *mut c_void, entity: &TegulaEntity)>,
    context: *mut c_void,
) -> Option<Box<TegulaError>> {
    attempt(|| {
        let (tagger, visit) = (&required(tagger, "tagger")?.0, required(visit, "visit")?);
        options.refuse()?;
        let texts = each(&texts, "texts", text)?;
        for (input, entities) in tagger.tag(&texts)?.into_iter().enumerate() {
            // Counting on from the last entity keeps the cost linear.
            let (mut start, mut counted) = (0, 0);
            for Entity { label, score, text, start: characters, .. } in entities {
                start += bytes_of(&texts[input][start..], characters - counted);
                counted = characters;
                let end = start + text.len();
                visit(context, &TegulaEntity { input, label: &label.into(), score, text: &text.into(), start, end });
            }
        }
        Ok(())
    })
}

/// Finds the answer to a question in a text.
pub struct TegulaAnswerer(Answerer);

/// A span of a passage, in whole words.
#[repr(C)]
pub struct TegulaAnswer<'a> {
    pub text: &'a TegulaString,
    /// The probability that the model gives these words.
    pub score: f32,
    /// The offset of their first byte in the passage.
    pub start: usize,
    /// The offset after their last byte.
    pub end: usize,
}

#[unsafe(no_mangle)]
pub extern "C" fn tegula_answerer_load(
    model: CText,
    options: TegulaTaskLoadOptions,
    out: Option<&mut *mut TegulaAnswerer>,
) -> Option<Box<TegulaError>> {
    give(out, || load(model, options, Answerer::load).map(TegulaAnswerer))
}

#[unsafe(no_mangle)]
pub extern "C" fn tegula_answerer_free(answerer: Option<Box<TegulaAnswerer>>) {
    free(answerer);
}

/// Visits the best answer in the passage. With the option `allow_no_answer`, that is empty if the model finds it more
/// likely that there is none.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_answerer_answer(
    answerer: Option<&TegulaAnswerer>,
    question: TegulaArgument,
    passage: TegulaArgument,
    options: TegulaOptions,
    visit: Option<extern "C" fn(context: *mut c_void, answer: &TegulaAnswer)>,
    context: *mut c_void,
) -> Option<Box<TegulaError>> {
    attempt(|| {
        let (answerer, visit) = (&required(answerer, "answerer")?.0, required(visit, "visit")?);
        let (question, passage) = (one(&question, "question", text)?, one(&passage, "passage", text)?);
        let may_abstain = options.fold(false, |_, name, value| match name {
            "allow_no_answer" => flag(value),
            _ => Err(unknown()),
        })?;
        let search = if may_abstain { Answerer::answer_or_abstain } else { Answerer::answer };
        let Answer { text, score, start, .. } = search(answerer, question, passage)?;
        let start = bytes_of(passage, start);
        visit(context, &TegulaAnswer { end: start + text.len(), text: &text.into(), score, start });
        Ok(())
    })
}

/// The size of a text's first characters. Rust's spans count characters, by which C cannot index a string.
fn bytes_of(text: &str, characters: usize) -> usize {
    text.chars().take(characters).map(char::len_utf8).sum()
}
