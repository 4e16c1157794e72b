//! `tegula embed`. Texts are read, embedded and written a part at a time, so memory does not grow with their number.

mod lines;
mod output;
mod similarity;

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};
use indicatif::ProgressBar;
use tegula::models::{Embedder, Pooling};

use self::output::Output;
use crate::print;
use crate::task::Task;

const DEFAULT_MODEL: &str = "Xenova/all-MiniLM-L6-v2";
/// A part has enough texts to sort into batches of like length, and takes a second or two.
const PART_TEXTS: usize = 1024;
const PART_BYTES: usize = 1 << 18;

#[derive(Args)]
#[command(after_help = format!("The default model is {DEFAULT_MODEL}."))]
pub struct Embed {
    /// The texts [default: each line of standard input]
    #[arg(value_name = "TEXT")]
    texts: Vec<String>,

    /// Embed each line of this file, blank ones included; - is standard input
    #[arg(short, long, value_name = "FILE", conflicts_with = "texts")]
    input: Option<PathBuf>,

    /// Write the embeddings to this .npy file, one row for each text
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,

    /// Cut each text to this many tokens [default: the model's]
    #[arg(long, value_name = "N")]
    max_length: Option<usize>,

    /// How the vectors of a text's tokens become one [default: the model's]
    #[arg(long)]
    pooling: Option<PoolingName>,

    #[command(flatten)]
    task: Task,
}

#[derive(Clone, Copy, ValueEnum)]
enum PoolingName {
    Mean,
    Cls,
    Max,
    Last,
}

type Texts = Box<dyn Iterator<Item = Result<String>>>;

impl Embed {
    pub fn execute(self, json: bool) -> Result<()> {
        let mut output = Output::new(self.output.as_deref(), json)?;
        let (mut texts, progress) = self.texts()?;
        let embedder = self.load()?;
        progress.reset();

        let (mut count, mut truncated, mut first_truncated) = (0, 0, None);
        loop {
            let part = next_part(&mut texts)?;
            if part.is_empty() && count > 0 {
                break;
            }
            output.expect(count + part.len())?;
            let embeddings = embedder.embed(&part)?;
            truncated += embeddings.truncated.len();
            first_truncated = first_truncated.or(embeddings.truncated.first().map(|index| count + index + 1));
            count += part.len();
            progress.suspend(|| output.push(&part, &embeddings.vectors))?;
            progress.set_message(count.to_string());
            if part.is_empty() {
                break;
            }
        }
        progress.finish_and_clear();

        if let Some(first) = first_truncated {
            let (kind, limit) = (if self.texts.is_empty() { "line" } else { "text" }, embedder.max_length());
            let which = match truncated {
                1 => format!("{kind} {first} was"),
                _ => format!("{kind} {first} and {} more were", truncated - 1),
            };
            print::notice("warning", format_args!("{which} cut to {limit} tokens; see --max-length"));
        }
        output.finish()
    }

    fn texts(&self) -> Result<(Texts, ProgressBar)> {
        if !self.texts.is_empty() {
            return Ok((Box::new(self.texts.clone().into_iter().map(Ok)), ProgressBar::hidden()));
        }
        let waits_for_typing = self.input.is_none() && io::stdin().is_terminal();
        ensure!(!waits_for_typing, "there is nothing to embed: give texts, --input FILE, or lines on standard input");
        let (lines, progress) = lines::open(self.input.as_deref().filter(|path| *path != "-"))?;
        Ok((Box::new(lines), progress))
    }

    fn load(&self) -> Result<Embedder> {
        let mut embedder = self.task.load(DEFAULT_MODEL, Embedder::load)?;
        if let Some(tokens) = self.max_length {
            embedder.set_max_length(tokens).map_err(|error| error.context("--max-length"))?;
        }
        if let Some(pooling) = self.pooling {
            embedder.set_pooling(match pooling {
                PoolingName::Mean => Pooling::Mean,
                PoolingName::Cls => Pooling::Cls,
                PoolingName::Max => Pooling::Max,
                PoolingName::Last => Pooling::Last,
            });
        }
        Ok(embedder)
    }
}

fn next_part(texts: &mut Texts) -> Result<Vec<String>> {
    let (mut part, mut bytes) = (vec![], 0);
    while part.len() < PART_TEXTS
        && bytes < PART_BYTES
        && let Some(text) = texts.next().transpose()?
    {
        bytes += text.len();
        part.push(text);
    }
    Ok(part)
}
