//! Reads a text that is longer than a model's length in overlapping windows.

use std::ops::Range;

/// The tokens of each window, which holds up to `room` of them and shares `overlap` with the next. Even an empty text
/// has one.
pub fn windows(length: usize, room: usize, overlap: usize) -> impl Iterator<Item = Range<usize>> + Clone {
    let starts = (0..length.saturating_sub(overlap).max(1)).step_by((room - overlap).max(1));
    starts.map(move |start| start..length.min(start.saturating_add(room)))
}

/// A part of a text without the white space around it, which some tokenizers count as part of a word.
pub fn trimmed(text: &str, bytes: Range<usize>) -> Range<usize> {
    let part = text.get(bytes.clone()).unwrap_or_default().trim_end();
    let end = bytes.start + part.len();
    end - part.trim_start().len()..end
}

#[cfg(test)]
mod tests {
    use super::windows;

    #[test]
    fn windows_overlap_and_end_with_the_text() {
        assert_eq!(Vec::from_iter(windows(11, 4, 1)), [0..4, 3..7, 6..10, 9..11]);
        assert_eq!(Vec::from_iter(windows(10, 4, 1)), [0..4, 3..7, 6..10]);
        for length in 0..=4 {
            assert!(windows(length, 4, 3).eq(std::iter::once(0..length)));
        }
    }
}
