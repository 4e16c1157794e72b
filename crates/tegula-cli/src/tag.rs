//! `tegula tag`.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use tegula::models::{Entity, Tagger};

use crate::print::{self, Align};
use crate::task::{self, Task};
use crate::texts::{self, Texts};

pub const DEFAULT: &str = "dslim/bert-base-NER";

#[derive(Args)]
#[command(after_help = format!("The default model is {DEFAULT}."))]
pub struct Tag {
    /// Texts of any length [default: -, each line of standard input]
    #[arg(value_name = "TEXT")]
    texts: Vec<OsString>,

    /// Take each line of this file as a text; - is standard input
    #[arg(short, long, value_name = "FILE", conflicts_with = "texts")]
    input: Option<PathBuf>,

    #[command(flatten)]
    task: Task,
}

impl Tag {
    pub fn execute(self, json: bool) -> Result<()> {
        let mut texts = Texts::new(texts::origins(&self.texts, self.input.as_deref())?);
        let tagger = self.task.load(DEFAULT, Tagger::load)?;
        let mut before = '[';
        while let part @ [_, ..] = &texts.next_part()?[..] {
            let entities = tagger.tag(part)?;
            if !json {
                texts.print(|| table(part, entities))?;
                continue;
            }
            for entities in entities {
                let list = serde_json::to_string(&entities)?;
                texts.print(|| print::text(format_args!("{}{list}", std::mem::replace(&mut before, ','))))?;
            }
        }
        texts.finish("");
        if json {
            print::line(if before == '[' { "[]" } else { "]" })?;
        }
        Ok(())
    }
}

fn table(texts: &[String], entities: Vec<Vec<Entity>>) -> io::Result<()> {
    let mut rows = vec![];
    for (text, entities) in texts.iter().zip(entities) {
        let mut name = task::excerpt(text);
        if entities.is_empty() {
            rows.push([name.clone(), "-".to_owned(), String::new(), String::new(), String::new()]);
        }
        rows.extend(entities.into_iter().map(|Entity { label, score, text, start, end, .. }| {
            [std::mem::take(&mut name), format!("{score:.4}"), label, format!("{start}..{end}"), text]
        }));
    }
    print::table([Align::Left, Align::Right, Align::Left, Align::Right, Align::Left], rows)
}
