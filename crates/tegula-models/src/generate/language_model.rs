//! A decoder, traced once for prompts and single tokens alike, and the cache that it runs on.

use tegula_core::{DType, Result, ensure};
use tegula_runtime::{Device, Model, RunOptions, Tensor, TensorSpec, ops, shape, trace};

use crate::LoadOptions;
use crate::architectures::{Cache, CacheShape, Decoder, Rounding};
use crate::files::{Folder, Weights};

/// A long prompt goes through in parts of this many tokens, which bounds the memory of its activations.
const PREFILL_TOKENS: usize = 512;
const FIRST_CAPACITY: usize = 256;
/// On a GPU, this many steps in a row have the same extents, and so share one recording.
const STEPS_ALIKE: usize = 256;
const MAX_LAYERS: usize = 4096;

pub struct LanguageModel {
    model: Model,
    device: Device,
    shape: CacheShape,
    cache_type: DType,
    pub context_length: usize,
    steady_length: usize,
}

impl LanguageModel {
    /// The graph takes the new tokens above their positions, five counts, and the cache. The counts are the three of
    /// [`Cache`], the slack of its [`Rounding`], and for how many of the last tokens it is to give logits. It gives the
    /// cache back, then the logits, and on a GPU the likeliest token for each of their rows.
    pub fn load(folder: &Folder, decoder: &dyn Decoder, options: &LoadOptions) -> Result<LanguageModel> {
        let shape @ CacheShape { layers, heads, head_width } = decoder.cache_shape();
        ensure!(layers <= MAX_LAYERS, Unsupported, "{folder}: {layers} layers are too many");
        let weights = Weights::for_generating(folder, options.quantization)?;
        let (device, cache_type) = (options.chosen_device()?, options.precision.dtype());
        let mut inputs = vec![
            TensorSpec::new("tokens", DType::I64, shape![2, "count"]),
            TensorSpec::new("counts", DType::I64, shape![5]),
        ];
        let entry =
            |index| TensorSpec::new(format!("cache{index}"), cache_type, shape![1, heads, "capacity", head_width]);
        inputs.extend((0..2 * layers).map(entry));

        let graph = trace(&inputs, |inputs| {
            let counts = inputs[1].to_dims()?;
            let [past, start, end, slack, scored] = std::array::from_fn(|index| counts[index].maximum(0));
            let (tokens, positions) =
                (ops::narrow(&inputs[0], 0, 0, 1)?, ops::narrow(&inputs[0], 0, 1, 1)?.squeeze(0)?);
            let rounding = (device != Device::Cpu).then_some(Rounding { slack, positions });
            let mut cache = Cache { past, start, end, rounding, entries: inputs[2..].to_vec() };
            let states = decoder.states(&weights, &tokens, &mut cache)?;
            let last = ops::narrow(&states, 1, states.dim(1)? - &scored, scored)?.squeeze(0)?;
            let logits = decoder.logits(&weights, &last)?;
            let likeliest = cache.rounding.map(|_| likeliest(&logits)).transpose()?;
            Ok(cache.entries.into_iter().chain([logits]).chain(likeliest).collect())
        });
        let model = graph.map_err(|error| error.context(folder))?.compile(options.for_graph()?)?;
        let (context_length, steady_length) = (decoder.context_length(), decoder.steady_length());
        Ok(LanguageModel { model, device, shape, cache_type, context_length, steady_length })
    }

    pub fn start(&self) -> Context<'_> {
        Context { model: self, cache: vec![], len: 0, capacity: 0 }
    }
}

/// The first token with the greatest logit in each row, or -1 unless that logit is a finite number.
fn likeliest(logits: &Tensor) -> Result<Tensor> {
    ops::where_(&ops::isfinite(&ops::amax(logits, 1, false)?)?, &logits.argmax(1, false)?, -1)
}

/// What a model makes of the tokens that it has read. It is still on the model's device.
pub struct Prediction {
    /// `f32[scored, vocabulary]`.
    pub logits: Tensor,
    likeliest: Option<Tensor>,
}

impl Prediction {
    /// For one row of logits, the likeliest token, if a GPU has found it. That spares reading all of them.
    pub fn likeliest(&self) -> Result<Option<u32>> {
        Ok(self.likeliest.as_ref().map(Tensor::item::<i64>).transpose()?.and_then(|token| token.try_into().ok()))
    }
}

/// The tokens that a model has read so far. After an error it must not be used again.
pub struct Context<'a> {
    model: &'a LanguageModel,
    cache: Vec<Tensor>,
    len: usize,
    capacity: usize,
}

impl Context<'_> {
    /// What follows a text, of which it has read the beginning. Without `use_cache` it reads the whole text again, but
    /// only where that gives other logits.
    pub fn follow(&mut self, text: &[u32], use_cache: bool) -> Result<Prediction> {
        if !use_cache && text.len() > self.model.steady_length {
            self.len = 0;
        }
        self.advance(&text[self.len..], 1)
    }

    /// Reads more tokens, and predicts what follows each of the last `scored`.
    pub fn advance(&mut self, tokens: &[u32], scored: usize) -> Result<Prediction> {
        let (start, end) = (self.len, self.len + tokens.len());
        self.reserve(end)?;
        let is_on_gpu = self.model.device != Device::Cpu;
        let (excess, slack) = match is_on_gpu && tokens.len() == 1 {
            true => (end.next_multiple_of(STEPS_ALIKE).min(self.capacity) - end, STEPS_ALIKE - 1),
            false => (0, 0),
        };
        let (first_scored, mut logits, mut likeliest) = (end - scored, vec![], None);
        for part in tokens.chunks(PREFILL_TOKENS) {
            let positions = (self.len..self.len + part.len()).map(|position| position as i64);
            let ids = Vec::from_iter(part.iter().copied().map(i64::from).chain(positions));
            let scored = (self.len + part.len()).saturating_sub(first_scored).min(part.len());
            let counts = [self.len + excess, start + excess, end + excess, slack, scored].map(|count| count as i64);
            let mut inputs = vec![Tensor::from_slice(&ids, [2, part.len()])?, Tensor::from_slice(&counts, [5])?];
            // The run gets the only handles to the cache, and so writes to it in place.
            inputs.append(&mut self.cache);
            self.cache = self.model.model.run_with(inputs, &RunOptions::default())?;
            likeliest = self.cache.pop_if(|_| is_on_gpu);
            logits.extend(self.cache.pop());
            self.len += part.len();
        }
        let logits = if logits.len() == 1 { logits.remove(0) } else { ops::cat(&logits, 0)? };
        Ok(Prediction { logits, likeliest })
    }

    /// The cache doubles as it fills, since a whole context can take many times the memory of the weights.
    fn reserve(&mut self, len: usize) -> Result<()> {
        if len <= self.capacity {
            return Ok(());
        }
        let CacheShape { layers, heads, head_width } = self.model.shape;
        self.capacity = (2 * len).max(FIRST_CAPACITY).min(self.model.context_length);
        let mut old = std::mem::take(&mut self.cache).into_iter();
        for _ in 0..2 * layers {
            let mut entry =
                ops::empty([1, heads, self.capacity, head_width], self.model.cache_type.on(self.model.device))?;
            if let Some(old) = old.next() {
                ops::slice_assign_(&mut entry, [0; 4], &ops::narrow(&old, 2, 0, self.len)?)?;
            }
            self.cache.push(entry);
        }
        Ok(())
    }
}
