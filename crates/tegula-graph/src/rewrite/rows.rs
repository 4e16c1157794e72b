//! Moves a slice or a gather of rows up through the ops that treat each row alone, so that no other row is computed.
//!
//! A classifier reads one token of its last layer, for example. This is no [`Rule`](super::Rule), since a value may
//! have several users, as a residual has, and can be narrowed only if all of them want the same rows.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use tegula_core::{DType, Dim, Shape, TensorType};

use crate::op::Attention;
use crate::{Builder, Graph, Node, NodeId, Op};

/// Where the selected axis is in a value. A reshape may have merged it with `outer` positions of the axes before it.
#[derive(Clone, PartialEq)]
struct Place {
    axis: usize,
    outer: Dim,
}

/// What an op needs of an input, to compute some rows of its result.
#[derive(Clone)]
enum Need {
    All,
    Rows(Place),
    /// Only a run can tell whether the input is broadcast along the axis.
    Broadcast(Place),
}

/// The values that only one slice or gather needs, in reverse order.
struct Region {
    /// The length of the axis, and how many of its positions are selected.
    extent: Dim,
    count: Dim,
    nodes: Vec<(NodeId, Place, Vec<Need>)>,
}

pub fn select_rows_early(graph: &Graph) -> Graph {
    let (mut regions, mut builder) = (find_regions(graph), Builder::new(&graph.inputs));
    let mut new_ids = vec![0; graph.nodes.len()];
    for (id, node) in graph.live_nodes() {
        builder.origin.clone_from(&node.origin);
        let inputs: SmallVec<[NodeId; 3]> = node.inputs.iter().map(|&input| new_ids[input]).collect();
        let has_product = |region: &Region| region.nodes.iter().any(|(id, ..)| matches!(graph[*id].op, Op::MatMul(_)));
        new_ids[id] = match (&node.op, regions.remove(&id).filter(has_product)) {
            (Op::Input(index), _) => *index,
            (_, Some(region)) => Narrowing { builder: &mut builder, selector: node, inputs: &inputs, region: &region }
                .run(graph, &new_ids),
            (op, None) => builder.add_typed(op.clone(), &inputs, node.ty.clone()),
        };
    }
    builder.finish(graph.outputs.iter().map(|&output| new_ids[output]).collect())
}

/// By the node that selects the rows.
fn find_regions(graph: &Graph) -> FxHashMap<NodeId, Region> {
    let (uses, mut regions) = (graph.uses(), FxHashMap::<NodeId, Region>::default());
    // The first selection that is wanted of each value, and how many of its users want that.
    let mut wanted = FxHashMap::<NodeId, ((NodeId, Place), usize)>::default();
    for (id, node) in graph.nodes.iter().enumerate().rev().filter(|(id, node)| uses[*id] > 0 && !node.is_constant) {
        let agreed = wanted.remove(&id).filter(|(_, users)| *users == uses[id]);
        let mut want = |input: NodeId, selection: (NodeId, Place)| {
            let (first, users) = wanted.entry(input).or_insert((selection.clone(), 0));
            *users += usize::from(*first == selection);
        };
        if let Some((axis, region)) = selection(graph, node) {
            regions.insert(id, region);
            want(node.inputs[0], (id, Place { axis, outer: Dim::ONE }));
        } else if let Some(((selector, place), _)) = agreed
            && let Some(region) = regions.get_mut(&selector)
            && let Some(needs) = needs(graph, node, &place, &region.extent, &graph[selector].op)
        {
            for (&input, need) in node.inputs.iter().zip(&needs) {
                if let Need::Rows(place) = need {
                    want(input, (selector, place.clone()));
                }
            }
            region.nodes.push((id, place, needs));
        }
    }
    regions
}

/// The axis and an empty region, if the node selects so few rows that it is worth moving.
fn selection(graph: &Graph, node: &Node) -> Option<(usize, Region)> {
    let (axis, count) = match &node.op {
        Op::Slice { axis, len, .. } => (*axis, len.as_i64()?.into()),
        Op::Gather(axis) => (*axis, graph[node.inputs[1]].ty.shape.numel()),
        _ => return None,
    };
    let extent = graph[node.inputs[0]].ty.shape[axis].clone();
    let is_few = match extent.as_i64() {
        Some(extent) => count.is_at_most(&(extent / 2).into()),
        None => count == 1 || count.is_at_most(&extent) || matches!(node.op, Op::Slice { .. }),
    };
    (is_few && extent != 1).then_some((axis, Region { extent, count, nodes: vec![] }))
}

