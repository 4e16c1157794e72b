//! How much a client may ask for. The table in `docs/serving.md` states each of these.

use std::time::Duration;

/// The limits that an operator can change.
#[derive(Clone, Copy)]
pub struct Limits {
    pub body_bytes: usize,
    /// For each model, the requests that run or wait. Each text that is to be generated counts as one.
    pub queue: usize,
    pub connections: usize,
    /// How long a client may keep the server waiting.
    pub patience: Duration,
    /// The longest sound of a request. A small file can hold days of it.
    pub sound: Duration,
}

impl Limits {
    pub const DEFAULT: Limits = Limits {
        body_bytes: 64 << 20,
        queue: 1024,
        connections: 4096,
        patience: Duration::from_secs(30),
        sound: Duration::from_secs(4 * 3600),
    };

    /// By default, a sound file can be an hour of WAV at 16 kHz, or two of MP3.
    pub(crate) fn upload_bytes(&self) -> usize {
        self.body_bytes.saturating_mul(2)
    }

    /// For requests, what is parsed from them, and answers that have yet to be sent.
    pub(crate) fn bytes_of_all_bodies(&self) -> usize {
        self.body_bytes.saturating_mul(8)
    }
}

pub const HEADER_BYTES: usize = 64 << 10;
/// The bytes a second that a body must average, once the server's patience is used up.
pub const SLOWEST_UPLOAD: f64 = 16_384.0;

/// The texts, documents or images of a request. OpenAI takes half as many.
pub const INPUTS: usize = 4096;
/// A query is tokenized again for each document.
pub const QUERY_BYTES: usize = 64 << 10;
/// The text that a model reads for one input, in windows or once for each label. That work cannot be stopped halfway.
pub const READ_BYTES: usize = 256 << 10;
/// The labels of a request, and the size of each, and of a template.
pub const LABELS: usize = 1024;
pub const LABEL_BYTES: usize = 1024;

/// The fields of a form, and the size of each but its file.
pub const FORM_FIELDS: usize = 64;
pub const FORM_FIELD_BYTES: usize = 64 << 10;
/// For each model, the windows of sound that are computed at once. Each has the encoder's keys and values in memory.
pub const WINDOWS: usize = 4;

/// The texts that one request has generated: `n` for each prompt.
pub const CHOICES: usize = 128;
pub const STOP_STRINGS: usize = 64;
pub const STOP_STRING_BYTES: usize = 1024;
pub const TOP_LOGPROBS: usize = 20;
pub const TOOLS: usize = 512;
pub const MESSAGES: usize = 16_384;
/// A compiled schema takes up to this many times the bytes of its JSON, and so do the biases of tokens.
pub const SCHEMA_GROWTH: usize = 256;
pub const BIAS_GROWTH: usize = 8;

/// A longer prompt is refused without being tokenized, which takes a hundred times its size. Prose has about 4 bytes
/// to a token.
pub fn prompt_bytes(context_length: usize) -> usize {
    context_length.saturating_mul(16).max(64 << 10)
}
