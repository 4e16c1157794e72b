//! Ends a text before the first stop string, which may be spread over several pieces.

use tegula_core::{Result, ensure};

pub struct StopStrings {
    strings: Vec<String>,
    /// The end of the text, for as long as a stop string may be beginning there.
    held: String,
    found: bool,
}

impl StopStrings {
    pub fn new(strings: Vec<String>) -> Result<StopStrings> {
        ensure!(strings.iter().all(|string| !string.is_empty()), InvalidArgument, "a stop string is empty");
        Ok(StopStrings { strings, held: String::new(), found: false })
    }

    pub fn found(&self) -> bool {
        self.found
    }

    /// Takes the next piece, and gives the text that is now known to come before any stop string.
    pub fn pass(&mut self, piece: &str) -> String {
        if self.found {
            return String::new();
        }
        let mut text = std::mem::take(&mut self.held) + piece;
        if let Some(start) = self.strings.iter().filter_map(|string| text.find(string)).min() {
            self.found = true;
            text.truncate(start);
        } else {
            let may_begin = |&start: &usize| self.strings.iter().any(|string| string.starts_with(&text[start..]));
            let start = text.char_indices().map(|(start, _)| start).find(may_begin);
            self.held = text.split_off(start.unwrap_or(text.len()));
        }
        text
    }

    /// The same for the last piece, after which nothing is held.
    pub fn pass_last(&mut self, piece: &str) -> String {
        self.pass(piece) + &std::mem::take(&mut self.held)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_text_is_cut_at_the_same_place_however_it_comes() {
        for (text, wanted) in [("aaébé!x", "aa"), ("aébaéb", "aébaéb"), ("é!!", "é"), ("ébébé!", "éb")] {
            for size in 1..=text.len() {
                let mut stop = StopStrings::new(vec!["!!".into(), "ébé!".into()]).unwrap();
                let characters: Vec<char> = text.chars().collect();
                let passed: String =
                    characters.chunks(size).map(|piece| stop.pass(&String::from_iter(piece))).collect();
                assert_eq!((passed + &stop.pass_last(""), stop.found()), (wanted.to_owned(), wanted != text));
            }
        }
    }
}
