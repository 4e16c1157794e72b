//! Rewrites: small named rules, and the one driver that applies them.
//!
//! A pass copies the live nodes, in order, into a new graph. After each node it asks its rules for a better way to
//! compute that value. A rule only adds nodes, so a value that something else still needs can never be lost; whatever
//! is left unused is not copied by the next pass. Each pass takes time linear in the size of the graph.

mod activations;
mod attention;
mod elementwise;
mod epilogue;
mod fold;
mod matching;
mod norm;
mod rows;
mod simplify;

use std::ops::Index;

pub use activations::ACTIVATIONS;
pub use attention::ATTENTION;
pub use elementwise::ELEMENTWISE;
pub use epilogue::{EPILOGUES, Product};
pub use fold::fold_constants;
pub use norm::NORMS;
pub use rows::select_rows_early;
pub use simplify::SIMPLIFY;
use smallvec::SmallVec;
use tegula_device::Array;

use crate::{Builder, Graph, Node, NodeId, Op};

/// Looks at a node and gives another with the same value, also for inputs that are NaN, infinite or huge. It may round
/// differently, and may avoid an overflow on the way.
pub type Rule = fn(&mut Rewriter, NodeId) -> Option<NodeId>;

/// Rules that are tried together, in one walk over the graph.
pub type Pass = &'static [Rule];

/// Simplifies a graph, and then runs a device's passes.
pub fn run_passes(graph: &Graph, passes: &[Pass]) -> Graph {
    passes.iter().fold(apply(graph, SIMPLIFY), |graph, pass| apply(&graph, pass))
}

fn apply(graph: &Graph, pass: Pass) -> Graph {
    let uses = graph.uses();
    let mut rewriter = Rewriter { builder: Builder::new(&graph.inputs), uses: vec![] };
    let mut new_ids = vec![0; graph.nodes.len()];
    for (old, node) in graph.nodes.iter().enumerate().filter(|(old, _)| uses[*old] > 0) {
        let inputs: SmallVec<[NodeId; 3]> = node.inputs.iter().map(|&input| new_ids[input]).collect();
        rewriter.builder.origin.clone_from(&node.origin);
        let mut id = match node.op {
            Op::Input(index) => index,
            _ => rewriter.builder.add_typed(node.op.clone(), &inputs, node.ty.clone()),
        };
        while let Some(better) = pass.iter().find_map(|rule| rewriter.try_rule(*rule, id)) {
            id = better;
        }
        if rewriter.uses.len() <= id {
            rewriter.uses.resize(id + 1, 0);
        }
        rewriter.uses[id] += uses[old];
        new_ids[old] = id;
    }
    rewriter.builder.finish(graph.outputs.iter().map(|&output| new_ids[output]).collect())
}

/// The graph that a pass is building, as its rules see it.
pub struct Rewriter {
    builder: Builder,
    uses: Vec<usize>,
}

impl Rewriter {
    /// Adds a node, unless its shape rule refuses.
    pub fn add(&mut self, op: Op, inputs: &[NodeId]) -> Option<NodeId> {
        self.builder.add(op, inputs).ok()
    }

    pub fn constant(&mut self, array: Array) -> NodeId {
        self.builder.constant(array)
    }

    /// Whether a node has one user, so that fusing it into that user computes nothing twice.
    pub fn is_used_once(&self, id: NodeId) -> bool {
        self.uses.get(id).is_none_or(|&uses| uses <= 1)
    }

    /// Refuses a result of another rank, which a constant such as `[[2.0]]` can cause by broadcasting.
    fn try_rule(&mut self, rule: Rule, id: NodeId) -> Option<NodeId> {
        let better = rule(self, id)?;
        let (old, new) = (&self[id].ty, &self[better].ty);
        (better != id && old.dtype == new.dtype && old.rank() == new.rank()).then_some(better)
    }
}

impl Index<NodeId> for Rewriter {
    type Output = Node;

    fn index(&self, id: NodeId) -> &Node {
        &self.builder[id]
    }
}
