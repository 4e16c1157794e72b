//! Labels for texts, pairs of texts, and images.

mod image;
mod preprocessor;

use std::collections::BTreeMap;

use tegula_core::{Result, bail, ensure, error};
use tegula_runtime::{Tensor, ops};

use self::preprocessor::Preprocessor;
use crate::batch;
use crate::files::{Config, Tokenizer};
use crate::network::{Network, Output, PIXELS, default_length};
use crate::{LoadOptions, Source};

/// Scores the labels of a text or image classifier, or the relevance of a pair of texts by a reranker.
pub struct Classifier {
    reader: Reader,
    network: Network,
    labels: BTreeMap<usize, String>,
    problem: Option<String>,
}

enum Reader {
    Text(Box<Tokenizer>),
    Image(Box<Preprocessor>),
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
}

/// A label, and how well it fits.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Label {
    /// The model's name for it.
    pub name: String,
    /// A probability: the softmax over the labels, or the sigmoid if there is one label or several may hold at once.
    /// A regression model's value is given as it is.
    pub score: f32,
}

impl Classifier {
    /// Loads a model that was trained to classify texts or images.
    pub fn load(source: impl Into<Source>, options: &LoadOptions) -> Result<Classifier> {
        let folder = source.into().open()?;
        let config = folder.model_config()?;
        let (reader, network) = if takes_images(&config)? {
            let preprocessor = Preprocessor::load(&folder, &config)?;
            let network = Network::for_images(&folder, &config, preprocessor.size, options)?;
            (Reader::Image(Box::new(preprocessor)), network)
        } else {
            let mut tokenizer = Tokenizer::load(&folder)?;
            tokenizer.truncate(default_length(&config, &tokenizer)?, true)?;
            (Reader::Text(Box::new(tokenizer)), Network::for_text(&folder, &config, Output::Logits, options)?)
        };
        let (labels, problem) = (config.get("id2label")?.unwrap_or_default(), config.get("problem_type")?);
        Ok(Classifier { reader, network, labels, problem })
    }

    /// Whether the model classifies images, and not texts.
    pub fn takes_images(&self) -> bool {
        matches!(self.reader, Reader::Image(_))
    }

    /// One answer for each input, in order.
    pub fn classify(&self, inputs: &[Input]) -> Result<Vec<Classification>> {
        match &self.reader {
            Reader::Text(tokenizer) => self.classify_texts(tokenizer, inputs),
            Reader::Image(preprocessor) => inputs.iter().map(|x| self.classify_image(preprocessor, x)).collect(),
        }
    }

    fn classify_texts(&self, tokenizer: &Tokenizer, inputs: &[Input]) -> Result<Vec<Classification>> {
        let encode = |input: &Input| match *input {
            Input::Text(text) => tokenizer.encode(text, true),
            Input::Pair(first, second) => tokenizer.encode_pair(first, second),
            Input::Image(_) => bail!(InvalidArgument, "the model classifies texts, not images"),
        };
        let sequences = inputs.iter().map(encode).collect::<Result<Vec<_>>>()?;
        let padding = tokenizer.special_id("pad_token").unwrap_or(0);
        let rows = batch::rows_for(&sequences, padding, |tokens| self.scores(&tokens.named()))?;
        Ok(rows.iter().zip(&sequences).map(|(row, tokens)| self.ranked(row, batch::was_truncated(tokens))).collect())
    }

    fn classify_image(&self, preprocessor: &Preprocessor, input: &Input) -> Result<Classification> {
        let Input::Image(file) = input else { bail!(InvalidArgument, "the model classifies images, not texts") };
        let pixels = preprocessor.pixels(image::decode(file)?)?;
        Ok(self.ranked(&self.scores(&[(PIXELS, &pixels)])?.to_vec()?, false))
    }

    fn scores(&self, inputs: &[(&str, &Tensor)]) -> Result<Tensor> {
        let logits = self.network.run(inputs)?;
        ensure!(logits.rank() == 2, Unsupported, "the model gives {}, not a score for each label", logits.shape());
        match self.problem.as_deref() {
            Some("regression") => Ok(logits),
            Some("multi_label_classification") => logits.sigmoid(),
            _ if logits.dim(1)? == 1 => logits.sigmoid(),
            _ => ops::softmax(&logits, 1),
        }
    }

    fn ranked(&self, scores: &[f32], truncated: bool) -> Classification {
        let name = |index| self.labels.get(&index).cloned().unwrap_or_else(|| format!("LABEL_{index}"));
        let mut labels: Vec<_> = (0..).zip(scores).map(|(index, &score)| Label { name: name(index), score }).collect();
        labels.sort_by(|a, b| b.score.total_cmp(&a.score));
        Classification { labels, truncated }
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
