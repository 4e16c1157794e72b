//! Extractive question answering: the span of a context that answers a question.

mod spans;

use std::ops::Range;

use serde::Serialize;
use tegula_core::{Result, ensure};
use tegula_runtime::Tensor;

use self::spans::{Context, Span, WindowLogits};
use crate::files::Folder;
use crate::network::Output;
use crate::text_model::TextModel;
use crate::windows::windows;
use crate::{LoadOptions, Source, Task};

/// The tokens of a window with its question, and those that it shares with the next. Models are trained on these.
const WINDOW_TOKENS: usize = 384;
const OVERLAP_TOKENS: usize = 128;

/// Finds the answer to a question in a text, with a model that was trained on SQuAD or the like.
pub struct Answerer {
    model: TextModel,
    /// As in XLNet, which pads on the left.
    is_context_first: bool,
}

/// A span of the context, in whole words.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Answer {
    /// The words, as the context has them.
    pub text: String,
    /// The probability that the model gives these words.
    pub score: f32,
    /// How many characters of the context come before them.
    pub start: usize,
    /// The character after their last.
    pub end: usize,
}

impl Answerer {
    /// Loads a model for question answering.
    pub fn load(source: impl Into<Source>, options: &LoadOptions) -> Result<Answerer> {
        Task::Answer.load(source, |folder| Answerer::read(folder, options))
    }

    fn read(folder: Folder, options: &LoadOptions) -> Result<Answerer> {
        let config = folder.model_config()?;
        let model = TextModel::with_head(&folder, &config, "ForQuestionAnswering", Output::SpanLogits, options)?;
        let usual_side = if config.raw("model_type") == "xlnet" { "left" } else { "right" };
        Ok(Answerer { is_context_first: model.tokenizer().config.text("padding_side", usual_side)? == "left", model })
    }

    /// The best answer, however poor. The context may have any length.
    pub fn answer(&self, question: &str, context: &str) -> Result<Answer> {
        Ok(self.search(question, context)?.0)
    }

    /// The best answer, or an empty one at 0 if the model finds it more likely that the context has none. That takes a
    /// model that was trained to say so, as on SQuAD 2.
    pub fn answer_or_abstain(&self, question: &str, context: &str) -> Result<Answer> {
        let (answer, score) = self.search(question, context)?;
        Ok(if score > answer.score { Answer { text: String::new(), score, start: 0, end: 0 } } else { answer })
    }

    /// The model's raw output for the context's tokens in each window, as `f32[tokens, 2]`: the logits of a token
    /// being the answer's first, and its last.
    pub fn logits(&self, question: &str, context: &str) -> Result<Vec<Tensor>> {
        let mut all = vec![];
        self.each_window(question, &self.model.tokenizer().pieces(context)?.ids, |tokens, logits| {
            all.push(Tensor::from_slice(logits.context.as_flattened(), [tokens.len(), 2])?);
            Ok(())
        })?;
        Ok(all)
    }

    /// The best answer, and the probability of none in the window where that is least.
    fn search(&self, question: &str, text: &str) -> Result<(Answer, f32)> {
        let pieces = self.model.tokenizer().pieces(text)?;
        let (context, mut best, mut none) = (Context::new(text, &pieces), None::<Span>, 1.0_f32);
        self.each_window(question, &pieces.ids, |tokens, logits| {
            let (span, abstention) = context.best_span(tokens, &logits);
            none = none.min(abstention);
            best = best.take().filter(|best| best.score >= span.score).or(Some(span));
            Ok(())
        })?;
        let Span { bytes, score } = best.unwrap_or_default();
        let (start, text) = (text[..bytes.start].chars().count(), text[bytes].to_owned());
        Ok((Answer { score, start, end: start + text.chars().count(), text }, none))
    }

    fn each_window(
        &self,
        question: &str,
        context: &[u32],
        mut visit: impl FnMut(Range<usize>, WindowLogits) -> Result<()>,
    ) -> Result<()> {
        let tokenizer = self.model.tokenizer();
        let question = tokenizer.pieces(question)?.ids;
        ensure!(!question.is_empty(), InvalidArgument, "the question is empty");
        ensure!(!context.is_empty(), InvalidArgument, "the context is empty");
        let length = self.model.max_length().min(WINDOW_TOKENS);
        let room = self.model.room_beside("question", question.len(), length)?;
        let sequences = windows(context.len(), room, OVERLAP_TOKENS.min(length / 2).min(room * 3 / 4)).map(|window| {
            let part = &context[window.clone()];
            let (first, second) = if self.is_context_first { (part, &*question) } else { (&*question, part) };
            let sequence = tokenizer.framed(first, Some(second), false)?;
            let summary = tokenizer.special("cls_token").and_then(|token| tokenizer.inner().token_to_id(token));
            let summary = sequence.ids.iter().position(|&id| Some(id) == summary);
            Ok((sequence, (window, summary)))
        });
        let [first, second] = tokenizer.frame_before()?;
        let before = if self.is_context_first { first } else { second + question.len() };
        self.model.each_output(sequences, |(window, summary), logits, width| {
            ensure!(width == 2, Unsupported, "the model gives {width} scores for each token, not a start and an end");
            let logits = logits.as_chunks().0;
            let (context, none) = (&logits[before..][..window.len()], summary.map(|token| logits[token]));
            visit(window, WindowLogits { context, none })
        })
    }
}
