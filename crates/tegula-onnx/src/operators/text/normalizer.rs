//! StringNormalizer: drops stop words, and changes case.

use std::collections::HashSet;
use std::sync::Arc;

use tegula_core::{Result, bail};

use crate::operators::Call;
use crate::strings::TableBuilder;
use crate::{Strings, Value};

#[derive(Clone, Copy)]
enum Case {
    Lower,
    Upper,
}

/// The ways in which locales differ in their cases.
#[derive(Clone, Copy)]
enum Alphabet {
    Ascii,
    Turkic,
    Unicode,
}

impl Alphabet {
    fn of_locale(locale: &str) -> Self {
        match locale.split(['_', '-']).next() {
            Some("C" | "POSIX") => Self::Ascii,
            Some("tr" | "az") => Self::Turkic,
            _ => Self::Unicode,
        }
    }

    /// Each character becomes one character, whatever is around it, as with C's `towlower` and `towupper`.
    fn in_case(self, text: &str, case: Case) -> String {
        let is_plain = matches!(self, Self::Ascii) || (matches!(self, Self::Unicode) && text.is_ascii());
        let change = |letter: char| match (case, self, letter) {
            (Case::Lower, Self::Turkic, 'I') => 'ı',
            (Case::Upper, Self::Turkic, 'i') => 'İ',
            (Case::Lower, ..) => letter.to_lowercase().next().unwrap_or(letter),
            (Case::Upper, ..) if letter.to_uppercase().len() > 1 => letter,
            (Case::Upper, ..) => letter.to_uppercase().next().unwrap_or(letter),
        };
        match case {
            Case::Lower if is_plain => text.to_ascii_lowercase(),
            Case::Upper if is_plain => text.to_ascii_uppercase(),
            _ => text.chars().map(change).collect(),
        }
    }
}

struct Normalizer {
    alphabet: Alphabet,
    change: Option<Case>,
    is_case_sensitive: bool,
    /// In lower case, unless case matters.
    stop_words: HashSet<String>,
}

impl Normalizer {
    fn read(call: &Call) -> Result<Self> {
        let changes = [("NONE", None), ("LOWER", Some(Case::Lower)), ("UPPER", Some(Case::Upper))];
        let alphabet = Alphabet::of_locale(call.text("locale")?.unwrap_or_default());
        let is_case_sensitive = call.flag_or("is_case_sensitive", false)?;
        let key = |word: &String| if is_case_sensitive { word.clone() } else { alphabet.in_case(word, Case::Lower) };
        let stop_words = call.texts("stopwords")?.unwrap_or_default().iter().map(key).collect();
        Ok(Self { alphabet, change: call.choice("case_change_action", &changes)?, is_case_sensitive, stop_words })
    }

    fn stops(&self, text: &str) -> bool {
        match self.is_case_sensitive || self.stop_words.is_empty() {
            true => self.stop_words.contains(text),
            false => self.stop_words.contains(&self.alphabet.in_case(text, Case::Lower)),
        }
    }

    fn changed(&self, text: &Arc<str>) -> Arc<str> {
        self.change.map_or_else(|| text.clone(), |case| self.alphabet.in_case(text, case).into())
    }
}

pub fn normalize(call: &Call) -> Result<Vec<Value>> {
    let (normalizer, x) = (call.prepared(|| Normalizer::read(call))?, call.strings(0)?);
    let mut sizes = x.sizes()?;
    let ([count] | [1, count]) = &mut sizes[..] else {
        bail!(ShapeMismatch, "it takes [count] or [1, count], not {}", call.value(0)?)
    };
    let mut kept = TableBuilder::default();
    for text in x.texts()?.into_iter().filter(|text| !normalizer.stops(text)) {
        kept.push(normalizer.changed(text))?;
    }
    if kept.len() == 0 && *count > 0 {
        kept.push("")?;
    }
    *count = kept.len();
    Ok(vec![Strings::of_table(&sizes, kept.finish())?.into()])
}
