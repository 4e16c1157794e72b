//! The encoder of an encoder-decoder model, and the way from its states into the decoder's cache.

use tegula_core::{DType, Result};
use tegula_runtime::{Model, RunOptions, Tensor, TensorSpec, paged, shape, trace};

use crate::LoadOptions;
use crate::architectures::SourceEncoder;
use crate::files::Weights;

pub struct SourceModel {
    encoder: Model,
    /// Takes some states, their slots and the cache, and gives the cache back.
    writer: Model,
}

/// Some of an encoder's states, and where their keys and values go.
pub struct SourceChunk {
    /// `f32[1, count, width]`.
    pub states: Tensor,
    pub slots: Vec<i64>,
}

impl SourceModel {
    /// `cache` describes the pages of each layer.
    pub fn load(
        network: &dyn SourceEncoder,
        weights: &Weights,
        cache: &[TensorSpec],
        options: &LoadOptions,
    ) -> Result<SourceModel> {
        let encoder = trace(&[network.input()], |inputs| Ok(vec![network.encode(weights, &inputs[0])?]))?;
        let states = TensorSpec::new("states", DType::F32, shape![1, "count", encoder.outputs()[0].shape[2].clone()]);
        let inputs = [&[states, TensorSpec::new("places", DType::I64, shape!["count"])], cache].concat();
        let writer = trace(&inputs, |inputs| {
            let mut entries = inputs[2..].to_vec();
            for (layer, entry) in entries.iter_mut().enumerate() {
                let [key, value] = network.keys_and_values(weights, layer, &inputs[0])?;
                paged::write(entry, &inputs[1], &key, &value)?;
            }
            Ok(entries)
        })?;
        Ok(SourceModel {
            encoder: encoder.compile(options.for_graph()?)?,
            writer: writer.compile(options.for_graph()?)?,
        })
    }

    /// `f32[1, length, width]`, on the model's device.
    pub fn encode(&self, source: &Tensor) -> Result<Tensor> {
        Ok(self.encoder.run(std::slice::from_ref(source))?.remove(0))
    }

    pub fn store(&self, SourceChunk { states, slots }: &SourceChunk, cache: Vec<Tensor>) -> Result<Vec<Tensor>> {
        let inputs = [states.clone(), Tensor::from_slice(slots, [slots.len()])?].into_iter().chain(cache);
        self.writer.run_with(inputs.collect(), &RunOptions::default())
    }
}
