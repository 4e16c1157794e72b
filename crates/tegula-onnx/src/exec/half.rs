//! Half-precision models on the CPU, which computes in `f32`.
//!
//! Rounding after every node would cost two conversions each, hide the patterns that fuse, and overflow in the squares
//! of a norm. So a node hands the next one its `f32` result, as in ONNX Runtime, on which such models are tested. The
//! rounded value is traced too, and is computed only if something reads it: an output, a `Cast` or another segment.

use rustc_hash::FxHashMap;
use tegula_core::{DType, Result};
use tegula_runtime::{RunOptions, Tensor};

use crate::Value;
use crate::graph::{Node, ValueId};
use crate::operators::Operator;

/// The `f32` results that half-precision values were rounded from.
#[derive(Default)]
pub struct Unrounded(FxHashMap<ValueId, Tensor>);

impl Unrounded {
    /// As [`Operator::apply`], but in `f32` if the node is one of half precision.
    pub fn apply(
        &mut self,
        operator: &Operator,
        node: &Node,
        mut inputs: Vec<Option<Value>>,
        options: &RunOptions,
    ) -> Result<Vec<Value>> {
        if !self.should_widen(operator, node, &inputs) {
            return operator.apply(node, inputs, options);
        }
        for (index, (id, input)) in node.inputs.iter().zip(&mut inputs).enumerate() {
            let (Some(id), Some(Value::Tensor(x))) = (id, input) else { continue };
            // A product reads half-precision weights as they are, which halves its traffic.
            let is_weights = index == 1 && matches!(operator.name, "MatMul" | "Gemm") && !x.is_traced();
            if x.dtype() == DType::F16 && !is_weights {
                *x = self.0.get(id).cloned().map_or_else(|| x.cast(DType::F32), Ok)?;
            }
        }
        let mut outputs = operator.apply(node, inputs, options)?;
        for (id, output) in node.outputs.iter().zip(&mut outputs) {
            if let (Some(id), Value::Tensor(y)) = (id, output)
                && y.dtype() == DType::F32
            {
                self.0.insert(*id, std::mem::replace(y, y.cast(DType::F16)?));
            }
        }
        Ok(outputs)
    }

    fn should_widen(&self, operator: &Operator, node: &Node, inputs: &[Option<Value>]) -> bool {
        let floats = node.inputs.iter().zip(inputs).filter_map(|input| match input {
            (Some(id), Some(Value::Tensor(x))) if x.dtype().is_float() => Some((id, x)),
            _ => None,
        });
        let mut traced = floats.clone().filter(|(_, x)| x.is_traced()).peekable();
        if traced.peek().is_none() || floats.clone().any(|(_, x)| x.dtype() != DType::F16) {
            return false;
        }
        if operator.moves_elements {
            // What has been rounded, such as a decoder's cache, is cheaper to move as it is.
            return traced.all(|(id, _)| self.0.contains_key(id));
        }
        // Later outputs, such as a norm's statistics, may be `f32` in their own right.
        operator.is_arithmetic() && node.outputs.iter().skip(1).all(Option::is_none)
    }
}
