//! Completes the declarations of a model's outputs with what tracing has found.

use tegula_core::Dim;

use crate::exec::Segment;
use crate::graph::ValueId;
use crate::{DeclaredDim, Model, ValueInfo, ValueType};

/// `first` is the segment that was compiled ahead of any run.
pub fn infer_outputs(model: &Model, first: Option<&Segment>) -> Vec<ValueInfo> {
    let infer = |(&id, declared): (&ValueId, &ValueInfo)| ValueInfo {
        value_type: merge(&declared.value_type, found_type(model, first, id)),
        ..declared.clone()
    };
    model.graph.outputs.iter().zip(model.outputs()).map(infer).collect()
}

fn found_type(model: &Model, first: Option<&Segment>, id: ValueId) -> Option<ValueType> {
    let graph = &model.graph;
    let mut inputs = graph.inputs.iter().filter(|input| !graph.constants.contains_key(input)).zip(model.inputs());
    if let Some((_, passed_on)) = inputs.find(|(input, _)| **input == id) {
        return Some(passed_on.value_type.clone());
    }
    let (element, shape) = match graph.constants.get(&id) {
        Some(constant) => constant.storage().ok().map(|(element, tensor)| (element, tensor.shape()))?,
        None => first?.result_type(id)?,
    };
    Some(ValueType::Tensor { element, shape: Some(shape.iter().map(|dim| declared_dim(dim, model)).collect()) })
}

/// Only the names of the inputs' dimensions mean anything to a caller.
fn declared_dim(dim: &Dim, model: &Model) -> DeclaredDim {
    if let Some(size) = dim.as_i64().and_then(|size| size.try_into().ok()) {
        return DeclaredDim::Fixed(size);
    }
    let has = |input: &ValueInfo, dim| matches!(&input.value_type, ValueType::Tensor { shape: Some(own), .. } if own.contains(dim));
    match dim.as_symbol().map(|symbol| DeclaredDim::Named(symbol.to_string())) {
        Some(named) if model.inputs().iter().any(|input| has(input, &named)) => named,
        _ => DeclaredDim::Unknown,
    }
}

/// A size that was found comes first, then whatever is declared, and last a name that was found.
fn merge(declared: &ValueType, found: Option<ValueType>) -> ValueType {
    let merge_dim = |(declared, found): (&DeclaredDim, DeclaredDim)| match (declared, &found) {
        (DeclaredDim::Unknown, _) | (_, DeclaredDim::Fixed(_)) => found,
        _ => declared.clone(),
    };
    match (declared, found) {
        (ValueType::Tensor { element, shape }, Some(ValueType::Tensor { shape: Some(found), .. })) => {
            let shape = match shape {
                Some(shape) if shape.len() == found.len() => shape.iter().zip(found).map(merge_dim).collect(),
                _ => found,
            };
            ValueType::Tensor { element: *element, shape: Some(shape) }
        }
        (ValueType::Unknown, Some(found)) => found,
        _ => declared.clone(),
    }
}
