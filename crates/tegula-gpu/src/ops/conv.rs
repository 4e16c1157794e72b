//! Convolution as an implicit GEMM, and pooling.

use tegula_core::{DType, Layout, Result};
use tegula_device::Array;
use tegula_graph::op::{Conv, Epilogue, Padding, Pool, Window};

use super::call::{Call, Given, Memory, countable};
use super::product::{Extents, Finish, Product};
use super::{Queue, cuda, library, movement, working_type};
use tegula_tile::builder::{Value, Variable, constant, for_range, when};

/// With fewer output channels in a group, as in a depthwise filter, most of a tile would be padding.
const MIN_TILED_CHANNELS: usize = 8;
/// The largest im2col matrix that is built for the vendor's library. Past this, the implicit GEMM is used.
const MAX_UNFOLDED: usize = 1 << 27;

/// The input of a sliding window.
#[derive(Hash)]
struct Image {
    memory: Memory,
    /// The strides between images and between channels.
    strides: [Given; 2],
    /// For each spatial axis: the extents of the input, the kernel and the result, the window's stride and dilation,
    /// the padding in front, and the input's stride.
    axes: Vec<[Given; 7]>,
    transposed: bool,
    /// A group's channels, if `tap` counts through them first, as weights with their channels last do.
    inner_channels: Option<Given>,
    /// For each spatial axis, if taps are counted from the first that is past the padding: how many to visit.
    clipped: Option<Vec<Given>>,
}

impl Image {
    fn new(
        call: &mut Call,
        x: &Array,
        kernel: &[usize],
        window: &Window,
        padding: &Padding,
        out: &Array,
    ) -> Result<Image> {
        let (mut axes, strides) = (vec![], &x.layout().strides);
        for (axis, (size, step)) in x.layout().axes().skip(2).enumerate() {
            let (stride, dilation, result) = (window.stride[axis], window.dilation[axis], out.sizes()[axis + 2]);
            let before = padding.before[axis].as_i64().unwrap_or_default();
            // The farthest position in the padding must fit an `i32` too.
            let reach = (result - 1).saturating_mul(stride).saturating_add((kernel[axis] - 1).saturating_mul(dilation));
            countable(reach.saturating_add(before.unsigned_abs() as usize))?;
            let [size, kernel, result, stride, dilation, step] =
                [size, kernel[axis], result, stride, dilation, step].map(|number| call.int(number));
            axes.push([size?, kernel?, result?, stride?, dilation?, call.int(before)?, step?]);
        }
        Ok(Image {
            memory: call.read(x)?,
            strides: [call.int(strides[0])?, call.int(strides[1])?],
            axes,
            transposed: false,
            inner_channels: None,
            clipped: None,
        })
    }

    /// The input element under one filter tap at one output position, and whether it is inside the image. Past the
    /// window, `tap` counts on through the channels, and past the result, `position` through the images.
    fn get(&self, mut first_channel: Value, mut tap: Value, mut position: Value) -> (Value, Value) {
        if let Some(channels) = self.inner_channels {
            let (outer, channel) = tap.div_rem(channels.get());
            (first_channel, tap) = (first_channel + channel, outer);
        }
        let (mut offset, mut is_inside) = (tap.like(0), constant(true, DType::Bool));
        for (index, axis) in self.axes.iter().enumerate().rev() {
            let [size, kernel, result, stride, dilation, before, step] = axis.map(Given::get);
            let visited = self.clipped.as_ref().map(|counts| counts[index].get());
            let ((outer_tap, mut own_tap), (outer, own)) =
                (tap.div_rem(visited.unwrap_or(kernel)), position.div_rem(result));
            if visited.is_some() {
                own_tap = own_tap + ((before - own * stride).max(0) + dilation - 1) / dilation;
                is_inside = is_inside & own_tap.lt(kernel);
            }
            let mut at = own * stride + own_tap * dilation - before;
            if self.transposed {
                let (whole, between) = (own + before - own_tap * dilation).div_rem(stride);
                (at, is_inside) = (whole, is_inside & between.eq(0));
            }
            (offset, is_inside) = (offset + at * step, is_inside & at.ge(0) & at.lt(size));
            (tap, position) = (outer_tap, outer);
        }
        let [image, channel] = self.strides.map(Given::get);
        (self.memory.get(offset + position * image + (first_channel + tap) * channel), is_inside)
    }
}

