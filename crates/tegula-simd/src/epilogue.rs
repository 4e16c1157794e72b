//! What a product goes through on its way out of the registers.

use crate::matrix::blocks;
use crate::vector::functions::{CHAINS, each_vector, gelu, vectors};
use crate::vector::{Vector, compiled_for, vectorized};
use crate::window::Window;
use crate::{Isa, Matrix, math};

/// A function of each element. All of them keep NaN.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Activation {
    #[default]
    Identity,
    Relu,
    /// The slope below zero.
    LeakyRelu(f32),
    /// The least and the greatest result. If they cross, the greatest wins.
    Clamp(f32, f32),
    Gelu,
    GeluTanh,
    Silu,
    Sigmoid,
    Tanh,
}

/// `activation(product + bias + residual)`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Epilogue<'a> {
    /// One for each column.
    pub bias: Option<&'a [f32]>,
    /// Laid out as the output is.
    pub residual: Option<&'a [f32]>,
    pub activation: Activation,
}

impl<'a> Epilogue<'a> {
    /// The epilogue of a window that starts `offset` elements into the output, in column `col`.
    #[inline]
    pub(crate) fn at(self, offset: usize, col: usize) -> Self {
        Epilogue {
            bias: self.bias.map(|bias| &bias[col..]),
            residual: self.residual.map(|residual| &residual[offset..]),
            ..self
        }
    }

    /// Whether it is at most a bias and a clamp.
    pub(crate) fn fits_registers(&self) -> bool {
        self.residual.is_none() && !self.activation.is_separate()
    }

    /// Panics unless there is a bias and a residual for all of `out`, if there are any.
    #[inline]
    pub(crate) fn check(&self, out: &Window) {
        assert!(self.bias.is_none_or(|bias| bias.len() >= out.cols()), "the bias is too short");
        if let Some(data) = self.residual {
            Matrix { data, rows: out.rows(), cols: out.cols(), row_stride: out.stride(), col_stride: 1 }.check();
        }
    }

    /// The result of a product with no depth.
    pub(crate) fn apply_to_zeros(self, isa: Isa, mut out: Window) {
        (0..out.rows()).for_each(|row| out.row(row).fill(0.0));
        self.apply(isa, out);
    }

    /// Finishes the products in `out`, for kernels that cannot do so in registers.
    pub(crate) fn apply(self, isa: Isa, mut out: Window) {
        vectorized!(isa, V => {
            for row in 0..out.rows() {
                let residual = self.residual.map(|residual| &residual[row * out.stride()..]);
                let out = out.row(row);
                for addend in [self.bias, residual] {
                    let Some(addend) = addend else { continue };
                    each_vector!(V, (at, len) in out.len(), {
                        let out = &mut out[at..][..len];
                        (V::load_or(out, 0.0) + V::load_or(&addend[at..][..len], 0.0)).store_some(out);
                    });
                }
            }
            self.activation.apply::<V>(out);
        });
    }
}

impl Activation {
    /// The limits of an activation that only clamps, which is cheap enough to inline in every kernel.
    #[inline]
    pub(crate) fn limits(self) -> Option<(f32, f32)> {
        match self {
            Activation::Relu => Some((0.0, f32::INFINITY)),
            Activation::Clamp(low, high) => Some((low, high)),
            _ => None,
        }
    }

    /// Whether kernels must [`apply`](Self::apply) it after they have stored their results.
    #[inline]
    pub(crate) fn is_separate(self) -> bool {
        !matches!(self, Activation::Identity | Activation::Relu | Activation::Clamp(..))
    }

    #[inline(never)]
    pub(crate) fn apply<V: Vector>(self, mut out: Window) {
        macro_rules! by_vector {
            (|$x:ident| $y:expr) => {
                compiled_for!(V, {
                    for row in 0..out.rows() {
                        let row = out.row(row);
                        each_vector!(V, (at, len) in row.len(), {
                            let values = &mut row[at..][..len];
                            let $x = V::load_or(values, 0.0);
                            $y.store_some(values);
                        });
                    }
                })
            };
        }
        macro_rules! by_element {
            ($function:path) => {
                compiled_for!(
                    V,
                    in_long_runs::<V>(
                        out,
                        #[inline(always)]
                        |x| $function(x)
                    )
                )
            };
        }
        out = out.flattened();
        match self {
            Activation::Identity => {}
            Activation::Relu => Activation::Clamp(0.0, f32::INFINITY).apply::<V>(out),
            Activation::Clamp(low, high) => by_vector!(|x| x.at_least(V::splat(low)).at_most(V::splat(high))),
            Activation::LeakyRelu(slope) => by_vector!(|x| x.if_below(V::zero(), x * V::splat(slope), x)),
            Activation::Gelu => compiled_for!(V, gelu_in_place::<V>(out)),
            Activation::GeluTanh => by_element!(math::gelu_tanh),
            Activation::Silu => by_element!(math::silu),
            Activation::Sigmoid => by_element!(math::sigmoid),
            Activation::Tanh => by_element!(math::tanh),
        }
    }
}

/// Applies `f` to each element. The rows of a register tile are gathered first, being too short for a vectorised loop.
#[inline(always)]
fn in_long_runs<V: Vector>(mut out: Window, f: impl Fn(f32) -> f32) {
    const RUN: usize = 192;
    let (cols, mut run) = (out.cols(), [0.0; RUN]);
    let gathers = (1..=RUN / 3).contains(&cols) && cols.is_multiple_of(V::LANES);
    for rows in blocks(0..out.rows(), if gathers { RUN / cols } else { 1 }) {
        let values = if gathers {
            for (index, row) in rows.clone().enumerate() {
                copy_vectors::<V>(out.row(row), &mut run[index * cols..]);
            }
            &mut run[..rows.len() * cols]
        } else {
            out.row(rows.start)
        };
        for x in values {
            *x = f(*x);
        }
        if gathers {
            for (index, row) in rows.enumerate() {
                copy_vectors::<V>(&run[index * cols..][..cols], out.row(row));
            }
        }
    }
}

#[inline(always)]
fn copy_vectors<V: Vector>(from: &[f32], to: &mut [f32]) {
    for (from, to) in from.chunks_exact(V::LANES).zip(to.chunks_exact_mut(V::LANES)) {
        V::load(from).pinned().store(to);
    }
}

/// The one costly activation that is common, and so is written by hand.
#[inline(always)]
fn gelu_in_place<V: Vector>(mut out: Window) {
    let mut done = 0;
    // Rows too short to give each chain a vector are taken in pairs.
    while out.cols() * 2 == CHAINS * V::LANES && done + 2 <= out.rows() {
        let y = gelu(vectors!(i < CHAINS => V::load(&out.row(done + i % 2)[i / 2 * V::LANES..])));
        y.iter().enumerate().for_each(|(i, y)| y.store(&mut out.row(done + i % 2)[i / 2 * V::LANES..]));
        done += 2;
    }
    for row in done..out.rows() {
        let mut blocks = out.row(row).chunks_exact_mut(CHAINS * V::LANES);
        for block in &mut blocks {
            let y = gelu(vectors!(i < CHAINS => V::load(&block[i * V::LANES..])));
            y.iter().enumerate().for_each(|(i, y)| y.store(&mut block[i * V::LANES..]));
        }
        for rest in blocks.into_remainder().chunks_mut(V::LANES) {
            gelu([V::load_or(rest, 0.0)])[0].store_some(rest);
        }
    }
}
