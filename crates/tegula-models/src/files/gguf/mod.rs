//! A GGUF model, presented as the Hugging Face folder that it was converted from.
//!
//! `choice` finds its files, and `header` parses each. Then `architecture` makes a `config.json` of the metadata,
//! `tensors` gives the weights their first names and order back, and `vocabulary` makes the tokenizer.

mod architecture;
pub mod choice;
mod header;
mod metadata;
mod rope;
mod sampling;
mod tensors;
mod vocabulary;
mod words;

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use tegula_core::{Result, ensure};
use tegula_runtime::{WatchedFile, make_room};

use self::architecture::Architecture;
use self::header::Header;
use self::metadata::Metadata;
use self::tensors::Tensors;
pub use self::vocabulary::Vocabulary;
use super::Config;
use super::stored::{Encoding, Stored};

/// A header takes up to this many times its size while it is parsed: a text of one byte is nine in the file.
const HEADER_GROWTH: usize = 8;

pub struct Gguf {
    /// What `config.json` would hold, with the settings for generating.
    pub config: Config,
    /// By their names in `transformers`.
    pub weights: Rc<BTreeMap<String, Stored>>,
    metadata: Metadata,
}

impl Gguf {
    /// Opens all the parts of a model, in order. Little is read but their headers.
    pub fn open(parts: &[PathBuf], name: String) -> Result<Gguf> {
        let (metadata, mut tensors) = read_parts(parts, name)?;
        let architecture = Architecture::read(&metadata, &mut tensors)?;
        let weights = Rc::new(tensors.renamed(&architecture)?);
        let mut config = architecture.config;
        config["eos_token_id"] = Vocabulary::read(&metadata)?.end_tokens().into();
        sampling::read(&metadata, &mut config)?;
        Ok(Gguf { config: Config::new(metadata.values.name().to_owned(), config), weights, metadata })
    }

    pub fn vocabulary(&self) -> Result<Vocabulary<'_>> {
        Vocabulary::read(&self.metadata)
    }
}

/// Whether a file is GGUF, by its name or else by its first bytes, since some caches name files by their hashes.
pub fn is_gguf(path: &Path) -> bool {
    let start = || WatchedFile::open(path)?.read(0..header::MAGIC.len());
    choice::has_extension(&path.to_string_lossy()) || start().is_ok_and(|start| start == header::MAGIC)
}

/// The metadata, which the first part holds, and the tensors of all parts.
fn read_parts(parts: &[PathBuf], name: String) -> Result<(Metadata, Tensors)> {
    let (mut first, mut tensors) = (None, BTreeMap::new());
    for (index, path) in parts.iter().enumerate() {
        let (file, place) = (WatchedFile::open(path)?, path.display());
        let read = |range: Range<usize>| make_room(range.end * HEADER_GROWTH).and_then(|()| file.read(range));
        let header = Header::read(file.size(), &read).map_err(|error| error.context(&place))?;
        let metadata = Metadata::new(name.clone(), header.values, header.lists);
        let number = metadata.values.or("split.no", 0_u16)? as usize + 1;
        let count = metadata.values.or("split.count", 1_usize)?.max(1);
        ensure!(
            (number, count) == (index + 1, parts.len()),
            InvalidData,
            "{place} is part {number} of {count}, so its name must end in -{number:05}-of-{count:05}.gguf"
        );
        for (tensor, info) in header.tensors {
            ensure!(!tensors.contains_key(&tensor), InvalidData, "{place}: another part has the tensor {tensor} too");
            tensors.insert(tensor, Stored::new(file.clone(), info.range, Encoding::named(info.type_name), info.shape));
        }
        first.get_or_insert(metadata);
    }
    let metadata = first.expect("a model has at least one part");
    let (promised, found) = (metadata.values.or("split.tensors.count", tensors.len())?, tensors.len());
    ensure!(promised == found, InvalidData, "{name}: split.tensors.count is {promised}, but its parts have {found}");
    Ok((metadata, Tensors::new(name, tensors)))
}