/// Each group is one product: of its weights, and of a column for each position in each image.
#[derive(Hash)]
struct Convolution {
    image: Image,
    weights: Memory,
    weight_strides: [Given; 3],
    /// A group's input and output channels, all output channels, and the positions in one image of the result.
    counts: [Given; 4],
    finish: Finish,
}

impl Product for Convolution {
    type Place = Value;

    fn place(&self, group: Value) -> Value {
        group
    }

    fn left(&self, group: Value, row: Value, inner: Value) -> Value {
        let [groups, rows, taps] = self.weight_strides.map(Given::get);
        self.weights.get(group * groups + row * rows + inner * taps)
    }

    fn right(&self, group: Value, inner: Value, col: Value) -> Value {
        let (value, is_inside) = self.image.get(group * self.counts[0].get(), inner, col);
        is_inside.choose(value, 0)
    }

    fn write(&self, group: Value, row: Value, col: Value, sum: Value) {
        let [_, outputs, channels, positions] = self.counts.map(Given::get);
        let ((image, position), channel) = (col.div_rem(positions), group * outputs + row);
        self.finish.write((image * channels + channel) * positions + position, channel, sum);
    }
}

/// The result has the memory of `out`, in whichever order its kernel gives.
pub fn conv(
    queue: &Queue,
    conv: &Conv,
    padding: &Padding,
    inputs: &[&Array],
    epilogue: &Epilogue,
    out: &Array,
) -> Result<Array> {
    for fast_path in [cuda::channelwise::depthwise, cuda::conv::conv] {
        if let Some(result) = fast_path(queue, conv, padding, inputs, epilogue, out)? {
            return Ok(result);
        }
    }
    contiguous_conv(queue, conv, padding, inputs, epilogue, out).map(|()| out.clone())
}

fn contiguous_conv(
    queue: &Queue,
    conv: &Conv,
    padding: &Padding,
    inputs: &[&Array],
    epilogue: &Epilogue,
    out: &Array,
) -> Result<()> {
    let (x, mut weights, kernel) = (inputs[0], inputs[1].clone(), &inputs[1].sizes()[2..]);
    let (groups, taps) = (conv.groups, kernel.iter().product::<usize>());
    let (taken, given) = (x.sizes()[1] / groups, out.sizes()[1] / groups);
    let has_channels_last = !conv.transposed && taps > 1 && taken > 1 && weights.layout().strides[1] == 1;
    if has_channels_last {
        weights = weights.view(weights.layout().permute(&cuda::channels_last(x)));
    } else if conv.transposed {
        let grouped = movement::reshape(queue, &weights, &[groups, taken, given, taps])?;
        weights = grouped.view(grouped.layout().permute(&[0, 2, 1, 3]));
    }
    let weights = movement::reshape(queue, &weights, &[groups, given, taken * taps])?;
    let (images, positions) = (out.sizes()[0], out.sizes()[2..].iter().product::<usize>());
    let image = |call: &mut Call| {
        let inner_channels = has_channels_last.then(|| call.int(taken)).transpose()?;
        Ok(Image {
            transposed: conv.transposed,
            inner_channels,
            ..Image::new(call, x, kernel, &conv.window, padding, out)?
        })
    };
    let unfolded = [images, taken * taps, positions];
    let fits = (images * positions).checked_mul(taken * taps).is_some_and(|count| count <= MAX_UNFOLDED);
    if groups == 1 && fits && x.dtype().is_float() && queue.stream.gpu().has_library() {
        let is_pointwise = taps == 1
            && x.sizes()[2..] == out.sizes()[2..]
            && conv.window.stride.iter().all(|&stride| stride == 1)
            && padding.before.iter().all(|before| *before == 0);
        let columns = match is_pointwise {
            true => queue.on_device(&movement::reshape(queue, x, &unfolded)?)?,
            false => unfold(queue, x.dtype(), unfolded, &image)?,
        };
        let weights = queue.on_device(&weights)?.broadcast(&[images, given, taken * taps])?;
        let sums = out.view(Layout::contiguous(&[images, given, positions]));
        if library::multiply(queue, [&weights, &columns, &sums], &epilogue.bare(), &[], out)? {
            let (bias, residual) = epilogue.operands(inputs);
            let column = [&[given][..], &vec![1; kernel.len()]].concat();
            let bias = bias.map(|bias| movement::reshape(queue, bias, &column)).transpose()?;
            return library::finish(queue, out, [bias.as_ref(), residual.copied()], epilogue.activation);
        }
    }
    let (mut call, strides) = (Call::new(queue), &weights.layout().strides);
    let product = Convolution {
        image: image(&mut call)?,
        weights: call.read(&weights)?,
        weight_strides: [call.int(strides[0])?, call.int(strides[1])?, call.int(strides[2])?],
        counts: [call.int(taken)?, call.int(given)?, call.int(groups * given)?, call.int(positions)?],
        finish: Finish::new(&mut call, epilogue, inputs, out)?,
    };
    let extents = Extents { batch: groups, rows: given, inner: taken * taps, cols: images * positions };
    if given < MIN_TILED_CHANNELS {
        extents.plain("conv", call, product, x.dtype())
    } else {
        extents.tiled("conv", call, product, x.dtype())
    }
}

