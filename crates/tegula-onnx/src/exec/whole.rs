//! Runs a graph that is one segment with no frame, whose upkeep would cost a small model more than its work.

use rustc_hash::FxHashMap;
use tegula_core::Result;
use tegula_runtime::RunOptions;

use super::guard::Guards;
use super::segment::Segment;
use crate::Value;
use crate::graph::{Graph, ValueId};

/// How a segment's inputs and results are those of its graph.
pub struct Wiring {
    /// The position among the graph's inputs of each tensor that the segment takes.
    tensors: Vec<usize>,
    /// Those of the inputs whose defaults it has folded in.
    defaults: Vec<usize>,
    /// The position among the segment's results of each of the graph's outputs.
    outputs: Vec<usize>,
}

impl Wiring {
    /// For a segment that covers `graph`. Gives `None` if an output is no result of it, but an input or a constant.
    pub fn new(graph: &Graph, guards: &Guards, results: impl Iterator<Item = ValueId>) -> Option<Self> {
        fn positions(of: impl Iterator<Item = ValueId>, among: impl Iterator<Item = ValueId>) -> Option<Vec<usize>> {
            let places = FxHashMap::from_iter(among.zip(0..));
            of.map(|value| places.get(&value).copied()).collect()
        }
        Some(Self {
            tensors: positions(guards.tensors(), graph.inputs.iter().copied())?,
            defaults: positions(guards.constants(), graph.inputs.iter().copied())?,
            outputs: positions(graph.outputs.iter().copied(), results)?,
        })
    }
}

impl Segment {
    /// The graph's outputs, if this segment is all of it and was compiled for such inputs. An input that is `None` has
    /// its default.
    pub fn run_as_whole(&self, given: &[Option<&Value>], options: &RunOptions) -> Result<Option<Vec<Value>>> {
        let (Some(wiring), Some(model)) = (&self.wiring, &self.model) else { return Ok(None) };
        let mut inputs = Vec::with_capacity(wiring.tensors.len());
        for &position in &wiring.tensors {
            let Some(Value::Tensor(tensor)) = given[position] else { return Ok(None) };
            inputs.push(tensor.clone());
        }
        if wiring.defaults.iter().any(|&position| given[position].is_some()) || !self.guards.admit(&inputs)? {
            return Ok(None);
        }
        options.check()?;
        let (results, mut outputs) = (model.run_with(inputs, options)?, Vec::with_capacity(wiring.outputs.len()));
        for &position in &wiring.outputs {
            outputs.push(self.results[position].1.value(&results)?);
        }
        Ok(Some(outputs))
    }
}
