//! What a model is for, which files that takes, and what to tell the user if Tegula cannot do it.

mod advice;
mod fetch;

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
    /// A [`Transcriber`](crate::Transcriber), which turns speech into text.
    Transcribe,
    /// A [`Detector`](crate::Detector), which finds objects in images.
    Detect,
    /// A [`DepthEstimator`](crate::DepthEstimator).
    Depth,
    /// A [`Tagger`](crate::Tagger), which finds entities in texts.
    Tag,
    /// An [`Answerer`](crate::Answerer), which finds the answer to a question in a text.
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

const GENERATORS: &[&str] = &["ForCausalLM", "LMHeadModel", "ForConditionalGeneration"];
/// These have no head, or only the one that they were first trained with.
const HEADLESS: &[&str] = &["Model", "ModelWithProjection", "ForMaskedLM", "ForPreTraining"];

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
    ("owlvit", Task::Detect),
    ("depth_anything", Task::Depth),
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
            Task::Rerank => "rerank",
            Task::Classify => "classify",
            Task::Transcribe => "transcribe",
            Task::Detect => "detect",
            Task::Depth => "depth",
            Task::Tag => "tag",
            Task::Answer => "answer",
        }
    }

    fn in_folder(folder: &Folder) -> Result<Task> {
        if folder.is_gguf() {
            return Ok(Task::Generate);
        }
        let config = folder.model_config()?;
        let class = class(&config)?;
        let is_encoder_decoder = config.or("is_encoder_decoder", false)?;
        Ok(if let Some(task) = Task::stated(&config)? {
            task
        } else if config.raw("model_type") == TIMM {
            if config.get("num_classes")? == Some(0) { Task::Embed } else { Task::Classify }
        } else if folder.find(MODULES)?.is_some() {
            // Some embedders still name the class of the language model that they were trained from.
            Task::Embed
        } else if ends_in(&class, GENERATORS) {
            Task::Generate
        } else if ends_in(&class, HEADLESS) {
            // The output layer of a bare encoder-decoder, such as bart-base, is its table of tokens.
            if is_encoder_decoder && !class.ends_with("EncoderModel") { Task::Generate } else { Task::Embed }
        } else if !class.is_empty() {
            let remedy = "export it to ONNX with `optimum-cli export onnx`, for `tegula run` or `InferenceSession`";
            bail!(Unsupported, "{}: Tegula has no task for such a model; {remedy}", config.unsupported("architectures"))
        } else if is_encoder_decoder || architectures::decoder(&config).is_ok() {
            Task::Generate
        } else if Task::Embed.reads_texts(&config) {
            Task::Embed
        } else {
            Task::Classify
        })
    }

    /// The task, if `config.json` alone settles it.
    fn stated(config: &Config) -> Result<Option<Task>> {
        let class = class(config)?;
        if class.ends_with("ForSequenceClassification") && label_count(config)? == 1 {
            return Ok(Some(Task::Rerank));
        }
        let by_head = HEADS.iter().find(|(ending, _)| class.ends_with(ending));
        let has_no_other_head = class.is_empty() || ends_in(&class, GENERATORS) || ends_in(&class, HEADLESS);
        let by_kind = KINDS.iter().find(|(kind, _)| has_no_other_head && config.raw("model_type") == kind);
        Ok(by_head.or(by_kind).map(|(_, task)| *task))
    }

    /// Fails unless the network is one of ours for this task, with settings that it implements.
    fn architecture(self, config: &Config) -> Result<()> {
        let kind = config.text("model_type", "")?;
        match self {
            Task::Generate => architectures::decoder(config).map(drop),
            Task::Transcribe => architectures::transcriber(config).map(drop),
            Task::Depth => architectures::depth_estimator(config).map(drop),
            Task::Detect if kind == "owlv2" || kind == "owlvit" => architectures::Owl::new(config).map(drop),
            Task::Detect => architectures::detector(config).map(drop),
            Task::Classify if !self.reads_texts(config) => architectures::vision(config).map(drop),
            Task::Embed | Task::Classify if architectures::image_encoder(config)?.is_some() => Ok(()),
            _ => architectures::encoder(config).map(drop),
        }
    }

    /// Whether the task can run a network that is not ours from its ONNX export.
    fn runs_exports(self, config: &Config) -> bool {
        match self {
            Task::Generate | Task::Transcribe | Task::Detect => false,
            Task::Embed => self.reads_texts(config) && !config.has("vision_config"),
            _ => true,
        }
    }

    /// Whether the task needs the model's tokenizer.
    fn reads_texts(self, config: &Config) -> bool {
        // BEiT has a vocabulary too, of patches.
        let labels_images = class(config).is_ok_and(|class| class.contains("ForImageClassification"));
        match self {
            Task::Depth => false,
            Task::Detect => config.has("text_config"),
            Task::Embed | Task::Classify => !labels_images && (config.has("vocab_size") || config.has("text_config")),
            _ => true,
        }
    }
}

/// The class of `transformers` that the model was saved from, or nothing.
fn class(config: &Config) -> Result<String> {
    Ok(config.or("architectures", Vec::<String>::new())?.into_iter().next().unwrap_or_default())
}

fn ends_in(class: &str, endings: &[&str]) -> bool {
    endings.iter().any(|ending| class.ends_with(ending))
}

/// `transformers` leaves its default of two labels out of the file.
fn label_count(config: &Config) -> Result<usize> {
    let named = config.get::<BTreeMap<String, IgnoredAny>>("id2label")?;
    named.map_or_else(|| config.or("num_labels", 2), |labels| Ok(labels.len()))
}
