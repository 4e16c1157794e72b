//! The attributes that convolutions and poolings share.

use tegula_core::{Dim, Result, Shape, ensure};
use tegula_runtime::Tensor;
use tegula_runtime::ops::Window;

use super::Call;

#[derive(Clone, Copy, PartialEq)]
pub enum AutoPad {
    Explicit,
    Valid,
    /// An odd position of padding goes at the end.
    SameUpper,
    SameLower,
}

/// How a window moves over the spatial axes of `[batch, channels, ..]`. Each field has one value for each.
pub struct Geometry {
    pub input: Shape,
    /// The extent that the window covers, with dilation.
    pub reach: Shape,
    pub strides: Vec<usize>,
    pub dilations: Vec<usize>,
    pub before: Shape,
    pub after: Shape,
    pub auto_pad: AutoPad,
}

impl Geometry {
    /// For a convolution or a pooling, with `auto_pad` worked out.
    pub fn new(call: &Call, x: &Tensor, kernel: &[Dim]) -> Result<Self> {
        let mut geometry = Self::as_written(call, x, kernel)?;
        if let AutoPad::SameUpper | AutoPad::SameLower = geometry.auto_pad {
            for axis in 0..kernel.len() {
                geometry.split_padding(axis, &geometry.same_padding(axis).maximum(0));
            }
        }
        Ok(geometry)
    }

    fn same_padding(&self, axis: usize) -> Dim {
        let (input, stride) = (&self.input[axis], self.strides[axis]);
        (input.div_ceil(stride) - 1) * stride + &self.reach[axis] - input
    }

    /// With no padding but what `pads` says.
    pub fn as_written(call: &Call, x: &Tensor, kernel: &[Dim]) -> Result<Self> {
        let (shape, axes) = (x.shape(), kernel.len());
        ensure!(axes > 0 && shape.len() == axes + 2, ShapeMismatch, "a window of {kernel:?} does not suit {shape}");
        let dilations = sizes(call, "dilations", axes, 1)?;
        let choices = [
            ("NOTSET", AutoPad::Explicit),
            ("", AutoPad::Explicit),
            ("VALID", AutoPad::Valid),
            ("SAME_UPPER", AutoPad::SameUpper),
            ("SAME_LOWER", AutoPad::SameLower),
        ];
        let auto_pad = call.choice("auto_pad", &choices)?;
        let pads = if auto_pad == AutoPad::Explicit { sizes(call, "pads", 2 * axes, 0)? } else { vec![0; 2 * axes] };
        Ok(Self {
            input: shape[2..].into(),
            reach: kernel.iter().zip(&dilations).map(|(size, &dilation)| (size - 1) * dilation + 1).collect(),
            strides: sizes(call, "strides", axes, 1)?,
            dilations,
            before: pads[..axes].into(),
            after: pads[axes..].into(),
            auto_pad,
        })
    }

    /// Shares `total` positions between the two ends of an axis. A shortfall all goes at the end.
    pub fn split_padding(&mut self, axis: usize, total: &Dim) {
        let rounding = i64::from(self.auto_pad != AutoPad::SameUpper);
        self.before[axis] = (total.maximum(0) + rounding) / 2;
        self.after[axis] = total - &self.before[axis];
    }

    /// Where a stride is longer than the window, `SAME_*` may come to a negative padding. A convolution takes it for 0.
    /// A pooling cuts that much off, and from the start half of it, rounded toward 0.
    pub fn centre_sparse_windows(&mut self) {
        for axis in 0..self.input.len() {
            if (&self.reach[axis] + 2).is_at_most(&self.strides[axis].into()) {
                let cut = (-&self.same_padding(axis) - i64::from(self.auto_pad == AutoPad::SameLower)).maximum(0) / 2;
                self.before[axis] = &self.before[axis] - cut;
            }
        }
    }

    /// The extent that a transposed convolution makes of an axis, before padding is cut from it.
    pub fn spread(&self, axis: usize) -> Dim {
        (&self.input[axis] - 1) * self.strides[axis] + &self.reach[axis]
    }

    /// How far the window can move along a padded axis.
    pub fn room(&self, axis: usize) -> Dim {
        &self.input[axis] + &self.before[axis] + &self.after[axis] - &self.reach[axis]
    }

    /// The number of positions that the window takes along each axis.
    pub fn output(&self) -> Shape {
        self.strides.iter().enumerate().map(|(axis, &stride)| self.room(axis) / stride + 1).collect()
    }

    pub fn window(&self) -> Window {
        Window::default().stride(&self.strides).dilation(&self.dilations).uneven_padding(&self.before, &self.after)
    }
}

/// A list attribute of `count` numbers, none below `least`, which is also their default.
pub fn sizes(call: &Call, name: &str, count: usize, least: usize) -> Result<Vec<usize>> {
    let Some(given) = call.ints(name)?.filter(|given| !given.is_empty()) else { return Ok(vec![least; count]) };
    let valid = given.len() == count && given.iter().all(|value| (least as i64..=i32::MAX.into()).contains(value));
    ensure!(valid, InvalidData, "the attribute {name:?} must be {count} sizes of at least {least}, not {given:?}");
    Ok(given.iter().map(|&value| value as usize).collect())
}
