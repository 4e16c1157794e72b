//! The lines of a text file: UTF-8, or UTF-16 with its byte-order mark, and LF or CRLF.

use std::io::{BufRead, BufReader};

use anyhow::{Context, Result, bail, ensure};
use encoding_rs::{Decoder, DecoderResult, UTF_8};

use crate::reader::Reader;

/// Shorter lines are not checked against the memory limit.
const LONG_LINE_BYTES: usize = 1 << 16;
/// The bytes of memory for each byte of a line: the line itself, and a copy with the model's prompt before it.
const COPIES: usize = 2;

pub struct Lines {
    bytes: BufReader<Reader>,
    decoder: Decoder,
    /// The latest piece of text, of which `taken` bytes have gone into lines.
    piece: String,
    taken: usize,
    after_piece: After,
    number: usize,
    /// The bytes of the file that have been read.
    pub position: u64,
}

enum After {
    More,
    Damage,
    End,
}

impl Lines {
    pub fn new(reader: Reader) -> Lines {
        // A byte-order mark changes the decoder's encoding.
        let (bytes, decoder) = (BufReader::new(reader), UTF_8.new_decoder());
        Lines { bytes, decoder, piece: String::new(), taken: 0, after_piece: After::More, number: 0, position: 0 }
    }

    /// The file and the latest line, for a message.
    pub fn place(&self) -> String {
        format!("{}, line {}", self.bytes.get_ref().name, self.number)
    }

    /// The next line as one row of a list.
    pub fn next_row(&mut self) -> Result<Option<String>> {
        let line = self.next_line()?;
        // Programs disagree on whether a lone CR ends a line, so either guess could misalign results with their lines.
        let is_plain = !line.as_ref().is_some_and(|line| line.contains('\r'));
        ensure!(is_plain, "{}: there is a carriage return within the line: end lines with LF or CRLF", self.place());
        Ok(line)
    }

    pub fn next_line(&mut self) -> Result<Option<String>> {
        self.number += 1;
        let mut line = self.read_line().with_context(|| self.place())?;
        line.iter_mut().for_each(|line| line.truncate(line.trim_end_matches('\r').len()));
        Ok(line)
    }

    fn read_line(&mut self) -> Result<Option<String>> {
        let mut line = String::new();
        loop {
            let rest = &self.piece[self.taken..];
            let (text, is_whole) = rest.split_once('\n').map_or((rest, false), |(text, _)| (text, true));
            ensure!(
                !text.contains('\0'),
                "there is a zero byte, as in binary data or UTF-16: save the file as UTF-8 text"
            );
            if line.len() > LONG_LINE_BYTES {
                tegula::make_room(COPIES * (line.len() + text.len())).context("it is too long")?;
            }
            line.try_reserve(text.len()).context("it is too long")?;
            line.push_str(text);
            self.taken += text.len() + usize::from(is_whole);
            match self.after_piece {
                _ if is_whole => return Ok(Some(line)),
                After::More => self.decode_piece()?,
                After::End => return Ok(Some(line).filter(|line| !line.is_empty())),
                After::Damage if self.decoder.encoding() == UTF_8 => {
                    bail!("this is not UTF-8 text: save the file as UTF-8")
                }
                After::Damage => bail!("the UTF-16 text is damaged, or cut short within a character"),
            }
        }
    }

    fn decode_piece(&mut self) -> Result<()> {
        let bytes = self.bytes.fill_buf()?;
        self.piece.clear();
        self.piece.reserve(self.decoder.max_utf8_buffer_length_without_replacement(bytes.len()).unwrap_or(0));
        let (result, read) =
            self.decoder.decode_to_string_without_replacement(bytes, &mut self.piece, bytes.is_empty());
        self.after_piece = match result {
            DecoderResult::Malformed(..) => After::Damage,
            _ if bytes.is_empty() => After::End,
            _ => After::More,
        };
        self.bytes.consume(read);
        (self.taken, self.position) = (0, self.position + read as u64);
        Ok(())
    }
}
