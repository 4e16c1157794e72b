//! What a model is for.

use std::collections::BTreeMap;

use serde::de::IgnoredAny;
use tegula_core::{Result, bail};

use crate::files::Config;
use crate::sentence_transformers::MODULES;
use crate::{Source, architectures};

/// What a model was made for, and so which type loads it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Task {
    /// A [`Generator`](crate::Generator).
    Generate,
    /// An [`Embedder`](crate::Embedder).
    Embed,
    /// A [`Classifier`](crate::Classifier) of texts that gives one score, as a cross-encoder does.
    Rerank,
    /// Any other [`Classifier`](crate::Classifier).
    Classify,
}

impl Task {
    /// Tells the task from a model's settings, without reading its weights.
    pub fn of(source: impl Into<Source>) -> Result<Task> {
        let folder = source.into().open()?;
        if folder.is_gguf() {
            return Ok(Task::Generate);
        }
        let config = folder.model_config()?;
        let class = config.or("architectures", Vec::<String>::new())?.into_iter().next().unwrap_or_default();
        let ends_in = |endings: &[&str]| endings.iter().any(|ending| class.ends_with(ending));
        Ok(if ends_in(&["ForSequenceClassification"]) {
            if label_count(&config)? == 1 { Task::Rerank } else { Task::Classify }
        } else if ends_in(&["ForImageClassification"]) {
            Task::Classify
        } else if folder.find(MODULES)?.is_some() {
            // Some embedders still name the class of the language model that they were trained from.
            Task::Embed
        } else if ends_in(&["ForCausalLM", "LMHeadModel", "ForConditionalGeneration"]) {
            Task::Generate
        } else if ends_in(&["Model", "ForMaskedLM", "ForPreTraining"]) {
            Task::Embed
        } else if !class.is_empty() {
            bail!(Unsupported, "{}: it neither generates, embeds nor classifies", config.unsupported("architectures"))
        } else if architectures::decoder(&config).is_ok() {
            Task::Generate
        } else if config.has("vocab_size") {
            Task::Embed
        } else {
            Task::Classify
        })
    }
}

/// `transformers` leaves its default of two labels out of the file.
fn label_count(config: &Config) -> Result<usize> {
    let named = config.get::<BTreeMap<String, IgnoredAny>>("id2label")?;
    named.map_or_else(|| config.or("num_labels", 2), |labels| Ok(labels.len()))
}
