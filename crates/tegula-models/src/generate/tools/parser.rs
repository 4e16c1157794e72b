//! Takes tool calls out of a text as it comes. What may still become a call is held back, and what does not is text.

use serde::Deserialize;
use serde_json::value::RawValue;

use super::format::{ARGS, Body, CALL_ID};
use super::{ToolCall, Tools};

/// UTF-8 has no byte from here on, so each can stand for a special token, which no text can then imitate.
const FIRST_SPECIAL: u8 = 0xf8;
const ID_LEN: usize = 9;
const THINKING: [&str; 2] = ["<think>", "</think>"];

pub struct CallParser {
    tools: Tools,
    pub calls: Vec<ToolCall>,
    held: Vec<u8>,
    /// The length of `held` at which to parse it again. Waiting keeps the work linear in the length of a call.
    next_try: usize,
    /// White space that is dropped if only calls follow.
    blank: Vec<u8>,
    has_text: bool,
    /// What a model writes while it reasons is not a call.
    is_thinking: bool,
}

/// Why there are no calls at some position.
enum Miss {
    Unfinished,
    Text,
}

#[derive(Deserialize)]
struct Written {
    name: String,
    #[serde(alias = "parameters")]
    arguments: Option<Box<RawValue>>,
}

impl CallParser {
    pub fn new(tools: Tools) -> CallParser {
        let (held, blank) = (vec![], vec![]);
        CallParser { tools, calls: vec![], held, next_try: 0, blank, has_text: false, is_thinking: false }
    }

    /// Whether the reply has all the calls that it may.
    pub fn is_done(&self) -> bool {
        self.tools.is_single && !self.calls.is_empty()
    }

    /// Takes a token and the piece that it completes, and gives the text that is now known to be no call.
    pub fn pass(&mut self, token: u32, piece: &str) -> String {
        let special = self.tools.special.iter().position(|&(_, own)| own == token);
        self.held.extend(piece.bytes().chain(special.map(|index| FIRST_SPECIAL + index as u8)));
        if self.held.len() < self.next_try { String::new() } else { self.parse(false) }
    }

    /// The same for the last piece, after which nothing is held.
    pub fn pass_last(&mut self, piece: &str) -> String {
        self.held.extend(piece.bytes());
        let text = self.parse(true);
        if self.calls.is_empty() { text + &String::from_utf8_lossy(&self.blank) } else { text }
    }

    fn parse(&mut self, has_ended: bool) -> String {
        let (held, mut at, mut text) = (std::mem::take(&mut self.held), 0, vec![]);
        while at < held.len() && !self.is_done() {
            match self.calls_at(&held[at..], has_ended) {
                Ok((calls, len)) => {
                    self.calls.extend(calls.into_iter().take(if self.tools.is_single { 1 } else { usize::MAX }));
                    at += len;
                }
                Err(Miss::Unfinished) => break,
                Err(Miss::Text) => {
                    self.say(held[at], &mut text);
                    at += 1;
                }
            }
        }
        self.held = held[at..].to_vec();
        self.next_try = self.held.len() + self.held.len() / 64;
        String::from_utf8_lossy(&text).into_owned()
    }

    fn say(&mut self, byte: u8, text: &mut Vec<u8>) {
        if byte.is_ascii_whitespace() {
            self.blank.push(byte);
        } else if byte < FIRST_SPECIAL {
            let is_wanted = self.has_text || self.calls.is_empty();
            text.extend(self.blank.drain(..).filter(|_| is_wanted).chain([byte]));
            self.has_text = true;
        }
    }

    /// The calls that `rest` begins with, and their length.
    fn calls_at(&mut self, rest: &[u8], has_ended: bool) -> Result<(Vec<ToolCall>, usize), Miss> {
        let (start, format) = (Reader { tools: &self.tools, rest, has_ended }, self.tools.format);
        if (self.is_thinking || !self.has_text) && { start }.takes(THINKING[usize::from(self.is_thinking)])? {
            self.is_thinking = !self.is_thinking;
            return Err(Miss::Text);
        }
        if self.is_thinking || rest[0].is_ascii_whitespace() || (format.is_bare() && self.has_text) {
            return Err(Miss::Text);
        }
        // The empty opener comes first in the list, and always fits.
        for opener in format.openers.iter().rev() {
            let mut reader = start;
            if reader.takes(opener)? {
                return Ok((reader.calls()?, rest.len() - reader.rest.len()));
            }
        }
        Err(Miss::Text)
    }
}

