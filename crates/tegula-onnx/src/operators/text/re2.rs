//! Regular expressions as ONNX has them: in RE2's syntax, and with its meaning.

use std::ops::Range;

use regex_automata::meta::{Config, Regex};
use regex_automata::util::syntax;
use regex_automata::{Anchored, Input, MatchKind};
use tegula_core::{Result, error};
use tegula_device::pool::{Charge, make_room};

/// A pattern that must match a whole text.
pub struct Whole(Compiled);

impl Whole {
    pub fn new(pattern: &str) -> Result<Self> {
        compile(pattern, MatchKind::All).map(Self)
    }

    pub fn matches(&self, text: &str) -> bool {
        longest_from(&self.0, text, 0) == Some(text.len())
    }
}

/// A pattern that finds the longest of the matches that start first, as in POSIX.
pub struct Longest {
    first: Compiled,
    all: Compiled,
}

impl Longest {
    pub fn new(pattern: &str) -> Result<Self> {
        Ok(Self { first: compile(pattern, MatchKind::LeftmostFirst)?, all: compile(pattern, MatchKind::All)? })
    }

    pub fn find(&self, text: &str, from: usize) -> Option<Range<usize>> {
        let start = self.first.regex.search(&Input::new(text).range(from..))?.start();
        Some(start..longest_from(&self.all, text, start)?)
    }
}

/// An expression that is compiled for all matches goes on to the last.
fn longest_from(all: &Compiled, text: &str, start: usize) -> Option<usize> {
    all.regex.search_half(&Input::new(text).range(start..).anchored(Anchored::Yes)).map(|end| end.offset())
}

/// A few bytes of pattern can compile to megabytes, so those count against the memory limit.
struct Compiled {
    regex: Regex,
    _charge: Charge,
}

fn compile(pattern: &str, kind: MatchKind) -> Result<Compiled> {
    let mut builder = Regex::builder();
    builder.configure(Config::new().match_kind(kind)).syntax(syntax::Config::new().octal(true));
    let regex = builder.build(&translate(pattern)).map_err(|error| {
        // A syntax error draws the translated pattern, and then names the cause.
        let cause = error.syntax_error().map_or_else(|| error.to_string(), ToString::to_string);
        let cause = cause.lines().last().unwrap_or_default().trim_start_matches("error: ");
        error!(InvalidData, "the pattern {pattern:?} is not valid: {cause}")
    })?;
    make_room(regex.memory_usage())?;
    Ok(Compiled { _charge: Charge::new(regex.memory_usage()), regex })
}

/// In RE2, `\d`, `\w`, `\s` and `\b` know only ASCII, classes neither nest nor intersect, and more is literal.
fn translate(pattern: &str) -> String {
    let mut translator = Translator { rest: pattern, out: String::new() };
    while let Some(next) = translator.next() {
        match next {
            '\\' => _ = translator.escape(),
            '[' => translator.class(),
            '{' if !translator.is_at_count() => translator.literal(next),
            _ => translator.out.push(next),
        }
    }
    translator.out
}

struct Translator<'a> {
    rest: &'a str,
    out: String,
}

impl<'a> Translator<'a> {
    fn next(&mut self) -> Option<char> {
        let next = self.rest.chars().next()?;
        self.rest = &self.rest[next.len_utf8()..];
        Some(next)
    }

    fn skip(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }

    /// What comes before `end`, or else all that is left.
    fn until(&mut self, end: &str) -> &'a str {
        let (before, after) = self.rest.split_once(end).unwrap_or((self.rest, ""));
        self.rest = after;
        before
    }

    fn copy_while(&mut self, most: usize, fits: fn(&u8) -> bool) {
        let (copied, rest) = self.rest.split_at(self.rest.bytes().take(most).take_while(fits).count());
        self.out.push_str(copied);
        self.rest = rest;
    }

    fn literal(&mut self, character: char) {
        self.out.push_str(&format!("\\x{{{:x}}}", u32::from(character)));
    }

    /// Whether the `{` that was just read begins `{2}`, `{2,}` or `{2,3}`.
    fn is_at_count(&self) -> bool {
        let after_digits = |text: &'a str| text.trim_start_matches(|next: char| next.is_ascii_digit());
        let rest = after_digits(self.rest);
        rest.len() < self.rest.len() && rest.strip_prefix(',').map_or(rest, after_digits).starts_with('}')
    }

    /// Translates what follows a backslash, and says whether that is one character.
    fn escape(&mut self) -> bool {
        let Some(letter) = self.next() else {
            self.out.push('\\');
            return false;
        };
        let negation = if letter.is_ascii_uppercase() { "^" } else { "" };
        match letter {
            'd' | 'D' => self.out.push_str(&format!("[{negation}0-9]")),
            'w' | 'W' => self.out.push_str(&format!("[{negation}0-9A-Za-z_]")),
            's' | 'S' => self.out.push_str(&format!("[{negation}\\t\\n\\f\\r ]")),
            'b' | 'B' => self.out.push_str(&format!("(?-u:\\{letter})")),
            'Q' => self.until("\\E").chars().for_each(|quoted| self.literal(quoted)),
            'p' | 'P' if self.skip("{") => {
                let letter = if self.skip("^") == (letter == 'P') { 'p' } else { 'P' };
                let name = self.until("}");
                self.out.push_str(&format!("\\{letter}{{{name}}}"));
            }
            'x' if self.skip("{") => {
                let digits = self.until("}");
                self.out.push_str(&format!("\\x{{{digits}}}"));
            }
            _ if !letter.is_ascii_alphanumeric() => self.literal(letter),
            _ => {
                self.out.extend(['\\', letter]);
                match letter {
                    'p' | 'P' => self.copy_while(1, u8::is_ascii_alphabetic),
                    'x' => self.copy_while(2, u8::is_ascii_hexdigit),
                    '0'..='7' => self.copy_while(2, |digit| matches!(digit, b'0'..=b'7')),
                    _ => {}
                }
            }
        }
        !"dDwWsSpP".contains(letter)
    }

    /// Translates what follows a `[`.
    fn class(&mut self) {
        let opening = if self.skip("^") { "[^" } else { "[" };
        self.out.push_str(opening);
        // The first member may be a `]`.
        while !self.rest.is_empty() {
            if self.member() && !self.rest.starts_with("-]") && self.skip("-") {
                self.out.push('-');
                self.member();
            }
            if self.skip("]") {
                return self.out.push(']');
            }
        }
    }

    /// Translates a member of a class, and says whether it is one character, which can begin a range.
    fn member(&mut self) -> bool {
        let is_name = |next: char| next == '^' || next.is_ascii_lowercase();
        if self.rest.strip_prefix("[:").is_some_and(|name| name.trim_start_matches(is_name).starts_with(":]")) {
            let named = self.until("]");
            self.out.extend([named, "]"]);
            return false;
        }
        match self.next() {
            Some('\\') => return self.escape(),
            Some(character) => self.literal(character),
            None => {}
        }
        true
    }
}
