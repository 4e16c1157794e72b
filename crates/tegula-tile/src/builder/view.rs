//! Parts of tiles, and their elements in other arrangements. Each gives a copy.
//!
//! Shapes are checked as they are recorded. Positions are not: the caller keeps them in range, or fails the launch first.

use super::{Tile, Value, binary, define, index, require};
use crate::ir::{Binary, Op, Reg, Register};
use crate::types::shape::broadcasts;

impl Tile {
    /// See [`Op::View`].
    pub fn view(self, extents: &[usize], start: Value, strides: &[Value]) -> Tile {
        let (axes, given) = (extents.len(), strides.len());
        require(axes == given, format_args!("a view with {axes} axes needs as many strides, not {given}"));
        let operands = Vec::from_iter([self.0, start.0].into_iter().chain(strides.iter().map(|stride| stride.0)));
        Tile(define(Op::View, &operands, Register::new(self.dtype(), extents)))
    }

    /// The same elements in the same order.
    pub fn reshape(self, extents: &[usize]) -> Tile {
        let (own, reshaped) = (self.register(), Register::new(self.dtype(), extents));
        require(own.elements() == reshaped.elements(), format_args!("cannot reshape {own} to {extents:?}"));
        Tile(define(Op::Copy, &[self.0], reshaped))
    }

    /// Repeats the axes of extent 1, and adds leading ones.
    pub fn broadcast(self, extents: &[usize]) -> Tile {
        let own = self.extents();
        require(broadcasts(&own, extents), format_args!("cannot broadcast {own:?} to {extents:?}"));
        let stride = |axis: usize| match (axis + own.len()).checked_sub(extents.len()) {
            Some(axis) if own[axis] > 1 => stride(&own, axis),
            _ => Value::index(0),
        };
        self.view(extents, Value::index(0), &Vec::from_iter((0..extents.len()).map(stride)))
    }

    /// Reverses the order of the axes.
    pub fn transpose(self) -> Tile {
        let own = self.extents();
        let (extents, strides): (Vec<_>, Vec<_>) =
            (0..own.len()).rev().map(|axis| (own[axis], stride(&own, axis))).unzip();
        self.view(&extents, Value::index(0), &strides)
    }

    /// The elements from `start` on, `step` apart on each axis. A negative step runs backwards.
    pub fn slice(self, extents: &[usize], start: &[Value], step: &[Value]) -> Tile {
        let own = self.extents();
        let has_all_axes = [extents.len(), start.len(), step.len()] == [own.len(); 3];
        if !require(has_all_axes, format_args!("a slice of {own:?} needs an extent, a start and a step for each axis"))
        {
            return self;
        }
        let start = flatten(&own, &Vec::from_iter(start.iter().map(|coordinate| coordinate.0)));
        self.view(extents, Value(start), &Vec::from_iter((0..own.len()).map(|axis| step[axis] * stride(&own, axis))))
    }

    /// One position of an axis. The axis is removed, or left with one element if it is the only one.
    pub fn pick(self, axis: usize, position: Value) -> Tile {
        let own = self.extents();
        let Some(extents) = self.without_axis(axis) else { return self };
        let kept = (0..own.len()).filter(|&other| other != axis || own.len() == 1);
        self.view(&extents, position * stride(&own, axis), &Vec::from_iter(kept.map(|axis| stride(&own, axis))))
    }

    /// The extents that are left, or `[1]` if none is. It refuses an axis that the tile lacks.
    pub(super) fn without_axis(self, axis: usize) -> Option<Vec<usize>> {
        let own = self.extents();
        let kept = || if own.len() == 1 { vec![1] } else { [&own[..axis], &own[axis + 1..]].concat() };
        require(axis < own.len(), format_args!("a tile of shape {own:?} has no axis {axis}")).then(kept)
    }
}

fn stride(extents: &[usize], axis: usize) -> Value {
    Value::index(extents[axis + 1..].iter().product())
}

/// The number of an element. Surplus leading coordinates and axes of extent 1 are ignored.
pub fn flatten(extents: &[usize], coordinates: &[Reg]) -> Reg {
    let axes = extents.iter().zip(&coordinates[coordinates.len() - extents.len()..]).filter(|&(&extent, _)| extent > 1);
    axes.fold(index(0), |number, (&extent, &coordinate)| {
        binary(Binary::Add, binary(Binary::Mul, number, index(extent)), coordinate)
    })
}

pub fn unflatten(extents: &[usize], number: Reg) -> Vec<Reg> {
    let coordinate = |axis: usize| {
        let steps = binary(Binary::Div, number, stride(extents, axis).0);
        if axis == 0 { steps } else { binary(Binary::Rem, steps, index(extents[axis])) }
    };
    (0..extents.len()).map(coordinate).collect()
}

/// The coordinates in an array of an element of a tile that spans its last axes from `offset` on.
pub fn coordinates_within(offset: &[Reg], extents: &[usize], number: Reg) -> Vec<Reg> {
    let (fixed, spanned) = offset.split_at(offset.len() - extents.len());
    let steps = spanned.iter().zip(unflatten(extents, number));
    fixed.iter().copied().chain(steps.map(|(&start, step)| binary(Binary::Add, start, step))).collect()
}
