use std::fmt::Write;

use crate::{Graph, Op};

impl Graph {
    /// The graph in Graphviz's DOT language. Constants are left out.
    pub fn to_dot(&self) -> String {
        let mut dot = String::from("digraph {\n  node [shape=box];\n");
        for (id, node) in self.live_nodes().filter(|(_, node)| node.array().is_none()) {
            let title = match node.op {
                Op::Input(index) => &self.inputs[index].0,
                _ => node.op.name(),
            };
            let border = if self.outputs.contains(&id) { 2 } else { 1 };
            let label = format!("{}\\n{}", escape_dot(title), escape_dot(&node.ty.to_string()));
            let _ = writeln!(dot, "  n{id} [label=\"{label}\", peripheries={border}];");
            for input in node.inputs.iter().filter(|&&input| self[input].array().is_none()) {
                let _ = writeln!(dot, "  n{input} -> n{id};");
            }
        }
        dot + "}\n"
    }
}

/// Text as part of a quoted label, in which Graphviz reads both backslash escapes and HTML entities.
pub fn escape_dot(text: &str) -> String {
    text.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;").replace(char::is_control, " ")
}
