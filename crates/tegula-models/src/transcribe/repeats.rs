//! Loops, in which a model writes the same words over and over.

use std::io::Write;

use flate2::Compression;
use flate2::write::ZlibEncoder;

/// A text that compresses better than this is repetitive.
pub const MAX_COMPRESSION_RATIO: f32 = 2.4;
/// People do say a thing twice.
const LEAST_TURNS: usize = 3;
/// So few tokens are no loop, as in "no, no, no" or a number's zeros.
const LEAST_TOKENS: usize = 12;

pub fn compression_ratio(text: &str) -> f32 {
    let mut encoder = ZlibEncoder::new(vec![], Compression::default());
    let compressed = encoder.write_all(text.as_bytes()).and_then(|()| encoder.finish());
    compressed.map_or(0.0, |bytes| text.len() as f32 / bytes.len() as f32)
}

/// The tokens with only the first turn of each loop. Those from `end` on are no text, and all stay.
pub fn without_loops(tokens: &[u32], end: u32) -> Vec<u32> {
    let text = Vec::from_iter(tokens.iter().copied().filter(|&token| token < end));
    let mut is_kept = vec![];
    while let rest @ [_, ..] = &text[is_kept.len()..] {
        let repeated = |period: usize| rest.iter().zip(&rest[period..]).take_while(|(a, b)| a == b).count();
        let runs = (1..=rest.len() / LEAST_TURNS).map(|period| (period, period + repeated(period)));
        let loops = runs.filter(|&(period, length)| length >= LEAST_TOKENS.max(LEAST_TURNS * period));
        let (period, length) = loops.rev().max_by_key(|&(_, length)| length).unwrap_or((1, 1));
        // What is left of a turn belongs to the next words, unless the tokens ran out there.
        let length = if length == rest.len() { length } else { length / period * period };
        is_kept.extend((0..length).map(|index| index < period));
    }
    let mut is_kept = is_kept.into_iter();
    tokens.iter().copied().filter(|&token| token >= end || is_kept.next() == Some(true)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cut(text: &str) -> String {
        let tokens = Vec::from_iter(text.chars().map(u32::from));
        without_loops(&tokens, '|'.into()).into_iter().filter_map(char::from_u32).collect()
    }

    #[test]
    fn a_loop_keeps_its_first_turn_and_what_is_around_it() {
        assert_eq!(cut("so thanks.thanks.thanks.thanks.tha"), "so thanks.");
        assert_eq!(cut("|go on||go on||go on||good|"), "|go on||||||good|");
        assert_eq!(cut(&format!("{}, {}!", "a".repeat(40), "bc".repeat(9))), "a, bc!");
    }

    #[test]
    fn what_people_repeat_stays() {
        for text in ["no,no,no,no", "1000000", "say it again.say it again.", ""] {
            assert_eq!(cut(text), text);
        }
    }
}
