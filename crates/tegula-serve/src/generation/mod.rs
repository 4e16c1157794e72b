//! OpenAI's chat and legacy completions.
//!
//! `chat` and `completions` read a request into a [`Job`], `choices` generates its texts, and `answer` writes them.

mod answer;
mod chat;
mod choices;
mod completions;
mod options;

use std::sync::Arc;

use axum::extract::State;
use axum::response::Response;
use tegula::models::{Conversation, GenerateOptions, Generation, Generator};

use self::answer::{Api, Format};
use self::choices::Choices;
use crate::error::{Error, Result};
use crate::fields::Fields;
use crate::http::{Body, Events, Memory};
use crate::models::{Served, Worker};
use crate::{Shared, limits};

/// What a request asks to have generated.
struct Job {
    prompts: Vec<Prompt>,
    options: GenerateOptions,
    has_logprobs: bool,
    /// The memory that each choice takes for its grammar and its biases.
    choice_bytes: usize,
}

enum Prompt {
    Chat(Conversation),
    Text(String),
    Tokens(Vec<u32>),
}

impl Prompt {
    fn start<'a>(&self, generator: &'a Generator, options: &GenerateOptions) -> Result<Generation<'a>> {
        let generation = match self {
            Prompt::Chat(conversation) => generator.reply(conversation, options),
            Prompt::Text(text) => generator.complete(text, options),
            Prompt::Tokens(tokens) => generator.complete_tokens(tokens, options),
        };
        generation.map_err(|error| match error.code_name() {
            // Clients shorten their history when they see this code.
            "CONTEXT_EXCEEDED" => Error::from(error).code("context_length_exceeded"),
            _ => error.into(),
        })
    }
}

fn check_prompt_size(name: &str, bytes: usize, generator: &Generator) -> Result<()> {
    let tokens = generator.context_length();
    let limit = limits::prompt_bytes(tokens);
    let why =
        format_args!("{bytes} bytes are too many for the model's context of {tokens} tokens; the limit is {limit}");
    if bytes <= limit { Ok(()) } else { Err(Error::invalid(name, why).code("context_length_exceeded")) }
}

pub async fn chat(State(shared): State<&'static Shared>, body: Body) -> Result<Response> {
    generate(shared, body, Api::Chat).await
}

pub async fn complete(State(shared): State<&'static Shared>, body: Body) -> Result<Response> {
    generate(shared, body, Api::Completions).await
}

async fn generate(shared: &'static Shared, body: Body, api: Api) -> Result<Response> {
    let (models, arrival) = (shared.models()?, body.arrival);
    // It is dropped with this future, if the client leaves.
    let client = Arc::new(());
    let presence = Arc::downgrade(&client);
    let prepare = move |mut request: Fields| {
        let (served, generator) = models.choose(&mut request, "generate", |worker| match worker {
            Worker::Generate(generator) => Some(&**generator),
            _ => None,
        })?;
        let count = request.within("n", 1..=limits::CHOICES)?.unwrap_or(1);
        request.allow("best_of", count)?;
        let job = match api {
            Api::Chat => chat::read(&mut request, generator),
            Api::Completions => completions::read(&mut request, generator),
        }?;
        let format = Format::read(&mut request, api, &served.name, job.has_logprobs)?;
        request.finish()?;
        let choices = start(served, generator, &job, count, &shared.memory, || presence.strong_count() == 0)?;
        Ok((served, format, choices))
    };
    let ((served, format, choices), held) = body.prepare(prepare).await?;
    let choices = Choices::run(choices, &served.metrics, &shared.memory, arrival, format.is_stream)?;
    if format.is_stream { Ok((format, choices).into_stream()) } else { format.whole(choices, held).await }
}

/// Makes every generation before any runs, so that a bad prompt or schema gets a status and not half a stream.
fn start(
    served: &'static Served,
    generator: &'static Generator,
    job: &Job,
    count: usize,
    memory: &'static Memory,
    has_left: impl Fn() -> bool,
) -> Result<Vec<choices::Choice>> {
    let (total, limit) = (job.prompts.len() * count, limits::CHOICES);
    if total > limit {
        return Err(Error::invalid(
            "n",
            format_args!("the prompts would have {total} choices, and the limit is {limit}"),
        ));
    }
    let mut places = served.queue.enter(total)?;
    let mut held = memory.reservation();
    held.grow(job.choice_bytes.saturating_mul(total))?;
    let choice = |index: usize| {
        if has_left() {
            return Err(Error::bad_request("the client has left"));
        }
        let generation = job.prompts[index / count].start(generator, &job.options.clone().choice(index % count))?;
        let place = places.split(1).expect("each choice has a place");
        let held = held.split(job.choice_bytes);
        Ok(choices::Choice { index, generation, counts_prompt: index.is_multiple_of(count), place, held })
    };
    (0..total).map(choice).collect()
}
