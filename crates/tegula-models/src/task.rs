//! What a model is for.

use std::collections::BTreeMap;

use serde::de::IgnoredAny;
use tegula_core::{Result, bail};

use crate::files::{Config, Folder, TIMM};
use crate::sentence_transformers::MODULES;
use crate::{Source, architectures};

/// What a model was made for, and so which type loads it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Task {
    /// A [`Generator`](crate::Generator).
    Generate,
    /// An [`Embedder`](crate::Embedder), of texts or of images.
    Embed,
    /// A [`Classifier`](crate::Classifier) of texts that gives one score, as a cross-encoder does.
    Rerank,
    /// Any other [`Classifier`](crate::Classifier).
    Classify,
    /// A `Transcriber`, which turns speech into text.
    Transcribe,
    /// A `Detector`, which finds objects in images.
    Detect,
    /// A `DepthEstimator`.
    Depth,
    /// A `Tagger`, which finds entities in texts.
    Tag,
    /// An `Answerer`, which finds the answer to a question in a text.
    Answer,
}

/// The endings of the classes of `transformers` whose head settles the task.
const HEADS: &[(&str, Task)] = &[
    ("ForSequenceClassification", Task::Classify),
    ("ForImageClassification", Task::Classify),
    ("ForImageClassificationWithTeacher", Task::Classify),
    ("ForTokenClassification", Task::Tag),
    ("ForQuestionAnswering", Task::Answer),
    ("ForObjectDetection", Task::Detect),
    ("ForDepthEstimation", Task::Depth),
    ("ForCTC", Task::Transcribe),
];

/// The kinds of network that are made for one task, whose class does not tell which.
const KINDS: &[(&str, Task)] = &[
    ("whisper", Task::Transcribe),
    ("moonshine", Task::Transcribe),
    ("speech_to_text", Task::Transcribe),
    ("detr", Task::Detect),
    ("rt_detr", Task::Detect),
    ("rt_detr_v2", Task::Detect),
    ("d_fine", Task::Detect),
    ("owlv2", Task::Detect),
    ("depth_anything", Task::Depth),
    ("clip", Task::Embed),
    ("dinov2", Task::Embed),
];

impl Task {
    /// Tells the task from a model's settings, without reading its weights.
    pub fn of(source: impl Into<Source>) -> Result<Task> {
        Task::in_folder(&source.into().open()?)
    }

    /// The verb of the `tegula` command that does the task.
    pub fn name(self) -> &'static str {
        match self {
            Task::Generate => "generate",
            Task::Embed => "embed",
            Task::Rerank | Task::Classify => "classify",
            Task::Transcribe => "transcribe",
            Task::Detect => "detect",
            Task::Depth => "depth",
            Task::Tag => "tag",
            Task::Answer => "answer",
        }
    }

    pub(crate) fn in_folder(folder: &Folder) -> Result<Task> {
        if folder.is_gguf() {
            return Ok(Task::Generate);
        }
        let config = folder.model_config()?;
        let class = config.or("architectures", Vec::<String>::new())?.into_iter().next().unwrap_or_default();
        let ends_in = |endings: &[&str]| endings.iter().any(|ending| class.ends_with(ending));
        let model_type = config.text("model_type", "")?;
        let kind = KINDS.iter().find(|(kind, _)| *kind == model_type).map(|(_, task)| *task);
        Ok(if ends_in(&["ForSequenceClassification"]) && label_count(&config)? == 1 {
            Task::Rerank
        } else if let Some((_, task)) = HEADS.iter().find(|(ending, _)| class.ends_with(ending)) {
            *task
        } else if model_type == TIMM {
            if config.get("num_classes")? == Some(0) { Task::Embed } else { Task::Classify }
        } else if folder.find(MODULES)?.is_some() {
            // Some embedders still name the class of the language model that they were trained from.
            Task::Embed
        } else if ends_in(&["ForCausalLM", "LMHeadModel", "ForConditionalGeneration"]) {
            kind.unwrap_or(Task::Generate)
        } else if ends_in(&["Model", "ModelWithProjection", "ForMaskedLM", "ForPreTraining"]) {
            // The output layer of a bare encoder-decoder, such as bart-base, is its table of tokens.
            let generates = config.or("is_encoder_decoder", false)? && !ends_in(&["EncoderModel"]);
            kind.unwrap_or(if generates { Task::Generate } else { Task::Embed })
        } else if !class.is_empty() {
            bail!(Unsupported, "{}: Tegula has no task for such a model", config.unsupported("architectures"))
        } else if let Some(task) = kind {
            task
        } else if architectures::decoder(&config).is_ok() || config.or("is_encoder_decoder", false)? {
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
