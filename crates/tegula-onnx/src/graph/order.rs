//! Puts nodes in an order in which they can run, in linear time and with no recursion along the graph.

use std::collections::{HashMap, HashSet};

use tegula_core::{Result, bail};

use super::label;
use crate::file::proto::{GraphProto, NodeProto};

/// The nodes, each after those it reads from. An order that is already valid is kept.
pub fn in_dependency_order(nodes: &[NodeProto]) -> Result<Vec<&NodeProto>> {
    #[derive(Clone, Copy)]
    enum State {
        Unseen,
        Waiting,
        Placed,
    }

    let outputs = nodes.iter().enumerate().flat_map(|(index, node)| named(&node.output).map(move |name| (name, index)));
    let producers: HashMap<&str, usize> = outputs.collect();
    let mut states = vec![State::Unseen; nodes.len()];
    let mut order = Vec::with_capacity(nodes.len());
    let mut path = Vec::new();
    for root in 0..nodes.len() {
        if let State::Unseen = states[root] {
            path.push((root, reads(&nodes[root])));
        }
        while let Some((index, unread)) = path.last_mut() {
            states[*index] = State::Waiting;
            let Some(name) = unread.next() else {
                states[*index] = State::Placed;
                order.push(&nodes[*index]);
                path.pop();
                continue;
            };
            match producers.get(name).map(|&producer| (producer, states[producer])) {
                Some((producer, State::Unseen)) => path.push((producer, reads(&nodes[producer]))),
                Some((producer, State::Waiting)) => {
                    bail!(InvalidData, "{}: the graph has a cycle through its output {name:?}", label(&nodes[producer]))
                }
                _ => {}
            }
        }
    }
    Ok(order)
}

/// The names that a subgraph takes from the graphs around it, each once.
pub fn captured_names(graph: &GraphProto) -> Vec<&str> {
    let mut known: HashSet<&str> = graph.node.iter().flat_map(|node| named(&node.output)).collect();
    known.extend(graph.input.iter().map(|input| &*input.name));
    known.extend(graph.initializer.iter().map(|tensor| &*tensor.name));
    known.extend(graph.sparse_initializer.iter().map(|tensor| &*tensor.values.name));
    let read = graph.node.iter().flat_map(reads).chain(graph.output.iter().map(|output| &*output.name));
    read.filter(|name| known.insert(name)).collect()
}

fn reads(node: &NodeProto) -> impl Iterator<Item = &str> {
    let subgraphs = node.attribute.iter().filter_map(|attribute| attribute.g.as_deref());
    named(&node.input).chain(subgraphs.flat_map(captured_names))
}

/// An empty name stands for an input or output that is left out.
fn named(names: &[String]) -> impl Iterator<Item = &str> {
    names.iter().map(String::as_str).filter(|name| !name.is_empty())
}
