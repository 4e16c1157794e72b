//! Embeddings of texts and images.

mod clip;
mod image_tower;
mod options;
mod pipeline;
mod pooling;
mod text_tower;

use std::borrow::Cow;

use tegula_core::{Result, bail, ensure};
use tegula_runtime::{Tensor, ops};

pub use self::clip::Clip;
use self::image_tower::ImageTower;
pub use self::options::EmbedOptions;
use self::options::Prompt;
use self::pipeline::Pipeline;
pub use self::pooling::Pooling;
pub use self::text_tower::TextTower;
use crate::architectures::{self, ImageEncoder};
use crate::files::{Config, Folder};
use crate::network::{Network, Output};
use crate::sentence_transformers::{MODULES, Settings};
use crate::text_model::{Rows, TextModel};
use crate::{Input, LoadOptions, Source, Task};

const NO_TEXTS: &str = "the model embeds images, not texts";

/// Turns texts or images into vectors that lie close together if they mean much the same.
pub struct Embedder {
    texts: Option<Texts>,
    images: Option<ImageTower>,
    pipeline: Pipeline,
    settings: Settings,
}

enum Texts {
    Encoder(Box<TextModel>),
    Tower(Box<TextTower>),
}

/// What [`Embedder::embed`] gives.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Embeddings {
    /// `f32[inputs, width]`.
    pub vectors: Tensor,
    /// The positions of the texts that were cut to [`Embedder::max_length`].
    pub truncated: Vec<usize>,
    /// How many tokens of each text the model read, special ones included. For an image, 0.
    pub token_counts: Vec<usize>,
}

impl Embedder {
    /// Loads a text encoder, an image encoder, or CLIP, which is both.
    ///
    /// A text encoder has the length, pooling and normalisation of its sentence-transformers files. An export that
    /// lacks them takes those of its original, but gives its own `sentence_embedding` if it has one. With none of
    /// these, it averages and does not normalise.
    pub fn load(source: impl Into<Source>, options: &LoadOptions) -> Result<Embedder> {
        Task::Embed.load(source, |folder| Embedder::read(folder.for_embedding()?, options))
    }

    fn read(folder: Folder, options: &LoadOptions) -> Result<Embedder> {
        let config = folder.model_config()?;
        match architectures::image_encoder(&config)? {
            Some(encoder) => Embedder::of_towers(&folder, config, &*encoder, options),
            None => Embedder::of_encoder(&folder, config, options),
        }
    }

    fn of_encoder(folder: &Folder, config: Config, options: &LoadOptions) -> Result<Embedder> {
        let has_modules = folder.find(MODULES)?.is_some();
        // A model that was trained from another names it too, but only an export shares its settings.
        let borrows = !has_modules && Network::is_exported(folder, &config)?;
        let original = if borrows { folder.original(&config)? } else { None };
        let home = original.as_ref().unwrap_or(folder);
        let settings = Settings::for_embedder(home)?;
        let config = settings.apply_to(config);
        let mut model = TextModel::load(folder, &config, &settings, Output::TokenStates, options)?;
        model.clear_prompt();
        if !has_modules && model.network().has(Output::Embedding) {
            model.set_output(Output::Embedding);
        }
        let pipeline = Pipeline::for_encoder(home, &config, &settings, &model)?;
        Ok(Embedder { texts: Some(Texts::Encoder(Box::new(model))), images: None, pipeline, settings })
    }

    fn of_towers(folder: &Folder, config: Config, encoder: &dyn ImageEncoder, options: &LoadOptions) -> Result<Self> {
        let settings = Settings::for_towers(folder)?;
        let pipeline = Pipeline::for_towers(folder, &settings)?;
        let texts = Clip::is_described_by(&config)?.then(|| TextTower::load(folder, &config, &settings, options));
        let texts = texts.transpose()?.map(Box::new).map(Texts::Tower);
        Ok(Embedder { texts, images: Some(ImageTower::load(folder, &config, encoder, options)?), pipeline, settings })
    }

    /// Whether the model embeds texts.
    pub fn takes_texts(&self) -> bool {
        self.texts.is_some()
    }

    /// Whether the model embeds images.
    pub fn takes_images(&self) -> bool {
        self.images.is_some()
    }

    /// The most tokens of a text that count, special ones included. 0 for a model that takes no texts.
    pub fn max_length(&self) -> usize {
        match &self.texts {
            Some(Texts::Encoder(model)) => model.max_length(),
            Some(Texts::Tower(tower)) => tower.max_length(),
            None => 0,
        }
    }

    /// Changes [`Embedder::max_length`]. Fails past the positions that the model has.
    pub fn set_max_length(&mut self, tokens: usize) -> Result<()> {
        match &mut self.texts {
            Some(Texts::Encoder(model)) => model.set_max_length(tokens),
            Some(Texts::Tower(tower)) => tower.set_max_length(tokens),
            None => bail!(InvalidArgument, "{NO_TEXTS}"),
        }
    }

