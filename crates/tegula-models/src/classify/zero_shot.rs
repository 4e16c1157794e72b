//! Labels that the model was not trained on. A model for natural language inference judges, for each label, whether
//! the text entails a sentence that names it. CLIP judges how well such a sentence describes an image.

use std::collections::BTreeMap;

use tegula_core::{Result, bail, ensure};
use tegula_runtime::{Tensor, ops};

use super::{Classification, Input, Label};
use crate::embed::Clip;
use crate::files::Config;
use crate::text_model::TextModel;
use crate::windows::windows;

const TEMPLATE_FOR_TEXTS: &str = "This example is {}.";
const TEMPLATE_FOR_IMAGES: &str = "This is a photo of {}.";

/// The labels that [`Classifier::classify_among`](super::Classifier::classify_among) chooses from.
#[derive(Clone, Debug)]
pub struct ZeroShot {
    labels: Vec<String>,
    template: Option<String>,
    multi_label: bool,
}

impl ZeroShot {
    /// Exactly one of these is taken to hold, so their scores add up to 1.
    pub fn new(labels: impl IntoIterator<Item = impl Into<String>>) -> ZeroShot {
        ZeroShot { labels: labels.into_iter().map(Into::into).collect(), template: None, multi_label: false }
    }

    /// The sentence that the model judges, with `{}` for the label. By default it is `This example is {}.` for texts,
    /// and `This is a photo of {}.` for images.
    #[must_use]
    pub fn template(self, template: impl Into<String>) -> ZeroShot {
        ZeroShot { template: Some(template.into()), ..self }
    }

    /// Scores each label by itself, since any number of them may hold. This is for texts alone.
    #[must_use]
    pub fn multi_label(self, multi_label: bool) -> ZeroShot {
        ZeroShot { multi_label, ..self }
    }

    /// Each label in the template, which is `default` unless one was given.
    pub(super) fn sentences(&self, default: &str) -> Result<Vec<String>> {
        let template = self.template.as_deref().unwrap_or(default);
        ensure!(template.contains("{}"), InvalidArgument, "the template {template:?} has no {{}} for the label");
        ensure!(!self.labels.is_empty(), InvalidArgument, "there are no labels to choose from");
        ensure!(self.labels.iter().all(|label| !label.trim().is_empty()), InvalidArgument, "a label is empty");
        Ok(self.labels.iter().map(|label| template.replace("{}", label)).collect())
    }

    /// The answer for an input, from a logit for each label. They are scored `apart`, or against each other.
    pub(super) fn ranked(&self, logits: &[f32], apart: bool) -> Result<Classification> {
        let row = Tensor::from_slice(logits, [logits.len()])?;
        let scores = if apart { ops::sigmoid(&row) } else { ops::softmax(&row, 0) }?.to_vec::<f32>()?;
        let label =
            |(index, name): (usize, &String)| Label { name: name.clone(), score: scores[index], logit: logits[index] };
        Ok(Classification::of(self.labels.iter().enumerate().map(label).collect()))
    }
}

pub fn classify_images(clip: &Clip, inputs: &[Input], choice: &ZeroShot) -> Result<Vec<Classification>> {
    ensure!(
        !choice.multi_label,
        InvalidArgument,
        "CLIP scores labels against each other, and cannot score each by itself"
    );
    let images = inputs.iter().map(|input| match *input {
        Input::Image(file) => Ok(file),
        _ => bail!(InvalidArgument, "the model classifies images, not texts"),
    });
    let logits = clip.logits(&images.collect::<Result<Vec<_>>>()?, &choice.sentences(TEMPLATE_FOR_IMAGES)?)?;
    logits.to_vec()?.chunks(choice.labels.len()).map(|row| choice.ranked(row, false)).collect()
}

/// Which outputs of a model for natural language inference say yes and no.
#[derive(Clone, Copy)]
pub struct Inference {
    entailment: usize,
    contradiction: usize,
}

impl Inference {
    /// None, unless the model names a label as entailment.
    pub fn read(config: &Config, labels: &BTreeMap<usize, String>) -> Option<Inference> {
        // Some models name their labels in only one of the two tables.
        let numbers = config.raw("label2id").as_object().into_iter().flatten();
        let numbers = numbers.filter_map(|(name, number)| Some((usize::try_from(number.as_u64()?).ok()?, name)));
        let names = Vec::from_iter(labels.iter().map(|(&number, name)| (number, name)).chain(numbers));
        let find = |start: &str| names.iter().find(|(_, name)| name.to_lowercase().starts_with(start)).map(|it| it.0);
        let (entailment, last) = (find("entail")?, names.iter().map(|it| it.0).max()?);
        let contradiction = find("contradict").unwrap_or(if entailment == 0 { last } else { 0 });
        (entailment != contradiction).then_some(Inference { entailment, contradiction })
    }

    /// A long text is read in windows, and each label has its logit from the window that supports it best.
    pub fn classify(self, model: &TextModel, texts: &[&str], choice: &ZeroShot) -> Result<Vec<Classification>> {
        let tokenizer = model.tokenizer();
        let ids = |text: &str| tokenizer.pieces(text).map(|pieces| pieces.ids);
        let hypotheses = choice.sentences(TEMPLATE_FOR_TEXTS)?.iter().map(|it| ids(it)).collect::<Result<Vec<_>>>()?;
        let longest = hypotheses.iter().map(Vec::len).max().unwrap_or(0);
        let room = model.room_beside("label in its template", longest, model.max_length())?;
        let texts = texts.iter().map(|text| ids(text)).collect::<Result<Vec<_>>>()?;

        let parts = texts.iter().enumerate();
        let parts = parts.flat_map(|(text, ids)| windows(ids.len(), room, room / 4).map(move |it| (text, &ids[it])));
        let sequences = parts.flat_map(|(text, part)| {
            hypotheses.iter().enumerate().map(move |(label, hypothesis)| {
                let sequence = tokenizer.framed(part, Some(hypothesis), false)?;
                let place = (text, label, sequence.ids.len());
                Ok((sequence, place))
            })
        });
        let apart = choice.multi_label || hypotheses.len() == 1;
        let mut best = vec![(vec![f32::NAN; hypotheses.len()], 0); texts.len()];
        model.each_output(sequences, |(text, label, tokens), logits, count| {
            let last = self.entailment.max(self.contradiction);
            ensure!(last < count, InvalidData, "the model names a label {last}, and scores only {count}");
            let logit = logits[self.entailment] - if apart { logits[self.contradiction] } else { 0.0 };
            let (logits, token_count) = &mut best[text];
            (logits[label], *token_count) = (logits[label].max(logit), *token_count + tokens);
            Ok(())
        })?;
        let answer = |(logits, token_count): (Vec<f32>, usize)| {
            Ok(Classification { token_count, ..choice.ranked(&logits, apart)? })
        };
        best.into_iter().map(answer).collect()
    }
}
