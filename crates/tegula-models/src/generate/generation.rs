use std::time::{Duration, Instant};

use tegula_core::{Result, ensure};

use super::language_model::Context;
use super::sampler::Sampler;
use super::text_stream::TextStream;
use super::{GenerateOptions, Generator};

/// A text as it is generated: an iterator over its pieces, each of whole characters.
pub struct Generation<'a> {
    generator: &'a Generator,
    /// Absent once the text has ended or failed.
    context: Option<Context<'a>>,
    sampler: Sampler,
    text: TextStream,
    /// The prompt's tokens, then the new ones.
    tokens: Vec<u32>,
    prompt_len: usize,
    max_tokens: usize,
    finish: Option<Finish>,
    prefill_time: Duration,
    decode_time: Duration,
}

/// Why a [`Generation`] ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Finish {
    /// The model gave a stop token.
    Stop,
    /// It reached [`GenerateOptions::max_tokens`].
    MaxTokens,
    /// It reached [`Generator::context_length`].
    ContextLimit,
}

impl<'a> Generation<'a> {
    /// If the text `continues` the prompt, its first piece keeps a leading space that a tokenizer would drop.
    pub(super) fn new(
        generator: &'a Generator,
        prompt: Vec<u32>,
        continues: bool,
        options: &GenerateOptions,
    ) -> Result<Self> {
        let (prompt_len, limit) = (prompt.len(), generator.context_length());
        ensure!(prompt_len > 0, InvalidArgument, "the prompt is empty");
        ensure!(
            prompt_len < limit,
            InvalidArgument,
            "the prompt has {prompt_len} tokens, which leaves no room in the model's context of {limit}"
        );
        Ok(Generation {
            generator,
            context: Some(generator.model.start()),
            sampler: Sampler::new(generator.sampling, options)?,
            text: TextStream::after(if continues { &prompt } else { &[] }, &generator.tokenizer)?,
            tokens: prompt,
            prompt_len,
            max_tokens: options.max_tokens.unwrap_or(usize::MAX),
            finish: None,
            prefill_time: Duration::ZERO,
            decode_time: Duration::ZERO,
        })
    }

    /// The tokens of the prompt, with any chat template.
    pub fn prompt_token_ids(&self) -> &[u32] {
        &self.tokens[..self.prompt_len]
    }

    /// The new tokens so far. A stop token is among them, but is not part of the text.
    pub fn token_ids(&self) -> &[u32] {
        &self.tokens[self.prompt_len..]
    }

    /// Why the text ended, once it has.
    pub fn finish(&self) -> Option<Finish> {
        self.finish
    }

    /// The time that it took to read the prompt and choose the first token.
    pub fn prefill_time(&self) -> Duration {
        self.prefill_time
    }

    /// The time that it took to choose the tokens after the first.
    pub fn decode_time(&self) -> Duration {
        self.decode_time
    }

    fn choose_token(&mut self, context: &mut Context) -> Result<u32> {
        let (start, is_first) = (Instant::now(), self.token_ids().is_empty());
        let unread = if is_first { &self.tokens } else { &self.tokens[self.tokens.len() - 1..] };
        let token = self.sampler.choose(context.advance(unread, 1)?.to_vec()?, &self.tokens)?;
        self.tokens.push(token);
        *if is_first { &mut self.prefill_time } else { &mut self.decode_time } += start.elapsed();
        Ok(token)
    }

    fn next_piece(&mut self) -> Result<Option<String>> {
        let Some(mut context) = self.context.take() else { return Ok(None) };
        let Generator { tokenizer, stop_tokens, .. } = self.generator;
        self.finish = Some(loop {
            if self.token_ids().len() == self.max_tokens {
                break Finish::MaxTokens;
            } else if self.tokens.len() == self.generator.context_length() {
                break Finish::ContextLimit;
            }
            let token = self.choose_token(&mut context)?;
            if stop_tokens.contains(&token) {
                break Finish::Stop;
            } else if let Some(piece) = self.text.push(token, tokenizer)? {
                self.context = Some(context);
                return Ok(Some(piece));
            }
        });
        self.text.rest(tokenizer)
    }
}

impl Iterator for Generation<'_> {
    type Item = Result<String>;

    fn next(&mut self) -> Option<Result<String>> {
        self.next_piece().transpose()
    }
}
