//! Finds the files of external data that an ONNX model names. It seeks past the weights, so a large model costs little.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufReader, ErrorKind, Read};
use std::path::Path;

/// As in protobuf's own parsers.
const MAX_DEPTH: usize = 100;
const MAX_PATH_BYTES: u64 = 4096;

/// The messages of ONNX's schema that can hold a tensor.
#[derive(Clone, Copy)]
enum Message {
    Model,
    Function,
    Graph,
    Node,
    Attribute,
    SparseTensor,
    Tensor,
    ExternalDataEntry,
}

impl Message {
    fn field(self, number: u64) -> Option<Message> {
        use Message::*;
        match (self, number) {
            (Model, 25) => Some(Function),
            (Model, 7) | (Attribute, 6 | 11) => Some(Graph),
            (Graph, 1) | (Function, 7) => Some(Node),
            (Node, 5) | (Function, 11) => Some(Attribute),
            (Graph, 15) | (Attribute, 22 | 23) => Some(SparseTensor),
            (Graph, 5) | (Attribute, 5 | 10) | (SparseTensor, 1 | 2) => Some(Tensor),
            (Tensor, 13) => Some(ExternalDataEntry),
            _ => None,
        }
    }
}

/// The paths of a model's external data, relative to its folder. A damaged model gives none, and is left for the loader
/// to report.
pub fn external_data(model: &Path) -> io::Result<BTreeSet<String>> {
    let file = File::open(model)?;
    let end = file.metadata()?.len();
    let mut reader = Reader { file: BufReader::new(file), position: 0, locations: BTreeSet::new() };
    match reader.message(Message::Model, end, 0) {
        Err(error) if matches!(error.kind(), ErrorKind::InvalidData | ErrorKind::UnexpectedEof) => Ok(BTreeSet::new()),
        outcome => outcome.map(|_| reader.locations),
    }
}

struct Reader {
    file: BufReader<File>,
    position: u64,
    locations: BTreeSet<String>,
}

impl Reader {
    /// Parses a message up to `end`. Returns the path if it is the `location` entry of a tensor's external data.
    fn message(&mut self, kind: Message, end: u64, depth: usize) -> io::Result<Option<String>> {
        let (mut key, mut value, mut is_external) = (String::new(), None, false);
        while self.position < end {
            let tag = self.varint()?;
            let (number, length) = match (tag >> 3, tag & 7) {
                (number, 0) => {
                    let integer = self.varint()?;
                    is_external |= matches!((kind, number, integer), (Message::Tensor, 14, 1));
                    continue;
                }
                (_, 1) => (0, 8),
                (_, 5) => (0, 4),
                (number, 2) => (number, self.varint()?),
                _ => return Err(ErrorKind::InvalidData.into()),
            };
            if length > end.saturating_sub(self.position) || depth > MAX_DEPTH {
                return Err(ErrorKind::InvalidData.into());
            }
            match (kind, number, kind.field(number)) {
                (_, _, Some(inner)) => value = value.or(self.message(inner, self.position + length, depth + 1)?),
                (Message::ExternalDataEntry, 1, _) if length <= MAX_PATH_BYTES => key = self.text(length)?,
                (Message::ExternalDataEntry, 2, _) if length <= MAX_PATH_BYTES => value = Some(self.text(length)?),
                _ => {
                    self.file.seek_relative(length as i64)?;
                    self.position += length;
                }
            }
        }
        if is_external {
            self.locations.extend(value.as_deref().map(plain));
        }
        Ok(value.filter(|_| key == "location"))
    }

    fn varint(&mut self) -> io::Result<u64> {
        let (mut value, mut byte) = (0, [0]);
        for shift in (0..64).step_by(7) {
            self.file.read_exact(&mut byte)?;
            self.position += 1;
            value |= u64::from(byte[0] & 0x7f) << shift;
            if byte[0] < 0x80 {
                return Ok(value);
            }
        }
        Err(ErrorKind::InvalidData.into())
    }

    fn text(&mut self, length: u64) -> io::Result<String> {
        self.position += length;
        io::read_to_string(self.file.by_ref().take(length))
    }
}

/// A path without `./` or doubled slashes. An absolute path stays absolute, so that it is refused later.
fn plain(path: &str) -> String {
    let parts: Vec<_> = path.split('/').filter(|part| !["", "."].contains(part)).collect();
    if path.starts_with('/') { path.to_owned() } else { parts.join("/") }
}
