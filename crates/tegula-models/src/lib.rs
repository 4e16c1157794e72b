//! Hugging Face models: their files, their architectures, and the tasks that people use them for.
//!
//! `files` reads a model's folder, `architectures` says what each network computes in terms of `ops::*`, and `embed`,
//! `classify` and `generate` trace one of them and take it from text or images to an answer.
#![warn(missing_docs)]

mod answer;
mod architectures;
mod audio;
mod batch;
mod classify;
mod depth;
mod detect;
mod embed;
mod export;
mod files;
mod generate;
mod image;
mod network;
mod options;
mod sentence_transformers;
mod tag;
mod task;
mod text_model;
mod timm;
mod transcribe;
mod windows;

pub use answer::{Answer, Answerer};
pub use audio::Audio;
pub use classify::{Classification, Classifier, Input, Label, Ranked, ZeroShot};
pub use depth::{DepthEstimator, DepthMap};
pub use detect::{BoundingBox, DetectOptions, Detection, Detector, draw_detections};
pub use embed::{EmbedOptions, Embedder, Embeddings, Pooling};
pub use files::Source;
pub use generate::{
    Conversation, EngineUsage, Finish, GenerateOptions, Generation, Generator, Logprob, Message, Stopper,
    TokenLogprobs, ToolCall, ToolChoice,
};
pub use image::{ImageFormat, MAX_IMAGE_BYTES};
pub use options::{LoadOptions, Quantization};
pub use tag::{Entity, Tagger};
pub use task::Task;
pub use transcribe::{Segment, Subtitles, TranscribeOptions, Transcriber, Transcription};

macro_rules! opaque_debug {
    ($($kind:ty),*) => {$(
        impl std::fmt::Debug for $kind {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($kind)).finish_non_exhaustive()
            }
        }
    )*};
}

opaque_debug!(Classifier, Detector, Embedder, Generator, Generation<'_>, Stopper);
opaque_debug!(Answerer, DepthEstimator, Tagger);
opaque_debug!(Audio, Transcriber, Transcription<'_>);
