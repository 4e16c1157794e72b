//! An ONNX graph, checked and ready to run: names resolved, functions inlined, nodes in order, dead ones gone.

mod attributes;
mod lower;
mod order;
mod prepared;

use std::sync::{Arc, OnceLock};

use rustc_hash::FxHashMap;
use tegula_core::{Result, error};
use tegula_graph::op::Draws;

use crate::exec::SegmentCache;
use crate::file::proto::NodeProto;
use crate::operators::Operator;
use crate::options::CustomOp;
use crate::{Value, ValueType};
pub use attributes::{Attribute, Attributes};
pub use lower::{Lowered, lower};
use prepared::Prepared;

/// A value of one graph. Each subgraph numbers its own.
pub type ValueId = usize;

#[derive(Default)]
pub struct Graph {
    /// The declared inputs and then, in a subgraph, the values that it captures.
    pub inputs: Vec<ValueId>,
    pub outputs: Vec<ValueId>,
    pub constants: FxHashMap<ValueId, Arc<Value>>,
    pub nodes: Vec<Node>,
    /// For each value, one more than the position of the last node that reads it; `usize::MAX` for an output.
    needed_until: Vec<usize>,
    pub segments: SegmentCache,
}

pub struct Node {
    /// How errors and profiles name the node: `node "ffn.up" (MatMul)`.
    pub label: Arc<str>,
    pub implementation: Implementation,
    /// The version of the operator's domain that the node was written for.
    pub opset: i64,
    /// `None` marks an optional input or output that is left out.
    pub inputs: Vec<Option<ValueId>>,
    pub outputs: Vec<Option<ValueId>>,
    pub attributes: Attributes,
    pub subgraphs: Vec<Subgraph>,
    /// How far a seeded random operator has got, whichever compilations have run it.
    pub draws: OnceLock<Draws>,
    pub prepared: Prepared,
}

pub enum Implementation {
    BuiltIn(&'static Operator),
    Custom(CustomOp),
    Missing { name: String, detail: Option<String> },
}

pub struct Subgraph {
    pub attribute: String,
    pub graph: Graph,
    /// The values of the enclosing graph that are this one's last inputs.
    pub captures: Vec<ValueId>,
    pub input_types: Vec<ValueType>,
    pub output_types: Vec<ValueType>,
}

impl Graph {
    /// Whether the node at `position`, a later one or the graph's caller reads the value.
    pub fn is_needed_from(&self, value: ValueId, position: usize) -> bool {
        self.needed_until[value] > position
    }

    /// Calls `visit` on this graph and on every one inside it.
    pub fn visit<'a>(&'a self, visit: &mut dyn FnMut(&'a Graph)) {
        visit(self);
        self.nodes.iter().flat_map(|node| &node.subgraphs).for_each(|subgraph| subgraph.graph.visit(visit));
    }

    /// The weights that the nodes from `position` on, and the graph's outputs, are made of.
    pub fn weights_from(&self, position: usize) -> Vec<&Value> {
        let constants = self.constants.iter().filter(|(id, _)| self.is_needed_from(**id, position));
        let mut weights: Vec<&Value> = constants.map(|(_, value)| &**value).collect();
        for node in self.nodes.iter().skip(position) {
            weights.extend(node.attributes.iter().filter_map(|(_, attribute)| match attribute {
                Attribute::Tensor(value) => Some(value),
                _ => None,
            }));
            weights.extend(node.subgraphs.iter().flat_map(|subgraph| subgraph.graph.weights_from(0)));
        }
        weights
    }

    /// Removes what no output depends on, and notes how long each of the remaining values is needed.
    fn prune(&mut self, value_count: usize) {
        let mut live = vec![false; value_count];
        self.outputs.iter().for_each(|&output| live[output] = true);
        self.nodes.reverse();
        self.nodes.retain_mut(|node| {
            node.outputs.iter_mut().for_each(|output| *output = output.filter(|&output| live[output]));
            let needed = node.outputs.iter().any(Option::is_some);
            node.reads().filter(|_| needed).for_each(|value| live[value] = true);
            needed
        });
        self.nodes.reverse();
        self.constants.retain(|&value, _| live[value]);

        self.needed_until = vec![0; value_count];
        for (position, node) in self.nodes.iter().enumerate() {
            node.reads().for_each(|value| self.needed_until[value] = position + 1);
        }
        self.outputs.iter().for_each(|&output| self.needed_until[output] = usize::MAX);
    }
}

impl Node {
    /// The node's inputs, and whatever its subgraphs capture.
    pub fn reads(&self) -> impl Iterator<Item = ValueId> {
        self.inputs.iter().flatten().chain(self.subgraphs.iter().flat_map(|subgraph| &subgraph.captures)).copied()
    }

    pub fn subgraph(&self, attribute: &str) -> Result<&Subgraph> {
        let found = self.subgraphs.iter().find(|subgraph| subgraph.attribute == attribute);
        found.ok_or_else(|| error!(InvalidData, "the graph {attribute:?} is missing"))
    }

    /// The operator's name, after its domain unless that is the default one.
    pub fn operator_name(&self) -> String {
        match &self.implementation {
            Implementation::BuiltIn(operator) => qualified(operator.domain, operator.name),
            Implementation::Custom(custom) => qualified(&custom.maker.domain, &custom.maker.name),
            Implementation::Missing { name, .. } => name.clone(),
        }
    }
}

pub fn qualified(domain: &str, name: &str) -> String {
    if domain.is_empty() { name.to_owned() } else { format!("{domain}.{name}") }
}

/// The default domain has two names.
pub fn canonical_domain(domain: &str) -> &str {
    if domain == "ai.onnx" { "" } else { domain }
}

fn label(node: &NodeProto) -> String {
    let op_type = node.op_type.escape_debug();
    match node.output.first() {
        Some(output) if node.name.is_empty() => format!("the node that gives {output:?} ({op_type})"),
        _ => format!("node {:?} ({op_type})", node.name),
    }
}
