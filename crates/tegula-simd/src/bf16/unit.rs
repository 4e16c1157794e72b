//! Rounding to `bf16`, and multiplying pairs of it, on each processor that has instructions for that.
#![allow(unsafe_code)]
#![cfg_attr(not(any(target_arch = "x86_64", target_arch = "aarch64")), allow(dead_code))]

#[cfg(target_arch = "aarch64")]
use std::arch::aarch64::*;
#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;

use crate::gemm::DEPTH_UNIT;
use crate::gemm::micro::{Kernel, Rows};
use crate::gemm::tiles::{self, Dot, Operands};
use crate::isa::{Level, Units};
use crate::vector::functions::each_vector;
use crate::vector::{Vector, compiled_for};
#[cfg(target_arch = "x86_64")]
use crate::vector::{avx512::Avx512, enter_with, proven};
#[cfg(target_arch = "aarch64")]
use crate::vector::{enter_with, neon::Neon, proven};
use crate::window::Window;
use crate::{Isa, Matrix};

/// The routines of one processor. A *word* is two `bf16` from consecutive depths, carried as the bits of an `f32`.
#[derive(Clone, Copy)]
pub(crate) struct Unit {
    /// Takes words on both sides.
    pub multiply: Kernel,
    /// Whether it takes only what [`round_rows`](Self::round_rows) gives as its left operand.
    pub is_amx: bool,
    round: fn(Rows, Window),
    pair: fn(Matrix<f32>, Window),
}

impl Unit {
    /// The quickest that `isa` has.
    pub fn of(isa: Isa) -> Option<Unit> {
        match isa.level() {
            _ if isa.units() == Units::Base => None,
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 if is_x86_feature_detected!("avx512bf16") => {
                Some(match crate::gemm::amx::kernel::<true>(isa) {
                    Some(_) => Unit { multiply: multiply_on_amx, is_amx: true, ..Unit::new::<Dpbf16>() },
                    None => Unit::new::<Dpbf16>(),
                })
            }
            #[cfg(target_arch = "aarch64")]
            Level::Neon if std::arch::is_aarch64_feature_detected!("bf16") => Some(Unit::new::<Bfdot>()),
            _ => None,
        }
    }

    fn new<D: PairDot>() -> Unit {
        Unit {
            multiply: |_, a, b, finish, upcoming, out| tiles::multiply::<D>(Operands::new(a, b, finish, upcoming), out),
            is_amx: false,
            round: round::<D>,
            pair: pair::<D>,
        }
    }

    /// Rounds `count` rows to a left operand, padded with zeros to a multiple of [`DEPTH_UNIT`]. Their values must be
    /// adjacent, and the runs of a table must need no padding.
    pub fn round_rows<'a>(self, rows: Rows, count: usize, out: &'a mut [f32]) -> Matrix<'a, f32> {
        let starts = rows.starts(count);
        assert!(starts.runs == 1 || starts.run_len.is_multiple_of(DEPTH_UNIT));
        let words = (starts.runs * starts.run_len).next_multiple_of(DEPTH_UNIT) / 2;
        (self.round)(rows, Window::row_major(out, count, words));
        Matrix::row_major(out, count, words)
    }

    /// Rounds each two rows, which must be slices, to one row of words. Rows of `out` past those become zeros.
    pub fn pair_rows(self, rows: Matrix<f32>, out: Window) {
        (self.pair)(rows, out);
    }
}

#[cfg(target_arch = "x86_64")]
fn multiply_on_amx(
    isa: Isa,
    a: Rows,
    b: crate::gemm::micro::Panel,
    finish: crate::gemm::micro::Finish,
    upcoming: *const [u8],
    out: Window,
) {
    crate::gemm::amx::kernel::<true>(isa).expect("it was found before")(
        isa,
        Operands::new(a, b, finish, upcoming),
        out,
    );
}

/// Its step adds the two products of each lane's words.
trait PairDot: Dot {
    /// The nearest `bf16` to each lane of `first`, and then of `second`.
    fn round(first: Self::V, second: Self::V) -> Self::V;
    /// The same, in turns.
    fn pair(even: Self::V, odd: Self::V) -> Self::V;
}

