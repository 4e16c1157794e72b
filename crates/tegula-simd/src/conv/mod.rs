//! Convolutions in channels-last layout: the input is `[batch, d, h, w, in_channels]`, and the output likewise. 1-D and
//! 2-D convolutions are 3-D ones with leading sizes of 1. A *tap* is one spatial position of the filter.
//!
//! A convolution is a GEMM whose rows are the pixels under the filter, read in place. A transposed convolution is split
//! into one ordinary convolution for each *phase*, which is an output position modulo the stride. So no inserted zeros
//! are multiplied, and no output is written twice.

pub(crate) mod channelwise;
mod dense;
mod packing;
mod quantized;
pub(crate) mod sweep;
mod winograd;

use self::channelwise::Combine;
use self::sweep::Geometry;
use crate::gemm::{self, Packed};
use crate::vector::MAX_LANES;
use crate::{Cpu, Epilogue, Isa, Matrix, QuantizedSlice, Requantizer};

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

impl Filter {
    fn taps(&self) -> usize {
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
    let is_pointwise = filter.kernel == [1; 3] && filter.stride == [1; 3] && filter.groups == 1;
    if is_pointwise && extents.pad_before == [0; 3] && extents.input == extents.output {
        let (depth, cols) = filter.group_channels();
        let pixels = Matrix::row_major(x, out.len() / cols, depth);
        return gemm::product(cpu, pixels, &Packed::new(cpu.isa, packed, depth, cols), cols, epilogue, out);
    }
    let (packed, gains) = packed.split_at(packing::len(cpu.isa, filter));
    let plan = winograd::Plan::choose(cpu.isa.lanes(), filter, extents)
        .filter(|plan| winograd::Gains::new(filter, gains).are_accurate(cpu, plan, extents, x));
    if !plan.is_some_and(|plan| plan.run(cpu, filter, extents, x, packed, epilogue, out)) {
        sweep_filter(cpu, geometry, x, packed, epilogue, out);
    }
}

/// As [`conv`] with quantized input and output, for a 2-D depthwise filter of at least 16 channels. The epilogue is at
/// most a bias and a clamp.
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
    assert!(
        filter.is_depthwise() && filter.taps() > 0 && [filter.kernel[0], extents.input[0], extents.output[0]] == [1; 3]
    );
    assert!(filter.groups >= MAX_LANES && epilogue.fits_registers());
    if (Geometry { filter, extents, transposed: false }).has_output(x.data, out) {
        quantized::Layer { filter, extents, x, weights: packed, epilogue, requantizer }.run(cpu, out);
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
        dense::run(cpu, geometry, x, packed, epilogue, out);
    }
}
