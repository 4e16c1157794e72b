//! From texts to a vector for each, by CLIP's text tower.

use std::sync::{Mutex, PoisonError};

use tegula_core::{Result, bail, ensure};
use tegula_runtime::{Device, Model, Tensor, ops};

use crate::architectures::ClipText;
use crate::batch::{self, Padding, Tokens};
use crate::files::{Config, Folder, Sequence, Tokenizer};
use crate::sentence_transformers::Settings;
use crate::text_model::Rows;
use crate::{LoadOptions, network};

/// No token that counts sees the padding.
const PADDING: Padding = Padding { id: 0, starts_positions: false };

pub struct TextTower {
    architecture: ClipText,
    tokenizer: Tokenizer,
    model: Model,
    packs: bool,
    max_length: usize,
    /// The latest labels and their vectors, since the same ones are mostly given with image after image.
    labels: Mutex<Option<(Vec<String>, Tensor)>>,
}

impl TextTower {
    pub fn load(folder: &Folder, config: &Config, settings: &Settings, options: &LoadOptions) -> Result<TextTower> {
        let (architecture, overrides) = (ClipText::new(config)?, settings.tokenizer_overrides()?);
        let tokenizer = Tokenizer::load_with(folder, config, &overrides, settings.lowers_case()?)?;
        let packs = options.chosen_device()? == Device::Cpu;
        let model = network::compile(folder, &Tokens::specs(packs), options, |weights, inputs| {
            Ok(vec![architecture.embedding(weights, &Tokens::from_list(inputs))?])
        })?;
        let max_length = tokenizer.stated_limit()?.unwrap_or(usize::MAX).min(architecture.positions);
        let mut tower = TextTower { architecture, tokenizer, model, packs, max_length, labels: Mutex::default() };
        tower.set_max_length(max_length)?;
        Ok(tower)
    }

    pub fn max_length(&self) -> usize {
        self.max_length
    }

    pub fn set_max_length(&mut self, tokens: usize) -> Result<()> {
        let limit = self.architecture.positions;
        ensure!(tokens <= limit, InvalidArgument, "the model takes at most {limit} tokens, not {tokens}");
        self.tokenizer.truncate(tokens, false)?;
        self.max_length = tokens;
        Ok(())
    }

    /// A row for each of one or more texts, on the CPU.
    pub fn rows(&self, texts: &[impl AsRef<str>]) -> Result<Rows> {
        let sequences = texts.iter().map(|text| self.tokenizer.sequence(text.as_ref(), None));
        let mut sequences = sequences.collect::<Result<Vec<_>>>()?;
        let truncated = (0..texts.len()).filter(|&index| sequences[index].truncated).collect();
        let token_counts = sequences.iter().map(|sequence| sequence.ids.len()).collect();
        for Sequence { ids, .. } in &mut sequences {
            ids.truncate(self.architecture.counted(ids));
        }
        let (batches, mut parts) = (batch::group(&sequences, (!self.packs).then_some(usize::MAX)), vec![]);
        for batch in &batches {
            let rows: Vec<_> = batch.iter().map(|&index| &sequences[index]).collect();
            let tokens = Tokens::new(&rows, (!self.packs).then_some(rows[0].ids.len().max(1)), PADDING)?;
            parts.push(self.model.run(&tokens.into_list())?[0].to(Device::Cpu)?);
        }
        Ok(Rows { values: super::in_order(&ops::cat(&parts, 0)?, &batches.concat())?, truncated, token_counts })
    }

    /// `f32[labels, width]`. A label that was cut would be another label, so it is refused.
    pub fn embed_labels(&self, labels: &[String]) -> Result<Tensor> {
        let latest = || self.labels.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, vectors)) = latest().as_ref().filter(|(known, _)| known == labels) {
            return Ok(vectors.clone());
        }
        let Rows { values, truncated, .. } = self.rows(labels)?;
        if let Some(index) = truncated.first() {
            bail!(InvalidArgument, "label {} is too long: the model takes {} tokens", index + 1, self.max_length);
        }
        *latest() = Some((labels.to_vec(), values.clone()));
        Ok(values)
    }
}
