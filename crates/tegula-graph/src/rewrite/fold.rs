//! Constant folding after the rewrites, which produces the scaled, joined and packed weights.

use tegula_core::Result;

use crate::graph::at_origin;
use crate::op::Constant;
use crate::{Backend, Graph, NodeId, Op, evaluate};

/// An op with no inputs, such as `full`, is folded up to this many elements. A larger one runs each time.
const MAX_CREATED_ELEMENTS: i64 = 1 << 22;

/// Has the host compute all that does not depend on the inputs.
pub fn fold_constants(mut graph: Graph, backend: &dyn Backend) -> Result<Graph> {
    let mut uses = graph.uses();
    let written: Vec<_> =
        graph.live_nodes().filter(|(_, node)| node.op.writes_in_place()).map(|(_, node)| node.inputs[0]).collect();
    let mut is_written = vec![false; graph.nodes.len()];
    written.into_iter().for_each(|target| is_written[target] = true);

    for id in folding_order(&graph) {
        let node = &graph[id];
        let small = node.ty.shape.numel().as_i64().is_some_and(|count| count <= MAX_CREATED_ELEMENTS);
        let worth_keeping = !node.inputs.is_empty() || (small && !is_written[id]);
        if uses[id] == 0 || node.array().is_some() || !worth_keeping || !node.is_constant {
            continue;
        }
        let Some(inputs) = node.inputs.iter().map(|&input| graph[input].array()).collect::<Option<Vec<_>>>() else {
            continue;
        };
        let array = evaluate(backend, &node.op, &inputs).map_err(|error| at_origin(&node.origin, error))?;
        let copied = !node.op.is_view();
        graph.nodes[id].op = Op::Constant(Constant(array));
        // Each original is freed as soon as its replacement exists, so that two copies of the weights are never
        // resident.
        for input in std::mem::take(&mut graph.nodes[id].inputs) {
            uses[input] -= 1;
            if copied {
                graph[input].array().inspect(|original| original.evict());
            }
            if uses[input] == 0 {
                graph.nodes[input].op = Op::Empty(graph[input].ty.clone());
            }
        }
    }
    Ok(graph)
}

/// Weights are resident twice while they are packed, so the largest go first, before there is much else.
fn folding_order(graph: &Graph) -> Vec<NodeId> {
    let packings = graph.live_nodes().filter(|(_, node)| matches!(node.op, Op::Pack(_)));
    let largest = packings.max_by_key(|(_, node)| node.ty.shape.numel().as_i64()).map(|(id, _)| id);
    let mut is_early = vec![false; graph.nodes.len()];
    for (id, node) in graph.nodes.iter().enumerate().rev() {
        is_early[id] |= largest == Some(id);
        if is_early[id] {
            node.inputs.iter().for_each(|&input| is_early[input] = true);
        }
    }
    let (early, late): (Vec<_>, _) = (0..graph.nodes.len()).partition(|&id| is_early[id]);
    [early, late].concat()
}

#[cfg(test)]
mod tests {
    use tegula_core::DType;
    use tegula_device::Array;

    use super::*;
    use crate::Builder;
    use crate::op::Packing;

    #[test]
    fn the_largest_weights_are_packed_first_but_after_their_inputs() {
        let mut builder = Builder::default();
        let packed = [2, 9, 4].map(|rows| {
            let weights = builder.constant(Array::empty(DType::F32, &[rows, 3]).unwrap());
            let transposed = builder.add(Op::Permute([1, 0][..].into()), &[weights]).unwrap();
            builder.add(Op::Pack(Box::new(Packing::MatMul)), &[transposed]).unwrap()
        });
        assert_eq!(folding_order(&builder.finish(packed.into())), [3, 4, 5, 0, 1, 2, 6, 7, 8]);
    }
}
