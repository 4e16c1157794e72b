//! `tegula generate`.

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;
use clap::builder::NonEmptyStringValueParser;
use serde_json::{Value, json};
use tegula::models::{Finish, GenerateOptions, Generation, Generator};

use crate::lines::Lines;
use crate::print;
use crate::reader::Reader;
use crate::task::{CacheFlags, Task};

const DEFAULT_MODEL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";
/// Small models may never emit a stop token.
const DEFAULT_MAX_TOKENS: usize = 1024;
/// Leaves room for the indentation of the largest schema that a model takes.
const MAX_SCHEMA_FILE_BYTES: usize = 16 << 20;

#[derive(Args)]
#[command(after_help = format!("The default model is {DEFAULT_MODEL}."))]
pub struct Generate {
    /// What to ask the model or, if it has no chat template, the text to continue or to work on; - is standard input. Without
    /// it, a terminal gets a chat
    #[arg(required = !io::stdin().is_terminal())]
    prompt: Option<String>,

    /// The maximum number of new tokens [default: the model's, or 1024]
    #[arg(long, value_name = "N")]
    max_tokens: Option<usize>,

    /// End the text just before this string; may be given several times
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, value_parser = NonEmptyStringValueParser::new())]
    stop: Vec<String>,

    /// Sampling temperature: 0 is greedy, and higher is more random [default: the model's]
    #[arg(long, value_name = "T", allow_negative_numbers = true, value_parser = |text: &str| up_to(f32::MAX, text))]
    temperature: Option<f32>,

    /// Sample among this many of the likeliest tokens; 0 means all [default: the model's, or 50]
    #[arg(long, value_name = "K")]
    top_k: Option<usize>,

    /// Sample among the likeliest tokens whose probabilities add up to this [default: the model's]
    #[arg(long, value_name = "P", allow_negative_numbers = true, value_parser = |text: &str| up_to(1.0, text))]
    top_p: Option<f32>,

    /// Sample among the tokens with at least this share of the likeliest one's probability [default: the model's]
    #[arg(long, value_name = "P", allow_negative_numbers = true, value_parser = |text: &str| up_to(1.0, text))]
    min_p: Option<f32>,

    /// Subtract this, from -2 to 2, from a token's logit for each time that it has been generated
    #[arg(long, value_name = "X", allow_negative_numbers = true)]
    frequency_penalty: Option<f32>,

    /// Subtract this, from -2 to 2, from the logit of each token that has been generated
    #[arg(long, value_name = "X", allow_negative_numbers = true)]
    presence_penalty: Option<f32>,

    /// Above 1, make the tokens of the prompt and the new text less likely [default: the model's]
    #[arg(long, value_name = "X")]
    repetition_penalty: Option<f32>,

    /// Search with this many beams; the text then comes at the end [default: the model's, or 1]
    #[arg(long, value_name = "N")]
    beams: Option<usize>,

    /// Go on past the model's stop tokens
    #[arg(long)]
    ignore_eos: bool,

    /// Allow only JSON that fits the JSON Schema in this file
    #[arg(long, value_name = "FILE")]
    json_schema: Option<PathBuf>,

    /// With --json, give each token's log-probability, and this many of the likeliest tokens in its place
    #[arg(long, value_name = "N")]
    logprobs: Option<usize>,

    /// Make sampling repeatable
    #[arg(long, value_name = "N")]
    seed: Option<u64>,

    /// A system message to go before the prompt
    #[arg(long, value_name = "TEXT", conflicts_with = "raw")]
    system: Option<String>,

    /// Continue the prompt as it stands, with no chat template
    #[arg(long, requires = "prompt")]
    raw: bool,

    #[command(flatten)]
    task: Task,

    #[command(flatten)]
    cache: CacheFlags,
}

fn up_to(greatest: f32, text: &str) -> Result<f32> {
    let value: f32 = text.parse()?;
    ensure!(value >= 0.0 && value.is_finite(), "it must be 0 or more");
    ensure!(value <= greatest, "it must be at most {greatest}");
    Ok(value)
}

