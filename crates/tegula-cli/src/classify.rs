//! `tegula classify`.

use std::ffi::OsString;
use std::fs;
use std::num::NonZeroUsize;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use clap::Args;
use serde_json::{Value, json};
use tegula::models::{Classification, Classifier, Input, Label};

use crate::print::{self, Align};
use crate::task::{self, Task};

const DEFAULT_FOR_IMAGES: &str = "microsoft/resnet-50";
const DEFAULT_FOR_TEXTS: &str = "distilbert/distilbert-base-uncased-finetuned-sst-2-english";
const DEFAULT_FOR_PAIRS: &str = "cross-encoder/ms-marco-MiniLM-L6-v2";
const IMAGE_EXTENSIONS: [&str; 4] = ["jpg", "jpeg", "png", "webp"];

#[derive(Args)]
#[command(after_help = format!(
    "The default model is {DEFAULT_FOR_IMAGES} for images,\n{DEFAULT_FOR_TEXTS} for texts,\n\
     and {DEFAULT_FOR_PAIRS} with --query."
))]
pub struct Classify {
    /// Image files (JPEG, PNG, WebP) or texts, by the model's kind
    #[arg(required = true, value_name = "INPUT")]
    inputs: Vec<OsString>,

    /// Score each text as the second of a pair, as a reranker does, with this as the first
    #[arg(long, value_name = "TEXT")]
    query: Option<String>,

    /// The most labels for each input
    #[arg(long, value_name = "N", default_value = "5")]
    top: NonZeroUsize,

    #[command(flatten)]
    task: Task,
}

impl Classify {
    pub fn execute(self, json: bool) -> Result<()> {
        let default = match self.query {
            Some(_) => DEFAULT_FOR_PAIRS,
            None if self.inputs.iter().any(|input| is_image_name(input) || Path::new(input).is_file()) => {
                DEFAULT_FOR_IMAGES
            }
            None => DEFAULT_FOR_TEXTS,
        };
        let classifier = self.task.load(default, Classifier::load)?;
        let answers = if classifier.takes_images() { self.images(&classifier) } else { self.texts(&classifier) }?;
        let best = answers.iter().map(|answer| &answer.labels[..answer.labels.len().min(self.top.get())]);
        if json {
            let entry = |label: &Label| json!({"label": label.name, "score": task::number(label.score)});
            return Ok(print::line(best.map(|labels| labels.iter().map(entry).collect::<Value>()).collect::<Value>())?);
        }
        let rows = self.inputs.iter().zip(best).flat_map(|(input, labels)| {
            let name = input.to_string_lossy();
            let name = if classifier.takes_images() { name.into_owned() } else { task::excerpt(&name) };
            let names = [name].into_iter().chain(std::iter::repeat(String::new()));
            names.zip(labels).map(|(name, label)| [name, format!("{:.4}", label.score), label.name.clone()])
        });
        Ok(print::table([Align::Left, Align::Right, Align::Left], rows)?)
    }

    fn images(&self, classifier: &Classifier) -> Result<Vec<Classification>> {
        ensure!(self.query.is_none(), "--query is for texts, and the model classifies images");
        let classify = |path: &Path| {
            let file = fs::read(path).with_context(|| format!("cannot read the image {}", path.display()))?;
            let answers = classifier.classify(&[Input::Image(&file)]);
            Ok(answers.with_context(|| path.display().to_string())?.remove(0))
        };
        self.inputs.iter().map(Path::new).map(classify).collect()
    }

    fn texts(&self, classifier: &Classifier) -> Result<Vec<Classification>> {
        let mut inputs = vec![];
        for input in &self.inputs {
            let text = input.to_str().with_context(|| format!("the text {input:?} is not UTF-8"))?;
            let is_image = is_image_name(input) && Path::new(input).is_file();
            ensure!(!is_image, "{text} is an image, and the model classifies texts");
            inputs.push(self.query.as_ref().map_or(Input::Text(text), |query| Input::Pair(query, text)));
        }
        let answers = classifier.classify(&inputs)?;
        for (number, _) in (1..).zip(&answers).filter(|(_, answer)| answer.truncated) {
            print::notice("warning", format_args!("text {number} is longer than the model takes, and was cut"));
        }
        Ok(answers)
    }
}

fn is_image_name(input: &OsString) -> bool {
    let extension = Path::new(input).extension().unwrap_or_default();
    IMAGE_EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known))
}