#[derive(Clone, Copy)]
struct Reader<'a> {
    tools: &'a Tools,
    rest: &'a [u8],
    has_ended: bool,
}

impl Reader<'_> {
    /// What follows an opener.
    fn calls(&mut self) -> Result<Vec<ToolCall>, Miss> {
        let format = self.tools.format;
        let written = match format.body {
            Body::Object(_) => vec![self.json(b'{')?],
            Body::List => self.json(b'[')?,
            Body::Named { .. } => vec![Written { name: self.name()?, arguments: Some(self.json(b'{')?) }],
        };
        let calls: Option<Vec<_>> = written.into_iter().map(|call| self.checked(call)).collect();
        let calls = calls.filter(|calls| !calls.is_empty()).ok_or(Miss::Text)?;
        if !format.closer.is_empty() {
            self.rest = self.rest.trim_ascii_start();
            if !self.takes(format.closer)? && !self.rest.is_empty() {
                return Err(Miss::Text);
            }
        }
        Ok(calls)
    }

    fn checked(&self, Written { name, arguments }: Written) -> Option<ToolCall> {
        let arguments = match &arguments {
            Some(arguments) => arguments.get(),
            // Bare JSON with only a name may well be an answer.
            None if self.tools.format.is_bare() => return None,
            None => "{}",
        };
        let is_call = arguments.starts_with('{') && self.tools.tools.iter().any(|tool| tool.name == name);
        let id = std::iter::repeat_with(fastrand::alphanumeric).take(ID_LEN).collect();
        is_call.then(|| ToolCall { id, name, arguments: arguments.to_owned() })
    }

    /// A tool's name, and all up to its arguments.
    fn name(&mut self) -> Result<String, Miss> {
        for tool in &self.tools.tools {
            let mut reader = *self;
            if !reader.takes_bytes(tool.name.as_bytes())? {
                continue;
            }
            if reader.takes(CALL_ID)? {
                reader.rest = &reader.rest[reader.rest.iter().take_while(|it| it.is_ascii_alphanumeric()).count()..];
            }
            if reader.takes(ARGS)? {
                *self = reader;
                return Ok(tool.name.clone());
            }
        }
        Err(Miss::Text)
    }

    fn json<T: for<'de> Deserialize<'de>>(&mut self, first: u8) -> Result<T, Miss> {
        self.rest = self.rest.trim_ascii_start();
        if !{ *self }.takes_bytes(&[first])? {
            return Err(Miss::Text);
        }
        let mut values = serde_json::Deserializer::from_slice(self.rest).into_iter();
        let value = values.next().ok_or(Miss::Text)?.map_err(|error| {
            // A number that is cut short is reported as invalid, and not as the end of the input.
            let is_cut = error.is_eof() || self.rest.last().is_some_and(|last| b"-+.eE".contains(last));
            if is_cut && !self.has_ended { Miss::Unfinished } else { Miss::Text }
        })?;
        self.rest = &self.rest[values.byte_offset()..];
        Ok(value)
    }

    /// Steps over a marker if that comes next.
    fn takes(&mut self, marker: &str) -> Result<bool, Miss> {
        match self.tools.special.iter().position(|(own, _)| *own == marker) {
            Some(index) => self.takes_bytes(&[FIRST_SPECIAL + index as u8]),
            None => self.takes_bytes(marker.as_bytes()),
        }
    }

    fn takes_bytes(&mut self, bytes: &[u8]) -> Result<bool, Miss> {
        match self.rest.strip_prefix(bytes) {
            Some(rest) => self.rest = rest,
            None if !self.has_ended && bytes.starts_with(self.rest) => return Err(Miss::Unfinished),
            None => return Ok(false),
        }
        Ok(true)
    }
}
