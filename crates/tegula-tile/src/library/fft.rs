//! The discrete Fourier transform.

use super::prelude::*;
use crate::builder;
use crate::stage::staged::Staged;

/// A `Vec2` is a complex number. The last axis is transformed, and may have any length `N`; the time grows with `N`
/// times the sum of its prime factors. Neither direction is scaled, so both together multiply by `N`.
#[library]
impl<T: Float, S: TileShape> Tile<Vec2<T>, S> {
    /// `X[k] = Σ x[j]·exp(-2πi·jk/N)`.
    pub fn fft(&self) -> Self {
        primitive!(cpu: cpu::fft::of_tile(self, false), ir: record(self, false))
    }

    /// `x[j] = Σ X[k]·exp(2πi·jk/N)`.
    pub fn ifft(&self) -> Self {
        primitive!(cpu: cpu::fft::of_tile(self, true), ir: record(self, true))
    }
}

fn record<In, Out>(tile: Staged<In>, inverse: bool) -> Staged<Out> {
    let parts = tile.registers();
    Staged::holding(builder::fft([parts[0], parts[1]].map(builder::Tile), inverse).map(|part| part.0).into())
}
