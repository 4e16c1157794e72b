//! From tokens to what the caller gets: text up to any stop string, and tool calls apart from it.

use tegula_core::Result;

use super::spelling::SpelledStream;
use super::stop_strings::StopStrings;
use super::text_stream::TextStream;
use super::tools::{CallParser, Tools};
use super::{GenerateOptions, Generator, ToolCall};

pub struct Transcript<'a> {
    text: Text<'a>,
    parser: Option<CallParser>,
    stop_strings: StopStrings,
}

enum Text<'a> {
    Decoded(TextStream<'a>),
    Spelled(SpelledStream<'a>),
}

impl<'a> Transcript<'a> {
    /// `before` has the tokens of the text that this one continues.
    pub fn new(
        generator: &'a Generator,
        before: &[u32],
        options: &GenerateOptions,
        tools: Option<Tools>,
        has_grammar: bool,
    ) -> Result<Self> {
        let text = match has_grammar {
            true => Text::Spelled(SpelledStream::new(&generator.tokenizer, !before.is_empty())),
            false => Text::Decoded(TextStream::after(before, &generator.tokenizer)?),
        };
        let stop_strings = StopStrings::new([&generator.settings.stop_strings[..], &options.stop].concat())?;
        Ok(Transcript {
            text,
            parser: tools.map(CallParser::new),
            stop_strings: if options.json_schema.is_some() { StopStrings::new(vec![])? } else { stop_strings },
        })
    }

    /// The text that a token adds, which may be none.
    pub fn push(&mut self, token: u32) -> Result<String> {
        let piece = match &mut self.text {
            Text::Decoded(text) => text.push(token)?,
            Text::Spelled(text) => text.push(token),
        };
        let piece = self.parser.as_mut().map(|parser| parser.pass(token, &piece)).unwrap_or(piece);
        Ok(self.stop_strings.pass(&piece))
    }

    /// The text that was held back.
    pub fn rest(&mut self) -> Result<String> {
        if self.stop_strings.found() {
            return Ok(String::new());
        }
        let piece = match &mut self.text {
            Text::Decoded(text) => text.rest()?,
            Text::Spelled(text) => text.rest(),
        };
        let piece = self.parser.as_mut().map(|parser| parser.pass_last(&piece)).unwrap_or(piece);
        Ok(self.stop_strings.pass_last(&piece))
    }

    /// Whether it has met a stop string, or the last call that it may have.
    pub fn has_ended(&self) -> bool {
        self.stop_strings.found() || self.parser.as_ref().is_some_and(CallParser::is_done)
    }

    pub fn tool_calls(&self) -> &[ToolCall] {
        self.parser.as_ref().map_or(&[], |parser| &parser.calls)
    }
}
