use std::collections::BTreeMap;
use std::fmt;
use std::ops::Index;
use std::sync::Arc;

use rustc_hash::FxHashSet;
use smallvec::SmallVec;
use tegula_core::{Error, Symbol, TensorType};
use tegula_device::Array;

use crate::Op;

/// A node's position in its graph.
pub type NodeId = usize;

/// One op, and the one tensor that it gives.
#[derive(Clone, Debug)]
pub struct Node {
    pub op: Op,
    pub inputs: SmallVec<[NodeId; 3]>,
    pub ty: TensorType,
    /// Whether every run would compute the same value here.
    pub is_constant: bool,
    /// A label for errors and profiles, such as the name of the ONNX node that it came from.
    pub origin: Option<Arc<str>>,
}

impl Node {
    /// Whether these are prepacked weights, which only their own op can read.
    pub fn is_packed(&self) -> bool {
        matches!(self.op, Op::Pack(_)) || self.constant().is_some_and(Array::is_packed)
    }

    /// The values of a constant, if they can be read: large weights may still lie in their file.
    pub fn constant(&self) -> Option<&Array> {
        self.array().filter(|array| array.file_part().is_none())
    }

    /// The array of a constant, wherever it lies.
    pub(crate) fn array(&self) -> Option<&Array> {
        match &self.op {
            Op::Constant(constant) => Some(&constant.0),
            _ => None,
        }
    }
}

pub(crate) fn at_origin(origin: &Option<Arc<str>>, error: Error) -> Error {
    match origin {
        Some(origin) => error.context(origin),
        None => error,
    }
}

/// Nodes in an order that can be run: each comes after its inputs, and after whatever defines a symbol that it uses.
#[derive(Clone, Debug, Default)]
pub struct Graph {
    pub inputs: Vec<(String, TensorType)>,
    pub nodes: Vec<Node>,
    pub outputs: Vec<NodeId>,
}

impl Index<NodeId> for Graph {
    type Output = Node;

    fn index(&self, id: NodeId) -> &Node {
        &self.nodes[id]
    }
}

impl Graph {
    /// How many times each node is needed, by the outputs, by needed nodes or for its effects. 0 marks a dead node.
    pub fn uses(&self) -> Vec<usize> {
        let mut uses = vec![0; self.nodes.len()];
        let mut symbols = FxHashSet::<Symbol>::default();
        self.outputs.iter().for_each(|&output| uses[output] += 1);
        for (id, node) in self.nodes.iter().enumerate().rev() {
            uses[id] += usize::from(node.op.defines().into_iter().any(|symbol| symbols.contains(symbol)));
            uses[id] += usize::from(matches!(&node.op, Op::Custom(custom) if custom.op.has_effects()));
            if uses[id] > 0 {
                node.inputs.iter().for_each(|&input| uses[input] += 1);
                // A rewrite may copy any extent of a node's type into an attribute, so those symbols must stay defined
                // too.
                let mut keep =
                    |dim: &tegula_core::Dim| dim.visit_symbols(&mut |symbol| _ = symbols.insert(symbol.clone()));
                node.op.visit_dims(&mut keep);
                node.ty.shape.iter().for_each(keep);
            }
        }
        uses
    }

    /// The nodes that a run needs, in order.
    pub fn live_nodes(&self) -> impl Iterator<Item = (NodeId, &Node)> {
        let uses = self.uses();
        self.nodes.iter().enumerate().filter(move |(id, _)| uses[*id] > 0)
    }

    /// How many there are of each op, inputs and constants aside.
    pub fn op_counts(&self) -> BTreeMap<String, usize> {
        let mut counts = BTreeMap::new();
        for (_, node) in self.live_nodes() {
            if !matches!(node.op, Op::Input(_) | Op::Constant(_) | Op::Output(_)) {
                *counts.entry(node.op.name().to_owned()).or_default() += 1;
            }
        }
        counts
    }
}

impl fmt::Display for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list = |ids: &[NodeId]| ids.iter().map(|id| format!("%{id}")).collect::<Vec<_>>().join(", ");
        for (id, node) in self.live_nodes() {
            let arguments = match node.op {
                Op::Input(index) => format!("{:?}", self.inputs[index].0),
                _ => list(&node.inputs),
            };
            writeln!(f, "%{id}: {} = {}({arguments})", node.ty, node.op.name())?;
        }
        write!(f, "return {}", list(&self.outputs))
    }
}
