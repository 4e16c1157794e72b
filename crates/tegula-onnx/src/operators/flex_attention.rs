//! FlexAttention: attention whose scores and weights may pass through subgraphs.

use tegula_core::{Result, bail, ensure};
use tegula_runtime::ops::AttentionOptions;
use tegula_runtime::{Tensor, ops, shape};

use super::{Body, Operator, working_type};
use crate::exec::Control;
use crate::graph::{Node, Subgraph};
use crate::{ElementType, Value};

pub const OPERATORS: &[Operator] =
    &[Operator::new("FlexAttention", 1, Body::Control(Control::FlexAttention)).in_domain("ai.onnx.preview")];

/// `run` applies one of the node's subgraphs to its one input.
pub fn flex_attention(
    node: &Node,
    inputs: &[Option<Value>],
    mut run: impl FnMut(&Subgraph, Value) -> Result<Vec<Value>>,
) -> Result<Value> {
    let [Some(query), Some(key), Some(value)] = inputs else { bail!(InvalidData, "it takes three inputs") };
    let (query, key, value, scale) = (query.tensor()?, key.tensor()?, value.tensor()?, node.attributes.float("scale")?);
    let ([batch, heads, queries, width], [_, groups, _, _]) = (query.dims()?, key.dims()?);
    let precision = node.attributes.int("softmax_precision")?;
    if node.subgraphs.is_empty() && precision.is_none() {
        let options = scale.into_iter().fold(AttentionOptions::default(), |options, scale| options.scale(scale.into()));
        return Ok(ops::attention(query, key, value, &options)?.into());
    }
    let wide = working_type(query.dtype());
    let precision = precision.map_or(Ok(wide), |code| ElementType::from_code(code)?.storage())?;
    let mut modified = |attribute: &str, x: Tensor| {
        let Ok(subgraph) = node.subgraph(attribute) else { return Ok(x) };
        let shape = x.shape();
        ensure!(subgraph.input_types.len() == 1, InvalidData, "its {attribute} must have one input");
        let [result] = &run(subgraph, x.into())?[..] else {
            bail!(InvalidData, "its {attribute} must have one output")
        };
        ops::broadcast_to(result.tensor()?, shape)
    };
    // The heads that share a key head are rows of one product.
    let rows = &heads / &groups * &queries;
    let product = |x: &Tensor, by: &Tensor| {
        let grouped = x.cast(wide)?.reshape([&batch, &groups, &rows, &x.dim(3)?])?.matmul(&by.cast(wide)?)?;
        grouped.reshape([&batch, &heads, &queries, &by.dim(3)?])
    };
    let products = product(query, &key.transpose(2, 3)?)?;
    let scores = match scale {
        Some(scale) => ops::mul(products, scale)?,
        None => ops::div(products, ops::full(shape![], &width, wide)?.sqrt()?)?,
    };
    let weights = ops::softmax(&modified("score_mod", scores.cast(precision)?)?, -1)?;
    Ok(product(&modified("prob_mod", weights)?, value)?.cast(query.dtype())?.into())
}
