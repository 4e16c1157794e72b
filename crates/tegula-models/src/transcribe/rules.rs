//! Which tokens may come next. A window's text is a row of segments, each between two timestamps that never go back.

use crate::generate::logits::Logits;

/// The vocabulary has the tokens of text, then `end`, then other special tokens, and last the timestamps.
pub struct Rules {
    pub end: u32,
    pub first_time: u32,
    /// Tokens of text that stand for no speech, such as notes and brackets.
    pub suppressed: Vec<u32>,
    /// The latest timestamp at which a window's first segment may start.
    pub latest_start: usize,
}

impl Rules {
    pub fn is_time(&self, token: u32) -> bool {
        token >= self.first_time
    }

    pub fn text_of(&self, tokens: &[u32]) -> Vec<u32> {
        tokens.iter().copied().filter(|&token| token < self.end).collect()
    }

    /// Forbids what may not follow the tokens so far.
    pub fn apply(&self, so_far: &[u32], logits: &mut [f32]) {
        let forbid = |logits: &mut [f32]| logits.fill(f32::NEG_INFINITY);
        let (others, times) = logits.split_at_mut(self.first_time as usize);
        let (end, count) = (self.end as usize, times.len());
        self.suppressed.iter().for_each(|&token| others[token as usize] = f32::NEG_INFINITY);
        forbid(&mut others[end + 1..]);
        let latest = so_far.iter().rev().find_map(|token| token.checked_sub(self.first_time)).unwrap_or(0) as usize;
        match *so_far {
            [] => {
                forbid(others);
                forbid(&mut times[self.latest_start.saturating_add(1).min(count)..]);
            }
            // A segment has ended, so the next one starts, or the text ends.
            [.., before, last] if self.is_time(last) && !self.is_time(before) => {
                forbid(&mut others[..end]);
                forbid(&mut times[..latest]);
            }
            [.., last] if self.is_time(last) => forbid(times),
            _ => forbid(&mut times[..=latest]),
        }
        // The probability of a timestamp is spread over many.
        if Logits::new(times).log_total() > Logits::new(others).greatest {
            forbid(others);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Tokens 0 to 2 are text, 3 is the end, 4 is special, and 5 to 9 are timestamps.
    fn allowed(so_far: &[u32], time_logit: f32) -> Vec<usize> {
        let mut logits = [[0.0; 5], [time_logit; 5]].concat();
        Rules { end: 3, first_time: 5, suppressed: vec![1], latest_start: 1 }.apply(so_far, &mut logits);
        (0..10).filter(|&token| logits[token].is_finite()).collect()
    }

    #[test]
    fn timestamps_come_in_pairs_and_never_go_back() {
        assert_eq!(allowed(&[], -9.0), [5, 6]);
        assert_eq!(allowed(&[6], -9.0), [0, 2, 3]);
        assert_eq!(allowed(&[6, 0], -9.0), [0, 2, 3, 7, 8, 9]);
        assert_eq!(allowed(&[6, 0, 8], -9.0), [3, 8, 9]);
        assert_eq!(allowed(&[6, 0, 8, 8], -9.0), [0, 2, 3]);
        assert_eq!(allowed(&[6, 0, 8, 9, 2], -9.0), [0, 2, 3]);
    }

    #[test]
    fn timestamps_that_together_outweigh_each_word_win() {
        assert_eq!(allowed(&[6, 0], -1.0), [7, 8, 9]);
        assert_eq!(allowed(&[6, 0], -1.2), [0, 2, 3, 7, 8, 9]);
    }
}
