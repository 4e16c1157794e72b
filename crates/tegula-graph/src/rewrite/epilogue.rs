//! Moves what follows a matrix product or a convolution into it: scale, bias, residual and activation.

use smallvec::SmallVec;
use tegula_core::{DType, Dim, Shape};
use tegula_device::Array;

use super::simplify::{drop_identity, merge_views};
use super::{Pass, Rewriter};
use crate::op::{Binary, Epilogue};
use crate::{NodeId, Op};

pub const EPILOGUES: Pass = &[
    merge_views,
    drop_identity,
    reshape_rows_first,
    cast_integer_product,
    scale_integer_product,
    scale_channels,
    bias_or_residual,
    activation,
];

/// A greater factor could make weights overflow, where the result would not.
const MAX_FOLDED_SCALE: f64 = 1e12;

/// An `f32` GEMM or convolution that has one user, with its inputs by role, so that a rule can extend its epilogue.
pub struct Product {
    id: NodeId,
    /// The inputs before the epilogue's.
    pub operands: SmallVec<[NodeId; 8]>,
    bias: Option<NodeId>,
    pub residual: Option<NodeId>,
    pub epilogue: Epilogue,
    pub channel_axis: usize,
}

impl Product {
    pub fn of(r: &Rewriter, id: NodeId) -> Option<Product> {
        let node = Some(&r[id]).filter(|_| r.is_f32(id) && r.is_used_once(id))?;
        let (epilogue, channel_axis) = match node.op {
            Op::MatMul(epilogue) | Op::MatMulInteger(Some(epilogue)) | Op::ConvInteger(_, Some(epilogue)) => {
                (epilogue, node.ty.rank() - 1)
            }
            Op::Conv(_, epilogue) => (epilogue, 1),
            _ => return None,
        };
        let (bias, residual) = epilogue.operands(&node.inputs);
        let operands = node.inputs[..node.inputs.len() - bias.iter().chain(&residual).count()].into();
        Some(Product { id, operands, bias: bias.copied(), residual: residual.copied(), epilogue, channel_axis })
    }

    /// A product whose epilogue is at most a bias.
    fn affine(r: &Rewriter, id: NodeId) -> Option<Product> {
        Product::of(r, id).filter(|product| product.residual.is_none() && product.epilogue.activation.is_none())
    }

    pub fn rebuild(mut self, r: &mut Rewriter) -> Option<NodeId> {
        let mut op = r[self.id].op.clone();
        if let Op::MatMul(epilogue)
        | Op::MatMulInteger(Some(epilogue))
        | Op::ConvInteger(_, Some(epilogue))
        | Op::Conv(_, epilogue) = &mut op
        {
            *epilogue = Epilogue { bias: self.bias.is_some(), residual: self.residual.is_some(), ..self.epilogue };
        }
        self.operands.extend(self.bias.into_iter().chain(self.residual));
        r.add(op, &self.operands)
    }
}

/// Exporters flatten the input for a 2-D GEMM and reshape its result, which would block the fusion of later ops.
fn reshape_rows_first(r: &mut Rewriter, id: NodeId) -> Option<NodeId> {
    let Op::Reshape(_) = r[id].op else { return None };
    let mut product = Product::affine(r, r[id].inputs[0])?;
    let (shape, rows, weights) = (&r[id].ty.shape, product.operands[0], &r[product.operands[1]].ty);
    let (Op::MatMul(_), [inner, cols], [_, .., last]) = (&r[product.id].op, &weights.shape[..], &shape[..]) else {
        return None;
    };
    let known = last == cols && *cols.bounds().start() > 0 && !shape.contains(&Dim::UNDEFINED);
    let reshape = known.then(|| Op::Reshape(shape.with(shape.len() - 1, inner)))?;
    let rows = r.add(reshape, &[rows])?;
    let rows = merge_views(r, rows).unwrap_or(rows);
    product.operands[0] = drop_identity(r, rows).unwrap_or(rows);
    product.rebuild(r)
}

/// Fuses the cast to `f32` into an integer GEMM.
fn cast_integer_product(r: &mut Rewriter, id: NodeId) -> Option<NodeId> {
    let product = *r[id].inputs.first()?;
    let op = match (&r[id].op, &r[product].op) {
        (Op::Cast(DType::F32), Op::MatMulInteger(None)) => Op::MatMulInteger(Some(Epilogue::default())),
        (Op::Cast(DType::F32), Op::ConvInteger(patches, None)) => {
            Op::ConvInteger(patches.clone(), Some(Epilogue::default()))
        }
        _ => return None,
    };
    let mut inputs = r.is_used_once(product).then(|| r[product].inputs.clone())?;
    inputs.push(r.constant(Array::from_slice(&[1_f32], &[1]).ok()?));
    r.add(op, &inputs)
}

