//! Where embeddings go: a `.npy` file, JSON, or a table for a person.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tegula::{DType, Tensor, ops};

use super::similarity;
use crate::files::Staged;
use crate::{npy, print};

#[derive(Default)]
pub struct Output {
    rows: usize,
    width: usize,
    /// The header of a `.npy` file counts its rows, so they wait in a nameless file until all have come.
    npy: Option<(PathBuf, File)>,
    json: bool,
    table: Option<(Vec<String>, Vec<Tensor>)>,
}

impl Output {
    pub fn new(path: Option<&Path>, json: bool) -> Result<Output> {
        let spool = |path: &Path| {
            ensure!(!path.is_dir(), "cannot write {}: it is a folder", path.display());
            let is_other_format = path.extension().is_some_and(|extension| !extension.eq_ignore_ascii_case("npy"));
            ensure!(!is_other_format, "-o writes a .npy file, not {}; for JSON, use --json", path.display());
            // Beside the destination, since the temporary folder may be memory.
            let file = match std::path::absolute(path)?.parent() {
                Some(folder) if path.is_file() || !path.exists() => tempfile::tempfile_in(folder),
                _ => tempfile::tempfile(),
            };
            Ok((path.to_owned(), file.with_context(|| format!("cannot write {}", path.display()))?))
        };
        let table = (path.is_none() && !json).then(Default::default);
        Ok(Output { npy: path.map(spool).transpose()?, json, table, ..Default::default() })
    }

    /// Fails if there can be no room for so many rows.
    pub fn expect(&self, rows: usize) -> Result<()> {
        let fits = self.table.is_none() || rows <= similarity::MAX_TEXTS;
        ensure!(fits, "over {} texts are too many for a table: use -o FILE.npy or --json", similarity::MAX_TEXTS);
        Ok(())
    }

    pub fn push(&mut self, texts: &[String], vectors: &Tensor) -> Result<()> {
        self.width = vectors.sizes()?[1];
        if let Some((path, spool)) = &mut self.npy {
            spool.write_all(&vectors.to_bytes()?).with_context(|| format!("cannot write {}", path.display()))?;
        }
        if self.json {
            let mut text = vec![];
            for (row, values) in (self.rows..).zip(vectors.to_vec::<f32>()?.chunks(self.width.max(1))) {
                text.extend(if row == 0 { "{\"embeddings\": [\n" } else { ",\n" }.bytes());
                serde_json::to_writer(&mut text, values)?;
            }
            match io::stdout().write_all(&text) {
                // The file is still wanted when the JSON's reader has left.
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe && self.npy.is_some() => self.json = false,
                written => written?,
            }
        }
        if let Some((all_texts, all_vectors)) = &mut self.table {
            all_texts.extend(texts.iter().map(|text| crate::task::excerpt(text)));
            all_vectors.push(vectors.clone());
        }
        self.rows += texts.len();
        Ok(())
    }

    pub fn finish(self) -> Result<()> {
        if let Some((path, mut spool)) = self.npy {
            spool.rewind()?;
            let header = npy::header(DType::F32, &[self.rows, self.width])?;
            Staged::from_reader(&path, header.as_slice().chain(spool))?.commit()?;
        }
        if self.json {
            print::line(if self.rows == 0 { "{\"embeddings\": []}" } else { "\n]}" })?;
        }
        self.table.map_or(Ok(()), |(texts, vectors)| similarity::print(&texts, &ops::cat(&vectors, 0)?))
    }
}