fn round<D: PairDot>(rows: Rows, mut out: Window) {
    let (runs, lanes) = (rows.starts(0).runs, D::V::LANES);
    compiled_for!(D, {
        for row in 0..out.rows() {
            let mut outs = out.row(row).chunks_exact_mut(lanes);
            for run in 0..runs {
                let mut values = rows.run(run, row).chunks_exact(2 * lanes);
                for (values, out) in values.by_ref().zip(&mut outs) {
                    D::round(D::V::load(values), D::V::load(&values[lanes..])).store(out);
                }
                if let rest @ [_, ..] = values.remainder() {
                    let (first, second) = rest.split_at(rest.len().min(lanes));
                    let out = outs.next().expect("a row is padded");
                    D::round(D::V::load_or(first, 0.0), D::V::load_or(second, 0.0)).store(out);
                }
            }
            outs.for_each(|padding| padding.fill(0.0));
        }
    });
}

fn pair<D: PairDot>(rows: Matrix<f32>, mut out: Window) {
    assert!(rows.has_rows() && rows.cols == out.cols());
    compiled_for!(D, {
        for row in 0..out.rows() {
            let out = out.row(row);
            if 2 * row >= rows.rows {
                out.fill(0.0);
                continue;
            }
            let (even, odd) = (rows.row(2 * row), (2 * row + 1 < rows.rows).then(|| rows.row(2 * row + 1)));
            each_vector!(D::V, (at, len) in out.len(), {
                let odd = if let Some(odd) = odd { D::V::load_or(&odd[at..][..len], 0.0) } else { D::V::zero() };
                D::pair(D::V::load_or(&even[at..][..len], 0.0), odd).store_some(&mut out[at..][..len]);
            });
        }
    });
}

#[cfg(target_arch = "x86_64")]
struct Dpbf16;

#[cfg(target_arch = "x86_64")]
impl Dot for Dpbf16 {
    type V = Avx512;
    const INTEGER: bool = false;
    enter_with!("avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl,avx512bf16");

    #[inline(always)]
    fn step(values: Avx512, weights: Avx512, sums: Avx512) -> Avx512 {
        use std::mem::transmute;
        // SAFETY: all of these are 64 bytes of any value, and `Unit::of` found the instruction.
        unsafe {
            let [values, weights] = transmute::<[Avx512; 2], [__m512bh; 2]>([values, weights]);
            transmute::<__m512, Avx512>(_mm512_dpbf16_ps(transmute::<Avx512, __m512>(sums), values, weights))
        }
    }
}

#[cfg(target_arch = "x86_64")]
impl PairDot for Dpbf16 {
    #[inline(always)]
    fn round(first: Avx512, second: Avx512) -> Avx512 {
        use std::mem::transmute;
        // SAFETY: as in `step`.
        unsafe {
            let [first, second] = transmute::<[Avx512; 2], [__m512; 2]>([first, second]);
            transmute::<__m512bh, Avx512>(_mm512_cvtne2ps_pbh(second, first))
        }
    }

    #[inline(always)]
    fn pair(even: Avx512, odd: Avx512) -> Avx512 {
        let lanes = proven!(_mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15));
        let sources =
            Avx512::from_bits(lanes).int_mul(Avx512::splat_int(0x1_0001)).int_add(Avx512::splat_int(16 << 16));
        Avx512::from_bits(proven!(_mm512_permutexvar_epi16(sources.bits(), Self::round(even, odd).bits())))
    }
}

#[cfg(target_arch = "aarch64")]
struct Bfdot;

#[cfg(target_arch = "aarch64")]
impl Dot for Bfdot {
    type V = Neon;
    const INTEGER: bool = false;
    enter_with!("bf16");

    #[inline(always)]
    fn step(values: Neon, weights: Neon, sums: Neon) -> Neon {
        crate::vector::neon::instruction!("bf16": bfdot, "{:v}.4s, {:v}.8h, {:v}.8h");
        Neon::from_bits(proven!(bfdot(sums.bits(), values.bits(), weights.bits())))
    }
}

#[cfg(target_arch = "aarch64")]
impl PairDot for Bfdot {
    #[inline(always)]
    fn round(first: Neon, second: Neon) -> Neon {
        #[inline]
        #[target_feature(enable = "bf16")]
        fn narrow(mut first: uint32x4_t, second: uint32x4_t) -> uint32x4_t {
            // SAFETY: it touches only these registers.
            unsafe {
                std::arch::asm!(
                    "bfcvtn {0:v}.4h, {0:v}.4s", "bfcvtn2 {0:v}.8h, {1:v}.4s",
                    inout(vreg) first, in(vreg) second,
                    options(pure, nomem, nostack),
                );
            }
            first
        }
        Neon::from_bits(proven!(narrow(first.bits(), second.bits())))
    }

    #[inline(always)]
    fn pair(even: Neon, odd: Neon) -> Neon {
        let (first, second) = even.interleave(odd);
        Self::round(first, second)
    }
}
