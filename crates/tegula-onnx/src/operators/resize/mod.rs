//! Resizing, one axis at a time.

mod nearest;
mod resample;

use tegula_core::{DType, Dim, Result, ensure, error};
use tegula_runtime::{Tensor, ops};

use super::interpolation::Filter;
use super::{Call, Operator, along, one};
use resample::{Taps, resample};

pub const OPERATORS: &[Operator] = &[one("Resize", 10, resize), one("Upsample", 7, resize)];

/// Where in the input each position of the output lies.
#[derive(Clone, Copy, PartialEq)]
enum Mapping {
    HalfPixel,
    HalfPixelSymmetric,
    PytorchHalfPixel,
    AlignCorners,
    Asymmetric,
    ShiftedAsymmetric,
    Crop,
}

const MAPPINGS: &[(&str, Mapping)] = &[
    ("half_pixel", Mapping::HalfPixel),
    ("half_pixel_symmetric", Mapping::HalfPixelSymmetric),
    ("pytorch_half_pixel", Mapping::PytorchHalfPixel),
    ("align_corners", Mapping::AlignCorners),
    ("asymmetric", Mapping::Asymmetric),
    ("tf_half_pixel_for_nn", Mapping::ShiftedAsymmetric),
    ("tf_crop_and_resize", Mapping::Crop),
];

/// What happens to one axis.
struct Stretch {
    axis: usize,
    from: Dim,
    to: Dim,
    /// A 0-D float. It differs from `to / from` where `to` was rounded.
    scale: Tensor,
    /// The scale as a numerator and a denominator, unless it was given as a float that may have been rounded.
    ratio: Option<[Dim; 2]>,
    /// The part of the axis to resize, as shares of its extent.
    region: [f64; 2],
}

fn resize(call: &Call) -> Result<Tensor> {
    let x = call.input(0)?;
    let mapping =
        if call.opset() < 11 { Mapping::Asymmetric } else { call.choice("coordinate_transformation_mode", MAPPINGS)? };
    let cubic = Filter::Cubic(call.float_or("cubic_coeff_a", -0.75)?);
    let linear = Some(Filter::Linear);
    let filter =
        call.choice("mode", &[("nearest", None), ("linear", linear), ("bilinear", linear), ("cubic", Some(cubic))])?;
    // Positions that are not exact are in single precision, as in the frameworks that export.
    let real = if x.dtype() == DType::F64 { DType::F64 } else { DType::F32 };

    let (mut taps, mut outside) = (Vec::new(), Vec::new());
    for stretch in stretches(call, mapping, real)? {
        let positions = || stretch.positions(mapping)?.unsqueeze(1);
        taps.push(match filter {
            None => stretch.taps(&nearest::picks(call, &stretch, mapping)?.unsqueeze(1)?, None)?,
            Some(filter) => stretch.filtered(call, filter, &positions()?)?,
        });
        if mapping == Mapping::Crop {
            outside.push(along(&ops::not(&stretch.contains(&positions()?)?)?, stretch.axis, x.rank())?);
        }
    }
    let mut y = resample(&if filter.is_some() { x.cast(real)? } else { x.clone() }, &taps)?;
    for outside in outside {
        y = ops::masked_fill(&y, &outside, call.float_or("extrapolation_value", 0.0)?)?;
    }
    ops::cast(&if x.dtype().is_float() || y.dtype() == x.dtype() { y } else { ops::round(&y)? }, x.dtype())
}