/// What the node needs of each input, unless its rows depend on one another.
fn needs(graph: &Graph, node: &Node, place: &Place, extent: &Dim, selector: &Op) -> Option<Vec<Need>> {
    let (shape, axis) = (&node.ty.shape, place.axis);
    let aligned = |&input: &NodeId| {
        let own = &graph[input].ty.shape;
        match (axis + own.len()).checked_sub(shape.len()).filter(|&axis| own[axis] != 1) {
            None => Need::All,
            Some(at) if own[at] == shape[axis] => Need::Rows(Place { axis: at, ..place.clone() }),
            Some(at) => Need::Broadcast(Place { axis: at, ..place.clone() }),
        }
    };
    let only_first =
        || Vec::from_iter(node.inputs.iter().enumerate().map(|(at, x)| if at == 0 { aligned(x) } else { Need::All }));
    let is_last = axis + 1 == shape.len();
    Some(match &node.op {
        op if op.is_elementwise() || *op == Op::Contiguous => node.inputs.iter().map(aligned).collect(),
        Op::Norm(_) | Op::Softmax { .. } if !is_last => only_first(),
        Op::Reduce(_, axes) if !axes.contains(&axis) => only_first(),
        Op::MatMul(epilogue)
            if !is_last && !epilogue.residual && (axis + 2 == shape.len() || graph[node.inputs[1]].ty.rank() == 2) =>
        {
            only_first()
        }
        Op::Attention(Attention { causal, is_packed: false, .. }) if axis == 2 => {
            let keeps_order = place.outer == 1 && matches!(selector, Op::Slice { step: 1, .. });
            let needs =
                node.inputs.iter().enumerate().map(|(at, x)| if at == 1 || at == 2 { Need::All } else { aligned(x) });
            (causal.is_none() || keeps_order).then(|| needs.collect())?
        }
        Op::Permute(order) => vec![Need::Rows(Place { axis: order[axis], ..place.clone() })],
        Op::Reshape(_) if !shape.contains(&Dim::UNDEFINED) => {
            let (own, after) = (&graph[node.inputs[0]].ty.shape, shape[axis + 1..].iter().product::<Dim>());
            let at = (0..own.len()).find(|&at| own[at] != 1 && own[at + 1..].iter().product::<Dim>() == after)?;
            // Division cannot cancel a symbol that may be 0, so the candidates are multiplied out.
            let mut outers = (0..=axis).rev().map(|first| shape[first..axis].iter().product::<Dim>() * &place.outer);
            let outer = outers.find(|outer| outer * extent == own[at]).or((own[at] == *extent).then_some(Dim::ONE))?;
            vec![Need::Rows(Place { axis: at, outer })]
        }
        _ => return None,
    })
}

struct Narrowing<'a> {
    builder: &'a mut Builder,
    selector: &'a Node,
    /// The selector's, in the new graph.
    inputs: &'a [NodeId],
    region: &'a Region,
}

impl Narrowing<'_> {
    /// Adds the region's nodes for the selected rows alone, and gives what replaces the selector.
    fn run(mut self, graph: &Graph, new_ids: &[NodeId]) -> NodeId {
        let mut narrowed = FxHashMap::default();
        for (id, place, needs) in self.region.nodes.iter().rev() {
            let (node, mut inputs) = (&graph[*id], vec![]);
            for (input, need) in node.inputs.iter().zip(needs) {
                inputs.push(match need {
                    Need::All => new_ids[*input],
                    Need::Rows(place) => {
                        narrowed.get(input).copied().unwrap_or_else(|| self.select(new_ids[*input], place))
                    }
                    Need::Broadcast(own) => {
                        let shape = graph[*input].ty.shape.with(own.axis, &node.ty.shape[place.axis]);
                        let whole = self.add(Op::Broadcast(shape.clone()), &[new_ids[*input]], shape);
                        self.select(whole, own)
                    }
                });
            }
            let (mut op, shape) = (node.op.clone(), node.ty.shape.with(place.axis, &place.outer * &self.region.count));
            match (&mut op, &self.selector.op) {
                (Op::Reshape(new), _) => new.clone_from(&shape),
                (Op::Attention(Attention { causal: Some(past), .. }), Op::Slice { start, .. }) => {
                    *past = &*past + start
                }
                _ => {}
            }
            self.builder.origin.clone_from(&node.origin);
            narrowed.insert(*id, self.builder.add_typed(op, &inputs, TensorType::new(node.ty.dtype, shape)));
            self.builder.origin.clone_from(&self.selector.origin);
        }
        self.reshape(narrowed[&self.selector.inputs[0]], self.selector.ty.shape.clone())
    }

    fn select(&mut self, whole: NodeId, Place { axis, outer }: &Place) -> NodeId {
        let (Region { extent, count, .. }, shape) = (self.region, self.builder[whole].ty.shape.clone());
        if *outer != 1 {
            let split = self.reshape(whole, shape.splice(*axis..axis + 1, &[outer.clone(), extent.clone()]));
            let rows = self.select(split, &Place { axis: axis + 1, outer: Dim::ONE });
            return self.reshape(rows, shape.with(*axis, outer * count));
        }
        if let Op::Slice { start, len, step, .. } = self.selector.op.clone() {
            return self.add(Op::Slice { axis: *axis, start, len, step }, &[whole], shape.with(*axis, count));
        }
        let flat = TensorType::new(DType::I64, [count]);
        let indices = self.builder.add_typed(Op::Reshape(flat.shape.clone()), &self.inputs[1..], flat);
        self.add(Op::Gather(*axis), &[whole, indices], shape.with(*axis, count))
    }

    fn reshape(&mut self, x: NodeId, shape: Shape) -> NodeId {
        self.add(Op::Reshape(shape.clone()), &[x], shape)
    }

    /// Adds an op that keeps the type of its first input.
    fn add(&mut self, op: Op, inputs: &[NodeId], shape: Shape) -> NodeId {
        self.builder.add_typed(op, inputs, TensorType::new(self.builder[inputs[0]].ty.dtype, shape))
    }
}
