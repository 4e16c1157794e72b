//! Labels for texts, pairs of texts, and images.

mod rerank;
mod scoring;
mod zero_shot;

use std::collections::BTreeMap;

use tegula_core::{Result, bail, ensure, error};
use tegula_runtime::{Tensor, ops};

pub use self::rerank::Ranked;
use self::scoring::Scoring;
use self::zero_shot::Inference;
pub use self::zero_shot::ZeroShot;
use crate::embed::Clip;
use crate::files::{Config, Folder};
use crate::image::{self, Preprocessor};
use crate::network::{Network, Output};
use crate::sentence_transformers::Settings;
use crate::text_model::TextModel;
use crate::{LoadOptions, Source, Task};

/// The images that share one reading of the weights.
const BATCH_IMAGES: usize = 8;

/// Scores the labels of a text or image classifier, or the relevance of a pair of texts by a reranker.
pub struct Classifier {
    reader: Reader,
    labels: BTreeMap<usize, String>,
    scoring: Scoring,
    inference: Option<Inference>,
}

enum Reader {
    Text(Box<TextModel>),
    Image(Box<Preprocessor>, Box<Network>),
    Clip(Box<Clip>),
}

/// One thing to classify.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Input<'a> {
    /// A text.
    Text(&'a str),
    /// Two texts that are judged together, such as a query and a passage.
    Pair(&'a str, &'a str),
    /// The contents of a JPEG, PNG or WebP file.
    Image(&'a [u8]),
}

/// The answer for one [`Input`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Classification {
    /// Every label of the model, the best first.
    pub labels: Vec<Label>,
    /// Whether a text was cut to the model's length.
    pub truncated: bool,
    /// How many tokens the model read, special ones included. For an image, 0.
    pub token_count: usize,
}

impl Classification {
    fn of(mut labels: Vec<Label>) -> Classification {
        labels.sort_by(|a, b| b.score.total_cmp(&a.score).then(b.logit.total_cmp(&a.logit)));
        Classification { labels, truncated: false, token_count: 0 }
    }
}

/// A label, and how well it fits.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Label {
    /// The model's name for it.
    pub name: String,
    /// A probability: the softmax over the labels, or the sigmoid if there is one label or several may hold at once.
    /// A regression model's value is given as it is, and a cross-encoder's goes through the activation that it names.
    pub score: f32,
    /// The model's raw output, which still tells two inputs apart where both their scores round to 0 or 1.
    pub logit: f32,
}

impl Classifier {
    /// Loads a model that was trained to classify texts or images.
    pub fn load(source: impl Into<Source>, options: &LoadOptions) -> Result<Classifier> {
        Task::Classify.load(source, |folder| Classifier::read(folder, options))
    }

    fn read(folder: Folder, options: &LoadOptions) -> Result<Classifier> {
        let config = folder.model_config()?;
        let settings = Settings::for_cross_encoder(&folder)?;
        let config = settings.apply_to(config);
        let reader = if Clip::is_described_by(&config)? {
            Reader::Clip(Box::new(Clip::load(&folder, &config, options)?))
        } else if takes_images(&config)? {
            let preprocessor = Preprocessor::load(&folder, &config)?;
            let network = Network::for_images(&folder, &config, preprocessor.fixed_size()?, options)?;
            Reader::Image(Box::new(preprocessor), Box::new(network))
        } else {
            Reader::Text(Box::new(TextModel::load(&folder, &config, &settings, Output::Logits, options)?))
        };
        let labels = crate::timm::labels(&config)?;
        Ok(Classifier {
            reader,
            inference: Inference::read(&config, &labels),
            labels,
            scoring: Scoring::read(&config, &settings)?,
        })
    }

    /// Whether the model classifies images, and not texts.
    pub fn takes_images(&self) -> bool {
        matches!(self.reader, Reader::Image(..) | Reader::Clip(_))
    }

    /// Whether the model has no labels of its own, so that only [`Classifier::classify_among`] works.
    pub fn needs_labels(&self) -> bool {
        matches!(self.reader, Reader::Clip(_))
    }

    /// Whether [`Classifier::classify_among`] works.
    pub fn takes_labels(&self) -> bool {
        self.needs_labels() || (self.inference.is_some() && !self.takes_images())
    }

