//! The lines of a text file: UTF-8, or UTF-16 with its byte-order mark, and LF or CRLF.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use indicatif::ProgressBar;

use crate::hub::progress_bar;

/// The lines of a file, or of standard input, and a bar that follows the reading.
pub fn open(path: Option<&Path>) -> Result<(impl Iterator<Item = Result<String>> + use<>, ProgressBar)> {
    let name = path.map_or("standard input".into(), |path| path.display().to_string());
    let (bytes, size): (Box<dyn Read>, _) = match path {
        None => (Box::new(io::stdin()), None),
        Some(path) => {
            let file = File::open(path).with_context(|| format!("cannot read {name}"))?;
            let size = file.metadata().ok().filter(|metadata| metadata.is_file()).map(|metadata| metadata.len());
            (Box::new(file), size)
        }
    };
    let template = if size.is_some() { "{msg} lines {wide_bar} {eta} left" } else { "{msg} lines in {elapsed}" };
    let progress = progress_bar(size, template).with_message("0");
    let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(progress.wrap_read(bytes));
    let lines = (1..).zip(BufReader::new(text).split(b'\n')).map(move |(number, line)| {
        let line = line.with_context(|| format!("cannot read {name}"))?;
        checked(line).with_context(|| format!("{name}, line {number}"))
    });
    Ok((lines.fuse(), progress))
}

fn checked(line: Vec<u8>) -> Result<String> {
    let line = String::from_utf8(line).ok().context("this is not UTF-8 text: save the file as UTF-8")?;
    ensure!(!line.contains('\0'), "there is a zero byte, as in binary data or UTF-16: save the file as UTF-8 text");
    let line = line.trim_end_matches('\r');
    // Programs disagree on whether it ends a line, so either guess could put rows beside the wrong lines.
    ensure!(!line.contains('\r'), "there is a carriage return within the line: end lines with LF or CRLF");
    Ok(line.to_owned())
}
