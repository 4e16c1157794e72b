//! Pattern-matching helpers for rules.

use tegula_core::{DType, Dim, Scalar};
use tegula_device::Array;

use super::Rewriter;
use crate::op::{Binary, Unary};
use crate::{NodeId, Op};

impl Rewriter {
    /// The operand, if the node is this function.
    pub fn unary(&self, id: NodeId, function: Unary) -> Option<NodeId> {
        (self[id].op == Op::Unary(function)).then(|| self[id].inputs[0])
    }

    /// The operands, if the node is this function.
    pub fn binary(&self, id: NodeId, function: Binary) -> Option<(NodeId, NodeId)> {
        (self[id].op == Op::Binary(function)).then(|| (self[id].inputs[0], self[id].inputs[1]))
    }

    /// The operands both ways round, if the node is this commutative function.
    pub fn either_order(&self, id: NodeId, function: Binary) -> impl Iterator<Item = (NodeId, NodeId)> + use<> {
        self.binary(id, function).into_iter().flat_map(|(a, b)| [(a, b), (b, a)])
    }

    /// The value, if the node is a constant of one float.
    pub fn number(&self, id: NodeId) -> Option<f64> {
        let constant = self[id].constant().filter(|array| array.numel() == 1 && array.dtype().is_float())?;
        constant.scalars().next().map(Scalar::to)
    }

    /// The other operand and the number, if the node is this commutative function of a number.
    pub fn with_number(&self, id: NodeId, function: Binary) -> Option<(NodeId, f64)> {
        self.either_order(id, function).find_map(|(x, number)| Some((x, self.number(number)?)))
    }

    /// The first operand and the second, if the node is this function and the second is a number.
    pub fn by_number(&self, id: NodeId, function: Binary) -> Option<(NodeId, f64)> {
        self.binary(id, function).and_then(|(x, number)| Some((x, self.number(number)?)))
    }

    /// The operand and the factor, if the node multiplies or divides by a number.
    pub fn scaled(&self, id: NodeId) -> Option<(NodeId, f64)> {
        let quotient = || self.by_number(id, Binary::Div).map(|(x, by)| (x, by.recip()));
        self.with_number(id, Binary::Mul).or_else(quotient)
    }

    pub fn is_f32(&self, id: NodeId) -> bool {
        self[id].ty.dtype == DType::F32
    }

    /// The node as `[extent]`, if broadcasting it to `whole` only repeats it along the axes other than `axis`.
    pub fn vector_along(&mut self, id: NodeId, whole: NodeId, axis: usize) -> Option<NodeId> {
        let (shape, whole) = (&self[id].ty.shape, &self[whole].ty.shape);
        let own_axis = axis.checked_sub(whole.len().checked_sub(shape.len())?)?;
        let extent = whole[axis].clone();
        let is_vector = shape[own_axis] == extent && shape.with(own_axis, 1).iter().all(|extent| *extent == Dim::ONE);
        match (is_vector, shape.len()) {
            (false, _) => None,
            (true, 1) => Some(id),
            (true, _) => self.add(Op::Reshape([extent].into()), &[id]),
        }
    }

    /// As [`Self::vector_along`], or `[1]` for a single value.
    pub fn one_or_vector_along(&mut self, id: NodeId, whole: NodeId, axis: usize) -> Option<NodeId> {
        if self[id].ty.shape.numel() == 1 {
            self.add(Op::Reshape([1].into()), &[id])
        } else {
            self.vector_along(id, whole, axis)
        }
    }

    pub fn f32_constant(&mut self, value: f64) -> NodeId {
        self.constant(Array::scalar(value.into(), DType::F32))
    }
}
