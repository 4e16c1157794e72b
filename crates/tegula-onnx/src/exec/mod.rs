//! Runs a [`Graph`].
//!
//! A traced graph has no control flow and no sequences, and its ranks are fixed. So an ONNX graph runs as compiled
//! [`Segment`]s, each as long as tracing could make it, with the node that stopped the trace run eagerly in between.
//! Most models are one segment.

mod control;
mod guard;
mod half;
mod scan;
mod segment;
mod tracer;
mod whole;

use std::sync::Arc;
use std::time::Instant;

use rustc_hash::FxHashMap;
use tegula_core::{Result, Shape, bail, ensure};
use tegula_runtime::{Device, Precision, RunOptions, Tensor};

use crate::graph::{Graph, Implementation, Node, ValueId};
use crate::operators::Body;
use crate::{ElementType, Value};
pub use control::Control;
pub use segment::{Segment, SegmentCache};

/// A value between segments, with what the next trace may assume about it.
#[derive(Clone)]
pub enum Slot {
    /// The same on every run, so a trace folds it in. Its address is its identity.
    Constant(Arc<Value>),
    /// With the symbolic shape that it had in an earlier trace or declaration, as a hint.
    Variable(Value, Option<Shape>),
    /// An input of which only the type is known, while compiling ahead of the first run.
    Declared(ElementType, Shape),
}

impl Slot {
    pub fn value(&self) -> &Value {
        match self {
            Self::Constant(value) => value,
            Self::Variable(value, _) => value,
            Self::Declared(..) => &Value::None,
        }
    }

    /// The same value, marked as one that may differ next time, such as a branch's result or a loop's state.
    fn into_variable(self) -> Self {
        let Self::Constant(value) = &self else { return self };
        Self::Variable(Value::clone(value), value.storage().ok().map(|(_, tensor)| tensor.shape()))
    }
}

impl<V: Into<Value>> From<V> for Slot {
    fn from(value: V) -> Self {
        Self::Variable(value.into(), None)
    }
}

/// The values that are alive in one run of one graph.
struct Frame<'a> {
    graph: &'a Graph,
    slots: FxHashMap<ValueId, Slot>,
}

impl<'a> Frame<'a> {
    fn new(graph: &'a Graph, inputs: Vec<Slot>) -> Self {
        Self { graph, slots: graph.inputs.iter().copied().zip(inputs).collect() }
    }

    fn get(&self, value: ValueId) -> Slot {
        self.slots.get(&value).cloned().unwrap_or_else(|| Slot::Constant(self.graph.constants[&value].clone()))
    }

    /// Drops those of `values` that nothing needs from `position` on.
    fn release(&mut self, values: impl Iterator<Item = ValueId>, position: usize) {
        for value in values.filter(|&value| !self.graph.is_needed_from(value, position)) {
            self.slots.remove(&value);
        }
    }
}

pub struct Executor<'a> {
    pub device: Device,
    pub precision: Precision,
    pub options: &'a RunOptions,
}

impl Executor<'_> {
    /// Compiles the graph's first segment for inputs that are yet to come.
    pub fn prepare(&self, graph: &Graph, inputs: Vec<Slot>) -> Result<Arc<Segment>> {
        graph.segments.find_or_compile(&Frame::new(graph, inputs), 0, self)
    }

    pub fn run(&self, graph: &Graph, inputs: Vec<Slot>) -> Result<Vec<Slot>> {
        let mut frame = Frame::new(graph, inputs);
        let mut position = 0;
        while position < graph.nodes.len() {
            self.options.check()?;
            let segment = graph.segments.find_or_compile(&frame, position, self)?;
            segment.run(&mut frame, self)?;
            position = segment.end + 1;
            if let Some(node) = graph.nodes.get(segment.end) {
                let results =
                    self.run_eagerly(node, &mut frame, position).and_then(|results| node_outputs(node, results));
                frame.slots.extend(results.map_err(|error| error.context(&node.label))?);
                frame.release(node.reads(), position);
            }
        }
        Ok(graph.outputs.iter().map(|&output| frame.get(output)).collect())
    }

    /// An op runs where its inputs are, so they go to the GPU, but for short lists of integers, which it reads as
    /// sizes. A sequence is left alone, as most operators touch only one of its tensors.
    fn place(&self, value: &Value) -> Result<Value> {
        const MAX_SIZES: i64 = 64;
        let is_short = |x: &Tensor| x.rank() <= 1 && x.shape().numel().as_i64().is_some_and(|count| count <= MAX_SIZES);
        if matches!(value, Value::Sequence(_)) || (self.device == Device::Cpu && !value.is_on_gpu()) {
            return Ok(value.clone());
        }
        value.moved(&|x| if x.dtype().is_integer() && is_short(x) { Device::Cpu } else { self.device })
    }

    fn run_eagerly(&self, node: &Node, frame: &mut Frame, position: usize) -> Result<Vec<Slot>> {
        let started = Instant::now();
        // The node may be here because a trace did not know some extent, so none is left for a GPU to work out later.
        let ready = |input: ValueId| self.place(&frame.get(input).value().clone().with_known_sizes()?);
        let input = |input: &Option<ValueId>| input.map(ready).transpose();
        let inputs = || node.inputs.iter().map(input).collect::<Result<Vec<_>>>();
        let outputs = match &node.implementation {
            Implementation::BuiltIn(operator) => match operator.body {
                Body::Control(control) => return control.run(node, frame, position, self),
                _ => operator.apply(node, inputs()?, self.options)?,
            },
            Implementation::Custom(custom) => custom.apply(inputs()?)?,
            Implementation::Missing { name, .. } => bail!(Unsupported, "the operator {name} is not supported"),
        };
        self.options.record_step(|| node.operator_name(), &node.label, started);
        Ok(outputs.into_iter().map(Slot::from).collect())
    }
}

/// Pairs a node's results with the values that they define.
fn node_outputs<T>(node: &Node, results: Vec<T>) -> Result<impl Iterator<Item = (ValueId, T)>> {
    let (declared, given) = (node.outputs.len(), results.len());
    let enough = node.outputs.iter().skip(given).all(Option::is_none);
    ensure!(enough, InvalidData, "it has {declared} outputs, but the operator gives {given}");
    Ok(node.outputs.iter().zip(results).filter_map(|(output, result)| Some(((*output)?, result))))
}
