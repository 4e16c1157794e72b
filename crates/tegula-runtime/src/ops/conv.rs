//! Convolution and pooling over `[batch, channels, ..]`, with any number of spatial axes.
//!
//! Floats of up to 32 bits on up to three axes have kernels. The rest is composed from one slice per window element.

use tegula_core::{DType, Dim, Layout, Result, Scalar, Shape, Sizes, ensure};
use tegula_graph::Op;
use tegula_graph::op::{self, Conv, Epilogue, Padding, Pool};

use super::elementwise::widened;
use super::{PadMode, Window, add, div, flip, matmul, maximum, ones, pad, reshape, select, transpose, zeros};
use crate::dispatch::{apply, apply_in_place};
use crate::{Tensor, shape};

/// A composed op records this many slices at most.
const MAX_COMPOSED_WINDOW: usize = 1 << 16;

fn has_kernel(x: &Tensor) -> bool {
    matches!(x.dtype(), DType::F32 | DType::F16 | DType::BF16) && x.rank() <= 5
}

/// Convolution, with `weight` as `[out, in / groups, ..]` and `bias` as `[out]`.
pub fn conv(x: &Tensor, weight: &Tensor, bias: Option<&Tensor>, window: &Window, groups: usize) -> Result<Tensor> {
    convolve("conv", x, weight, bias, window, groups, false)
}

/// Transposed convolution, with `weight` as `[in, out / groups, ..]`. Padding is cut from the result.
pub fn conv_transpose(
    x: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
    window: &Window,
    groups: usize,
) -> Result<Tensor> {
    convolve("conv_transpose", x, weight, bias, window, groups, true)
}

fn convolve(
    name: &str,
    x: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
    window: &Window,
    groups: usize,
    transposed: bool,
) -> Result<Tensor> {
    let (window, padding) = window.resolve(name, &vec![1; weight.rank().saturating_sub(2)], transposed)?;
    let conv = Conv { window, groups, transposed };
    let op =
        Op::Conv(Box::new((conv.clone(), padding.clone())), Epilogue { bias: bias.is_some(), ..Epilogue::default() });
    let inputs: Vec<&Tensor> = [x, weight].into_iter().chain(bias).collect();
    if has_kernel(x) {
        return apply(op, &inputs);
    }
    let shape = op.infer(&inputs.iter().map(|input| input.tensor_type()).collect::<Vec<_>>())?.shape;
    let product = if transposed {
        composed_transposed(x, weight, &conv, &padding, &shape)
    } else {
        composed(x, weight, &conv, &padding, &shape)
    }?;
    let per_channel = Shape::from(vec![Dim::ONE; shape.len()]).with(1, &shape[1]);
    bias.map_or(Ok(product.clone()), |bias| add(&product, reshape(bias, per_channel)?))
}

/// What each element of the window sees as the window moves, in row-major order.
fn taps(
    x: &Tensor,
    kernel: &[usize],
    window: &op::Window,
    padding: &Padding,
    fill: Scalar,
    result: &Shape,
) -> Result<impl Iterator<Item = Result<Tensor>> + use<>> {
    let count = kernel
        .iter()
        .try_fold(1_usize, |count, &size| count.checked_mul(size))
        .filter(|&count| count <= MAX_COMPOSED_WINDOW);
    ensure!(count.is_some(), Unsupported, "a window of {kernel:?} is too large for {}", x.tensor_type());
    let padded = pad(x, &padding.before, &padding.after, PadMode::Constant(fill.into()))?;
    let (kernel, window, result) = (Layout::contiguous(kernel), window.clone(), result.clone());
    Ok((0..kernel.numel()).map(move |tap| {
        kernel.axes().enumerate().try_fold(padded.clone(), |x, (axis, (size, stride))| {
            let (start, len) = (Dim::from(tap / stride % size) * window.dilation[axis], result[axis + 2].clone());
            apply(Op::Slice { axis: axis + 2, start, len, step: window.stride[axis] }, &[&x])
        })
    }))
}

fn composed(x: &Tensor, weight: &Tensor, conv: &Conv, padding: &Padding, result: &Shape) -> Result<Tensor> {
    let (weights, groups) = (weight.shape(), conv.groups);
    let kernel = Shape::from(&weights[2..]);
    let positions: Dim = result[2..].iter().product();
    let weight = reshape(weight, shape![groups, &weights[0] / groups, &weights[1], kernel.numel()])?;
    let mut sum = zeros(shape![], x.dtype().on(x.device()))?;
    for (index, tap) in taps(x, &kernel.sizes()?, &conv.window, padding, 0.into(), result)?.enumerate() {
        let tap = reshape(&tap?, shape![&result[0], groups, &weights[1], &positions])?;
        sum = add(sum, matmul(&select(&weight, 3, index)?, &tap)?)?;
    }
    reshape(&sum, result)
}

