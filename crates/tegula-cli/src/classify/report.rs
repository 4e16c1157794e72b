//! Prints the labels of each input as they are computed.

use std::io;

use serde_json::{Value, json};
use tegula::models::{Classification, Label};

use crate::print::{self, Align};
use crate::task;
use crate::texts::PART_TEXTS;

pub struct Report {
    json: bool,
    top: usize,
    waiting: Vec<(String, Vec<Label>)>,
    has_begun: bool,
}

impl Report {
    pub fn new(json: bool, top: usize) -> Report {
        Report { json, top, waiting: vec![], has_begun: false }
    }

    pub fn push(&mut self, name: String, answer: &Classification) -> io::Result<()> {
        if self.waiting.len() == PART_TEXTS {
            self.flush()?;
        }
        self.waiting.push((name, answer.labels.iter().take(self.top).cloned().collect()));
        Ok(())
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.flush()?;
        match (self.json, self.has_begun) {
            (true, true) => print::line("]"),
            (true, false) => print::line("[]"),
            (false, _) => Ok(()),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        let part = std::mem::take(&mut self.waiting);
        if !self.json {
            let rows = part.into_iter().flat_map(|(name, labels)| {
                let names = [name].into_iter().chain(std::iter::repeat(String::new()));
                names.zip(labels).map(|(name, label)| [name, format!("{:.4}", label.score), label.name])
            });
            return print::table([Align::Left, Align::Right, Align::Left], rows);
        }
        for (_, labels) in part {
            let entry = |label: Label| json!({"label": label.name, "score": task::number(label.score)});
            let before = if std::mem::replace(&mut self.has_begun, true) { ',' } else { '[' };
            print::text(format_args!("{before}{}", Value::from_iter(labels.into_iter().map(entry))))?;
        }
        Ok(())
    }
}