/// The axes that may change.
fn stretches(call: &Call, mapping: Mapping, real: DType) -> Result<Vec<Stretch>> {
    let shape = call.input(0)?.shape();
    let axes: Vec<usize> = match call.ints("axes")? {
        Some(axes) => axes.iter().map(|&axis| shape.axis(axis)).collect::<Result<_>>()?,
        None => (0..shape.len()).collect(),
    };
    let distinct = axes.iter().enumerate().all(|(index, axis)| !axes[..index].contains(axis));
    ensure!(distinct, InvalidData, "the axes {axes:?} repeat");
    let from: Vec<Dim> = axes.iter().map(|&axis| shape[axis].clone()).collect();
    // Opset 11 has no way to leave an input out but to make it empty.
    let is_given = |index| call.optional(index).map(|input| input.is_some_and(|input| input.shape().numel() != 0));
    let targets = if is_given(3)? { by_sizes(call, &from)? } else { by_scales(call, &from)? };

    let regions = if mapping == Mapping::Crop && is_given(1)? { call.numbers::<f64>(1)? } else { None };
    let regions = regions.unwrap_or_else(|| [vec![0.0; axes.len()], vec![1.0; axes.len()]].concat());
    ensure!(regions.len() == 2 * axes.len(), ShapeMismatch, "the roi needs two values for each of the axes {axes:?}");
    let mut stretches = Vec::new();
    for (index, (to, scale)) in targets.into_iter().enumerate() {
        let region = [regions[index], regions[index + axes.len()]];
        let ratio = scale.ratio();
        if ratio.as_ref().is_none_or(|[new, old]| new != old) || region != [0.0, 1.0] {
            let scale = match scale {
                Scale::Given(scale) => Tensor::scalar(scale).cast(real)?,
                Scale::Ratio([new, old]) => ops::div(number(new, real)?, old)?,
            };
            stretches.push(Stretch { axis: axes[index], from: from[index].clone(), to, scale, ratio, region });
        }
    }
    Ok(stretches)
}

fn number(value: impl Into<Dim>, real: DType) -> Result<Tensor> {
    ops::full([0; 0], value.into(), real)
}

fn truncated(extent: &Tensor) -> Result<Dim> {
    Ok(ops::cast(extent, DType::I64)?.to_dims()?.remove(0))
}

enum Scale {
    Given(f32),
    /// A new extent over an old one.
    Ratio([Dim; 2]),
}

impl Scale {
    fn ratio(&self) -> Option<[Dim; 2]> {
        /// A float with no finer parts than this, such as 3 or 0.75, was not rounded.
        const PARTS: u16 = 1024;
        match *self {
            Self::Ratio(ref ratio) => Some(ratio.clone()),
            Self::Given(scale) => {
                let parts = scale * f32::from(PARTS);
                (parts.fract() == 0.0 && scale <= PARTS.into()).then(|| [parts as i64, PARTS.into()].map(Dim::from))
            }
        }
    }
}

/// Each axis's new extent, and its scale.
type Targets = Vec<(Dim, Scale)>;

fn by_scales(call: &Call, from: &[Dim]) -> Result<Targets> {
    let scales = match call.opset() {
        ..9 => call.floats("scales")?.map(<[_]>::to_vec),
        9 | 10 => call.numbers(1)?,
        _ => call.numbers(2)?,
    };
    let scales = scales.ok_or_else(|| error!(InvalidData, "it has neither scales nor sizes"))?;
    let valid = scales.len() == from.len() && scales.iter().all(|scale: &f32| scale.is_normal() && *scale > 0.0);
    ensure!(valid, InvalidArgument, "the scales must be {} positive numbers, not {scales:?}", from.len());
    let target = |(from, scale): (&Dim, f32)| {
        let shrinkage = f64::from(scale).recip();
        let to = match (scale.fract(), shrinkage.fract()) {
            (0.0, _) => from * scale as i64,
            (_, 0.0) => from / shrinkage as i64,
            _ => truncated(&ops::mul(number(from, DType::F32)?, scale)?)?,
        };
        Ok((to, Scale::Given(scale)))
    };
    from.iter().zip(scales).map(target).collect()
}

fn by_sizes(call: &Call, from: &[Dim]) -> Result<Targets> {
    let sizes = call.dims(3)?;
    ensure!(sizes.len() == from.len(), ShapeMismatch, "the sizes must be {} extents, not {sizes:?}", from.len());
    let ratios = sizes.iter().zip(from).map(|(to, from)| [to.clone(), from.clone()]);
    let policies = [("stretch", None), ("not_larger", Some(false)), ("not_smaller", Some(true))];
    let Some(greatest) = call.choice("keep_aspect_ratio_policy", &policies)? else {
        return Ok(sizes.iter().cloned().zip(ratios.map(Scale::Ratio)).collect());
    };
    // As tensors, so that the expressions do not grow with the number of axes.
    let mut ratios = ratios.map(|ratio| ops::from_dims(&ratio, [2]));
    let Some(first) = ratios.next() else { return Ok(Vec::new()) };
    let chosen = ratios.try_fold(first?, |best, next| {
        let next = next?;
        let cross = |a: &Tensor, b: &Tensor| ops::mul(ops::select(a, 0, 0)?, ops::select(b, 0, 1)?);
        let [own, other] = [cross(&best, &next)?, cross(&next, &best)?];
        ops::where_(&if greatest { ops::lt(own, other) } else { ops::gt(own, other) }?, next, best)
    })?;
    let chosen = chosen.to_dims()?;
    let (new, old) = (&chosen[0], chosen[1].maximum(1));
    let target = |from: &Dim| ((from * new * 2 + &old) / (&old * 2), Scale::Ratio([new.clone(), old.clone()]));
    Ok(from.iter().map(target).collect())
}

