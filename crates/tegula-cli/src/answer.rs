//! `tegula answer`.

use std::path::PathBuf;

use anyhow::Result;
use clap::{ArgGroup, Args};
use tegula::models::Answerer;

use crate::print::{self, Align};
use crate::task::Task;
use crate::texts;

pub const DEFAULT: &str = "distilbert/distilbert-base-cased-distilled-squad";

#[derive(Args)]
#[command(after_help = format!("The default model is {DEFAULT}."))]
#[command(group = ArgGroup::new("source").args(["context", "context_file"]).required(true))]
pub struct Answer {
    /// What to find out
    question: String,

    /// The text that holds the answer, of any length; - is standard input
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    context: Option<String>,

    /// Take all of this file as the context; - is standard input
    #[arg(long, value_name = "FILE")]
    context_file: Option<PathBuf>,

    /// Give an empty answer if the context has none, with a model that was trained to say so (SQuAD 2)
    #[arg(long)]
    allow_no_answer: bool,

    #[command(flatten)]
    task: Task,
}

impl Answer {
    pub fn execute(self, json: bool) -> Result<()> {
        let question = texts::one(&self.question)?;
        let context = match &self.context_file {
            Some(path) => texts::whole_file(path)?,
            None => texts::one(&self.context.unwrap_or_default())?,
        };
        let answerer = self.task.load(DEFAULT, Answerer::load)?;
        let search = if self.allow_no_answer { Answerer::answer_or_abstain } else { Answerer::answer };
        let answer = search(&answerer, &question, &context)?;
        if json {
            return Ok(print::line(serde_json::to_string(&answer)?)?);
        }
        let (score, place) = (format!("{:.4}", answer.score), format!("{}..{}", answer.start, answer.end));
        let text = if answer.text.is_empty() { "(no answer)".to_owned() } else { answer.text };
        Ok(print::table([Align::Left; 3], [[score, place, text]])?)
    }
}
