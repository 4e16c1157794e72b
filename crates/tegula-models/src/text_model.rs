//! A tokenizer and a network together, giving each text the row that it would get alone.

use std::sync::OnceLock;

use tegula_core::{DType, Result, ensure};
use tegula_runtime::{Tensor, make_room, ops, shape};

use crate::LoadOptions;
use crate::batch::{self, Padding, Tokens};
use crate::files::{Config, Folder, Sequence, Tokenizer};
use crate::network::{Network, Output};
use crate::sentence_transformers::Settings;

/// The texts whose tokens are held at once: enough to sort into batches of like length.
const PART_TEXTS: usize = 1024;
const LENGTH_IF_UNSTATED: usize = 512;
/// The lengths of the made-up texts that an export is tried on, together and alone. No longer text is padded.
const TRIAL_LENGTHS: [usize; 3] = [32, 9, 1];
/// How far those results may differ, relative to their size. Rounding alone moves all-MiniLM-L6-v2 by 1e-6.
const TRIAL_TOLERANCE: f32 = 2e-5;
/// The models that count their positions from just past the padding token's number.
const COUNT_FROM_PADDING: &str = "camembert data2vec-text esm ibert longformer luke mpnet roberta roberta-prelayernorm xlm-roberta xlm-roberta-xl xmod";

pub struct TextModel {
    tokenizer: Tokenizer,
    network: Network,
    prompt: String,
    would_use_chat_template: bool,
    padding: Padding,
    max_length: usize,
    /// The most tokens that the network has positions for.
    length_limit: usize,
    /// Determined when the first batch runs.
    keeps_rows_apart: OnceLock<bool>,
}

/// What [`TextModel::rows`] gives.
pub struct Rows {
    /// `f32[texts, width]`.
    pub values: Tensor,
    /// The positions of the texts that were cut.
    pub truncated: Vec<usize>,
    pub token_counts: Vec<usize>,
}

impl TextModel {
    pub fn load(
        folder: &Folder,
        config: &Config,
        settings: &Settings,
        output: Output,
        options: &LoadOptions,
    ) -> Result<TextModel> {
        let overrides = settings.tokenizer_overrides()?;
        let tokenizer = Tokenizer::load_with(folder, config, &overrides, settings.lowers_case()?)?;
        let network = Network::for_text(folder, config, output, options)?;
        let counts_from_padding = COUNT_FROM_PADDING.split(' ').any(|kind| config.raw("model_type") == kind);
        // A tokenizer may make up a padding token that the network has no row for.
        let stated = config.raw("pad_token_id").as_u64().and_then(|id| u32::try_from(id).ok());
        let padding = stated.unwrap_or(u32::from(counts_from_padding));

        let unused = if counts_from_padding { padding as usize + 1 } else { 0 };
        let positions = position_count(config)?.map(|count| count.saturating_sub(unused));
        let fixed = network.export().and_then(|export| export.fixed_size(1));
        let limit = positions.filter(|_| !has_relative_positions(config)).into_iter().chain(fixed).min();
        // What sentence-transformers was told may go past the length that the model was trained on.
        let trained = positions.filter(|_| !overrides.has("model_max_length"));
        let max_length = [limit, trained, tokenizer.stated_limit()?].into_iter().flatten().min();
        let max_length = max_length.unwrap_or(LENGTH_IF_UNSTATED);
        let would_use_chat_template = settings.modules.is_none()
            && (tokenizer.config.has("chat_template") || folder.find("chat_template.jinja")?.is_some());
        let mut model = TextModel {
            would_use_chat_template,
            tokenizer,
            network,
            prompt: settings.prompt()?,
            padding: Padding { id: padding, starts_positions: counts_from_padding },
            max_length,
            length_limit: limit.unwrap_or(usize::MAX),
            keeps_rows_apart: OnceLock::new(),
        };
        model.set_max_length(max_length)?;
        Ok(model)
    }

    /// A model whose class, if it states one, must have this `ending`: heads of different tasks have the same weights.
    pub fn with_head(
        folder: &Folder,
        config: &Config,
        ending: &str,
        output: Output,
        options: &LoadOptions,
    ) -> Result<TextModel> {
        let classes = config.or("architectures", Vec::<String>::new())?;
        let fits = classes.first().is_none_or(|class| class.contains(ending));
        ensure!(
            fits,
            Unsupported,
            "{}; this task needs one that ends in {ending}",
            config.unsupported("architectures")
        );
        TextModel::load(folder, config, &Settings::none(), output, options)
    }

    pub fn tokenizer(&self) -> &Tokenizer {
        &self.tokenizer
    }

    /// The tokens that a pair of `length` has left for a window, beside a short text such as a question. That text may
    /// take three quarters, so that the number of windows stays in proportion.
    pub fn room_beside(&self, what: &str, tokens: usize, length: usize) -> Result<usize> {
        let room = length - self.tokenizer.frame_length(true);
        let most = room * 3 / 4;
        ensure!(tokens <= most, InvalidArgument, "the {what} has {tokens} tokens, and the model takes at most {most}");
        Ok(room - tokens)
    }

