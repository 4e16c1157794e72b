//! A decoder, traced once for prompts and single tokens alike, and the cache that it runs on.

use tegula_core::{DType, Result, bail, ensure};
use tegula_runtime::{Device, Model, RunOptions, Tensor, TensorSpec, ops, shape, trace};

use crate::LoadOptions;
use crate::architectures::{Cache, CacheShape, Decoder};
use crate::files::{Folder, WeightFiles, Weights};

/// A long prompt goes through in parts of this many tokens, which bounds the memory of its activations.
const PREFILL_TOKENS: usize = 512;
const FIRST_CAPACITY: usize = 256;
const MAX_LAYERS: usize = 4096;

pub struct LanguageModel {
    model: Model,
    device: Device,
    shape: CacheShape,
    pub context_length: usize,
    steady_length: usize,
}

impl LanguageModel {
    /// The graph takes the new tokens, four counts, and the cache. The counts are the three of [`Cache`], and for how
    /// many of the last tokens it is to give logits. It gives the cache back, then the logits.
    pub fn load(folder: &Folder, decoder: &dyn Decoder, options: &LoadOptions) -> Result<LanguageModel> {
        let shape @ CacheShape { layers, heads, head_width } = decoder.cache_shape();
        ensure!(layers <= MAX_LAYERS, Unsupported, "{folder}: {layers} layers are too many");
        let WeightFiles::Safetensors(paths) = folder.weights()? else {
            bail!(Unsupported, "{folder}: generating needs the model's safetensors, not an ONNX export")
        };
        let weights = Weights::open(&paths, options.quantization)?;
        let mut inputs = vec![
            TensorSpec::new("tokens", DType::I64, shape![1, "count"]),
            TensorSpec::new("counts", DType::I64, shape![4]),
        ];
        let entry =
            |index| TensorSpec::new(format!("cache{index}"), DType::F32, shape![1, heads, "capacity", head_width]);
        inputs.extend((0..2 * layers).map(entry));

        let graph = trace(&inputs, |inputs| {
            let counts = inputs[1].to_dims()?;
            let [past, start, end, scored] = std::array::from_fn(|index| counts[index].maximum(0));
            let mut cache = Cache { past, start, end, entries: inputs[2..].to_vec() };
            let states = decoder.states(&weights, &inputs[0], &mut cache)?;
            let last = ops::narrow(&states, 1, states.dim(1)? - &scored, scored)?.squeeze(0)?;
            cache.entries.push(decoder.logits(&weights, &last)?);
            Ok(cache.entries)
        });
        let model = graph.map_err(|error| error.context(folder))?.compile(options.for_graph()?)?;
        let (context_length, steady_length) = (decoder.context_length(), decoder.steady_length());
        Ok(LanguageModel { model, device: options.chosen_device()?, shape, context_length, steady_length })
    }

    pub fn start(&self) -> Context<'_> {
        Context { model: self, cache: vec![], len: 0, capacity: 0 }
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
    /// The logits of what follows a text, of which it has read the beginning. Without `use_cache` it reads the whole
    /// text again, but only where that gives other logits.
    pub fn follow(&mut self, text: &[u32], use_cache: bool) -> Result<Vec<f32>> {
        if !use_cache && text.len() > self.model.steady_length {
            self.len = 0;
        }
        self.advance(&text[self.len..], 1)?.to_vec()
    }

    /// Reads more tokens, and gives the logits of what follows each of the last `scored`.
    pub fn advance(&mut self, tokens: &[u32], scored: usize) -> Result<Tensor> {
        let (start, end) = (self.len, self.len + tokens.len());
        self.reserve(end)?;
        let first_scored = end - scored;
        let mut logits = vec![];
        for part in tokens.chunks(PREFILL_TOKENS) {
            let ids: Vec<i64> = part.iter().copied().map(i64::from).collect();
            let scored = (self.len + part.len()).saturating_sub(first_scored).min(part.len());
            let counts = [self.len, start, end, scored].map(|count| count as i64);
            let mut inputs = vec![Tensor::from_slice(&ids, [1, ids.len()])?, Tensor::from_slice(&counts, [4])?];
            // The run gets the only handles to the cache, and so writes to it in place.
            inputs.append(&mut self.cache);
            self.cache = self.model.model.run_with(inputs, &RunOptions::default())?;
            logits.extend(self.cache.pop());
            self.len += part.len();
        }
        if logits.len() == 1 { Ok(logits.remove(0)) } else { ops::cat(&logits, 0) }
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
            let mut entry = ops::empty([1, heads, self.capacity, head_width], DType::F32.on(self.model.device))?;
            if let Some(old) = old.next() {
                ops::slice_assign_(&mut entry, [0; 4], &ops::narrow(&old, 2, 0, self.len)?)?;
            }
            self.cache.push(entry);
        }
        Ok(())
    }
}