/// Spreads the input out by the stride, and convolves it with the weights reversed.
fn composed_transposed(x: &Tensor, weight: &Tensor, conv: &Conv, padding: &Padding, result: &Shape) -> Result<Tensor> {
    let (shape, weights, op::Window { stride, dilation }) = (x.shape(), weight.shape(), &conv.window);
    let steps: Sizes = [1, 1].into_iter().chain(stride.iter().copied()).collect();
    let mut spread = zeros(
        shape.iter().zip(&steps).map(|(extent, &step)| ((extent - 1) * step + 1).maximum(0)).collect::<Shape>(),
        x.dtype().on(x.device()),
    )?;
    apply_in_place(Op::SliceAssign { starts: shape.iter().map(|_| 0).collect(), steps }, &mut spread, &[x])?;

    let per_group = &weights[0] / conv.groups;
    let grouped = reshape(weight, weights.splice(0..1, &[conv.groups.into(), per_group.clone()]))?;
    let swapped = reshape(&transpose(&grouped, 1, 2)?, weights.splice(0..2, &[result[1].clone(), per_group]))?;
    let reversed = flip(&swapped, Vec::from_iter(2..weights.len() as i64))?;
    let full =
        |cut: &Shape| (0..cut.len()).map(|axis| (&weights[axis + 2] - 1) * dilation[axis] - &cut[axis]).collect();
    let window = op::Window { stride: stride.iter().map(|_| 1).collect(), dilation: dilation.clone() };
    let padding = Padding { before: full(&padding.before), after: full(&padding.after) };
    composed(&spread, &reversed, &Conv { window, groups: conv.groups, transposed: false }, &padding, result)
}

/// The greatest value under each position of a window of size `kernel`. Padding is ignored.
pub fn max_pool(x: &Tensor, kernel: impl AsRef<[usize]>, window: &Window) -> Result<Tensor> {
    let (pool, _, padding) = pooling("max_pool", x, kernel.as_ref(), window, true)?;
    pooled(x, &pool, padding)
}

/// The mean under each position of a window of size `kernel`. With `count_padding`, padding counts as zeros.
/// A window that covers only padding gives 0 either way.
pub fn avg_pool(x: &Tensor, kernel: impl AsRef<[usize]>, window: &Window, count_padding: bool) -> Result<Tensor> {
    widened(x, |x| averaged(x, kernel.as_ref(), window, count_padding))
}

fn averaged(x: &Tensor, kernel: &[usize], window: &Window, count_padding: bool) -> Result<Tensor> {
    let (pool, asked, padding) = pooling("avg_pool", x, kernel, window, false)?;
    let sums = pooled(x, &pool, padding.clone())?;
    let unpadded = |padding: &Padding| padding.before.iter().chain(padding.after.iter()).all(|count| *count == 0);
    if !window.ceil_mode && (count_padding || unpadded(&padding)) {
        return div(sums, Shape::from(&pool.kernel[..]).numel());
    }
    let mut counted = ones(x.shape().splice(0..2, &[Dim::ONE, Dim::ONE]), x.dtype().on(x.device()))?;
    let mut uncounted = padding;
    if count_padding {
        counted = pad(&counted, &asked.before, &asked.after, PadMode::Constant(1.into()))?;
        let overhang = uncounted.after.iter().zip(asked.after.iter()).map(|(all, asked)| all - asked).collect();
        uncounted = Padding { before: asked.before.iter().map(|_| 0).collect(), after: overhang };
    }
    div(sums, maximum(pooled(&counted, &pool, uncounted)?, 1)?)
}

/// The op's attributes, the padding that was asked for, and that padding with room for a window that hangs over.
fn pooling(name: &str, x: &Tensor, kernel: &[usize], options: &Window, max: bool) -> Result<(Pool, Padding, Padding)> {
    let (window, asked) = options.resolve(name, kernel, false)?;
    let (shape, mut padding) = (x.shape(), asked.clone());
    if options.ceil_mode {
        let complete = shape.len() == kernel.len() + 2
            && [&window.stride, &window.dilation].iter().all(|steps| steps.len() == kernel.len());
        ensure!(complete, ShapeMismatch, "{name}: the window {kernel:?} and its steps do not suit {shape}");
        for (axis, &size) in kernel.iter().enumerate() {
            let (stride, reach) = (window.stride[axis], (Dim::from(size) - 1) * window.dilation[axis] + 1);
            let start_room = &shape[axis + 2] + &asked.before[axis];
            // The last window may hang over, but must start before the padding at the end.
            let last = (&start_room + &asked.after[axis] - &reach).div_ceil(stride).minimum((&start_room - 1) / stride);
            padding.after[axis] = last * stride + reach - start_room;
        }
    }
    Ok((Pool { kernel: kernel.into(), window, max }, asked, padding))
}

fn pooled(x: &Tensor, pool: &Pool, padding: Padding) -> Result<Tensor> {
    let op = Op::Pool(Box::new((pool.clone(), padding.clone())));
    if has_kernel(x) {
        return apply(op, &[x]);
    }
    if pool.max && matches!(x.dtype(), DType::U8 | DType::I8) && x.rank() <= 5 {
        return apply(op, &[&x.cast(DType::F32)?])?.cast(x.dtype());
    }
    let shape = op.infer(&[x.tensor_type()])?.shape;
    let fill = if !pool.max || x.dtype() == DType::Bool { 0.0 } else { f64::NEG_INFINITY };
    let start = super::full(shape![], fill, x.dtype().on(x.device()))?;
    taps(x, &pool.kernel, &pool.window, &padding, fill.into(), &shape)?
        .try_fold(start, |all, tap| if pool.max { maximum(all, tap?) } else { add(all, tap?) })
}
