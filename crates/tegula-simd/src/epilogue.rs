//! What a product goes through on its way out of the registers.

use crate::vector::functions::{CHAINS, each_vector, gated, gelu, vectors};
use crate::vector::{MAX_LANES, Vector, compiled_for, vectorized};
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
    HardSwish,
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

    /// The part that [fits registers](Self::fits_registers), and any that needs a second pass.
    pub(crate) fn split(self) -> (Self, Option<Self>) {
        if self.fits_registers() {
            return (self, None);
        }
        (Epilogue { bias: self.bias, ..Epilogue::default() }, Some(Epilogue { bias: None, ..self }))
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
            for row in 0..if self.bias.or(self.residual).is_some() { out.rows() } else { 0 } {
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

    /// Applies it if it only clamps.
    #[inline(always)]
    pub(crate) fn clamp<V: Vector, const N: usize>(self, x: [V; N]) -> [V; N] {
        let Some((low, high)) = self.limits() else { return x };
        vectors!(i < N => x[i].at_least(V::splat(low)).at_most(V::splat(high)))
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
                            ($y).store_some(values);
                        });
                    }
                })
            };
        }
        macro_rules! in_chains {
            (|$x:ident| $y:expr) => {
                compiled_for!(
                    V,
                    in_chains::<V>(
                        out,
                        #[inline(always)]
                        |$x| $y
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
            Activation::HardSwish => by_vector!(|x| {
                x * ((x + V::splat(3.0)).at_least(V::zero()).at_most(V::splat(6.0)) * V::splat(1.0 / 6.0))
            }),
            Activation::Gelu => in_chains!(|x| gelu(x)),
            Activation::GeluTanh => in_chains!(|x| {
                let [linear, cubic] = [V::splat(math::GELU_TANH[0]), V::splat(math::GELU_TANH[1])];
                gated(x, vectors!(i < CHAINS => x[i] * (x[i] * x[i]).mul_add(cubic, linear)))
            }),
            Activation::Silu => in_chains!(|x| gated(x, x)),
            Activation::Sigmoid => in_chains!(|x| gated([V::splat(1.0); CHAINS], x)),
            Activation::Tanh => in_chains!(|x| {
                let mut lanes = [0.0; CHAINS * MAX_LANES];
                (0..CHAINS).for_each(
                    #[inline(always)]
                    |i| x[i].store(&mut lanes[i * V::LANES..]),
                );
                for x in &mut lanes[..CHAINS * V::LANES] {
                    *x = math::tanh(*x);
                }
                vectors!(i < CHAINS => V::load(&lanes[i * V::LANES..]))
            }),
        }
    }
}

/// Applies a costly function to several vectors at a time: from one row, or from several where the rows run short.
#[inline(always)]
fn in_chains<V: Vector>(mut out: Window, f: impl Fn([V; CHAINS]) -> [V; CHAINS]) {
    let (rows, cols) = (out.rows(), out.cols());
    let whole = cols - cols % (CHAINS * V::LANES);
    for row in 0..if whole > 0 { rows } else { 0 } {
        for block in out.row(row).chunks_exact_mut(CHAINS * V::LANES) {
            for (i, y) in f(vectors!(i < CHAINS => V::load(&block[i * V::LANES..]))).iter().enumerate() {
                y.store(&mut block[i * V::LANES..]);
            }
        }
    }
    // A short last group repeats its last vector.
    let (count, mut next) = ((cols - whole).div_ceil(V::LANES) * rows, (0, whole));
    for first in (0..count).step_by(CHAINS) {
        let mut places = [next; CHAINS];
        for (i, place) in places.iter_mut().enumerate() {
            *place = next;
            if first + i + 1 < count {
                next = if next.1 + V::LANES < cols { (next.0, next.1 + V::LANES) } else { (next.0 + 1, whole) };
            }
        }
        let y = f(vectors!(i < CHAINS => V::load_masked(&out.row(places[i].0)[places[i].1..])));
        for (y, (row, at)) in y.iter().zip(places) {
            y.store_masked(&mut out.row(row)[at..]);
        }
    }
}
