//! `tegula embed`. Inputs are read, embedded and written in chunks, so memory does not grow with their number.

mod items;
mod output;
mod similarity;

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};
use tegula::models::{EmbedOptions, Embedder, Input, Pooling};

use self::items::{Item, Items};
use self::output::Output;
use crate::hub::progress_bar;
use crate::task::Task;
use crate::texts::{self, Origin, Texts};
use crate::{files, images, print};

const DEFAULT_MODEL: &str = "Xenova/all-MiniLM-L6-v2";
/// The default model as safetensors, since an ONNX export cannot be quantized.
const DEFAULT_TO_QUANTIZE: &str = "sentence-transformers/all-MiniLM-L6-v2";
const DEFAULT_FOR_IMAGES: &str = "facebook/dinov2-small";
const DEFAULT_FOR_BOTH: &str = "laion/CLIP-ViT-B-32-laion2B-s34B-b79K";

#[derive(Args)]
#[command(after_help = format!(
    "The default model is {DEFAULT_MODEL} for texts (with --quantize, {DEFAULT_TO_QUANTIZE}),\n\
     {DEFAULT_FOR_IMAGES} for images, and {DEFAULT_FOR_BOTH} for both at once.\n\n\
     For a model that takes both, an input is an image if it ends as an image's name does (.jpg, .png, ...)\n\
     or names an image file. Any other input is a text."
))]
pub struct Embed {
    /// Texts, or image files (JPEG, PNG, WebP) [default: -, which is each line of standard input]
    #[arg(value_name = "INPUT")]
    inputs: Vec<OsString>,

    /// Embed each line of this file, blank ones included; - is standard input
    #[arg(short, long, value_name = "FILE", conflicts_with = "inputs")]
    input: Option<PathBuf>,

    /// Write the embeddings to this .npy file, one row for each input
    #[arg(short, long, value_name = "FILE", value_parser = files::output_path())]
    output: Option<PathBuf>,

    /// Take every input as a text, or as the path of an image
    #[arg(long = "as", value_name = "KIND")]
    kind: Option<Kind>,

    /// Put this before each text, such as "query: " for e5 [default: the model's default prompt]
    #[arg(long, value_name = "TEXT")]
    prompt: Option<String>,

    /// Put the model's own prompt of this name before each text
    #[arg(long, value_name = "NAME", conflicts_with = "prompt")]
    prompt_name: Option<String>,

    /// Scale each embedding to a length of 1 [default: if the model does]
    #[arg(long)]
    normalize: bool,

    /// Leave out the model's own normalising
    #[arg(long, conflicts_with = "normalize")]
    no_normalize: bool,

    /// Truncate each text to this many tokens [default: the model's]
    #[arg(long, value_name = "N")]
    max_length: Option<usize>,

    /// How token embeddings are pooled into one vector [default: the model's]
    #[arg(long)]
    pooling: Option<PoolingName>,

    #[command(flatten)]
    task: Task,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Kind {
    Texts,
    Images,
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
        let mut origins = texts::origins(&self.inputs, self.input.as_deref())?;
        let looks_like_images = self.kind.is_none() && origins.iter_mut().any(images::suggests_images);
        let embedder = self.load(self.default_model(&origins))?;
        let kind = match (embedder.takes_texts(), embedder.takes_images()) {
            (true, true) => self.kind,
            (true, false) => Some(Kind::Texts),
            (false, _) => Some(Kind::Images),
        };
        let other = if kind == Some(Kind::Texts) { "texts, not images" } else { "images, not texts" };
        ensure!(self.kind.is_none_or(|asked| Some(asked) == kind), "--as: the model embeds {other}");
        if looks_like_images && kind == Some(Kind::Texts) {
            print::notice(
                "warning",
                format_args!("names of images are embedded as texts; --as images or --as texts says which is meant"),
            );
        }
        match kind {
            Some(Kind::Texts) => self.texts(&embedder, Texts::new(origins), &mut output)?,
            _ => self.items(&embedder, Items::new(origins, kind.is_none()), &mut output)?,
        }
        output.finish()
    }

    fn texts(&self, embedder: &Embedder, mut texts: Texts, output: &mut Output) -> Result<()> {
        // Embed even an empty list, since that gives the embedding size.
        let mut part = texts.next_part()?;
        loop {
            output.expect(texts.count())?;
            let embeddings =
                embedder.embed_with(&Vec::from_iter(part.iter().map(|it| Input::Text(it))), &self.options())?;
            embeddings.truncated.iter().for_each(|&index| texts.note_cut(index));
            texts.print(|| output.push(&part, &embeddings.vectors))?;
            part.clear();
            part = texts.next_part()?;
            if part.is_empty() {
                break;
            }
        }
        texts.finish(&format!("{} tokens; see --max-length", embedder.max_length()));
        Ok(())
    }

    fn items(&self, embedder: &Embedder, mut items: Items, output: &mut Output) -> Result<()> {
        let (progress, mut count, mut cut) = (progress_bar(None, "{msg} inputs in {elapsed}"), 0, 0);
        loop {
            let part = items.next_part()?;
            output.expect(count + part.len())?;
            let images = part.iter().enumerate().filter_map(|(index, item)| match item {
                Item::Image(image) => Some((index, image)),
                Item::Text(_) => None,
            });
            let embeddings = embedder.embed_with(&Vec::from_iter(part.iter().map(Item::input)), &self.options());
            let embeddings = embeddings.map_err(|error| images::blame(images, error))?;
            progress.suspend(|| output.push(&Vec::from_iter(part.iter().map(Item::name)), &embeddings.vectors))?;
            if part.is_empty() {
                break;
            }
            (count, cut) = (count + part.len(), cut + embeddings.truncated.len());
            progress.set_message(count.to_string());
        }
        progress.finish_and_clear();
        if cut > 0 {
            print::notice("warning", format_args!("{cut} of the texts were cut to {} tokens", embedder.max_length()));
        }
        Ok(())
    }

    fn options(&self) -> EmbedOptions {
        let options = self.prompt.iter().fold(EmbedOptions::default(), EmbedOptions::prompt);
        let options = self.prompt_name.iter().fold(options, EmbedOptions::prompt_name);
        if self.normalize || self.no_normalize { options.normalize(self.normalize) } else { options }
    }

    /// The lines of a file are texts, even if they name images: people embed the names of files too.
    fn default_model(&self, origins: &[Origin]) -> &'static str {
        let is_image = |origin: &Origin| match (self.kind, origin) {
            (Some(kind), _) => kind == Kind::Images,
            (None, Origin::Argument(input)) => items::is_image_file(input.as_ref()),
            (None, _) => false,
        };
        match origins.iter().map(is_image).filter(|&is_image| is_image).count() {
            0 if self.task.quantizes() => DEFAULT_TO_QUANTIZE,
            0 => DEFAULT_MODEL,
            images if images == origins.len() => DEFAULT_FOR_IMAGES,
            _ => DEFAULT_FOR_BOTH,
        }
    }

    fn load(&self, default: &str) -> Result<Embedder> {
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
