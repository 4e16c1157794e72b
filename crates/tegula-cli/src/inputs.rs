//! Reads a model's inputs from the files named on the command line.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use tegula::onnx::{Model, Value, ValueType};

use crate::npy;
use crate::reader::Reader;

/// Values with the names of the inputs that they are for.
pub type Feed<'a> = Vec<(&'a str, Value)>;

#[derive(Args)]
pub struct Inputs {
    /// An input, from a .npy or .pb file, or - for standard input; repeat it for each
    #[arg(short, long = "input", value_name = "NAME=FILE", value_parser = parse_input)]
    inputs: Vec<(String, PathBuf)>,

    /// A folder with input_0.pb, input_1.pb and so on, as in ONNX's test data
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
}

fn parse_input(text: &str) -> Result<(String, PathBuf)> {
    let (name, file) = text.split_once('=').context("write it as NAME=FILE; `tegula inspect` lists the names")?;
    Ok((name.to_owned(), file.into()))
}

impl Inputs {
    /// Reads the files. The model checks the names, types and shapes when it runs.
    pub fn read<'a>(&'a self, model: &'a Model) -> Result<Feed<'a>> {
        let mut feed = Feed::new();
        for (name, file) in &self.inputs {
            let declared = model.inputs().iter().find(|input| input.name == *name);
            feed.push((name, read(file, declared.map_or(&ValueType::Unknown, |input| &input.value_type))?));
        }
        let Some(folder) = &self.data else { return Ok(feed) };
        ensure!(folder.is_dir(), "there is no folder {}", folder.display());
        for (index, input) in model.inputs().iter().enumerate() {
            let file = folder.join(format!("input_{index}.pb"));
            let is_left_out = matches!(input.value_type, ValueType::Optional(_)) && !file.exists();
            if !is_left_out && self.inputs.iter().all(|(name, _)| *name != input.name) {
                feed.push((&input.name, read(&file, &input.value_type)?));
            }
        }
        Ok(feed)
    }
}

fn read(path: &Path, declared: &ValueType) -> Result<Value> {
    let mut file = Reader::open(path)?;
    let mut decode = || match path.extension().map(|it| it.to_string_lossy().to_lowercase()).as_deref() {
        _ if file.peek()?.starts_with(npy::MAGIC) => npy::read(&mut file),
        Some("npz") => bail!("it is an archive of arrays: save each in a .npy file of its own, with numpy.save"),
        Some("npy") => bail!("it does not begin as a .npy file does: save it with numpy.save"),
        // A pipe has no extension, and it is not `.npy`, so assume protobuf.
        extension if extension == Some("pb") || file.size.is_none() => {
            Ok(Value::from_protobuf(file.read_whole()?, declared)?)
        }
        _ => bail!("an input must be a .npy or a .pb file"),
    };
    decode().with_context(|| file.failure())
}