    /// Whether sentence-transformers would put each input into a chat template, as it does if no modules are listed.
    pub fn would_use_chat_template(&self) -> bool {
        self.would_use_chat_template
    }

    pub fn network(&self) -> &Network {
        &self.network
    }

    pub fn set_output(&mut self, output: Output) {
        (self.network.output, self.keeps_rows_apart) = (output, OnceLock::new());
    }

    pub fn max_length(&self) -> usize {
        self.max_length
    }

    pub fn set_max_length(&mut self, tokens: usize) -> Result<()> {
        let limit = self.length_limit;
        ensure!(tokens <= limit, InvalidArgument, "the model takes at most {limit} tokens, not {tokens}");
        self.tokenizer.truncate(tokens, matches!(self.network.output, Output::Logits | Output::SpanLogits))?;
        self.max_length = tokens;
        Ok(())
    }

    /// For a caller that puts the prompt before each text itself.
    pub fn clear_prompt(&mut self) {
        self.prompt.clear();
    }

    /// How many tokens at the start of a text count as its prompt's, with the special ones before them.
    pub fn prompt_length(&self, prompt: &str) -> Result<usize> {
        if prompt.is_empty() {
            return Ok(0);
        }
        let ids = self.tokenizer.sequence(prompt, None)?.ids;
        Ok(ids.len() - usize::from(ids.last().is_some_and(|&id| self.tokenizer.is_special(id))))
    }

    /// A row for each text or pair, in order. `finish` makes `f32[batch, width]` of the network's output and the mask.
    pub fn rows(
        &self,
        texts: &[(&str, Option<&str>)],
        finish: impl Fn(Tensor, &Tensor) -> Result<Tensor>,
    ) -> Result<Rows> {
        let (mut values, mut width, mut truncated, mut token_counts) = (vec![], None, vec![], vec![]);
        for (first, part) in (0..).step_by(PART_TEXTS).zip(texts.chunks(PART_TEXTS)) {
            let sequences =
                part.iter().map(|&(text, second)| self.sequence(text, second)).collect::<Result<Vec<_>>>()?;
            truncated.extend((first..).zip(&sequences).filter(|(_, it)| it.truncated).map(|(index, _)| index));
            token_counts.extend(sequences.iter().map(|it| it.ids.len()));
            for batch in self.batches(&sequences) {
                let rows = self.finished(&batch.iter().map(|&index| &sequences[index]).collect::<Vec<_>>(), &finish)?;
                let found = rows.sizes()?[1];
                let width = *width.get_or_insert(found);
                ensure!(
                    found == width,
                    Unsupported,
                    "the model gives {width} values for one text, {found} for another"
                );
                values.resize(texts.len() * width, 0.0);
                for (&index, row) in batch.iter().zip(rows.to_vec::<f32>()?.chunks(width.max(1))) {
                    values[(first + index) * width..][..width].copy_from_slice(row);
                }
            }
        }
        Ok(Rows { values: Tensor::from_slice(&values, [texts.len(), width.unwrap_or(0)])?, truncated, token_counts })
    }

    /// Runs sequences a part at a time. Calls `visit` in order with what came with each, its output, and the width of
    /// that output's rows. There is one row, or one for each token.
    pub fn each_output<T>(
        &self,
        mut sequences: impl Iterator<Item = Result<(Sequence, T)>>,
        mut visit: impl FnMut(T, &[f32], usize) -> Result<()>,
    ) -> Result<()> {
        loop {
            let (part, notes): (Vec<_>, Vec<_>) = sequences.by_ref().take(PART_TEXTS).collect::<Result<_>>()?;
            if part.is_empty() {
                return Ok(());
            }
            let mut outputs = vec![(vec![], 0); part.len()];
            for batch in self.batches(&part) {
                let (output, _) = self.run(&batch.iter().map(|&index| &part[index]).collect::<Vec<_>>())?;
                let (sizes, values, mut start) = (output.sizes()?, output.to_vec::<f32>()?, 0);
                let (width, is_per_token) = (sizes[sizes.len() - 1], sizes.len() == 3);
                ensure!(width > 0, Unsupported, "the model gives no scores");
                for index in batch {
                    let rows = if is_per_token { part[index].ids.len() } else { 1 };
                    outputs[index] = (values[start..][..rows * width].to_vec(), width);
                    start += width * if is_per_token && !self.network.packs { sizes[1] } else { rows };
                }
            }
            notes.into_iter().zip(outputs).try_for_each(|(note, (values, width))| visit(note, &values, width))?;
        }
    }

