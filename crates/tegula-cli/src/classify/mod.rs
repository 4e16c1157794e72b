//! `tegula classify`.

mod report;

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::Args;
use tegula::models::{Classification, Classifier, Input, ZeroShot};

use self::report::Report;
use crate::images::{Images, is_image, is_image_name, suggests_images};
use crate::task::{self, Task};
use crate::texts::{self, Origin, Texts};

const DEFAULT_FOR_IMAGES: &str = "microsoft/resnet-50";
const DEFAULT_FOR_TEXTS: &str = "distilbert/distilbert-base-uncased-finetuned-sst-2-english";
pub const DEFAULT_FOR_PAIRS: &str = "cross-encoder/ms-marco-MiniLM-L6-v2";
const DEFAULT_FOR_LABELLED_IMAGES: &str = "laion/CLIP-ViT-B-32-laion2B-s34B-b79K";
const DEFAULT_FOR_LABELLED_TEXTS: &str = "facebook/bart-large-mnli";
const DEFAULT_TOP: usize = 5;

#[derive(Args)]
#[command(after_help = format!(
    "The default model is {DEFAULT_FOR_IMAGES} for images,\n{DEFAULT_FOR_TEXTS} for texts,\n\
     and {DEFAULT_FOR_PAIRS} with --query.\nWith --labels it is {DEFAULT_FOR_LABELLED_IMAGES} for images,\n\
     and {DEFAULT_FOR_LABELLED_TEXTS} for texts."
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

    /// Choose among these labels, which the model need not have been trained on
    #[arg(long, value_name = "A,B", value_delimiter = ',', conflicts_with = "query")]
    labels: Option<Vec<String>>,

    /// The sentence that the model judges, with {} for the label [default: "This example is {}." for texts, and
    /// "This is a photo of {}." for images]
    #[arg(long, value_name = "TEXT", requires = "labels")]
    template: Option<String>,

    /// Score each label by itself, since several may hold
    #[arg(long, requires = "labels")]
    multi_label: bool,

    /// How many of the best labels to show for each input [default: 5, or all of --labels]
    #[arg(long, value_name = "N")]
    top: Option<NonZeroUsize>,

    #[command(flatten)]
    task: Task,
}

impl Classify {
    pub fn execute(self, json: bool) -> Result<()> {
        let mut origins = texts::origins(&self.inputs, self.input.as_deref())?;
        let default = match (origins.iter_mut().any(suggests_images), self.labels.is_some()) {
            _ if self.query.is_some() => DEFAULT_FOR_PAIRS,
            (true, true) => DEFAULT_FOR_LABELLED_IMAGES,
            (true, false) => DEFAULT_FOR_IMAGES,
            (false, true) => DEFAULT_FOR_LABELLED_TEXTS,
            (false, false) => DEFAULT_FOR_TEXTS,
        };
        let classifier = self.task.load(default, Classifier::load)?;
        ensure!(
            self.labels.is_some() || !classifier.needs_labels(),
            "the model has no labels of its own: give --labels"
        );
        let top = self.top.map_or(self.labels.as_ref().map_or(DEFAULT_TOP, Vec::len), NonZeroUsize::get);
        let mut report = Report::new(json, top, self.query.is_some());
        if classifier.takes_images() {
            ensure!(self.query.is_none(), "--query is for texts, and the model classifies images");
            for image in Images::new(origins) {
                let image = image?;
                let answers =
                    self.classify(&classifier, &[Input::Image(&image.contents)]).map_err(|it| image.blame(it))?;
                report.push(image.name, &answers[0])?;
            }
        } else {
            self.texts(&classifier, origins, &mut report)?;
        }
        Ok(report.finish()?)
    }

    fn classify(&self, classifier: &Classifier, inputs: &[Input]) -> tegula::Result<Vec<Classification>> {
        let Some(labels) = &self.labels else { return classifier.classify(inputs) };
        let choice = ZeroShot::new(labels.iter().map(|label| label.trim()).filter(|label| !label.is_empty()));
        classifier.classify_among(
            inputs,
            &self.template.iter().fold(choice.multi_label(self.multi_label), ZeroShot::template),
        )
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
            let answers = self.classify(classifier, &Vec::from_iter(inputs))?;
            (0..answers.len()).filter(|&index| answers[index].truncated).for_each(|index| texts.note_cut(index));
            texts
                .print(|| part.iter().zip(&answers).try_for_each(|(text, it)| report.push(task::excerpt(text), it)))?;
        }
        texts.finish("the length that the model takes");
        Ok(())
    }
}
