//! `tegula inspect`.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io;

use anyhow::Result;
use bytesize::ByteSize;
use clap::Args;
use serde_json::json;
use tegula::Device;
use tegula::onnx::{DeclaredDim, LoadOptions, Summary, ValueInfo, ValueType};

use crate::print::{self, Align, printable};
use crate::source::Source;

#[derive(Args)]
pub struct Inspect {
    #[command(flatten)]
    source: Source,

    /// Print the graph in Graphviz's DOT language instead
    #[arg(long)]
    dot: bool,
}

impl Inspect {
    pub fn execute(self, json: bool) -> Result<()> {
        let summary = self.source.locate()?.inspect(&LoadOptions::default().device(Device::Cpu))?;
        Ok(match (self.dot, json) {
            (true, true) => print::line(json!({ "dot": summary.dot })),
            (true, false) => print::line(summary.dot.trim_end()),
            (false, true) => print::line(to_json(&summary)),
            (false, false) => show(&summary),
        }?)
    }
}

fn to_json(summary: &Summary) -> serde_json::Value {
    let metadata = &summary.metadata;
    json!({
        "producer": { "name": metadata.producer_name, "version": metadata.producer_version },
        "opsets": metadata.opsets,
        "inputs": summary.inputs.iter().map(describe).collect::<Vec<_>>(),
        "outputs": summary.outputs.iter().map(describe).collect::<Vec<_>>(),
        "weights": {
            "tensors": summary.weight_count,
            "elements": summary.weight_elements,
            "bytes": summary.weight_bytes,
        },
        "operators": summary.operators,
        "fused_operators": summary.fused_operators,
        "unsupported": summary.unsupported,
    })
}

fn describe(ValueInfo { name, value_type, .. }: &ValueInfo) -> serde_json::Value {
    let ValueType::Tensor { element, shape } = value_type else {
        return json!({ "name": name, "type": value_type.to_string() });
    };
    let extent = |dim: &DeclaredDim| match dim {
        DeclaredDim::Fixed(size) => json!(size),
        DeclaredDim::Named(name) => json!(name),
        _ => json!(null),
    };
    let shape = shape.as_ref().map(|shape| shape.iter().map(extent).collect::<Vec<_>>());
    json!({ "name": name, "type": element.to_string(), "shape": shape })
}

fn show(summary: &Summary) -> io::Result<()> {
    let Summary { metadata, weight_count, weight_elements, .. } = summary;
    let opset = |(domain, version): (&String, &i64)| format!("{domain} {version}").trim_start().to_owned();
    let opsets: Vec<String> = metadata.opsets.iter().map(opset).collect();
    let size = ByteSize(summary.weight_bytes as u64);
    let facts = [
        ["Producer".into(), format!("{} {}", metadata.producer_name, metadata.producer_version)],
        ["Opsets".into(), opsets.join(", ")],
        ["Weights".into(), format!("{weight_elements} elements in {weight_count} tensors, {size}")],
    ];
    print::table([Align::Left; 2], facts)?;
    for (title, values) in [("Inputs", &summary.inputs), ("Outputs", &summary.outputs)] {
        print::line(format_args!("\n{title}"))?;
        let rows = values.iter().map(|info| [format!("  {}", info.name), info.value_type.to_string()]);
        print::table([Align::Left; 2], rows)?;
    }
    show_counts("Operators in the file", &summary.operators)?;
    if summary.unsupported.is_empty() {
        return show_counts("Ops after fusion", &summary.fused_operators);
    }
    print::line("\nUnsupported, so the model cannot run")?;
    summary.unsupported.iter().try_for_each(|missing| print::line(format_args!("  {}", printable(missing))))
}

fn show_counts(title: &str, counts: &BTreeMap<String, usize>) -> io::Result<()> {
    print::line(format_args!("\n{title}: {}", counts.values().sum::<usize>()))?;
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|&(_, count)| Reverse(count));
    let rows = counts.into_iter().map(|(name, count)| [format!("  {count}"), name.clone()]);
    print::table([Align::Right, Align::Left], rows)
}