impl Stretch {
    fn positions(&self, mapping: Mapping) -> Result<Tensor> {
        let Self { from, to, scale, region: [start, end], .. } = self;
        let (real, gaps) = (scale.dtype(), (to - 1).maximum(1));
        let steps = ops::arange(0, to, 1, real)?;
        let centres = || ops::div(ops::add(&steps, 0.5)?, scale);
        match mapping {
            Mapping::Asymmetric => ops::div(&steps, scale),
            Mapping::ShiftedAsymmetric => centres(),
            Mapping::HalfPixel => ops::sub(centres()?, 0.5),
            Mapping::PytorchHalfPixel => ops::mul(ops::sub(centres()?, 0.5)?, Dim::ONE.less_than(to)),
            Mapping::HalfPixelSymmetric => {
                let margin = ops::mul(ops::sub(from, ops::div(to, scale)?)?, 0.5)?;
                ops::sub(ops::add(centres()?, margin)?, 0.5)
            }
            Mapping::AlignCorners => ops::div(ops::mul(&steps, from - 1)?, gaps),
            Mapping::Crop => {
                // A single position lies in the middle.
                let steps = ops::add(&steps, ops::mul(number(to.equals(&Dim::ONE), real)?, 0.5)?)?;
                let offsets = ops::div(ops::mul(ops::mul(steps, end - start)?, from - 1)?, gaps)?;
                ops::add(offsets, ops::mul(number(from - 1, real)?, *start)?)
            }
        }
    }

    fn contains(&self, positions: &Tensor) -> Result<Tensor> {
        ops::and(ops::ge(positions, 0)?, ops::le(positions, &self.from - 1)?)
    }

    /// Taps at whole positions, the outermost elements standing in for those beyond.
    fn taps(&self, places: &Tensor, weights: Option<Tensor>) -> Result<Taps> {
        let indices = ops::clamp(&places.cast(DType::I64)?, 0, &self.from - 1)?;
        let ratio = self.ratio.as_ref().filter(|_| self.region == [0.0, 1.0]);
        let is_unchanged = ratio.map_or(Dim::ZERO, |[new, old]| new.equals(old));
        Ok(Taps { axis: self.axis, indices, weights, is_unchanged })
    }

    /// The taps of a filter around each of `positions`. Against aliasing, it widens as much as the axis shrinks.
    fn filtered(&self, call: &Call, filter: Filter, positions: &Tensor) -> Result<Taps> {
        let (antialias, exclude) = (call.flag_or("antialias", false)?, call.flag_or("exclude_outside", false)?);
        let narrowing = if antialias { ops::minimum(&self.scale, 1)? } else { number(1, self.scale.dtype())? };
        let reach = ops::where_(&ops::gt(&narrowing, 0)?, ops::div(filter.reach(), &narrowing)?, 1)?;
        let reach = truncated(&ops::ceil(&reach)?)?;
        let places = ops::add(ops::floor(positions)?, ops::arange(Dim::ONE - &reach, &reach + 1, 1, DType::I64)?)?;
        let mut weights = filter.weight(&ops::mul(ops::sub(&places, positions)?, &narrowing)?)?;
        if exclude {
            weights = ops::where_(&self.contains(&places)?, weights, 0)?;
        }
        if antialias || exclude {
            weights = ops::div(&weights, ops::sum(&weights, 1, true)?)?;
        }
        self.taps(&places, Some(weights))
    }
}