    /// Zero-shot classification: one answer for each input, in order, among labels of your own. A text may have any
    /// length.
    pub fn classify_among(&self, inputs: &[Input], choice: &ZeroShot) -> Result<Vec<Classification>> {
        match (&self.reader, self.inference) {
            (Reader::Text(model), Some(inference)) => {
                let texts = inputs.iter().map(|input| match *input {
                    Input::Text(text) => Ok(text),
                    Input::Pair(..) => bail!(InvalidArgument, "labels can be given for texts, not for pairs"),
                    Input::Image(_) => bail!(InvalidArgument, "the model classifies texts, not images"),
                });
                inference.classify(model, &texts.collect::<Result<Vec<_>>>()?, choice)
            }
            (Reader::Clip(clip), _) => zero_shot::classify_images(clip, inputs, choice),
            _ => bail!(
                Unsupported,
                "the model knows only its own labels; for others, take CLIP or a model with the label \"entailment\""
            ),
        }
    }

    /// One answer for each input, in order.
    pub fn classify(&self, inputs: &[Input]) -> Result<Vec<Classification>> {
        match &self.reader {
            Reader::Text(model) => self.classify_texts(model, inputs),
            Reader::Image(preprocessor, network) => self.classify_images(preprocessor, network, inputs),
            Reader::Clip(_) => {
                bail!(InvalidArgument, "the model has no labels of its own: give it some to choose from")
            }
        }
    }

    fn classify_texts(&self, model: &TextModel, inputs: &[Input]) -> Result<Vec<Classification>> {
        let texts = inputs.iter().map(|input| match *input {
            Input::Text(text) => Ok((text, None)),
            Input::Pair(..) if model.would_use_chat_template() => {
                bail!(Unsupported, "a chat_template is not supported for pairs; add a modules.json to do without it")
            }
            Input::Pair(first, second) => Ok((first, Some(second))),
            Input::Image(_) => bail!(InvalidArgument, "the model classifies texts, not images"),
        });
        let rows = model.rows(&texts.collect::<Result<Vec<_>>>()?, |logits, _| Ok(logits))?;
        let mut answers = self.ranked(&rows.values)?;
        rows.truncated.iter().for_each(|&index| answers[index].truncated = true);
        answers.iter_mut().zip(rows.token_counts).for_each(|(answer, count)| answer.token_count = count);
        Ok(answers)
    }

    fn classify_images(
        &self,
        preprocessor: &Preprocessor,
        network: &Network,
        inputs: &[Input],
    ) -> Result<Vec<Classification>> {
        let pixels = |(index, input): (usize, &Input)| match input {
            Input::Image(file) => preprocessor.read(file).map_err(|error| image::blame(index, error)),
            _ => bail!(InvalidArgument, "the model classifies images, not texts"),
        };
        let mut answers = vec![];
        // An export may take only one image, or let the images of a batch affect each other.
        for batch in inputs.chunks(if network.export().is_some() { 1 } else { BATCH_IMAGES }) {
            let images = (answers.len()..).zip(batch).map(pixels).collect::<Result<Vec<_>>>()?;
            let images = if let [only] = &images[..] { only.clone() } else { ops::cat(&images, 0)? };
            answers.extend(self.ranked(&network.run(&[images])?)?);
        }
        Ok(answers)
    }

    /// An answer for each row of logits.
    fn ranked(&self, logits: &Tensor) -> Result<Vec<Classification>> {
        let sizes = logits.sizes()?;
        ensure!(sizes[0] == 0 || sizes[1] > 0, Unsupported, "the model gives no scores");
        let count = sizes[1].max(1);
        let (scores, logits) = (self.scoring.apply(logits)?.to_vec::<f32>()?, logits.to_vec::<f32>()?);
        let name = |index| self.labels.get(&index).cloned().unwrap_or_else(|| format!("LABEL_{index}"));
        let answer = |(scores, logits): (&[f32], &[f32])| {
            let label = |index| Label { name: name(index), score: scores[index], logit: logits[index] };
            Classification::of((0..count).map(label).collect())
        };
        Ok(scores.chunks(count).zip(logits.chunks(count)).map(answer).collect())
    }
}

/// A token tagger has a layer of the same name as a classifier's, so only the stated class tells them apart.
fn takes_images(config: &Config) -> Result<bool> {
    match config.or("architectures", Vec::<String>::new())?.first() {
        Some(class) if class.ends_with("ForImageClassification") => Ok(true),
        Some(class) if class.ends_with("ForSequenceClassification") => Ok(false),
        Some(_) => Err(error!(
            Unsupported,
            "{}; a classifier's ends in ForSequenceClassification or ForImageClassification",
            config.unsupported("architectures")
        )),
        None => Ok(!config.has("vocab_size")),
    }
}
