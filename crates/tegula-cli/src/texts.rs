//! Where a task's texts come from: its arguments, or the lines of a file or of standard input.

use std::ffi::{OsStr, OsString};
use std::io::{self, IsTerminal};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use indicatif::ProgressBar;

use crate::hub::progress_bar;
use crate::lines::Lines;
use crate::print;
use crate::reader::{Reader, STANDARD_INPUT};

/// The texts in one part: enough to sort into batches of similar length, and a second or two of work.
pub const PART_TEXTS: usize = 1024;
const PART_BYTES: usize = 1 << 18;
/// The bytes of memory that a tokenizer needs for each byte of a text that cannot be truncated.
const TOKENIZER_BYTES: usize = 100;

pub enum Origin {
    Argument(OsString),
    File(Reader),
}

/// The arguments, with standard input for `-`. With none, the file of `--input`, or else standard input.
pub fn origins(arguments: &[OsString], input: Option<&Path>) -> Result<Vec<Origin>> {
    let open = |path: &Path| Reader::open(path).map(Origin::File);
    if arguments.is_empty() {
        let waits_for_typing = input.is_none() && io::stdin().is_terminal();
        ensure!(!waits_for_typing, "there is no input: give it as arguments, with --input FILE, or on standard input");
        return Ok(vec![open(input.unwrap_or(STANDARD_INPUT.as_ref()))?]);
    }
    let origin =
        |it: &OsString| if it == STANDARD_INPUT { open(it.as_ref()) } else { Ok(Origin::Argument(it.clone())) };
    arguments.iter().map(origin).collect()
}

/// One text: the argument itself or, for `-`, all of standard input without its last line end.
pub fn one(argument: &str) -> Result<String> {
    if argument != STANDARD_INPUT {
        warn_of_file_name(argument.as_ref(), "to give what the file holds, use - and standard input");
        return Ok(argument.to_owned());
    }
    whole_file(argument.as_ref())
}

/// All of a file, or of standard input for `-`, with LF for each line end but the last.
pub fn whole_file(path: &Path) -> Result<String> {
    let reader = Reader::open(path)?;
    let (name, mut lines, mut text) = (reader.name.clone(), Lines::new(reader), String::new());
    while let Some(line) = lines.next_line()? {
        tegula::make_room((text.len() + line.len()).saturating_mul(TOKENIZER_BYTES))
            .with_context(|| format!("{name} is too long"))?;
        text.extend([&line, "\n"]);
    }
    text.pop();
    Ok(text)
}

fn warn_of_file_name(argument: &OsStr, remedy: &str) {
    if Path::new(argument).is_file() {
        print::notice("warning", format_args!("the name {} is itself taken as the text; {remedy}", argument.display()));
    }
}

/// Gives texts a part at a time, so that memory does not grow with their number.
pub struct Texts {
    origins: std::vec::IntoIter<Origin>,
    lines: Option<Lines>,
    /// What messages call a text.
    noun: &'static str,
    progress: ProgressBar,
    /// The texts before the latest part, and in all.
    before_part: usize,
    count: usize,
    cut: usize,
    first_cut: Option<usize>,
}

impl Texts {
    pub fn new(origins: Vec<Origin>) -> Texts {
        let (noun, progress) = match origins[..] {
            [Origin::File(Reader { size: None, .. })] => ("line", progress_bar(None, "{msg} lines in {elapsed}")),
            [Origin::File(Reader { size, .. })] => ("line", progress_bar(size, "{msg} lines {wide_bar} {eta} left")),
            _ => ("text", ProgressBar::hidden()),
        };
        let origins = origins.into_iter();
        Texts { origins, lines: None, noun, progress, before_part: 0, count: 0, cut: 0, first_cut: None }
    }

    /// Empty at the end.
    pub fn next_part(&mut self) -> Result<Vec<String>> {
        self.progress.set_message(self.count.to_string());
        self.progress.set_position(self.lines.as_ref().map_or(0, |lines| lines.position));
        let (mut part, mut bytes) = (vec![], 0);
        while part.len() < PART_TEXTS
            && bytes < PART_BYTES
            && let Some(text) = self.next()?
        {
            bytes += text.len();
            part.push(text);
        }
        (self.before_part, self.count) = (self.count, self.count + part.len());
        Ok(part)
    }

    fn next(&mut self) -> Result<Option<String>> {
        loop {
            if let Some(line) = self.lines.as_mut().map_or(Ok(None), Lines::next_row)? {
                return Ok(Some(line));
            }
            match self.origins.next() {
                Some(Origin::File(reader)) => self.lines = Some(Lines::new(reader)),
                Some(Origin::Argument(text)) => {
                    warn_of_file_name(&text, "for the file's lines, use --input");
                    return text
                        .to_str()
                        .map(|text| Some(text.to_owned()))
                        .with_context(|| format!("the text {text:?} is not UTF-8"));
                }
                None => return Ok(None),
            }
        }
    }

    /// How many texts have been returned so far.
    pub fn count(&self) -> usize {
        self.count
    }

    /// Prints with the progress bar out of the way.
    pub fn print<T>(&self, print: impl FnOnce() -> T) -> T {
        self.progress.suspend(print)
    }

    /// Notes that the model truncated a text of the latest part.
    pub fn note_cut(&mut self, index: usize) {
        self.cut += 1;
        self.first_cut.get_or_insert(self.before_part + index + 1);
    }

    /// Warns about the texts that were truncated to `length`.
    pub fn finish(self, length: &str) {
        self.progress.finish_and_clear();
        let Some(first) = self.first_cut else { return };
        let others = if self.cut == 1 { "was".to_owned() } else { format!("and {} more were", self.cut - 1) };
        print::notice("warning", format_args!("{} {first} {others} cut to {length}", self.noun));
    }
}
