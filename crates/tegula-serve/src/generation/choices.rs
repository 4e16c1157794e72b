//! Generates the texts of one request, each on a thread of its own. The engine below batches what all threads ask of it.

use std::time::Instant;

use tegula::models::{Finish, Generation, Logprob, Stopper, TokenLogprobs, ToolCall};
use tokio::sync::mpsc::{self, UnboundedReceiver};

use crate::error::{Error, Result};
use crate::http::{Memory, Reservation};
use crate::metrics::ModelMetrics;
use crate::queue::Places;
use crate::work;

/// What one log probability takes in a generation, in a part, and as JSON.
const LOGPROB_BYTES: usize = 3 * (size_of::<Logprob>() + 64);

/// A text that is ready to be generated.
pub struct Choice {
    pub index: usize,
    pub generation: Generation<'static>,
    /// A prompt counts once in `usage`, however many choices it has.
    pub counts_prompt: bool,
    pub place: Places,
    /// For what the generation keeps to its end: its grammar, and its log probabilities, even once they are sent.
    pub held: Reservation,
}

/// What a choice has gained since its last part. Without streaming, there is only one.
pub struct Part {
    pub index: usize,
    pub is_first: bool,
    pub text: String,
    pub token_ids: Vec<u32>,
    pub logprobs: Vec<TokenLogprobs>,
    /// The characters of the tokens before these `logprobs`.
    pub offset: usize,
    pub end: Option<End>,
    /// Parts never wait for a slow reader, since the engine would wait too. This bounds how many pile up.
    held: Reservation,
}

pub struct End {
    pub finish: Option<Finish>,
    pub tool_calls: Vec<ToolCall>,
    usage: Usage,
}

#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub prompt: usize,
    pub cached: usize,
    pub completion: usize,
}

/// The choices of a request as they run. Dropping this stops them, and frees their pages.
pub struct Choices {
    parts: UnboundedReceiver<Result<Part>>,
    stoppers: Vec<Stopper>,
    unfinished: usize,
    /// Of the choices that have ended.
    pub usage: Usage,
    metrics: &'static ModelMetrics,
    arrival: Instant,
}

impl Choices {
    pub fn run(
        choices: Vec<Choice>,
        metrics: &'static ModelMetrics,
        memory: &'static Memory,
        arrival: Instant,
        is_stream: bool,
    ) -> Result<Choices> {
        let (sender, parts) = mpsc::unbounded_channel();
        let stoppers = Vec::from_iter(choices.iter().map(|choice| choice.generation.stopper()));
        let running =
            Choices { parts, unfinished: stoppers.len(), stoppers, usage: Usage::default(), metrics, arrival };
        for choice in choices {
            let sender = sender.clone();
            work::spawn(move || {
                let stream = is_stream.then_some(|part| _ = sender.send(Ok(part)));
                let _ = sender.send(work::contained(|| choice.generate(stream, metrics, memory, arrival)));
            })?;
        }
        Ok(running)
    }

    pub fn have_ended(&self) -> bool {
        self.unfinished == 0
    }

    /// Waits for the next part of any choice, of which one must be unfinished.
    pub async fn next(&mut self) -> Result<Part> {
        let part = self.parts.recv().await.ok_or_else(Error::panicked)??;
        if let Some(End { usage, .. }) = &part.end {
            self.usage.prompt += usage.prompt;
            self.usage.cached += usage.cached;
            self.usage.completion += usage.completion;
            self.unfinished -= 1;
            if self.have_ended() {
                self.metrics.request_seconds.observe(self.arrival.elapsed().as_secs_f64());
            }
        }
        Ok(part)
    }
}

impl Drop for Choices {
    fn drop(&mut self) {
        self.stoppers.iter().for_each(Stopper::stop);
    }
}

impl Choice {
    /// Gives the last part, and any before it to `stream`. By then, its pages and its place in the queue are free.
    fn generate(
        self,
        stream: Option<impl Fn(Part)>,
        metrics: &ModelMetrics,
        memory: &'static Memory,
        arrival: Instant,
    ) -> Result<Part> {
        let Choice { index, mut generation, counts_prompt, place: _place, mut held } = self;
        let empty = |is_first, offset| {
            let (text, token_ids, logprobs, held) = (String::new(), vec![], vec![], memory.reservation());
            Part { index, is_first, text, token_ids, logprobs, offset, end: None, held }
        };
        let (mut part, mut usage, mut logprob_count) = (empty(true, 0), Usage::default(), 0);
        loop {
            let piece = generation.next().transpose()?;
            if usage.completion == 0 && counts_prompt {
                (usage.prompt, usage.cached) = (generation.prompt_token_ids().len(), generation.cached_tokens());
                metrics.prompt_tokens.inc_by(usage.prompt as u64);
                metrics.cached_tokens.inc_by(usage.cached as u64);
                metrics.time_to_first_token_seconds.observe(arrival.elapsed().as_secs_f64());
            }
            let (tokens, logprobs) =
                (&generation.token_ids()[usage.completion..], &generation.logprobs()[logprob_count..]);
            usage.completion += tokens.len();
            logprob_count += logprobs.len();
            metrics.generated_tokens.inc_by(tokens.len() as u64);

            let logprob_bytes = LOGPROB_BYTES * logprobs.iter().map(|position| 1 + position.top.len()).sum::<usize>();
            held.grow(logprob_bytes / 3)?;
            part.token_ids.extend(tokens);
            part.logprobs.extend_from_slice(logprobs);
            let Some(piece) = piece else { break };
            part.held.grow(logprob_bytes + piece.len() + if stream.is_some() { size_of::<Part>() } else { 0 })?;
            part.text += &piece;
            if let Some(send) = &stream {
                let characters: usize = part.logprobs.iter().map(|it| it.chosen.token.chars().count()).sum();
                let next = empty(false, part.offset + characters);
                send(std::mem::replace(&mut part, next));
            }
        }
        Ok(Part {
            end: Some(End { finish: generation.finish(), tool_calls: generation.tool_calls().to_vec(), usage }),
            ..part
        })
    }
}
