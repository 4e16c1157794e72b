//! Where embeddings go: a `.npy` file, JSON, or a table for a person.

use std::io::{self, Write};
use std::path::Path;

use anyhow::{Result, ensure};
use tegula::{DType, Tensor, ops};

use super::similarity;
use crate::files::{self, Draft};
use crate::{npy, print};

#[derive(Default)]
pub struct Output {
    rows: usize,
    width: usize,
    npy: Option<Draft>,
    json: bool,
    table: Option<(Vec<String>, Vec<Tensor>)>,
}

impl Output {
    pub fn new(path: Option<&Path>, json: bool) -> Result<Output> {
        let start = |path: &Path| {
            let is_other_format = path.extension().is_some_and(|extension| !extension.eq_ignore_ascii_case("npy"));
            ensure!(!is_other_format, "-o writes a .npy file, not {}; for JSON, use --json", path.display());
            let mut file = Draft::new(path)?;
            // The header counts the rows, so it is written again once all have come.
            file.write(&npy::header::write(DType::F32, &[0, 0])?)?;
            Ok(file)
        };
        let table = (path.is_none() && !json).then(Default::default);
        Ok(Output { npy: path.map(start).transpose()?, json, table, ..Default::default() })
    }

    /// Fails if there can be no room for so many rows.
    pub fn expect(&self, rows: usize) -> Result<()> {
        let fits = self.table.is_none() || rows <= similarity::MAX_TEXTS;
        ensure!(fits, "over {} inputs are too many for a table: use -o FILE.npy or --json", similarity::MAX_TEXTS);
        Ok(())
    }

    pub fn push(&mut self, names: &[impl AsRef<str>], vectors: &Tensor) -> Result<()> {
        self.width = vectors.sizes()?[1];
        if let Some(file) = &mut self.npy {
            npy::write_elements(file, vectors)?;
        }
        if self.json {
            match self.print_json(&vectors.to_vec()?) {
                // Still write the file if standard output has been closed.
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe && self.npy.is_some() => self.json = false,
                written => written?,
            }
        }
        if let Some((all_texts, all_vectors)) = &mut self.table {
            all_texts.extend(names.iter().map(|name| crate::task::excerpt(name.as_ref())));
            all_vectors.push(vectors.clone());
        }
        self.rows += names.len();
        Ok(())
    }

    fn print_json(&self, vectors: &[f32]) -> io::Result<()> {
        let mut stdout = io::BufWriter::new(io::stdout());
        for (row, values) in (self.rows..).zip(vectors.chunks(self.width.max(1))) {
            stdout.write_all(if row == 0 { b"{\"embeddings\":[" } else { b"," })?;
            serde_json::to_writer(&mut stdout, values)?;
        }
        stdout.flush()
    }

    pub fn finish(self) -> Result<()> {
        if let Some(mut file) = self.npy {
            file.rewind()?;
            file.write(&npy::header::write(DType::F32, &[self.rows, self.width])?)?;
            files::commit(vec![file.stage()?])?;
        }
        if self.json {
            print::line(if self.rows == 0 { "{\"embeddings\":[]}" } else { "]}" })?;
        }
        self.table.map_or(Ok(()), |(texts, vectors)| similarity::print(&texts, &ops::cat(&vectors, 0)?))
    }
}
