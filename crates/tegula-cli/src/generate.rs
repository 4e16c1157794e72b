//! `tegula generate`.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use clap::builder::NonEmptyStringValueParser;
use serde_json::json;
use tegula::models::{Finish, GenerateOptions, Generation, Generator};

use crate::print;
use crate::task::Task;

const DEFAULT_MODEL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";
/// Small models may never emit a stop token.
const DEFAULT_MAX_TOKENS: usize = 1024;

#[derive(Args)]
#[command(after_help = format!("The default model is {DEFAULT_MODEL}."))]
pub struct Generate {
    /// What to ask the model or, if it has no chat template, the text to continue; - is standard input
    prompt: String,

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

    /// Make sampling repeatable
    #[arg(long, value_name = "N")]
    seed: Option<u64>,

    /// A system message to go before the prompt
    #[arg(long, value_name = "TEXT", conflicts_with = "raw")]
    system: Option<String>,

    /// Continue the prompt as it stands, with no chat template
    #[arg(long)]
    raw: bool,

    #[command(flatten)]
    task: Task,
}

fn up_to(greatest: f32, text: &str) -> Result<f32> {
    let value: f32 = text.parse()?;
    ensure!(value >= 0.0 && value.is_finite(), "it must be 0 or more");
    ensure!(value <= greatest, "it must be at most {greatest}");
    Ok(value)
}

impl Generate {
    pub fn execute(mut self, json: bool) -> Result<()> {
        let generator = self.task.load(DEFAULT_MODEL, Generator::load)?;
        for text in std::iter::once(&mut self.prompt).chain(&mut self.system) {
            *text = crate::texts::one(text)?;
        }
        let mut generation = self.start(&generator)?;
        if json {
            let text = generation.by_ref().collect::<tegula::Result<String>>()?;
            print::line(report(&text, &generation))?;
        } else {
            let mut stdout = io::stdout();
            for piece in &mut generation {
                // Generated text could contain terminal escape sequences too.
                let piece = piece?.replace(|c: char| c.is_control() && !"\n\r\t".contains(c), "\u{fffd}");
                stdout.write_all(piece.as_bytes()).and_then(|()| stdout.flush())?;
            }
            print::line("")?;
        }
        let why = match generation.finish() {
            Some(Finish::ContextLimit) => {
                format!("the model's context of {} tokens is full", generator.context_length())
            }
            Some(Finish::MaxTokens) if self.max_tokens.is_none() => {
                format!("it reached {} tokens, which --max-tokens can raise", generation.token_ids().len())
            }
            Some(Finish::MaxTime) => "it reached the model's max_time".to_owned(),
            _ => return Ok(()),
        };
        print::notice("warning", format_args!("the text is cut short: {why}"));
        Ok(())
    }

    fn start<'a>(&self, generator: &'a Generator) -> tegula::Result<Generation<'a>> {
        let mut options = GenerateOptions::default().default_max_tokens(DEFAULT_MAX_TOKENS);
        options = self.max_tokens.into_iter().fold(options, GenerateOptions::max_tokens);
        options = self.stop.iter().fold(options, GenerateOptions::stop);
        options = self.top_k.into_iter().fold(options, GenerateOptions::top_k);
        options = self.temperature.into_iter().fold(options, GenerateOptions::temperature);
        options = self.top_p.into_iter().fold(options, GenerateOptions::top_p);
        options = self.seed.into_iter().fold(options, GenerateOptions::seed);
        match &self.system {
            Some(system) => generator.chat(&[("system", system), ("user", &self.prompt)], &options),
            None if generator.can_chat() && !self.raw => generator.chat(&[("user", &self.prompt)], &options),
            None => generator.complete(&self.prompt, &options),
        }
    }
}

fn report(text: &str, generation: &Generation) -> serde_json::Value {
    let rate = |tokens: usize, time: Duration| if time.is_zero() { 0.0 } else { tokens as f64 / time.as_secs_f64() };
    let (prompt_tokens, token_ids) = (generation.prompt_token_ids().len(), generation.token_ids());
    json!({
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
    })
}
