//! Runs Hugging Face models: sentence embeddings, classification and text generation.
//!
//! A model comes from a folder or, with the `hub` feature, by name.
//!
//! ```no_run
//! use tegula::models::{Embedder, GenerateOptions, Generator, LoadOptions};
//!
//! let embedder = Embedder::load("sentence-transformers/all-MiniLM-L6-v2", &LoadOptions::default())?;
//! println!("{}", embedder.embed(&["A cat sleeps", "A kitten naps"])?.vectors);
//!
//! let generator = Generator::load("HuggingFaceTB/SmolLM2-135M-Instruct", &LoadOptions::default())?;
//! for piece in generator.chat(&[("user", "Why is the sky blue?")], &GenerateOptions::default().max_tokens(100))? {
//!     print!("{}", piece?);
//! }
//! # Ok::<(), tegula::Error>(())
//! ```

pub use tegula_models::{Answer, Answerer, Entity, Ranked, Tagger, ZeroShot};
pub use tegula_models::{Audio, Segment, Subtitles, TranscribeOptions, Transcriber, Transcription};
pub use tegula_models::{
    BoundingBox, Classification, Classifier, Conversation, DepthEstimator, DepthMap, DetectOptions, Detection,
    Detector, EmbedOptions, Embedder, Embeddings, EngineUsage, Finish, GenerateOptions, Generation, Generator,
    ImageFormat, Input, Label, LoadOptions, Logprob, MAX_IMAGE_BYTES, Message, Pooling, Quantization, Source, Stopper,
    Task, TokenLogprobs, ToolCall, ToolChoice, draw_detections,
};