    fn finished(&self, texts: &[&Sequence], finish: impl Fn(Tensor, &Tensor) -> Result<Tensor>) -> Result<Tensor> {
        let (output, bounds) = self.run(texts)?;
        if !self.network.packs || self.network.output != Output::TokenStates {
            return finish(output, &bounds);
        }
        // Packed texts of one length are a batch as they lie.
        let (mut parts, mut start) = (vec![], 0);
        for alike in texts.chunk_by(|a, b| a.ids.len() == b.ids.len()) {
            let (count, length) = (alike.len(), alike[0].ids.len().max(1));
            let states =
                ops::narrow(&output, 1, start, count * length)?.reshape(shape![count, length, output.dim(2)?])?;
            let mask = ops::full([count, length], !alike[0].ids.is_empty(), DType::I64.on(output.device()))?;
            parts.push(finish(states, &mask)?);
            start += count * length;
        }
        ops::cat(&parts, 0)
    }

    fn sequence(&self, text: &str, second: Option<&str>) -> Result<Sequence> {
        match self.prompt.as_str() {
            "" => self.tokenizer.sequence(text, second),
            prompt => self.tokenizer.sequence(&[prompt, text].concat(), second),
        }
    }

    fn batches(&self, sequences: &[Sequence]) -> Vec<Vec<usize>> {
        let longest_padded = if self.network.export().is_some() { TRIAL_LENGTHS[0] } else { usize::MAX };
        let batches = batch::group(sequences, (!self.network.packs).then_some(longest_padded));
        // An export that fails on a batch may still run on one text.
        let try_batch = || self.try_batch().unwrap_or(false);
        if batches.len() == sequences.len() || *self.keeps_rows_apart.get_or_init(try_batch) {
            return batches;
        }
        (0..sequences.len()).map(|index| vec![index]).collect()
    }

    /// Whether a row's result is independent of the other rows and of its own padding, as in our architectures. An
    /// export may ignore its mask in places, such as a convolution or a pooling, so it is tested.
    fn try_batch(&self) -> Result<bool> {
        let Some(export) = self.network.export() else { return Ok(true) };
        if export.shares_scales() || export.fixed_size(0).is_some() || !export.takes(Tokens::NAMES[1]) {
            return Ok(false);
        }
        let samples = TRIAL_LENGTHS.map(|length| self.tokenizer.sample(length.min(self.length_limit)));
        let samples = samples.into_iter().collect::<Result<Vec<_>>>()?;
        let (together, _) = self.run(&samples.iter().collect::<Vec<_>>())?;
        let (mut error, mut size) = (0.0, 0.0);
        for (row, sample) in samples.iter().enumerate() {
            let values = |output: &Tensor, row: usize| match ops::select(output, 0, row)? {
                states if states.rank() == 2 => ops::narrow(&states, 0, 0, sample.ids.len())?.to_vec::<f32>(),
                vector => vector.to_vec(),
            };
            let (joint, alone) = (values(&together, row)?, values(&self.run(&[sample])?.0, 0)?);
            error += joint.iter().zip(&alone).map(|(joint, alone)| (joint - alone).powi(2)).sum::<f32>();
            size += alone.iter().map(|value| value * value).sum::<f32>();
        }
        Ok(error <= TRIAL_TOLERANCE.powi(2) * size)
    }

    /// The network's output for a batch, and its [bounds](Tokens::bounds). An export of fixed sizes is filled up with copies and padding.
    fn run(&self, rows: &[&Sequence]) -> Result<(Tensor, Tensor)> {
        let export = self.network.export();
        let fixed = |axis: usize| export.and_then(|export| export.fixed_size(axis));
        let length = fixed(1).unwrap_or_else(|| rows.iter().map(|row| row.ids.len()).fold(1, usize::max));
        let count = fixed(0).unwrap_or(rows.len());
        make_room(count.saturating_mul(length).saturating_mul(size_of::<i64>()))?;
        let rows: Vec<_> = rows.iter().copied().cycle().take(count).collect();
        let tokens = Tokens::new(&rows, (!self.network.packs).then_some(length), self.padding)?;
        let bounds = tokens.bounds.clone();
        Ok((self.network.run(&tokens.into_list())?, bounds))
    }
}

/// The positions that a model was made for, if it says. XLNet says -1.
fn position_count(config: &Config) -> Result<Option<usize>> {
    let count = config.get::<i64>("max_position_embeddings")?.or(config.get("n_positions")?);
    Ok(count.and_then(|count| usize::try_from(count).ok()))
}

/// Whether a model is known to have no table of positions, which a long text would run past.
fn has_relative_positions(config: &Config) -> bool {
    ["rope_parameters", "rope_theta", "global_rope_theta", "rotary_emb_base"].into_iter().any(|key| config.has(key))
        || ["alibi", "rope", "rotary"].into_iter().any(|kind| config.raw("position_embedding_type") == kind)
        || config.raw("position_biased_input") == false
        || config.raw("model_type") == "t5"
}
