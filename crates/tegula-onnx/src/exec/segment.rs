//! A run of nodes, traced and compiled once.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tegula_core::{Result, Shape};
use tegula_runtime::{CompileOptions, Model, Tensor, trace};

use super::guard::{Fit, GuardBuilder, Guards};
use super::tracer::Tracer;
use super::whole::Wiring;
use super::{Executor, Frame, Slot};
use crate::graph::ValueId;
use crate::strings::Table;
use crate::{ElementType, Sequence, Value};

/// How many compilations of one segment are kept. Only other ranks, types, constants or odd sizes make more than one.
const MAX_VARIANTS: usize = 8;

pub struct Segment {
    /// The position of the first node that is not part of it.
    pub end: usize,
    pub(super) guards: Guards,
    /// Absent when nothing is left to compute.
    pub(super) model: Option<Model>,
    /// The values that later nodes need.
    pub(super) results: Vec<(ValueId, Recipe)>,
    /// Present if the segment is all of its graph.
    pub(super) wiring: Option<Wiring>,
}

/// How a value is put together from the compiled model's outputs.
pub(super) enum Recipe {
    Constant(Arc<Value>),
    Output { index: usize, element: ElementType, shape: Shape },
    Strings { index: usize, table: Table, shape: Shape },
    Sequence(Vec<Recipe>),
    Rows { index: usize, keys: Value },
}

impl Recipe {
    /// Appends the traced tensors in `value` to `outputs`.
    fn new(value: Value, outputs: &mut Vec<Tensor>) -> Self {
        let mut output = |tensor: &Tensor| {
            outputs.push(tensor.clone());
            outputs.len() - 1
        };
        match value {
            Value::Sequence(values) => match values.as_rows() {
                Some((keys, table)) if table.is_traced() => Self::Rows { index: output(table), keys: keys.clone() },
                Some(_) => Self::Constant(Arc::new(Value::Sequence(values))),
                None => Self::Sequence(values.into_iter().map(|value| Self::new(value, outputs)).collect()),
            },
            Value::Strings(strings) if strings.indices().is_traced() => {
                let (table, indices) = strings.into_parts();
                Self::Strings { index: output(&indices), table, shape: indices.shape() }
            }
            _ => match value.storage() {
                Ok((element, tensor)) if tensor.is_traced() => {
                    Self::Output { index: output(tensor), element, shape: tensor.shape() }
                }
                _ => Self::Constant(Arc::new(value)),
            },
        }
    }

    #[inline]
    pub fn value(&self, outputs: &[Tensor]) -> Result<Value> {
        Ok(match self {
            Self::Constant(value) => Value::clone(value),
            Self::Output { index, element, .. } => Value::from_storage(*element, outputs[*index].clone()),
            Self::Strings { index, table, .. } => table.at(outputs[*index].clone()).into(),
            Self::Sequence(parts) => {
                Value::Sequence(parts.iter().map(|part| part.value(outputs)).collect::<Result<_>>()?)
            }
            Self::Rows { index, keys } => Value::Sequence(Sequence::of_rows(keys.clone(), outputs[*index].clone())?),
        })
    }

    fn assemble(&self, outputs: &[Tensor]) -> Result<Slot> {
        Ok(match self {
            Self::Constant(value) => Slot::Constant(value.clone()),
            Self::Output { shape, .. } => Slot::Variable(self.value(outputs)?, Some(shape.clone())),
            _ => self.value(outputs)?.into(),
        })
    }
}

