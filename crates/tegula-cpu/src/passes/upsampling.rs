//! Turns a transposed convolution whose windows do not overlap into one GEMM and a pixel shuffle, if it has few outputs.
//!
//! Segmentation and text detection models end in one. Its kernel would make a pass over the input for each tap, with
//! most of its lanes empty.

use tegula_core::{Dim, Shape, Sizes};
use tegula_graph::op::{Conv, Window};
use tegula_graph::rewrite::{Pass, Rewriter};
use tegula_graph::{NodeId, Op};

pub const UPSAMPLING: Pass = &[taps_as_channels];

const FEW_CHANNELS: usize = 8;

fn taps_as_channels(r: &mut Rewriter, id: NodeId) -> Option<NodeId> {
    let Op::Conv(conv, epilogue) = &r[id].op else { return None };
    let (mut conv, epilogue, mut inputs, result) =
        (conv.clone(), *epilogue, r[id].inputs.clone(), r[id].ty.shape.clone());
    let sizes = r[inputs[1]].ty.shape.sizes().ok().filter(|_| conv.0.transposed && conv.0.groups == 1)?;
    let (outputs, kernel, Window { stride, dilation }) = (sizes[1], &sizes[2..], &conv.0.window);
    let is_unpadded = conv.1.before.iter().chain(conv.1.after.iter()).all(|count| *count == 0);
    let is_tiled = is_unpadded && kernel == &stride[..] && dilation.iter().all(|&step| step == 1);
    if !is_tiled || epilogue.residual || !(1..=FEW_CHANNELS).contains(&outputs) {
        return None;
    }
    let (axes, taps) = (kernel.len(), kernel.iter().product::<usize>());
    let ones = Sizes::from_elem(1, axes);
    let by_tap = r.add(Op::Permute((2..axes + 2).chain([1, 0]).collect()), &[inputs[1]])?;
    inputs[1] = r.add(Op::Reshape(Shape::from(&[&[taps * outputs, sizes[0]], &ones[..]].concat()[..])), &[by_tap])?;
    if epilogue.bias {
        let repeated = r.add(Op::Broadcast([taps, outputs].into()), &[inputs[2]])?;
        inputs[2] = r.add(Op::Reshape([taps * outputs].into()), &[repeated])?;
    }
    conv.0 = Conv { window: Window { stride: ones.clone(), dilation: ones }, groups: 1, transposed: false };
    let product = r.add(Op::Conv(conv, epilogue), &inputs)?;

    // From `[batch, taps.., outputs, pixels..]` to channels last, with each axis of taps after its axis of pixels.
    let channels = Vec::from_iter(kernel.iter().chain([&outputs]).map(|&size| Dim::from(size)));
    let split = r.add(Op::Reshape(r[product].ty.shape.splice(1..2, &channels)), &[product])?;
    let pairs = (1..=axes).flat_map(|axis| [axes + 1 + axis, axis]);
    let shuffled = r.add(Op::Permute([0].into_iter().chain(pairs).chain([axes + 1]).collect()), &[split])?;
    let merged =
        r.add(Op::Reshape(result.splice(1..2, &[]).splice(axes + 1..axes + 1, &[outputs.into()])), &[shuffled])?;
    r.add(Op::Permute([0, axes + 1].into_iter().chain(1..=axes).collect()), &[merged])
}