impl Generate {
    pub fn execute(self, json: bool) -> Result<()> {
        ensure!(json || self.logprobs.is_none(), "--logprobs needs --json");
        let options = self.options()?;
        let generator =
            self.task.load(DEFAULT_MODEL, |source, options| Generator::load(source, &self.cache.apply(options)))?;
        let [prompt, system] =
            [&self.prompt, &self.system].map(|text| text.as_deref().map(crate::texts::one).transpose());
        let mut messages = Vec::from_iter(system?.map(|text| ("system", text)));
        let reply = |messages: &[(&str, String)]| {
            let messages = Vec::from_iter(messages.iter().map(|(role, text)| (*role, text.as_str())));
            self.show(generator.chat(&messages, &options)?, &generator, json)
        };
        match prompt? {
            Some(prompt) if self.raw || (messages.is_empty() && !generator.can_chat()) => {
                self.show(generator.complete(&prompt, &options)?, &generator, json)?;
            }
            Some(prompt) => {
                messages.push(("user", prompt));
                reply(&messages)?;
            }
            None => {
                ensure!(generator.can_chat(), "the model has no chat template: give it a prompt");
                while let Some(line) = next_turn()? {
                    messages.push(("user", line));
                    messages.push(("assistant", reply(&messages)?));
                }
            }
        }
        Ok(())
    }

    fn options(&self) -> Result<GenerateOptions> {
        let mut options = GenerateOptions::default().default_max_tokens(DEFAULT_MAX_TOKENS).ignore_eos(self.ignore_eos);
        macro_rules! set {
            ($($name:ident),*) => { $(options = self.$name.iter().cloned().fold(options, GenerateOptions::$name);)* };
        }
        set!(max_tokens, stop, temperature, top_k, top_p, min_p, seed, logprobs, beams);
        set!(frequency_penalty, presence_penalty, repetition_penalty);
        let schema = self.json_schema.as_deref().map(read_json).transpose()?;
        Ok(schema.into_iter().fold(options, GenerateOptions::json_schema))
    }

    /// Prints a generation, and gives its text.
    fn show(&self, mut generation: Generation, generator: &Generator, json: bool) -> Result<String> {
        let (mut text, mut stdout) = (String::new(), io::stdout());
        for piece in &mut generation {
            let piece = piece?;
            text += &piece;
            if !json {
                stdout.write_all(self.harmless(&piece).as_bytes()).and_then(|()| stdout.flush())?;
            }
        }
        if json { print::line(report(&text, &generation)) } else { print::line("") }?;
        let why = match generation.finish() {
            Some(Finish::ContextLimit) => {
                format!("the model's context of {} tokens is full", generator.context_length())
            }
            Some(Finish::MaxTokens) if self.max_tokens.is_none() || self.json_schema.is_some() => {
                format!("it reached {} tokens, which --max-tokens can raise", generation.token_ids().len())
            }
            Some(Finish::MaxTime) => "it reached the model's max_time".to_owned(),
            _ => return Ok(text),
        };
        print::notice("warning", format_args!("the text is cut short: {why}"));
        Ok(text)
    }

    /// Generated text could contain terminal escape sequences too. JSON must keep its meaning.
    fn harmless(&self, piece: &str) -> String {
        match self.json_schema {
            Some(_) => print::defused(piece),
            None => piece.replace(|c: char| c.is_control() && !"\n\r\t".contains(c), "\u{fffd}"),
        }
    }
}

/// The next line that the user types, until the end of the input.
fn next_turn() -> Result<Option<String>> {
    loop {
        let mut line = String::new();
        write!(io::stderr(), "> ")?;
        if io::stdin().read_line(&mut line)? == 0 {
            return Ok(writeln!(io::stderr()).map(|()| None)?);
        } else if !line.trim().is_empty() {
            return Ok(Some(line.trim_end().to_owned()));
        }
    }
}

fn read_json(path: &Path) -> Result<Value> {
    let (mut lines, mut text) = (Lines::new(Reader::open(path)?), String::new());
    while let Some(line) = lines.next_line()? {
        text.extend([&line, "\n"]);
        ensure!(text.len() <= MAX_SCHEMA_FILE_BYTES, "{} is too large for a JSON schema", path.display());
    }
    serde_json::from_str(&text).with_context(|| format!("{} is not valid JSON", path.display()))
}

fn report(text: &str, generation: &Generation) -> Value {
    let rate = |tokens: usize, time: Duration| if time.is_zero() { 0.0 } else { tokens as f64 / time.as_secs_f64() };
    let (prompt_tokens, token_ids) = (generation.prompt_token_ids().len(), generation.token_ids());
    let mut report = json!({
        "text": text,
        "token_ids": token_ids,
        "prompt_tokens": prompt_tokens,
        "finish": match generation.finish() {
            Some(Finish::MaxTokens) => "max_tokens",
            Some(Finish::MaxTime) => "max_time",
            Some(Finish::ContextLimit) => "context_limit",
            _ => "stop",
        },
        "prefill_tokens_per_s": rate(prompt_tokens, generation.prefill_time()),
        "decode_tokens_per_s": rate(token_ids.len().saturating_sub(1), generation.decode_time()),
    });
    if !generation.logprobs().is_empty() {
        report["logprobs"] = json!(generation.logprobs());
    }
    report
}
