//! `tegula rerank`.

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use tegula::models::{Classifier, Ranked};

use crate::classify::DEFAULT_FOR_PAIRS;
use crate::print::{self, Align};
use crate::task::{self, Task};
use crate::texts::{self, Texts};

#[derive(Args)]
#[command(after_help = format!("The default model is {DEFAULT_FOR_PAIRS}."))]
pub struct Rerank {
    /// What the texts should be relevant to
    query: String,

    /// The texts to put in order [default: -, each line of standard input]
    #[arg(value_name = "TEXT")]
    texts: Vec<OsString>,

    /// Take each line of this file as a text; - is standard input
    #[arg(short, long, value_name = "FILE", conflicts_with = "texts")]
    input: Option<PathBuf>,

    /// How many of the best texts to show [default: all]
    #[arg(long, value_name = "N")]
    top: Option<NonZeroUsize>,

    #[command(flatten)]
    task: Task,
}

impl Rerank {
    pub fn execute(self, json: bool) -> Result<()> {
        let query = texts::one(&self.query)?;
        let mut texts = Texts::new(texts::origins(&self.texts, self.input.as_deref())?);
        let classifier = self.task.load(DEFAULT_FOR_PAIRS, Classifier::load)?;
        let (mut ranking, mut excerpts) = (vec![], vec![]);
        while let part @ [_, ..] = &texts.next_part()?[..] {
            let mut scored = classifier.rerank(&query, part)?;
            scored.sort_by_key(|it| it.index);
            scored.iter().filter(|it| it.truncated).for_each(|it| texts.note_cut(it.index));
            scored.iter_mut().for_each(|it| it.index += ranking.len());
            ranking.append(&mut scored);
            excerpts.extend(part.iter().filter(|_| !json).map(|text| task::excerpt(text)));
        }
        texts.finish("the length that the model takes");
        ranking.sort_by(Ranked::best_first);
        ranking.truncate(self.top.map_or(usize::MAX, NonZeroUsize::get));
        if json {
            return Ok(print::line(serde_json::to_string(&ranking)?)?);
        }
        let rows =
            ranking.iter().map(|it| [format!("{:.4}", it.score), it.index.to_string(), excerpts[it.index].clone()]);
        Ok(print::table([Align::Right, Align::Right, Align::Left], rows)?)
    }
}
