//! `tegula embed`. Texts are read, embedded and written in chunks, so memory does not grow with their number.

mod output;
mod similarity;

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, ValueEnum};
use tegula::models::{Embedder, Pooling};

use self::output::Output;
use crate::files;
use crate::task::Task;
use crate::texts::{self, Texts};

const DEFAULT_MODEL: &str = "Xenova/all-MiniLM-L6-v2";
/// The default model as safetensors, since an ONNX export cannot be quantized.
const DEFAULT_TO_QUANTIZE: &str = "sentence-transformers/all-MiniLM-L6-v2";

#[derive(Args)]
#[command(after_help = format!("The default model is {DEFAULT_MODEL}, or with --quantize {DEFAULT_TO_QUANTIZE}."))]
pub struct Embed {
    /// The texts [default: -, which is each line of standard input]
    #[arg(value_name = "TEXT")]
    texts: Vec<OsString>,

    /// Embed each line of this file, blank ones included; - is standard input
    #[arg(short, long, value_name = "FILE", conflicts_with = "texts")]
    input: Option<PathBuf>,

    /// Write the embeddings to this .npy file, one row for each text
    #[arg(short, long, value_name = "FILE", value_parser = files::output_path())]
    output: Option<PathBuf>,

    /// Truncate each text to this many tokens [default: the model's]
    #[arg(long, value_name = "N")]
    max_length: Option<usize>,

    /// How token embeddings are pooled into one vector [default: the model's]
    #[arg(long)]
    pooling: Option<PoolingName>,

    #[command(flatten)]
    task: Task,
}

#[derive(Clone, Copy, ValueEnum)]
enum PoolingName {
    Mean,
    Cls,
    Max,
    Last,
}

impl Embed {
    pub fn execute(self, json: bool) -> Result<()> {
        let mut output = Output::new(self.output.as_deref(), json)?;
        let origins = texts::origins(&self.texts, self.input.as_deref())?;
        let (embedder, mut texts) = (self.load()?, Texts::new(origins));
        // Embed even an empty list, since that gives the embedding size.
        let mut part = texts.next_part()?;
        loop {
            output.expect(texts.count())?;
            let embeddings = embedder.embed(&part)?;
            embeddings.truncated.iter().for_each(|&index| texts.note_cut(index));
            texts.print(|| output.push(&part, &embeddings.vectors))?;
            part.clear();
            part = texts.next_part()?;
            if part.is_empty() {
                break;
            }
        }
        texts.finish(&format!("{} tokens; see --max-length", embedder.max_length()));
        output.finish()
    }

    fn load(&self) -> Result<Embedder> {
        let default = if self.task.quantizes() { DEFAULT_TO_QUANTIZE } else { DEFAULT_MODEL };
        let mut embedder = self.task.load(default, Embedder::load)?;
        if let Some(tokens) = self.max_length {
            embedder.set_max_length(tokens).map_err(|error| error.context("--max-length"))?;
        }
        if let Some(pooling) = self.pooling {
            embedder.set_pooling(match pooling {
                PoolingName::Mean => Pooling::Mean,
                PoolingName::Cls => Pooling::Cls,
                PoolingName::Max => Pooling::Max,
                PoolingName::Last => Pooling::Last,
            });
        }
        Ok(embedder)
    }
}
