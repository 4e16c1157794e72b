//! Convolutions in channels-last layout: the input is `[batch, d, h, w, in_channels]`, and the output likewise. 1-D and
//! 2-D convolutions are 3-D ones with leading sizes of 1. A *tap* is one spatial position of the filter.
//!
//! A convolution is a GEMM whose rows are the pixels under the filter, read in place. A transposed convolution is split
//! into one ordinary convolution for each *phase*, which is an output position modulo the stride. So no inserted zeros
//! are multiplied, and no output is written twice.

pub(crate) mod channelwise;
mod dense;
mod depthwise;
mod packing;
pub(crate) mod sweep;
mod winograd;

use self::channelwise::Combine;
pub use self::depthwise::takes as has_quantized_kernel;
use self::sweep::Geometry;
use crate::gemm::{self, Packed};
use crate::{Cpu, Epilogue, Isa, Matrix, QuantizedSlice, Requantizer, bf16};

/// The parameters of a convolution that do not depend on the input's size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Filter {
    pub in_channels: usize,
    pub out_channels: usize,
    pub groups: usize,
    pub kernel: [usize; 3],
    pub stride: [usize; 3],
    pub dilation: [usize; 3],
}

/// The sizes of one call. Whatever falls outside the input is zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extents {
    pub batch: usize,
    pub input: [usize; 3],
    pub output: [usize; 3],
    /// Pads the input of a convolution, and crops the output of a transposed one.
    pub pad_before: [usize; 3],
}

impl Extents {
    fn is_plane(&self) -> bool {
        [self.input[0], self.output[0], self.pad_before[0]] == [1, 1, 0]
    }
}

impl Filter {
    pub(crate) fn taps(&self) -> usize {
        self.kernel.iter().product()
    }

    /// The channels in and out of each group.
    fn group_channels(&self) -> (usize, usize) {
        let channels = [self.in_channels, self.out_channels];
        assert!(
            channels.iter().all(|count| count.is_multiple_of(self.groups)),
            "the groups do not divide the channels"
        );
        channels.map(|count| count / self.groups.max(1)).into()
    }

    fn is_depthwise(&self) -> bool {
        self.groups > 1 && self.group_channels() == (1, 1)
    }
}

/// How many `f32`s [`pack`] writes.
pub fn packed_len(isa: Isa, filter: &Filter) -> usize {
    packing::len(isa, filter) + winograd::Gains::len(isa.lanes(), filter)
}

/// Lays out `weights`, which are `[out_channels, in_channels / groups, d, h, w]`, for [`conv`].
pub fn pack(cpu: Cpu, filter: &Filter, weights: &[f32], out: &mut [f32]) {
    packing::pack(cpu, filter, false, weights, out);
    let gains = &mut out[packing::len(cpu.isa, filter)..packed_len(cpu.isa, filter)];
    winograd::Gains::measure(cpu.isa, filter, weights, gains);
}

/// Convolves `x`, and writes the result after applying the epilogue. The epilogue's columns are the output channels.
pub fn conv(
    cpu: Cpu,
    filter: &Filter,
    extents: &Extents,
    x: &[f32],
    packed: &[f32],
    epilogue: Epilogue,
    out: &mut [f32],
) {
    let geometry = Geometry { filter, extents, transposed: false };
    if !geometry.has_output(x, out) {
        return;
    }
    if let Some(pixels) = as_product(filter, extents, x) {
        let cols = filter.out_channels;
        return gemm::product(cpu, pixels, &Packed::new(cpu.isa, packed, pixels.cols, cols), cols, epilogue, out);
    }
    if depthwise::takes(filter) && extents.is_plane() {
        return depthwise::Layer { filter, extents, x, weights: packed, epilogue, coding: depthwise::Floats }
            .run(cpu, out);
    }
    let (weights, gains) = packed.split_at(packing::len(cpu.isa, filter));
    let plan = winograd::Plan::choose(cpu.isa.lanes(), filter, extents);
    if let Some((plan, gains)) = plan.and_then(|plan| Some((plan, winograd::Gains::new(filter, gains)?))) {
        if gains.are_accurate(cpu, &plan, extents, x) && plan.run(cpu, filter, extents, x, weights, epilogue, out) {
            return;
        }
        // The other images must get the method that they would get alone.
        if extents.batch > 1 {
            let (one, len) = (Extents { batch: 1, ..*extents }, out.len() / extents.batch);
            let pixels = extents.input.iter().product::<usize>() * filter.in_channels;
            for (image, out) in out.chunks_mut(len).enumerate() {
                conv(cpu, filter, &one, &x[image * pixels..][..pixels], packed, epilogue.at(image * len, 0), out);
            }
            return;
        }
    }
    sweep_filter(cpu, geometry, x, weights, epilogue, out);
}

