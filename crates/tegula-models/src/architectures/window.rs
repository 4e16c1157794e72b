//! Sliding-window attention: how far back each layer of a decoder attends.

use serde_json::Value;
use tegula_core::Result;

use crate::files::Config;

#[derive(Clone, Copy)]
pub enum Window {
    Full,
    /// A token sees this many, its own included.
    Sliding(usize),
    /// The same for a token that comes alone, but those of a prompt all see each other. In `transformers` this is what
    /// `sliding_window` does to an architecture that knows nothing of it, since the cache still does.
    Cached(usize),
}

pub struct Windows {
    /// The window of the sliding-window layers.
    window: Window,
    /// Which layers slide, or else from which one on they all do.
    listed: Option<Vec<bool>>,
    first_sliding: usize,
}

impl Windows {
    /// For an architecture whose masks have no window.
    pub fn of_cache(config: &Config, layers: usize) -> Result<Windows> {
        let size = config.has("sliding_window").then(|| config.size("sliding_window")).transpose()?;
        Windows::new(config, layers, size.map_or(Window::Full, Window::Cached), 0)
    }

    /// For Qwen, whose later layers slide.
    pub fn of_qwen(config: &Config, layers: usize) -> Result<Windows> {
        let slides = config.or("use_sliding_window", false)? && !config.is_null("sliding_window");
        let window = if slides { Window::Sliding(config.size_or("sliding_window", 4096)?) } else { Window::Full };
        Windows::new(config, layers, window, config.or("max_window_layers", 28)?)
    }

    fn new(config: &Config, layers: usize, window: Window, first_sliding: usize) -> Result<Windows> {
        config.only("is_causal", true)?;
        for key in ["attention_chunk_size", "kv_sharing_modes"] {
            config.only(key, Value::Null)?;
        }
        let slides = |kind: String| match (kind.as_str(), window) {
            ("full_attention" | "attention", _) => Ok(false),
            ("sliding_attention", Window::Sliding(_) | Window::Cached(_)) => Ok(true),
            _ => Err(config.unsupported("layer_types")),
        };
        let kinds = config.get::<Vec<String>>("layer_types")?;
        let listed = kinds.map(|kinds| kinds.into_iter().map(slides).collect::<Result<Vec<_>>>()).transpose()?;
        if listed.as_ref().is_some_and(|listed| listed.len() != layers) {
            return Err(config.invalid(format_args!("layer_types must have an entry for each of the {layers} layers")));
        }
        Ok(Windows { window, listed, first_sliding })
    }

    pub fn at(&self, layer: usize) -> Window {
        let slides = self.listed.as_ref().map_or(layer >= self.first_sliding, |listed| listed[layer]);
        if slides { self.window } else { Window::Full }
    }

    /// See [`Decoder::steady_length`](super::Decoder::steady_length).
    pub fn steady_length(&self) -> usize {
        if let Window::Cached(size) = self.window { size } else { usize::MAX }
    }
}
