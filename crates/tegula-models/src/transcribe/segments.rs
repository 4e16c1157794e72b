//! A window's tokens as segments.

use std::ops::Range;

use serde::Serialize;

/// The frames from one timestamp to the next.
const FRAMES_PER_TIMESTAMP: usize = 2;

/// A stretch of speech, of about a sentence. The four figures at the end are those of its window of 30 seconds.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Segment {
    /// In seconds from the start of the recording.
    pub start: f64,
    /// Likewise.
    pub end: f64,
    /// It begins with a space where the language has them, so the segments add up to the whole text.
    pub text: String,
    /// The tokens of the text, and the timestamps around them.
    pub tokens: Vec<u32>,
    /// The temperature of the try that was kept.
    pub temperature: f32,
    /// The mean log-probability of the tokens.
    pub avg_logprob: f32,
    /// How many times longer the text is than its compressed form.
    pub compression_ratio: f32,
    /// How likely the model finds it that there is no speech.
    pub no_speech_prob: f32,
}

impl Segment {
    /// A segment of your own, such as for [`Subtitles`](super::Subtitles).
    pub fn new(start: f64, end: f64, text: impl Into<String>) -> Segment {
        Segment { start, end, text: text.into(), ..Segment::default() }
    }
}

/// The frames and the tokens of a segment.
pub type Span<'a> = (Range<usize>, &'a [u32]);

/// Cuts the tokens of a window of so many frames wherever two timestamps meet. Also gives the frames that they account
/// for: a segment that is left open is dropped, and heard whole in the next window.
pub fn split(tokens: &[u32], first_time: u32, frames: usize) -> (Vec<Span<'_>>, usize) {
    let time = |token: &u32| token.checked_sub(first_time).map(|index| index as usize * FRAMES_PER_TIMESTAMP);
    let mut parts = Vec::from_iter(tokens.chunk_by(|a, b| time(a).is_none() || time(b).is_none()));
    let end = |part: &[u32]| part.last().filter(|_| part.len() > 1).and_then(time);
    let is_open = parts.len() > 1 && parts.pop_if(|part| end(part).is_none()).is_some();
    let spans =
        Vec::from_iter(parts.iter().map(|&part| (time(&part[0]).unwrap_or(0)..end(part).unwrap_or(frames), part)));
    let heard = spans.last().filter(|_| is_open).map_or(frames, |(span, _)| span.end.clamp(1, frames.max(1)));
    (spans, heard)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spans(tokens: &[u32]) -> (Vec<(usize, usize)>, usize) {
        let (spans, heard) = split(tokens, 100, 3000);
        (spans.into_iter().map(|(frames, _)| (frames.start, frames.end)).collect(), heard)
    }

    #[test]
    fn the_next_window_starts_where_the_last_whole_segment_ends() {
        assert_eq!(spans(&[100, 1, 2, 150, 160, 3, 200]), (vec![(0, 100), (120, 200)], 3000));
        assert_eq!(spans(&[100, 1, 2, 150, 160, 3, 200, 210]), (vec![(0, 100), (120, 200)], 200));
        assert_eq!(spans(&[100, 1, 2, 150, 160, 3]), (vec![(0, 100)], 100));
        assert_eq!(spans(&[105, 1, 2]), (vec![(10, 3000)], 3000));
        assert_eq!(spans(&[100]), (vec![(0, 3000)], 3000));
    }
}
