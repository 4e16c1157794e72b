//! Pooling, with channels last. The filter has as many channels out as in, and its groups are not looked at.

use crate::conv::channelwise::{self, Combine};
use crate::conv::sweep::Geometry;
use crate::conv::{Extents, Filter};
use crate::{Cpu, Epilogue};

/// The greatest value in each window, or NaN if there is one. Padding is ignored: a window of nothing else gives -∞.
pub fn max(cpu: Cpu, filter: &Filter, extents: &Extents, x: &[f32], out: &mut [f32]) {
    pool(cpu, Geometry { filter, extents, transposed: false }, x, Combine::Max, out);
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
