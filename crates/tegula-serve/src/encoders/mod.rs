//! The routes of models that read each input once: a text or an image goes in, and a vector, labels, boxes, a map or
//! spans come out.
//!
//! Each route reads its request into a `job`, whose inputs the `batcher` computes together with those of others.

mod answers;
mod batcher;
mod classifications;
mod depths;
mod detections;
mod embeddings;
mod inputs;
mod job;
mod reading;
mod rerank;
mod tags;

pub use self::answers::{Answering, answer};
pub use self::classifications::{Classifying, classify};
pub use self::depths::{EstimatingDepth, estimate_depth};
pub use self::detections::{Detecting, detect};
pub use self::embeddings::{Embedding, embed};
pub use self::rerank::rerank;
pub use self::tags::{Tagging, tag};