/// `f32(integer product) · scales`.
fn scale_integer_product(r: &mut Rewriter, id: NodeId) -> Option<NodeId> {
    r.either_order(id, Binary::Mul).find_map(|(product, scales)| {
        let mut product = Product::affine(r, product).filter(|product| product.bias.is_none())?;
        let (Op::MatMulInteger(_) | Op::ConvInteger(..), Some(1.0)) =
            (&r[product.id].op, r.number(*product.operands.last()?))
        else {
            return None;
        };
        *product.operands.last_mut()? = r.one_or_vector_along(scales, product.id, product.channel_axis)?;
        product.rebuild(r)
    })
}

/// A constant factor per channel, as in batch norm, goes into a convolution's weights.
fn scale_channels(r: &mut Rewriter, id: NodeId) -> Option<NodeId> {
    r.either_order(id, Binary::Mul).find_map(|(product, scales)| {
        let mut product = Product::affine(r, product)?;
        let weights = product.operands[1];
        let is_forward_conv = matches!(&r[product.id].op, Op::Conv(conv, _) if !conv.0.transposed);
        let moderate = |array: &Array| array.scalars().all(|scale| scale.to::<f64>().abs() <= MAX_FOLDED_SCALE);
        if !is_forward_conv || !r[weights].is_constant || !moderate(r[scales].constant()?) {
            return None;
        }
        let scales = r.vector_along(scales, product.id, 1)?;
        let column: Shape = (0..r[weights].ty.rank()).map(|axis| if axis == 0 { -1 } else { 1 }).collect();
        let column = r.add(Op::Reshape(column), &[scales])?;
        product.operands[1] = r.add(Op::Binary(Binary::Mul), &[weights, column])?;
        if let Some(bias) = product.bias {
            product.bias = Some(r.add(Op::Binary(Binary::Mul), &[bias, scales])?);
        }
        product.rebuild(r)
    })
}

fn bias_or_residual(r: &mut Rewriter, id: NodeId) -> Option<NodeId> {
    r.either_order(id, Binary::Add).find_map(|(product, term)| {
        let mut product = Product::affine(r, product)?;
        if r[product.id].ty != r[id].ty {
            product.operands[0] = spread_rows(r, &product, id)?;
        }
        match (r.vector_along(term, product.id, product.channel_axis), product.bias) {
            (Some(vector), None) => product.bias = Some(vector),
            (Some(vector), Some(bias)) => product.bias = Some(r.add(Op::Binary(Binary::Add), &[bias, vector])?),
            // A smaller, broadcast residual would have to be materialized first.
            (None, _) if r[term].ty.rank() == r[id].ty.rank() && r[term].ty.shape.last() != Some(&Dim::ONE) => {
                product.residual = Some(term);
            }
            (None, _) => return None,
        }
        product.rebuild(r)
    })
}

/// The left side of a matrix product, broadcast so that the product has the shape of `sum`.
///
/// Extents such as `len` and `min(len, 512)` cannot be proved equal, though in a run they nearly always are.
fn spread_rows(r: &mut Rewriter, product: &Product, sum: NodeId) -> Option<NodeId> {
    let (rows, own, whole) = (product.operands[0], &r[product.id].ty.shape, &r[sum].ty.shape);
    let is_linear =
        !matches!(r[product.id].op, Op::Conv(..) | Op::ConvInteger(..)) && r[product.operands[1]].ty.rank() == 2;
    let likely_equal = own.iter().zip(whole.iter()).all(|(own, whole)| own == whole || own.as_i64().is_none());
    let fits = is_linear && likely_equal && own.len() == whole.len() && own.last() == whole.last();
    let shape = fits.then(|| whole.with(whole.len() - 1, &r[rows].ty.shape[whole.len() - 1]))?;
    r.add(Op::Broadcast(shape), &[rows])
}

fn activation(r: &mut Rewriter, id: NodeId) -> Option<NodeId> {
    let Op::Unary(function) = r[id].op else { return None };
    let mut product = Product::of(r, r[id].inputs[0]).filter(|product| product.epilogue.activation.is_none())?;
    product.epilogue.activation = Some(Some(function).filter(|function| function.is_activation())?);
    product.rebuild(r)
}
