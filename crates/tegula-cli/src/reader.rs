//! A file that the user named, or standard input for `-`.

use std::fs::File;
use std::io::{self, Chain, Cursor, Read};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Context, Result, ensure};

pub const STANDARD_INPUT: &str = "-";
const PEEKED_BYTES: u64 = 4096;
/// The bytes that are read between two checks of the memory limit.
const PIECE_BYTES: usize = 1 << 20;

pub struct Reader {
    pub name: String,
    /// Known for a regular file.
    pub size: Option<u64>,
    bytes: Chain<Cursor<Vec<u8>>, Box<dyn Read>>,
}

impl Reader {
    pub fn open(path: &Path) -> Result<Reader> {
        static STANDARD_INPUT_IS_TAKEN: AtomicBool = AtomicBool::new(false);
        if path.as_os_str() != STANDARD_INPUT {
            return Reader::file(path).with_context(|| format!("cannot read {}", path.display()));
        }
        ensure!(!STANDARD_INPUT_IS_TAKEN.swap(true, Relaxed), "- is standard input, which can be read only once");
        Ok(Reader::new("standard input".into(), None, Box::new(io::stdin())))
    }

    pub fn file(path: &Path) -> io::Result<Reader> {
        let file = File::open(path)?;
        let size = file.metadata().ok().filter(|metadata| metadata.is_file()).map(|metadata| metadata.len());
        Ok(Reader::new(path.display().to_string(), size, Box::new(file)))
    }

    fn new(name: String, size: Option<u64>, bytes: Box<dyn Read>) -> Reader {
        Reader { name, size, bytes: Cursor::default().chain(bytes) }
    }

    /// The first bytes of the file, without consuming them.
    pub fn peek(&mut self) -> io::Result<&[u8]> {
        let (peeked, rest) = self.bytes.get_mut();
        if peeked.get_ref().is_empty() {
            rest.take(PEEKED_BYTES).read_to_end(peeked.get_mut())?;
        }
        Ok(peeked.get_ref())
    }

    /// The whole file, if it fits under the memory limit.
    pub fn read_whole(&mut self) -> Result<Vec<u8>> {
        self.read_at_most(usize::MAX)
    }

    /// The same, but it stops at `limit` bytes.
    pub fn read_at_most(&mut self, limit: usize) -> Result<Vec<u8>> {
        let (mut bytes, mut more) = (vec![], usize::try_from(self.size.unwrap_or(0))?.min(limit));
        loop {
            tegula::make_room(bytes.len().saturating_add(more))?;
            bytes.try_reserve(more)?;
            if self.take(more.max(PIECE_BYTES).min(limit - bytes.len()) as u64).read_to_end(&mut bytes)? == 0 {
                return Ok(bytes);
            }
            more = 0;
        }
    }

    /// The context for a read error.
    pub fn failure(&self) -> String {
        format!("cannot read {}", self.name)
    }
}

impl Read for Reader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.bytes.read(buffer)
    }
}
