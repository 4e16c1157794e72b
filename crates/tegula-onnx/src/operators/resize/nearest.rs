//! Which element each position of a resized axis takes.

use tegula_core::{DType, Dim, Result};
use tegula_runtime::{Tensor, ops};

use super::{Mapping, Stretch};
use crate::operators::Call;

#[derive(Clone, Copy)]
enum Rounding {
    HalfDown,
    HalfUp,
    Down,
    Up,
    /// Before opset 11.
    UpIfShrinking,
}

const ROUNDINGS: &[(&str, Rounding)] = &[
    ("round_prefer_floor", Rounding::HalfDown),
    ("round_prefer_ceil", Rounding::HalfUp),
    ("floor", Rounding::Down),
    ("ceil", Rounding::Up),
];

/// A position that comes from a rounded scale is a tie if it is this close to one, as in ONNX Runtime.
const TIE_WIDTH: f64 = 1e-6;

/// One whole position, perhaps outside the input, for each of the output.
pub fn picks(call: &Call, stretch: &Stretch, mapping: Mapping) -> Result<Tensor> {
    let rounding = if call.opset() < 11 { Rounding::UpIfShrinking } else { call.choice("nearest_mode", ROUNDINGS)? };
    let Some([first, step, denominator]) = exact_positions(stretch, mapping) else {
        return rounded(&stretch.positions(mapping)?, rounding, &stretch.scale);
    };
    let raise = match rounding {
        Rounding::HalfDown => &denominator / 2 - 1,
        Rounding::HalfUp => &denominator / 2,
        Rounding::Down => Dim::ZERO,
        Rounding::Up => &denominator - 1,
        Rounding::UpIfShrinking => denominator.less_than(&step) * (&denominator - 1),
    };
    let numerators = ops::add(ops::mul(ops::arange(0, &stretch.to, 1, DType::I64)?, step)?, first + raise)?;
    ops::floor_divide(numerators, denominator)
}

/// Position `i` lies at `(first + i * step) / denominator`, if the scale is a known fraction. The denominator is even.
fn exact_positions(Stretch { from, to, ratio, .. }: &Stretch, mapping: Mapping) -> Option<[Dim; 3]> {
    if mapping == Mapping::AlignCorners {
        return Some([Dim::ZERO, (from - 1) * 2, (to - 1).maximum(1) * 2]);
    }
    let [new, old] = ratio.as_ref()?;
    let first = match mapping {
        Mapping::Asymmetric => Dim::ZERO,
        // As when the trace knows it, an axis that keeps its size is left alone.
        Mapping::ShiftedAsymmetric => old - old * old.equals(new),
        Mapping::HalfPixel => old - new,
        Mapping::PytorchHalfPixel => (old - new) * Dim::ONE.less_than(to),
        Mapping::HalfPixelSymmetric => (from - 1) * new - (to - 1) * old,
        Mapping::AlignCorners | Mapping::Crop => return None,
    };
    Some([first, old * 2, new * 2])
}

fn rounded(positions: &Tensor, rounding: Rounding, scale: &Tensor) -> Result<Tensor> {
    let below = ops::floor(positions)?;
    let past_half = ops::sub(ops::sub(positions, &below)?, 0.5)?;
    let goes_up = match rounding {
        Rounding::HalfDown => ops::gt(past_half, TIE_WIDTH)?,
        Rounding::HalfUp => ops::ge(past_half, -TIE_WIDTH)?,
        Rounding::Down => return Ok(below),
        Rounding::Up => return ops::ceil(positions),
        Rounding::UpIfShrinking => ops::and(ops::lt(scale, 1)?, ops::gt(positions, &below)?)?,
    };
    ops::add(below, goes_up)
}
