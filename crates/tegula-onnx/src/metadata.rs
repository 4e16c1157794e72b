use std::collections::BTreeMap;

use crate::file::proto::{GraphProto, ModelProto};
use crate::graph::canonical_domain;

/// What a model's file says about the model.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Metadata {
    /// The version of ONNX's file format.
    pub ir_version: i64,
    /// The version of each operator domain that the model imports. The default domain is `""`.
    pub opsets: BTreeMap<String, i64>,
    /// The tool that wrote the model.
    pub producer_name: String,
    /// That tool's version.
    pub producer_version: String,
    /// The model's own namespace.
    pub domain: String,
    /// The model's own version, or 0 if it states none.
    pub version: i64,
    /// Whether it states one.
    pub has_version: bool,
    /// The model's documentation.
    pub description: String,
    /// The name of its main graph.
    pub graph_name: String,
    /// That graph's documentation.
    pub graph_description: String,
    /// Whatever else the author stored.
    pub properties: BTreeMap<String, String>,
}

impl Metadata {
    pub(crate) fn new(model: &ModelProto, graph: &GraphProto) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let opsets = model.opset_import.iter().map(|opset| (canonical_domain(&opset.domain).to_owned(), opset.version));
        Self {
            ir_version: model.ir_version,
            opsets: opsets.collect(),
            producer_name: model.producer_name.clone(),
            producer_version: model.producer_version.clone(),
            domain: model.domain.clone(),
            version: model.model_version.unwrap_or(0),
            has_version: model.model_version.is_some(),
            description: text(&model.doc_string),
            graph_name: graph.name.clone(),
            graph_description: text(&graph.doc_string),
            properties: model.metadata_props.iter().map(|entry| (entry.key.clone(), text(&entry.value))).collect(),
        }
    }
}
