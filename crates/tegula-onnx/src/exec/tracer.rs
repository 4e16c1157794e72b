//! Applies nodes to traced tensors, up to the first that needs more than a trace knows.

use std::ops::Range;

use rustc_hash::FxHashMap;
use tegula_core::{Code, Error, Result, bail};
use tegula_runtime::{Device, TensorSpec, set_trace_label, trace_input};

use super::guard::{GuardBuilder, Guards};
use super::half::Unrounded;
use super::{Control, Executor, Frame, Slot, control, node_outputs};
use crate::graph::{Graph, Implementation, Node, Subgraph, ValueId};
use crate::operators::{Body, Dequantized, flex_attention};
use crate::{ElementType, Value};

pub struct Tracer<'a> {
    /// Where values from before the segment come from. An inlined branch has none: it is handed all that it reads.
    frame: Option<&'a Frame<'a>>,
    graph: &'a Graph,
    values: FxHashMap<ValueId, Value>,
    /// Values that are computed only once they are read, since a layer may take the quantized tensor instead.
    dequantized: FxHashMap<ValueId, Dequantized<'a>>,
    unrounded: Unrounded,
    guards: GuardBuilder<'a>,
    executor: &'a Executor<'a>,
}

impl<'a> Tracer<'a> {
    pub fn new(frame: &'a Frame<'a>, guards: GuardBuilder<'a>, executor: &'a Executor<'a>) -> Self {
        Self { frame: Some(frame), guards, ..Self::inlining(frame.graph, FxHashMap::default(), executor) }
    }

    fn inlining(graph: &'a Graph, values: FxHashMap<ValueId, Value>, executor: &'a Executor<'a>) -> Self {
        let (dequantized, unrounded, guards) = Default::default();
        Self { frame: None, graph, values, dequantized, unrounded, guards, executor }
    }

    /// Traces as many nodes as it can, and gives the position of the first that it cannot.
    pub fn trace_from(&mut self, start: usize) -> Result<usize> {
        for position in start..self.graph.nodes.len() {
            match self.trace_node(position) {
                Err(error) if error.code() == Code::NotConcrete => return Ok(position),
                other => other?,
            }
        }
        Ok(self.graph.nodes.len())
    }

    /// The values that the traced nodes leave for later ones.
    pub fn take_results(&mut self, traced: Range<usize>) -> Result<Vec<(ValueId, Value)>> {
        let outputs = self.graph.nodes[traced].iter().flat_map(|node| node.outputs.iter().flatten());
        let is_left = |output: &ValueId| self.values.contains_key(output) || self.dequantized.contains_key(output);
        let left: Vec<ValueId> = outputs.copied().filter(is_left).collect();
        left.into_iter().map(|output| Ok((output, self.read(output)?))).collect()
    }

    pub fn into_guards(self) -> Guards {
        self.guards.finish()
    }

    fn trace_node(&mut self, position: usize) -> Result<()> {
        self.executor.options.check()?;
        let node = &self.graph.nodes[position];
        let in_node = |error: Error| error.context(&node.label);
        if !self.trace_quantized(node).map_err(in_node)? {
            let outputs = self.apply(node).and_then(|results| node_outputs(node, results));
            self.values.extend(outputs.map_err(in_node)?);
        }
        // Folded constants can be as large as the weights, so each goes as soon as it has been used.
        for value in node.reads().filter(|&value| !self.graph.is_needed_from(value, position + 1)) {
            self.values.remove(&value);
            self.dequantized.remove(&value);
        }
        Ok(())
    }

