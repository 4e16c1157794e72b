//! Drops a last axis of size 1 from a convolution, as TensorFlow's exports of 1-D layers have.
//!
//! Winograd's method works along the last axis, so it would not apply to them.

use tegula_core::{Dim, Shape};
use tegula_graph::rewrite::{Pass, Rewriter};
use tegula_graph::{NodeId, Op};

pub const UNIT_AXIS: Pass = &[drop_unit_axis];

fn drop_unit_axis(r: &mut Rewriter, id: NodeId) -> Option<NodeId> {
    let Op::Conv(conv, epilogue) = &r[id].op else { return None };
    let (mut conv, epilogue, mut inputs, result) =
        (conv.clone(), *epilogue, r[id].inputs.clone(), r[id].ty.shape.clone());
    let is_line = |id: NodeId| matches!(&r[id].ty.shape[..], [_, _, _, last] if *last == Dim::ONE);
    let (options, padding) = &mut *conv;
    let is_dense = !options.transposed && options.groups == 1 && !epilogue.residual;
    if !is_dense
        || ![id, inputs[0], inputs[1]].into_iter().all(is_line)
        || padding.before[1] != 0
        || padding.after[1] != 0
    {
        return None;
    }
    options.window.stride.truncate(1);
    options.window.dilation.truncate(1);
    (padding.before, padding.after) = (Shape::from(&padding.before[..1]), Shape::from(&padding.after[..1]));
    for input in &mut inputs[..2] {
        *input = r.add(Op::Reshape(Shape::from(&r[*input].ty.shape[..3])), &[*input])?;
    }
    let lines = r.add(Op::Conv(conv, epilogue), &inputs)?;
    r.add(Op::Reshape(result), &[lines])
}