impl Segment {
    fn compile(frame: &Frame, start: usize, failed: Option<&Guards>, executor: &Executor) -> Result<Self> {
        let mut tracer = Tracer::new(frame, GuardBuilder::weaker_than(failed), executor);
        let (mut end, mut results, mut outputs, mut guards) = (start, Vec::new(), Vec::new(), Guards::default());
        let graph = trace(&[], |_| {
            end = tracer.trace_from(start)?;
            let values = tracer.take_results(start..end)?.into_iter();
            results = values.map(|(id, value)| (id, Recipe::new(value, &mut outputs))).collect();
            guards = tracer.into_guards();
            Ok(outputs.clone())
        })?;
        let options = CompileOptions::new(executor.device).precision(executor.precision);
        let model = if outputs.is_empty() { None } else { Some(graph.compile(options)?) };
        let is_whole = start == 0 && end == frame.graph.nodes.len();
        let wiring =
            is_whole.then(|| Wiring::new(frame.graph, &guards, results.iter().map(|result| result.0))).flatten();
        Ok(Self { end, guards, model, results, wiring })
    }

    /// The type that the trace found for a tensor that it leaves for later.
    pub fn result_type(&self, id: ValueId) -> Option<(ElementType, Shape)> {
        match &self.results.iter().find(|(result, _)| *result == id)?.1 {
            Recipe::Constant(value) => value.storage().ok().map(|(element, tensor)| (element, tensor.shape())),
            Recipe::Output { element, shape, .. } => Some((*element, shape.clone())),
            Recipe::Strings { shape, .. } => Some((ElementType::String, shape.clone())),
            Recipe::Sequence(_) | Recipe::Rows { .. } => None,
        }
    }

    /// The results that are the same on each run.
    pub fn constants(&self) -> Vec<&Value> {
        let (mut constants, mut recipes) = (vec![], Vec::from_iter(self.results.iter().map(|(_, recipe)| recipe)));
        while let Some(recipe) = recipes.pop() {
            match recipe {
                Recipe::Constant(value) => constants.push(&**value),
                Recipe::Sequence(parts) => recipes.extend(parts),
                Recipe::Output { .. } | Recipe::Strings { .. } | Recipe::Rows { .. } => {}
            }
        }
        constants
    }

    pub fn op_counts(&self) -> BTreeMap<String, usize> {
        self.model.as_ref().map(|model| model.graph().op_counts()).unwrap_or_default()
    }

    pub(super) fn run(&self, frame: &mut Frame, executor: &Executor) -> Result<()> {
        let inputs = self.guards.tensors().map(|input| Ok(frame.slots[&input].value().storage()?.1.clone()));
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        // Dropped before the run, so that it can update in place the values that nothing later reads.
        frame.release(self.guards.values(), self.end);
        let outputs = self.model.as_ref().map_or(Ok(Vec::new()), |model| model.run_with(inputs, executor.options))?;
        for (value, recipe) in &self.results {
            frame.slots.insert(*value, recipe.assemble(&outputs)?);
        }
        Ok(())
    }
}

/// A graph's compiled segments, by the position of their first node.
#[derive(Default)]
pub struct SegmentCache(Mutex<FxHashMap<usize, Vec<Arc<Segment>>>>);

impl SegmentCache {
    /// The latest compilation of the graph's first segment.
    pub fn first(&self) -> Option<Arc<Segment>> {
        self.0.lock().get(&0)?.last().cloned()
    }

    pub(super) fn find_or_compile(&self, frame: &Frame, start: usize, executor: &Executor) -> Result<Arc<Segment>> {
        // Held while compiling, so that callers who arrive together do not each pack the weights.
        let mut segments = self.0.lock();
        let variants = segments.entry(start).or_default();
        let mut too_narrow = None;
        for (index, variant) in variants.iter().enumerate().filter(|(_, variant)| variant.guards.admit_types(frame)) {
            match variant.guards.fit(frame)? {
                Fit::Exact => return Ok(variant.clone()),
                Fit::OtherShapes => too_narrow = Some(index),
                Fit::OtherCase => {}
            }
        }
        let failed = too_narrow.map(|index| &variants[index].guards);
        let segment = Arc::new(Segment::compile(frame, start, failed, executor)?);
        if let Some(index) = too_narrow.or((variants.len() == MAX_VARIANTS).then_some(0)) {
            variants.remove(index);
        }
        variants.push(segment.clone());
        Ok(segment)
    }
}