    /// Overrides the model's own pooling. Embedding then fails for a model that takes images, and for an export that
    /// gives only pooled vectors.
    pub fn set_pooling(&mut self, pooling: Pooling) {
        if let Some(Texts::Encoder(model)) = &mut self.texts {
            model.set_output(Output::TokenStates);
        }
        self.pipeline.poolings = vec![pooling];
    }

    /// One vector for each text, in order. Texts of like length are computed together, and none affects another.
    pub fn embed(&self, texts: &[impl AsRef<str>]) -> Result<Embeddings> {
        self.embed_with(&Vec::from_iter(texts.iter().map(|text| Input::Text(text.as_ref()))), &EmbedOptions::default())
    }

    /// One vector for each image, in order. An image is the contents of a JPEG, PNG or WebP file.
    pub fn embed_images(&self, images: &[&[u8]]) -> Result<Embeddings> {
        self.embed_with(&Vec::from_iter(images.iter().copied().map(Input::Image)), &EmbedOptions::default())
    }

    /// One vector for each text or image, in order, with a choice of prompt and of normalising.
    pub fn embed_with(&self, inputs: &[Input], options: &EmbedOptions) -> Result<Embeddings> {
        let is_repooled = self.takes_images() && !self.pipeline.poolings.is_empty();
        ensure!(
            !is_repooled,
            InvalidArgument,
            "a model that takes images has its own pooling, which cannot be changed"
        );
        let (mut texts, mut places, mut images) = (vec![], vec![], vec![]);
        for (place, input) in inputs.iter().enumerate() {
            match *input {
                Input::Text(text) if self.takes_texts() => {
                    texts.push(text);
                    places.push(place);
                }
                Input::Image(file) if self.takes_images() => images.push((place, file)),
                Input::Text(_) => bail!(InvalidArgument, "{NO_TEXTS}"),
                Input::Image(_) => bail!(InvalidArgument, "the model embeds texts, not images"),
                Input::Pair(..) => bail!(InvalidArgument, "a pair of texts cannot be embedded"),
            }
        }
        let prompt = match &options.prompt {
            Prompt::Default => self.settings.prompt()?,
            _ if !self.takes_texts() => bail!(InvalidArgument, "a prompt goes before a text, and {NO_TEXTS}"),
            Prompt::Named(name) => self.settings.named_prompt(name)?,
            Prompt::Text(text) => text.clone(),
        };
        let (mut parts, mut truncated, mut token_counts) = (vec![], vec![], vec![0; inputs.len()]);
        if let Some(model) = self.texts.as_ref().filter(|_| !texts.is_empty() || !self.takes_images()) {
            let rows = self.text_rows(model, &texts, &prompt, options.normalize)?;
            truncated.extend(rows.truncated.iter().filter_map(|&index| places.get(index)));
            places.iter().zip(rows.token_counts).for_each(|(&place, count)| token_counts[place] = count);
            parts.push(ops::narrow(&rows.values, 0, 0, texts.len())?);
        }
        if let Some(tower) = &self.images {
            parts.push(self.pipeline.finish(tower.embed(&images)?, options.normalize)?);
            places.extend(images.iter().map(|&(place, _)| place));
        }
        let vectors = if let [only] = &parts[..] { only.clone() } else { in_order(&ops::cat(&parts, 0)?, &places)? };
        Ok(Embeddings { vectors, truncated, token_counts })
    }

    fn text_rows(&self, model: &Texts, texts: &[&str], prompt: &str, normalize: Option<bool>) -> Result<Rows> {
        // With no texts, an empty one shows how wide the vectors are.
        let texts = if texts.is_empty() { &[""] } else { texts };
        let prompted = |&text| if prompt.is_empty() { Cow::Borrowed(text) } else { [prompt, text].concat().into() };
        let texts: Vec<Cow<str>> = texts.iter().map(prompted).collect();
        match model {
            Texts::Encoder(model) => {
                let unpooled = if self.pipeline.pools_prompt { 0 } else { model.prompt_length(prompt)? };
                model.rows(&Vec::from_iter(texts.iter().map(|text| (&**text, None))), |output, mask| {
                    self.pipeline.finish(self.pipeline.pool(output, mask, unpooled)?, normalize)
                })
            }
            Texts::Tower(tower) => {
                let rows = tower.rows(&texts)?;
                Ok(Rows { values: self.pipeline.finish(rows.values, normalize)?, ..rows })
            }
        }
    }
}

/// The rows, each moved to its place.
fn in_order(rows: &Tensor, places: &[usize]) -> Result<Tensor> {
    let mut sources = vec![0_i64; places.len()];
    (0..).zip(places).for_each(|(row, &place)| sources[place] = row);
    ops::index_select(rows, 0, &Tensor::from_slice(&sources, [sources.len()])?)
}
