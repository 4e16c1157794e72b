//! Entities in texts: names, places, or whatever else a model was trained to find.

mod grouping;

use std::collections::BTreeMap;

use serde::Serialize;
use tegula_core::Result;
use tegula_runtime::Tensor;

use self::grouping::Word;
use crate::files::{Folder, Pieces};
use crate::network::Output;
use crate::text_model::TextModel;
use crate::windows::windows;
use crate::{LoadOptions, Source, Task};

/// Finds entities in texts, with a model that was trained to label each token.
pub struct Tagger {
    model: TextModel,
    labels: BTreeMap<usize, String>,
}

/// One or more whole words with one label.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Entity {
    /// The model's name for its kind, without a `B-` or an `I-`.
    pub label: String,
    /// The probability of each word's label, averaged over the words.
    pub score: f32,
    /// The words, as the text has them.
    pub text: String,
    /// How many characters of the text come before it.
    pub start: usize,
    /// The character after its last.
    pub end: usize,
}

impl Tagger {
    /// Loads a model for token classification.
    pub fn load(source: impl Into<Source>, options: &LoadOptions) -> Result<Tagger> {
        Task::Tag.load(source, |folder| Tagger::read(folder, options))
    }

    fn read(folder: Folder, options: &LoadOptions) -> Result<Tagger> {
        let config = folder.model_config()?;
        let model = TextModel::with_head(&folder, &config, "ForTokenClassification", Output::TokenLogits, options)?;
        Ok(Tagger { model, labels: config.or("id2label", BTreeMap::new())? })
    }

    /// The entities of each text, in order. A word has the label of its first token. A text may have any length.
    pub fn tag(&self, texts: &[impl AsRef<str>]) -> Result<Vec<Vec<Entity>>> {
        let tokenizer = self.model.tokenizer();
        let pieces = texts.iter().map(|text| tokenizer.pieces(text.as_ref())).collect::<Result<Vec<_>>>()?;
        let mut words: Vec<Vec<Word>> = Vec::from_iter(texts.iter().map(|_| vec![]));
        self.each_token(&pieces, |text, token, logits| {
            let (id, bytes) = (pieces[text].ids[token], pieces[text].bytes[token].clone());
            match words[text].last_mut() {
                Some(word) if tokenizer.continues_word(id, texts[text].as_ref(), bytes.start) => {
                    word.bytes.end = bytes.end;
                }
                _ => words[text].push(Word::new(bytes, logits)),
            }
        })?;
        Ok(texts
            .iter()
            .zip(words)
            .map(|(text, words)| grouping::entities(text.as_ref(), &words, &self.labels))
            .collect())
    }

    /// The model's raw output for a text, as `f32[tokens, labels]`, without the special tokens around it.
    pub fn logits(&self, text: &str) -> Result<Tensor> {
        let (pieces, mut all) = ([self.model.tokenizer().pieces(text)?], vec![]);
        self.each_token(&pieces, |_, _, logits| all.extend_from_slice(logits))?;
        let tokens = pieces[0].ids.len();
        Tensor::from_slice(&all, [tokens, all.len().checked_div(tokens).unwrap_or(self.labels.len())])
    }

    /// Calls `visit` in order with the number of each text, and the number and the logits of each of its tokens. Where
    /// windows overlap, a token counts in the one whose edge is further away, since that shows more of its context.
    fn each_token(&self, texts: &[Pieces], mut visit: impl FnMut(usize, usize, &[f32])) -> Result<()> {
        let tokenizer = self.model.tokenizer();
        let (room, [before]) = (self.model.max_length() - tokenizer.frame_length(false), tokenizer.frame_before()?);
        let margin = room / 8;
        let sequences =
            texts.iter().enumerate().filter(|(_, it)| !it.ids.is_empty()).flat_map(|(text, Pieces { ids, .. })| {
                windows(ids.len(), room, 2 * margin)
                    .map(move |window| Ok((tokenizer.framed(&ids[window.clone()], None, false)?, (text, window))))
            });
        self.model.each_output(sequences, |(text, window), logits, labels| {
            let first = if window.start == 0 { 0 } else { window.start + margin };
            let end = if window.end == texts[text].ids.len() { window.end } else { window.end - margin };
            let rows = logits.chunks(labels).skip(before + first - window.start);
            (first..end).zip(rows).for_each(|(token, logits)| visit(text, token, logits));
            Ok(())
        })
    }
}