    /// Defers a `DequantizeLinear`, or runs a layer on the quantized inputs of two deferred ones. Says whether it did.
    fn trace_quantized(&mut self, node: &'a Node) -> Result<bool> {
        let (Implementation::BuiltIn(operator), &[Some(output)], Device::Cpu) =
            (&node.implementation, &node.outputs[..], self.executor.device)
        else {
            return Ok(false);
        };
        match (operator.name, &node.inputs[..]) {
            ("DequantizeLinear", inputs) => {
                let dequantized = Dequantized::new(node, self.read_all(inputs)?, self.executor.options);
                Ok(dequantized.map(|dequantized| self.dequantized.insert(output, dequantized)).is_some())
            }
            ("Conv" | "Gemm" | "MatMul", [Some(x), Some(weights), rest @ ..])
                if self.dequantized.contains_key(x) && self.dequantized.contains_key(weights) =>
            {
                let inputs = [vec![None; 2], self.read_all(rest)?].concat();
                set_trace_label(Some(node.label.clone()));
                let result = Dequantized::layer(node, [&self.dequantized[x], &self.dequantized[weights]], inputs)?;
                Ok(result.map(|result| self.values.insert(output, result.into())).is_some())
            }
            _ => Ok(false),
        }
    }

    fn apply(&mut self, node: &Node) -> Result<Vec<Value>> {
        let Implementation::BuiltIn(operator) = node.implementation else { bail!(NotConcrete, "it runs eagerly") };
        if let Body::Control(Control::Loop | Control::Scan | Control::SequenceMap) = operator.body {
            bail!(NotConcrete, "it runs eagerly");
        }
        let inputs = self.read_all(&node.inputs)?;
        set_trace_label(Some(node.label.clone()));
        match (operator.body, self.executor.device) {
            (Body::Control(Control::FlexAttention), _) => {
                Ok(vec![flex_attention(node, &inputs, |subgraph, argument| self.inline(subgraph, vec![argument]))?])
            }
            (Body::Control(_), _) => {
                self.inline(control::taken_branch(node, inputs.first().and_then(Option::as_ref))?, vec![])
            }
            (_, Device::Cpu) => self.unrounded.apply(operator, node, inputs, self.executor.options),
            _ => operator.apply(node, inputs, self.executor.options),
        }
    }

    fn inline(&mut self, subgraph: &Subgraph, arguments: Vec<Value>) -> Result<Vec<Value>> {
        let captured = subgraph.captures.iter().map(|&value| self.read(value)).collect::<Result<Vec<_>>>()?;
        let (graph, inputs) = (&subgraph.graph, arguments.into_iter().chain(captured));
        let mut inner = Tracer::inlining(graph, graph.inputs.iter().copied().zip(inputs).collect(), self.executor);
        (0..graph.nodes.len()).try_for_each(|position| inner.trace_node(position))?;
        graph.outputs.iter().map(|&output| inner.read(output)).collect()
    }

    fn read_all(&mut self, ids: &[Option<ValueId>]) -> Result<Vec<Option<Value>>> {
        ids.iter().map(|id| id.map(|id| self.read(id)).transpose()).collect()
    }

    fn read(&mut self, id: ValueId) -> Result<Value> {
        if let Some(value) = self.values.get(&id) {
            return Ok(value.clone());
        }
        if let Some(floats) = self.dequantized.get(&id).map(Dequantized::floats) {
            return Ok(self.values.entry(id).or_insert(floats?.into()).clone());
        }
        let (element, shape) = match self.frame.and_then(|frame| frame.slots.get(&id)) {
            None => return Ok(Value::clone(&self.graph.constants[&id])),
            Some(Slot::Constant(constant)) => {
                self.guards.assume_constant(id, constant);
                return Ok(self.values.entry(id).or_insert(Value::clone(constant)).clone());
            }
            // Their table would become a constant of the trace.
            Some(Slot::Declared(ElementType::String, _) | Slot::Variable(Value::Strings(_), _)) => {
                bail!(NotConcrete, "strings cannot be traced")
            }
            Some(Slot::Declared(element, shape)) => {
                (*element, self.guards.assume_tensor(id, *element, Some(shape), None))
            }
            Some(Slot::Variable(value, hint)) => {
                let Ok((element, tensor)) = value.storage() else { bail!(NotConcrete, "{value} cannot be traced") };
                (element, self.guards.assume_tensor(id, element, hint.as_ref(), Some(&tensor.sizes()?)))
            }
        };
        let input = trace_input(&TensorSpec::new(format!("%{id}"), element.storage()?, shape))?;
        Ok(self.values.entry(id).or_insert(Value::from_storage(element, input)).clone())
    }
}
