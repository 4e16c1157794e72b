use std::fmt::Write;

use super::Segment;

/// A format of subtitles.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Subtitles {
    /// SubRip, for `.srt` files.
    Srt,
    /// WebVTT, for `.vtt` files.
    Vtt,
}

impl Subtitles {
    /// The contents of a file with a cue for each segment.
    pub fn write(self, segments: &[Segment]) -> String {
        let mut file = String::from(if self == Subtitles::Vtt { "WEBVTT\n\n" } else { "" });
        let cues = segments.iter().map(|segment| (segment, self.escaped(&segment.text)));
        for ((segment, text), number) in cues.filter(|(_, text)| !text.is_empty()).zip(1_u64..) {
            if self == Subtitles::Srt {
                let _ = writeln!(file, "{number}");
            }
            let _ = writeln!(file, "{} --> {}\n{text}\n", self.time(segment.start), self.time(segment.end));
        }
        file
    }

    fn time(self, seconds: f64) -> String {
        let (millis, point) = ((seconds * 1000.0).round() as u64, if self == Subtitles::Srt { ',' } else { '.' });
        let (hours, minutes, seconds) = (millis / 3_600_000, millis / 60_000 % 60, millis / 1000 % 60);
        format!("{hours:02}:{minutes:02}:{seconds:02}{point}{:03}", millis % 1000)
    }

    /// One line, of which a player takes nothing for markup or for times.
    fn escaped(self, text: &str) -> String {
        let words = text.split(|it: char| it.is_ascii_whitespace() || it.is_control()).filter(|word| !word.is_empty());
        let line = Vec::from_iter(words).join(" ");
        match self {
            Subtitles::Vtt => line.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"),
            // SubRip has no escapes, but a word joiner is unseen, and spoils a tag or an arrow.
            Subtitles::Srt => {
                line.replace('<', "<\u{2060}").replace("{\\", "{\u{2060}\\").replace("-->", "--\u{2060}>")
            }
        }
    }
}
