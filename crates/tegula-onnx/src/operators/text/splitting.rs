//! Operators that cut each text into pieces, which go along a new last axis.

use tegula_core::{Result, bail, ensure};
use tegula_runtime::{Tensor, make_room};

use super::re2::Longest;
use crate::operators::Call;
use crate::strings::TableBuilder;
use crate::{Attributes, Strings, Value};

/// The tokens that mark the start and the end of a text.
const MARKS: [&str; 2] = ["\u{2}", "\u{3}"];

/// Is given each piece of a text in turn.
type Sink<'a> = &'a mut dyn FnMut(&str) -> Result<()>;

/// The pieces of every text, one after another.
struct Pieces {
    table: TableBuilder,
    /// How many each text has.
    counts: Vec<i64>,
    /// The shape of the texts.
    sizes: Vec<usize>,
}

impl Pieces {
    fn cut(call: &Call, cut: impl Fn(&str, Sink) -> Result<()>) -> Result<Self> {
        let (x, mut table, mut counts) = (call.strings(0)?, TableBuilder::default(), Vec::new());
        for text in x.texts()? {
            call.check_interruption()?;
            let before = table.len();
            cut(text, &mut |piece| table.push(piece).map(drop))?;
            counts.push((table.len() - before) as i64);
        }
        Ok(Self { table, counts, sizes: x.sizes()? })
    }

    /// A row for each text: its pieces, between the marks if there are any, and then padding.
    fn into_rows(mut self, padding: &str, marks: Option<[&str; 2]>) -> Result<Strings> {
        let most = self.counts.iter().copied().max().unwrap_or(0) as usize;
        let (start, end) = match marks.filter(|_| most > 0) {
            Some([start, end]) => (Some(self.table.push(start)?), Some(self.table.push(end)?)),
            None => (None, None),
        };
        let (padding, width) = (self.table.push(padding)?, if start.is_some() { most + 2 } else { most });
        make_room(self.counts.len().saturating_mul(2 * width * size_of::<i64>()))?;
        let (mut indices, mut first) = (Vec::with_capacity(self.counts.len() * width), 0);
        for (row, count) in self.counts.iter().enumerate() {
            indices.extend(start.into_iter().chain(first..first + count).chain(end));
            indices.resize((row + 1) * width, padding);
            first += count;
        }
        self.sizes.push(width);
        Ok(self.table.finish().at(Tensor::from_slice(&indices, &self.sizes[..])?))
    }
}

pub fn split(call: &Call) -> Result<Vec<Value>> {
    let delimiter = call.text("delimiter")?.unwrap_or_default();
    let most_splits = usize::try_from(call.int_or("maxsplit", -1)?).unwrap_or(usize::MAX);
    let pieces = Pieces::cut(call, |text, sink| match (text, delimiter) {
        ("", _) => Ok(()),
        (_, "") => split_at_whitespace(text, most_splits, sink),
        _ => text.splitn(most_splits.saturating_add(1), delimiter).try_for_each(sink),
    })?;
    let counts = Tensor::from_slice(&pieces.counts, &pieces.sizes[..])?;
    Ok(vec![pieces.into_rows("", None)?.into(), counts.into()])
}

fn split_at_whitespace(text: &str, most_splits: usize, sink: Sink) -> Result<()> {
    let mut rest = text.trim();
    for _ in 0..most_splits {
        let Some((word, after)) = rest.split_once(char::is_whitespace) else { break };
        sink(word)?;
        rest = after.trim_start();
    }
    if rest.is_empty() { Ok(()) } else { sink(rest) }
}

/// What the tokens of a text are.
enum Rule {
    Characters,
    Matches(Box<Longest>),
    /// What is left between the matches of each in turn.
    Separators(Vec<Longest>),
}

struct Tokenizer {
    rule: Rule,
    /// Shorter tokens are dropped.
    least_characters: usize,
}

impl Tokenizer {
    fn read(call: &Call) -> Result<Self> {
        let separator = |pattern: &String| call.check_interruption().and_then(|()| Longest::new(pattern));
        let rule = match (call.texts("separators")?, call.text("tokenexp")?) {
            (Some([only]), _) if only.is_empty() => Rule::Characters,
            (Some(all @ [_, ..]), _) => Rule::Separators(all.iter().map(separator).collect::<Result<_>>()?),
            (_, Some(".")) => Rule::Characters,
            (_, Some(pattern)) if !pattern.is_empty() => Rule::Matches(Box::new(Longest::new(pattern)?)),
            _ => bail!(InvalidData, "it needs separators or a tokenexp"),
        };
        let least_characters = call.positive("mincharnum", None)?;
        let is_possible = least_characters == 1 || !matches!(rule, Rule::Characters);
        ensure!(is_possible, InvalidData, "its tokens are characters, so its mincharnum must be 1");
        Ok(Self { rule, least_characters })
    }

    fn is_long_enough(&self, token: &str) -> bool {
        token.chars().nth(self.least_characters - 1).is_some()
    }

    fn cut(&self, text: &str, sink: Sink) -> Result<()> {
        match &self.rule {
            Rule::Characters => text.split_inclusive(|_| true).try_for_each(sink),
            Rule::Matches(pattern) => self.cut_matches(pattern, text, sink),
            Rule::Separators(separators) => {
                let split = |pieces: Vec<_>, separator| {
                    pieces.into_iter().flat_map(|piece| self.between(separator, piece)).collect()
                };
                separators.iter().fold(vec![text], split).into_iter().try_for_each(sink)
            }
        }
    }

    fn cut_matches(&self, pattern: &Longest, text: &str, sink: Sink) -> Result<()> {
        let mut from = Some(0);
        while let Some(found) = from.and_then(|from| pattern.find(text, from)) {
            from = match &text[found.clone()] {
                token if self.is_long_enough(token) => sink(token).map(|()| Some(found.end))?,
                _ => after_character(text, found.start),
            };
        }
        Ok(())
    }

    fn between<'a>(&self, separator: &Longest, text: &'a str) -> impl Iterator<Item = &'a str> {
        let mut from = Some(0);
        let pieces = std::iter::from_fn(move || {
            let start = from?;
            let found = separator.find(text, start).unwrap_or(text.len()..text.len());
            // An empty match takes the next character with it, as in ONNX Runtime.
            from = if found.is_empty() { after_character(text, found.end) } else { Some(found.end) };
            Some(&text[start..found.start])
        });
        pieces.filter(|piece| self.is_long_enough(piece))
    }
}

fn after_character(text: &str, position: usize) -> Option<usize> {
    text[position..].chars().next().map(|character| position + character.len_utf8())
}

pub fn tokenize(call: &Call) -> Result<Vec<Value>> {
    let tokenizer = call.prepared(|| Tokenizer::read(call))?;
    let mut pieces = Pieces::cut(call, |text, sink| tokenizer.cut(text, sink))?;
    if pieces.counts.is_empty() {
        // ONNX Runtime adds no axis when there is no text.
        pieces.sizes.pop();
    }
    let marks = call.flag_or("mark", false)?.then_some(MARKS);
    Ok(vec![pieces.into_rows(call.required("pad_value", Attributes::text)?, marks)?.into()])
}
