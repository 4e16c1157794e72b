//! Convolution and pooling. Their results lie channels-last in memory, and the ops between them keep that order, so a
//! network is transposed once on the way in and once on the way out.

use tegula_core::{DType, Layout, Result, Sizes};
use tegula_device::Array;
use tegula_graph::op::{Conv, Epilogue, Padding, Patches, Pool, Requantize, Window};
use tegula_simd::conv::{self, Extents, Filter};
use tegula_simd::{Cpu, pool};

use crate::elementwise::cast;
use crate::int8::{quantized_slice, requantizer};
use crate::matmul::{Finish, as_rows};
use crate::movement::{full, pad};
use crate::operands::{Dense, compute, with_axis_last};
use crate::weights::{self, Rounded};

/// Whether a kernel takes this epilogue. Only small depthwise filters can read and write `u8`.
pub fn has_kernel(conv: &Conv, epilogue: &Epilogue, weights: &[usize]) -> bool {
    let Some(requantize) = epilogue.requantize else { return true };
    let has_byte_zero = requantize.input.and_then(|input| quantized_slice(input, &[])).is_some();
    let fits = !conv.transposed && weights.len() <= 4 && conv::has_quantized_kernel(&conv_filter(conv, weights));
    fits && epilogue.only_clamps() && has_byte_zero
}

/// The kernels have three spatial axes; missing ones come first.
fn three(values: &[usize], missing: usize) -> [usize; 3] {
    std::array::from_fn(|axis| (axis + values.len()).checked_sub(3).map_or(missing, |axis| values[axis]))
}

fn filter(channels: [usize; 2], groups: usize, kernel: &[usize], window: &Window) -> Filter {
    let (kernel, stride, dilation) = (three(kernel, 1), three(&window.stride, 1), three(&window.dilation, 1));
    Filter { in_channels: channels[0], out_channels: channels[1], groups, kernel, stride, dilation }
}

fn conv_filter(conv: &Conv, weights: &[usize]) -> Filter {
    let (whole, grouped) = (weights[0], weights[1] * conv.groups);
    filter(if conv.transposed { [whole, grouped] } else { [grouped, whole] }, conv.groups, &weights[2..], &conv.window)
}

/// The input and its extents. Kernels take no negative padding at the start, so the input is changed to suit.
fn placed(
    cpu: Cpu,
    x: &Array,
    padding: &Padding,
    transposed_by: Option<&[usize]>,
    result: &[usize],
) -> Result<(Array, Extents)> {
    let (mut x, mut before) = (x.clone(), Sizes::new());
    for (axis, count) in (2..).zip(padding.before.iter().filter_map(|count| count.as_i64())) {
        let (size, excess) = (x.sizes()[axis], count.unsigned_abs() as usize);
        before.push(match transposed_by {
            _ if count >= 0 => excess,
            None => {
                x = x.view(x.layout().slice(axis, excess.min(size), size.saturating_sub(excess), 1));
                0
            }
            // Each zero in front of the input moves the result on by one stride.
            Some(stride) => {
                let zeros = excess.div_ceil(stride[axis - 2]);
                let mut sizes = Sizes::from_slice(x.sizes());
                sizes[axis] += zeros;
                let none: tegula_core::Shape = sizes.iter().map(|_| 0).collect();
                let padding = Padding { before: none.with(axis, zeros), after: none };
                x = pad(cpu, &x, &full(cpu, 0.into(), DType::F32, &[])?, &padding, &sizes)?;
                zeros * stride[axis - 2] - excess
            }
        });
    }
    let (input, output) = (three(&x.sizes()[2..], 1), three(&result[2..], 1));
    Ok((x, Extents { batch: result[0], input, output, pad_before: three(&before, 0) }))
}

/// The input, which has its channels last, and the sizes of an integer convolution that gives `result`.
pub fn patches(cpu: Cpu, patches: &Patches, x: &Array, result: &[usize]) -> Result<(Array, Filter, Extents)> {
    let last = result.len() - 1;
    let channels_first = Sizes::from_iter([0, last].into_iter().chain(1..last));
    let filter = filter([x.sizes()[last], result[last]], 1, &patches.kernel, &patches.window);
    let (x, result) =
        (x.view(x.layout().permute(&channels_first)), Layout::contiguous(result).permute(&channels_first));
    let (x, extents) = placed(cpu, &x, &patches.padding, None, &result.sizes)?;
    Ok((x.view(x.layout().permute(&with_axis_last(last + 1, 1))), filter, extents))
}

