//! Classifying and reranking.

use std::ffi::c_void;

use tegula::Result;
use tegula::bindings::error;
use tegula::models::{Classification, Classifier, Label, Ranked, ZeroShot};

use super::inputs::{each, flag, input, one, text};
use super::load::{TegulaTaskLoadOptions, load};
use super::options::{TegulaOptions, unknown};
use crate::argument::TegulaArgument;
use crate::boundary::{CText, attempt, free, give, required};
use crate::error::TegulaError;
use crate::string::TegulaString;

/// Scores the labels of a text or an image, or the relevance of a pair of texts.
pub struct TegulaClassifier(Classifier);

/// A label, and how well it fits an input.
#[repr(C)]
pub struct TegulaLabel<'a> {
    /// The input's position, from 0.
    pub input: usize,
    pub name: &'a TegulaString,
    /// A probability, unless the model is for regression or is a cross-encoder.
    pub score: f32,
    /// The model's raw output.
    pub logit: f32,
    /// How many tokens of the input the model read, special ones included. For an image, 0.
    pub token_count: usize,
    /// Whether the input was cut to the model's length.
    pub truncated: bool,
}

/// A document's place in a ranking.
#[repr(C)]
pub struct TegulaRanked {
    /// Its position among the documents, from 0.
    pub index: usize,
    /// Its relevance. Higher is better.
    pub score: f32,
    /// The model's raw output.
    pub logit: f32,
    /// Whether the query or the document was cut to the model's length.
    pub truncated: bool,
}

#[unsafe(no_mangle)]
pub extern "C" fn tegula_classifier_load(
    model: CText,
    options: TegulaTaskLoadOptions,
    out: Option<&mut *mut TegulaClassifier>,
) -> Option<Box<TegulaError>> {
    give(out, || load(model, options, Classifier::load).map(TegulaClassifier))
}

#[unsafe(no_mangle)]
pub extern "C" fn tegula_classifier_free(classifier: Option<Box<TegulaClassifier>>) {
    free(classifier);
}

/// Whether the model classifies images, and not texts. False for null.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_classifier_takes_images(classifier: Option<&TegulaClassifier>) -> bool {
    classifier.is_some_and(|it| it.0.takes_images())
}

/// Whether the option `labels` works. False for null.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_classifier_takes_labels(classifier: Option<&TegulaClassifier>) -> bool {
    classifier.is_some_and(|it| it.0.takes_labels())
}

/// Whether the model has no labels of its own. False for null.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_classifier_needs_labels(classifier: Option<&TegulaClassifier>) -> bool {
    classifier.is_some_and(|it| it.0.needs_labels())
}

/// Visits the labels of each input in turn, the best first. An input is a text, a list of two texts that are judged
/// together, or the bytes of an image file.
///
/// The option `labels` is a list of your own to choose from. With it go `template`, a sentence with `{}` for the
/// label, and `multi_label`, which scores each by itself.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_classifier_classify(
    classifier: Option<&TegulaClassifier>,
    inputs: TegulaArgument,
    options: TegulaOptions,
    visit: Option<extern "C" fn(context: *mut c_void, label: &TegulaLabel)>,
    context: *mut c_void,
) -> Option<Box<TegulaError>> {
    attempt(|| {
        let (classifier, visit) = (&required(classifier, "classifier")?.0, required(visit, "visit")?);
        let inputs = each(&inputs, "inputs", input)?;
        let answers = match zero_shot(options)? {
            Some(choice) => classifier.classify_among(&inputs, &choice)?,
            None => classifier.classify(&inputs)?,
        };
        for (input, Classification { labels, token_count, truncated, .. }) in answers.into_iter().enumerate() {
            for Label { name, score, logit, .. } in labels {
                visit(context, &TegulaLabel { input, name: &name.into(), score, logit, token_count, truncated });
            }
        }
        Ok(())
    })
}

fn zero_shot(options: TegulaOptions) -> Result<Option<ZeroShot>> {
    let given = options.fold((None, None, false), |(labels, template, multi_label), name, value| match name {
        "labels" => Ok((Some(value.list(text)?), template, multi_label)),
        "template" => Ok((labels, Some(text(value)?), multi_label)),
        "multi_label" => Ok((labels, template, flag(value)?)),
        _ => Err(unknown()),
    })?;
    match given {
        (Some(labels), template, multi_label) => {
            Ok(Some(template.into_iter().fold(ZeroShot::new(labels).multi_label(multi_label), ZeroShot::template)))
        }
        (None, None, false) => Ok(None),
        _ => Err(error!(InvalidArgument, "template and multi_label need labels")),
    }
}

/// Scores each document against the query with a cross-encoder, and visits the most relevant first. It has no options
/// yet.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_classifier_rerank(
    classifier: Option<&TegulaClassifier>,
    query: TegulaArgument,
    documents: TegulaArgument,
    options: TegulaOptions,
    visit: Option<extern "C" fn(context: *mut c_void, ranked: &TegulaRanked)>,
    context: *mut c_void,
) -> Option<Box<TegulaError>> {
    attempt(|| {
        let (classifier, visit) = (&required(classifier, "classifier")?.0, required(visit, "visit")?);
        options.refuse()?;
        let ranking = classifier.rerank(one(&query, "query", text)?, &each(&documents, "documents", text)?)?;
        for Ranked { index, score, logit, truncated, .. } in ranking {
            visit(context, &TegulaRanked { index, score, logit, truncated });
        }
        Ok(())
    })
}
