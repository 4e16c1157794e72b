//! `tegula classify`.

mod report;

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use tegula::models::{Classification, Classifier, Input};

use self::report::Report;
use crate::lines::Lines;
use crate::reader::Reader;
use crate::task::{self, Task};
use crate::texts::{self, Origin, Texts};

const DEFAULT_FOR_IMAGES: &str = "microsoft/resnet-50";
const DEFAULT_FOR_TEXTS: &str = "distilbert/distilbert-base-uncased-finetuned-sst-2-english";
const DEFAULT_FOR_PAIRS: &str = "cross-encoder/ms-marco-MiniLM-L6-v2";
/// Includes unsupported formats, so that such a file gets an error instead of being classified as text.
const IMAGE_EXTENSIONS: [&str; 10] = ["jpg", "jpeg", "png", "webp", "avif", "bmp", "gif", "heic", "tif", "tiff"];

#[derive(Args)]
#[command(after_help = format!(
    "The default model is {DEFAULT_FOR_IMAGES} for images,\n{DEFAULT_FOR_TEXTS} for texts,\n\
     and {DEFAULT_FOR_PAIRS} with --query."
))]
pub struct Classify {
    /// Image files (JPEG, PNG, WebP) for an image model, or texts for a text model [default: -, standard input]
    #[arg(value_name = "INPUT")]
    inputs: Vec<OsString>,

    /// Take each line of this file as a text, or as the path of an image; - is standard input
    #[arg(short, long, value_name = "FILE", conflicts_with = "inputs")]
    input: Option<PathBuf>,

    /// Score each text against this query, as a reranker does
    #[arg(long, value_name = "TEXT")]
    query: Option<String>,

    /// How many of the best labels to show for each input
    #[arg(long, value_name = "N", default_value = "5")]
    top: NonZeroUsize,

    #[command(flatten)]
    task: Task,
}

impl Classify {
    pub fn execute(self, json: bool) -> Result<()> {
        let mut origins = texts::origins(&self.inputs, self.input.as_deref())?;
        let default = match self.query {
            Some(_) => DEFAULT_FOR_PAIRS,
            None if origins.iter_mut().any(suggests_images) => DEFAULT_FOR_IMAGES,
            None => DEFAULT_FOR_TEXTS,
        };
        let classifier = self.task.load(default, Classifier::load)?;
        let mut report = Report::new(json, self.top.get());
        if classifier.takes_images() {
            ensure!(self.query.is_none(), "--query is for texts, and the model classifies images");
            origins.into_iter().try_for_each(|origin| images(&classifier, origin, &mut report))?;
        } else {
            self.texts(&classifier, origins, &mut report)?;
        }
        Ok(report.finish()?)
    }

    fn texts(&self, classifier: &Classifier, mut origins: Vec<Origin>, report: &mut Report) -> Result<()> {
        for origin in &mut origins {
            let (is_image, name) = match origin {
                Origin::Argument(text) => {
                    (is_image_name(&*text) && Path::new(text).is_file(), text.display().to_string())
                }
                Origin::File(file) => (is_image(file), file.name.clone()),
            };
            ensure!(!is_image, "{name} is an image, and the model classifies texts");
        }
        let (query, mut texts) = (self.query.as_deref().map(texts::one).transpose()?, Texts::new(origins));
        while let part @ [_, ..] = &texts.next_part()?[..] {
            let inputs = part.iter().map(|text| query.as_ref().map_or(Input::Text(text), |it| Input::Pair(it, text)));
            let answers = classifier.classify(&Vec::from_iter(inputs))?;
            (0..answers.len()).filter(|&index| answers[index].truncated).for_each(|index| texts.note_cut(index));
            texts
                .print(|| part.iter().zip(&answers).try_for_each(|(text, it)| report.push(task::excerpt(text), it)))?;
        }
        texts.finish("the length that the model takes");
        Ok(())
    }
}

/// Classifies images. An input file is either an image or a list of image paths.
fn images(classifier: &Classifier, origin: Origin, report: &mut Report) -> Result<()> {
    let (mut file, is_named_as_image) = match origin {
        Origin::Argument(path) => (open_image(path.as_ref())?, true),
        Origin::File(file) => (file, false),
    };
    if is_named_as_image || is_image(&mut file) {
        let answer = classify_image(classifier, &mut file)?;
        return Ok(report.push(file.name, &answer)?);
    }
    let mut lines = Lines::new(file);
    while let Some(path) = lines.next_row().context("it is neither a JPEG, PNG or WebP image nor a list of paths")? {
        let answer = open_image(path.as_ref()).and_then(|mut file| classify_image(classifier, &mut file));
        report.push(path, &answer.with_context(|| lines.place())?)?;
    }
    Ok(())
}

fn open_image(path: &Path) -> Result<Reader> {
    Reader::file(path).with_context(|| format!("cannot read the image {}", path.display()))
}

fn classify_image(classifier: &Classifier, file: &mut Reader) -> Result<Classification> {
    let contents = file.read_whole().with_context(|| file.failure())?;
    Ok(classifier.classify(&[Input::Image(&contents)]).with_context(|| file.name.clone())?.remove(0))
}

fn suggests_images(origin: &mut Origin) -> bool {
    match origin {
        Origin::Argument(input) if is_image_name(&*input) => true,
        // Only a regular file, since peeking into a pipe would consume its first bytes.
        Origin::Argument(input) => {
            Path::new(input).is_file() && Reader::file(input.as_ref()).is_ok_and(|mut file| is_image(&mut file))
        }
        Origin::File(file) => {
            let start = encoding_rs::UTF_8.decode(file.peek().unwrap_or_default()).0;
            let first_line = start.lines().next().unwrap_or_default();
            (is_image_name(first_line) && Path::new(first_line).is_file()) || is_image(file)
        }
    }
}

fn is_image_name(input: impl AsRef<Path>) -> bool {
    let extension = input.as_ref().extension().unwrap_or_default();
    IMAGE_EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known))
}

/// Checks the magic bytes. A read error is ignored here, since it recurs when the file is read.
fn is_image(file: &mut Reader) -> bool {
    let start = file.peek().unwrap_or_default();
    start.starts_with(b"\xff\xd8\xff") || start.starts_with(b"\x89PNG") || start.get(8..15) == Some(b"WEBPVP8")
}