/// As [`pack`], but in `bf16` if that is quicker.
pub fn pack_rounded(cpu: Cpu, conv: &Conv, weights: &Array) -> Result<Array> {
    let sizes = weights.sizes();
    if conv.transposed || !conv::is_quicker_in_bf16(cpu.isa, &conv_filter(conv, sizes)) {
        return pack(cpu, conv, weights);
    }
    let outputs_last = Sizes::from_iter((2..sizes.len()).chain([1, 0]));
    weights::round(cpu, &as_rows(cpu, &weights.view(weights.layout().permute(&outputs_last)))?, sizes)
}

pub fn pack(cpu: Cpu, conv: &Conv, weights: &Array) -> Result<Array> {
    let (filter, wide) = (conv_filter(conv, weights.sizes()), cast(cpu, weights, DType::F32)?);
    let dense = Dense::row_major(cpu, &wide)?;
    let len = if conv.transposed { conv::packed_len_transposed } else { conv::packed_len }(cpu.isa, &filter);
    let pack = if conv.transposed { conv::pack_transposed } else { conv::pack };
    Array::packed(weights.dtype(), weights.sizes(), (), len * 4, |out| {
        pack(cpu, &filter, dense.values(), bytemuck::cast_slice_mut(out))
    })
}

pub fn conv(
    cpu: Cpu,
    conv: &Conv,
    padding: &Padding,
    inputs: &[&Array],
    epilogue: &Epilogue,
    sizes: &[usize],
) -> Result<Array> {
    let (filter, order) = (conv_filter(conv, inputs[1].sizes()), with_axis_last(sizes.len(), 1));
    let weights = if inputs[1].is_packed() { inputs[1] } else { &pack(cpu, conv, inputs[1])? };
    let (x, extents) = placed(cpu, inputs[0], padding, conv.transposed.then_some(&conv.window.stride), sizes)?;
    let (x, layout) = (Dense::in_order(cpu, &x, &order)?, Layout::dense(sizes, &order));
    let finish = Finish::new(cpu, epilogue, inputs, &layout)?;
    if let Some(Requantize { input: Some(input), output }) = epilogue.requantize {
        let (x, factors) =
            (quantized_slice(input, x.values()).expect("it has a kernel"), Dense::row_major(cpu, inputs[2])?);
        return compute(DType::U8, layout, |out: &mut [u8]| {
            let (epilogue, requantizer) = (finish.part(0, out.len()), requantizer(output, factors.values()));
            conv::conv_quantized(cpu, &filter, &extents, x, weights.elements(), epilogue, requantizer, out);
        });
    }
    let kernel = match weights.packing::<Rounded>() {
        Some(Rounded) => conv::conv_bf16,
        None if conv.transposed => conv::conv_transposed,
        None => conv::conv,
    };
    compute(DType::F32, layout, |out: &mut [f32]| {
        kernel(cpu, &filter, &extents, x.values(), weights.elements(), finish.part(0, out.len()), out);
    })
}

pub fn pool(cpu: Cpu, pooling: &Pool, padding: &Padding, x: &Array, sizes: &[usize]) -> Result<Array> {
    let mut filter = filter([sizes[1]; 2], sizes[1], &pooling.kernel, &pooling.window);
    let ((x, extents), order) = (placed(cpu, x, padding, None, sizes)?, with_axis_last(sizes.len(), 1));
    // Some models pool globally with a window far larger than the input.
    for (axis, taps) in filter.kernel.iter_mut().enumerate() {
        let reach = extents.pad_before[axis].saturating_add(extents.input[axis]).div_ceil(filter.dilation[axis]);
        *taps = reach.clamp(1, (*taps).max(1));
    }
    let (dtype, x, layout) = (x.dtype(), Dense::in_order(cpu, &x, &order)?, Layout::dense(sizes, &order));
    if dtype == DType::U8 {
        return compute(dtype, layout, |out| pool::max_bytes(cpu, &filter, &extents, x.values(), out));
    }
    let kernel = if pooling.max { pool::max } else { pool::sum };
    compute(dtype, layout, |out| kernel(cpu, &filter, &extents, x.values(), out))
}