/// im2col, as `[images, channels × taps, positions]`.
fn unfold(queue: &Queue, dtype: DType, sizes: [usize; 3], image: &dyn Fn(&mut Call) -> Result<Image>) -> Result<Array> {
    let (mut call, out) = (Call::new(queue), queue.empty(dtype, &sizes)?);
    let kernel = (image(&mut call)?, [call.int(sizes[1])?, call.int(sizes[2])?], call.write(&out)?);
    call.each("unfold", out.numel(), kernel, |(x, counts, out), number| {
        let [taps, positions] = counts.map(Given::get);
        let (row, position) = number.div_rem(positions);
        let (image, tap) = row.div_rem(taps);
        let (value, is_inside) = x.get(tap.like(0), tap, image * positions + position);
        out.set(number, is_inside.choose(value, 0));
    })?;
    Ok(out)
}

/// The result has the memory of `out`, in whichever order its kernel gives.
pub fn pool(queue: &Queue, pool: &Pool, padding: &Padding, x: &Array, out: &Array) -> Result<Array> {
    if let Some(result) = cuda::channelwise::pool(queue, pool, padding, x, out)? {
        return Ok(result);
    }
    let mut call = Call::new(queue);
    // A window may be far larger than its input.
    let that_fit = |axis: usize| pool.kernel[axis].min(x.sizes()[axis + 2].div_ceil(pool.window.dilation[axis]));
    let taps: Vec<_> = (0..pool.kernel.len()).map(that_fit).collect();
    let clipped = Some(taps.iter().map(|&count| call.int(count)).collect::<Result<_>>()?);
    let image = Image { clipped, ..Image::new(&mut call, x, &pool.kernel, &pool.window, padding, out)? };
    let product = |sizes: &[usize]| sizes.iter().fold(1_usize, |all, &size| all.saturating_mul(size));
    let counts = [call.int(product(&taps))?, call.int(x.sizes()[1])?, call.int(product(&out.sizes()[2..]))?];
    let kernel = (pool.max, image, counts, call.write(out)?);
    call.each("pool", out.numel(), kernel, |(max, x, counts, out), number| {
        let ([taps, channels, positions], dtype) = (counts.map(Given::get), working_type(out.dtype));
        let (plane, position) = number.div_rem(positions);
        let (image, channel) = plane.div_rem(channels);
        let result = Variable::new(constant(if *max { f64::NEG_INFINITY } else { 0.0 }, dtype));
        for_range(taps.like(0), taps, 1, |tap| {
            let (value, is_inside) = x.get(channel, tap, image * positions + position);
            let value = value.cast(dtype);
            when(is_inside, || result.set(if *max { result.get().max(value) } else { result.get() + value }));
        });
        out.set(number, result.get());
    })?;
    Ok(out.clone())
}