/// The pixels as rows, if the convolution only multiplies each by a matrix.
fn as_product<'a>(filter: &Filter, extents: &Extents, x: &'a [f32]) -> Option<Matrix<'a, f32>> {
    let is_pointwise = filter.kernel == [1; 3] && filter.stride == [1; 3] && filter.groups == 1;
    let is_product = is_pointwise && extents.pad_before == [0; 3] && extents.input == extents.output;
    is_product
        .then(|| Matrix::row_major(x, extents.batch * extents.input.iter().product::<usize>(), filter.in_channels))
}

/// Whether [`conv_bf16`] takes this filter, and is quicker than [`conv`]. Winograd's method gains more than all but AMX.
pub fn is_quicker_in_bf16(isa: Isa, filter: &Filter) -> bool {
    let has_whole_runs = filter.groups == 1 && filter.in_channels.is_multiple_of(gemm::DEPTH_UNIT);
    let beats_winograd = !winograd::suits(isa.lanes(), filter) || bf16::Unit::of(isa).is_some_and(|unit| unit.is_amx);
    has_whole_runs && beats_winograd && bf16::is_quicker(isa, filter.taps() * filter.in_channels, filter.out_channels)
}

/// As [`conv`], with both operands rounded. `packed` is what [`bf16::pack`] made of `[taps * in_channels, out_channels]`.
pub fn conv_bf16(
    cpu: Cpu,
    filter: &Filter,
    extents: &Extents,
    x: &[f32],
    packed: &[f32],
    epilogue: Epilogue,
    out: &mut [f32],
) {
    assert!(filter.groups == 1 && filter.in_channels.is_multiple_of(gemm::DEPTH_UNIT));
    let geometry = Geometry { filter, extents, transposed: false };
    match as_product(filter, extents, x) {
        _ if !geometry.has_output(x, out) => {}
        Some(pixels) => bf16::matmul(cpu, pixels, packed, filter.out_channels, epilogue, out),
        None => dense::run(cpu, geometry, x, (packed, true), epilogue, out),
    }
}

/// As [`conv`] with quantized input and output, on one plane, for a filter that [`has_quantized_kernel`]. The epilogue is
/// at most a bias and a clamp.
#[expect(clippy::too_many_arguments)]
pub fn conv_quantized(
    cpu: Cpu,
    filter: &Filter,
    extents: &Extents,
    x: QuantizedSlice,
    packed: &[f32],
    epilogue: Epilogue,
    requantizer: Requantizer,
    out: &mut [u8],
) {
    assert!(depthwise::takes(filter) && extents.is_plane() && epilogue.fits_registers());
    if (Geometry { filter, extents, transposed: false }).has_output(x.data, out) {
        let coding = depthwise::Bytes { input: x, requantizer };
        depthwise::Layer { filter, extents, x: x.data, weights: packed, epilogue, coding }.run(cpu, out);
    }
}

/// How many `f32`s [`pack_transposed`] writes.
pub fn packed_len_transposed(isa: Isa, filter: &Filter) -> usize {
    packing::len(isa, filter)
}

/// Lays out `weights`, which are `[in_channels, out_channels / groups, d, h, w]`, for [`conv_transposed`].
pub fn pack_transposed(cpu: Cpu, filter: &Filter, weights: &[f32], out: &mut [f32]) {
    packing::pack(cpu, filter, true, weights, out);
}

/// As [`conv`], but input `i` adds to output `i * stride + tap * dilation - pad_before`.
pub fn conv_transposed(
    cpu: Cpu,
    filter: &Filter,
    extents: &Extents,
    x: &[f32],
    packed: &[f32],
    epilogue: Epilogue,
    out: &mut [f32],
) {
    let geometry = Geometry { filter, extents, transposed: true };
    if geometry.has_output(x, out) {
        sweep_filter(cpu, geometry, x, packed, epilogue, out);
    }
}

fn sweep_filter(cpu: Cpu, geometry: Geometry, x: &[f32], packed: &[f32], epilogue: Epilogue, out: &mut [f32]) {
    if geometry.filter.is_depthwise() {
        channelwise::run(cpu, geometry, x, Combine::Weighted(packed), epilogue, out);
    } else {
        dense::run(cpu, geometry, x, (packed, false), epilogue, out);
    }
}
