use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::path::Path;

use tegula_core::{Result, Status};
use tegula_graph::escape_dot;

use crate::file::ModelFile;
use crate::graph::Graph;
use crate::{LoadOptions, Metadata, Model, Value, ValueInfo};

/// What is in a model, whether or not it can run.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Summary {
    /// What the file says about the model.
    pub metadata: Metadata,
    /// The inputs that a run needs.
    pub inputs: Vec<ValueInfo>,
    /// The outputs.
    pub outputs: Vec<ValueInfo>,
    /// How many weights the model uses: initializers, and the tensors of `Constant` nodes.
    pub weight_count: usize,
    /// Their elements, all together.
    pub weight_elements: usize,
    /// The bytes that those take in the file.
    pub weight_bytes: usize,
    /// How many nodes there are of each operator, with functions inlined and subgraphs included.
    pub operators: BTreeMap<String, usize>,
    /// How many there are of each of Tegula's own ops after folding and fusion, in the part of the model that is
    /// compiled at load. Empty if the model cannot run.
    pub fused_operators: BTreeMap<String, usize>,
    /// Every operator and element type that keeps the model from running, or else the first option of one that does.
    pub unsupported: Vec<String>,
    /// The main graph in Graphviz's DOT language.
    pub dot: String,
}

/// Describes the model in a file. Unlike [`Model::load`], this succeeds if operators are unsupported.
pub fn inspect(path: impl AsRef<Path>, options: &LoadOptions) -> Result<Summary> {
    let path = path.as_ref();
    let file = ModelFile::open(path, options.data_folder.as_deref())?;
    summarize(file, options).map_err(|error| error.context(path.display()))
}

/// As [`inspect`], for the contents of a model's file.
pub fn inspect_bytes(bytes: Vec<u8>, options: &LoadOptions) -> Result<Summary> {
    summarize(ModelFile::from_bytes(bytes, options.data_folder.as_deref())?, options)
}

impl Model {
    /// The names of the operators that the model uses, with functions inlined and subgraphs included.
    pub fn operators(&self) -> BTreeSet<String> {
        let mut names = BTreeSet::new();
        self.graph.visit(&mut |graph| names.extend(graph.nodes.iter().map(|node| node.operator_name())));
        names
    }
}

fn summarize(file: ModelFile, options: &LoadOptions) -> Result<Summary> {
    let (model, unsupported) = Model::import(file, options)?;
    let mut summary = Summary {
        metadata: model.metadata().clone(),
        inputs: model.inputs().to_vec(),
        outputs: model.outputs().to_vec(),
        weight_count: 0,
        weight_elements: 0,
        weight_bytes: 0,
        operators: BTreeMap::new(),
        fused_operators: BTreeMap::new(),
        unsupported: unsupported.into_iter().collect(),
        dot: draw(&model),
    };
    model.graph.visit(&mut |graph| {
        graph.nodes.iter().for_each(|node| *summary.operators.entry(node.operator_name()).or_default() += 1);
        let constants = graph.nodes.iter().filter(|node| node.operator_name() == "Constant");
        let held = constants.filter_map(|node| node.attributes.tensor("value").ok()?);
        for weight in graph.constants.values().map(|weight| &**weight).chain(held) {
            let Ok((element, stored)) = weight.storage() else { continue };
            let elements = stored.shape().numel().as_i64().unwrap_or(0) as usize;
            summary.weight_count += 1;
            summary.weight_elements += elements;
            summary.weight_bytes += match weight {
                Value::Strings(strings) => strings.table().iter().map(|text| text.len()).sum(),
                _ => (elements * element.bits()).div_ceil(8),
            };
        }
    });
    if summary.unsupported.is_empty() {
        match model.prepare(options) {
            Err(error) if error.status() == Status::Unsupported => summary.unsupported.push(error.to_string()),
            segment => summary.fused_operators = segment?.op_counts(),
        }
    }
    Ok(summary)
}

/// Weights are left out, as are the insides of subgraphs.
fn draw(model: &Model) -> String {
    let Graph { inputs, outputs, nodes, constants, .. } = &model.graph;
    let mut dot = String::from("digraph {\n  node [shape=box];\n");
    let mut vertex = |id: &str, shape: &str, title: &str, detail: &str, sources: &mut dyn Iterator<Item = &String>| {
        let _ = writeln!(dot, "  {id} [shape={shape}, label=\"{}\\n{}\"];", escape_dot(title), escape_dot(detail));
        sources.for_each(|source| _ = writeln!(dot, "  {source} -> {id};"));
    };
    let mut producers = BTreeMap::new();
    for (input, info) in inputs.iter().filter(|input| !constants.contains_key(input)).zip(model.inputs()) {
        let id = producers.entry(*input).or_insert(format!("input{input}"));
        vertex(id, "ellipse", &info.name, &info.value_type.to_string(), &mut std::iter::empty());
    }
    for (index, node) in nodes.iter().enumerate().filter(|(_, node)| node.operator_name() != "Constant") {
        let id = format!("node{index}");
        let sources = &mut node.reads().filter_map(|value| producers.get(&value));
        vertex(&id, "box", &node.operator_name(), &node.label, sources);
        producers.extend(node.outputs.iter().flatten().map(|&output| (output, id.clone())));
    }
    for (index, (output, info)) in outputs.iter().zip(model.outputs()).enumerate() {
        let source = &mut producers.get(output).into_iter();
        vertex(&format!("output{index}"), "ellipse", &info.name, &info.value_type.to_string(), source);
    }
    dot + "}\n"
}
