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
    /// Whether a table is of texts by their one score, and so waits for all of them.
    ranks: bool,
    waiting: Vec<(String, Vec<Label>)>,
    has_begun: bool,
}

impl Report {
    pub fn new(json: bool, top: usize, has_query: bool) -> Report {
        Report { json, top, ranks: has_query && !json, waiting: vec![], has_begun: false }
    }

    pub fn push(&mut self, name: String, answer: &Classification) -> io::Result<()> {
        self.ranks &= answer.labels.len() == 1;
        if self.waiting.len() == PART_TEXTS && !self.ranks {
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
        let mut part = std::mem::take(&mut self.waiting);
        if self.ranks {
            part.sort_by(|(_, a), (_, b)| b[0].score.total_cmp(&a[0].score).then(b[0].logit.total_cmp(&a[0].logit)));
            let rows = part.into_iter().map(|(name, labels)| [name, format!("{:.4}", labels[0].score)]);
            return print::table([Align::Left, Align::Right], rows);
        }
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
