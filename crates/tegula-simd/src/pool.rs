//! Pooling, with channels last. The filter has as many channels out as in, and its groups are not looked at.

use crate::conv::channelwise::{self, Combine};
use crate::conv::sweep::Geometry;
use crate::conv::{Extents, Filter};
use crate::{Cpu, Epilogue};

/// The greatest value in each window, or NaN if there is one. Padding is ignored: a window of nothing else gives -∞.
pub fn max(cpu: Cpu, filter: &Filter, extents: &Extents, x: &[f32], out: &mut [f32]) {
    pool(cpu, Geometry { filter, extents, transposed: false }, x, Combine::Max, out);
}

/// As [`max`], for bytes. A window of nothing but padding gives 0.
pub fn max_bytes(cpu: Cpu, filter: &Filter, extents: &Extents, x: &[u8], out: &mut [u8]) {
    const BLOCK: usize = 64;
    if !(Geometry { filter, extents, transposed: false }).has_output(x, out) {
        return;
    }
    let (channels, Extents { input, output, pad_before, .. }) = (filter.in_channels, *extents);
    let under = |axis: usize, position: usize| {
        let places =
            (0..filter.kernel[axis]).map(move |tap| position * filter.stride[axis] + tap * filter.dilation[axis]);
        places.map(move |place| place.wrapping_sub(pad_before[axis])).filter(move |&place| place < input[axis])
    };
    let line_len = input[2] * channels;
    cpu.pool.for_each_chunk(out, output[2] * channels, |line, out| {
        let (image, plane) = (line / output[1] / output[0], line / output[1] % output[0]);
        let rows = |d| under(1, line % output[1]).map(move |h| (image * input[0] + d) * input[1] + h);
        // The lines under the window are combined first, which takes long runs.
        let mut greatest = vec![0; line_len];
        cpu.isa.vectorize(
            #[inline(always)]
            || {
                #[inline(always)]
                fn raise(to: &mut [u8], from: &[u8]) {
                    let ((blocks, rest), from) = (to.as_chunks_mut::<BLOCK>(), from.as_chunks::<BLOCK>());
                    for (to, from) in blocks.iter_mut().zip(from.0) {
                        *to = std::array::from_fn(|i| to[i].max(from[i]));
                    }
                    rest.iter_mut().zip(from.1).for_each(|(to, &from)| *to = from.max(*to));
                }
                for row in under(0, plane).flat_map(rows) {
                    raise(&mut greatest, &x[row * line_len..][..line_len]);
                }
                out.fill(0);
                for (position, out) in out.chunks_exact_mut(channels).enumerate() {
                    for place in under(2, position) {
                        raise(out, &greatest[place * channels..][..channels]);
                    }
                }
            },
        );
    });
}

/// The sum of each window.
pub fn sum(cpu: Cpu, filter: &Filter, extents: &Extents, x: &[f32], out: &mut [f32]) {
    pool(cpu, Geometry { filter, extents, transposed: false }, x, Combine::Sum, out);
}

fn pool(cpu: Cpu, geometry: Geometry, x: &[f32], combine: Combine, out: &mut [f32]) {
    assert_eq!(geometry.filter.in_channels, geometry.filter.out_channels, "pooling keeps the channels");
    if geometry.has_output(x, out) {
        channelwise::run(cpu, geometry, x, combine, Epilogue::default(), out);
    }
}
