use std::hash::BuildHasher;
use std::ops::Index;
use std::sync::Arc;

use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;
use tegula_core::{DType, Dim, Result, Symbol, TensorType};
use tegula_device::Array;

use crate::op::{Constant, Custom};
use crate::{Graph, Node, NodeId, Op};

/// An extent whose expression grows past this gets a symbol of its own, so that the work per node stays bounded.
pub const MAX_EXTENT_WEIGHT: u32 = 48;

/// Grows a graph node by node. Asking twice for the same op on the same inputs gives the same node.
#[derive(Default)]
pub struct Builder {
    graph: Graph,
    by_hash: FxHashMap<u64, NodeId>,
    /// Given to the nodes that are added from now on.
    pub origin: Option<Arc<str>>,
}

impl Builder {
    /// Starts a graph whose first nodes are its inputs.
    pub fn new(inputs: &[(String, TensorType)]) -> Builder {
        let mut builder = Builder::default();
        for (name, ty) in inputs {
            builder.input(name, ty.clone());
        }
        builder
    }

    pub fn input(&mut self, name: &str, ty: TensorType) -> NodeId {
        self.graph.inputs.push((name.to_owned(), ty.clone()));
        self.add_typed(Op::Input(self.graph.inputs.len() - 1), &[], ty)
    }

    pub fn constant(&mut self, array: Array) -> NodeId {
        let ty = array.tensor_type();
        self.add_typed(Op::Constant(Constant(array)), &[], ty)
    }

    /// Adds an op that passes its shape rule. Each data-dependent extent gets a new symbol.
    pub fn add(&mut self, op: Op, inputs: &[NodeId]) -> Result<NodeId> {
        let ty = op.infer(&self.types(inputs))?;
        let count = self.graph.nodes.len();
        let id = self.add_typed(op, inputs, ty);
        let unnamed = |extent: &Dim| *extent == Dim::UNDEFINED || extent.weight() > MAX_EXTENT_WEIGHT;
        if !self[id].ty.shape.iter().any(unnamed) {
            return Ok(id);
        }
        if id < count && self.graph.nodes.get(id + 1).is_some_and(|next| matches!(next.op, Op::NameExtents(_))) {
            return Ok(id + 1);
        }
        let axes = self[id].ty.shape.iter().enumerate().filter(|(_, extent)| unnamed(extent));
        self.add(Op::NameExtents(axes.map(|(axis, _)| (axis, Symbol::fresh_size())).collect()), &[id])
    }

    /// Adds a custom op, and gives a node for each of its results.
    pub fn add_custom(&mut self, custom: Custom, inputs: &[NodeId]) -> Result<Vec<NodeId>> {
        let types = self.types(inputs);
        let results = custom.op.infer(&types, &custom.dims);
        let op = Op::Custom(custom);
        let results = results.map_err(|error| op.blame(&types, error))?;
        let call = self.add_typed(op, inputs, TensorType::new(DType::Bool, [0]));
        Ok(results.into_iter().enumerate().map(|(index, ty)| self.add_typed(Op::Output(index), &[call], ty)).collect())
    }

    /// Adds an op whose type is known already.
    pub fn add_typed(&mut self, op: Op, inputs: &[NodeId], ty: TensorType) -> NodeId {
        let id = self.graph.nodes.len();
        if op.is_repeatable() {
            let twin = *self.by_hash.entry(FxBuildHasher.hash_one((&op, inputs))).or_insert(id);
            if twin != id && self[twin].op == op && self[twin].inputs[..] == *inputs {
                return twin;
            }
        }
        let is_fixed = op.is_repeatable() && op.is_bound() && op.defines().is_empty();
        let is_constant = is_fixed && inputs.iter().all(|&input| self[input].is_constant);
        self.graph.nodes.push(Node { op, inputs: inputs.into(), ty, is_constant, origin: self.origin.clone() });
        id
    }

    pub fn finish(self, outputs: Vec<NodeId>) -> Graph {
        Graph { outputs, ..self.graph }
    }

    fn types(&self, nodes: &[NodeId]) -> SmallVec<[TensorType; 3]> {
        nodes.iter().map(|&id| self[id].ty.clone()).collect()
    }
}

impl Index<NodeId> for Builder {
    type Output = Node;

    fn index(&self, id: NodeId) -> &Node {
        &self.graph[id]
    }
}
