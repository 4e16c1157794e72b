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

impl Window {
    /// A sliding window of `sliding_window` tokens, if that is set.
    pub fn sliding(config: &Config) -> Result<Window> {
        Ok(size(config)?.map_or(Window::Full, Window::Sliding))
    }
}

fn size(config: &Config) -> Result<Option<usize>> {
    config.has("sliding_window").then(|| config.size("sliding_window")).transpose()
}

pub struct Windows {
    /// The window of the sliding-window layers.
    window: Window,
    slides: Slides,
}

/// Whether a layer is one of those.
type Slides = Box<dyn Fn(usize) -> bool>;

impl Windows {
    /// For an architecture whose masks have no window.
    pub fn of_cache(config: &Config, layers: usize) -> Result<Windows> {
        Windows::new(config, layers, size(config)?.map_or(Window::Full, Window::Cached), Box::new(|_| true))
    }

    /// The layers that `layer_types` says slide have the window, or without that key those that `usually` do.
    pub fn by_layer(config: &Config, window: Window, usually: impl Fn(usize) -> bool + 'static) -> Result<Windows> {
        Windows::new(config, config.size("num_hidden_layers")?, window, Box::new(usually))
    }

    /// For an architecture that has one mask for all its layers, whatever `layer_types` says.
    pub fn uniform(config: &Config, window: Window) -> Result<Windows> {
        Ok(Windows { slides: Box::new(|_| true), ..Windows::by_layer(config, window, |_| true)? })
    }

    fn new(config: &Config, layers: usize, window: Window, usually: Slides) -> Result<Windows> {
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
        Ok(Windows { window, slides: listed.map_or(usually, |listed| Box::new(move |layer| listed[layer])) })
    }

    pub fn at(&self, layer: usize) -> Window {
        if (self.slides)(layer) { self.window } else { Window::Full }
    }

    /// See [`Decoder::steady_length`](super::Decoder::steady_length).
    pub fn steady_length(&self) -> usize {
        if let Window::Cached(size) = self.window { size } else { usize::MAX }
    }
}
