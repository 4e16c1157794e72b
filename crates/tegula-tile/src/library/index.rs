//! Coordinates and their checks, for the rest of the library.

use tegula_core::Code;
use tegula_macros::library;

use crate::cpu::execute::fault;
use crate::cpu::support::shown;
use crate::ir::{Binary, Text};
use crate::stage::staged::Staged;
use crate::types::shape::{Coordinates, TileShape};
use crate::types::value::Value;
use crate::{builder, stage};

#[library]
pub fn coordinates<const RANK: usize>(index: impl Coordinates<RANK>) -> [i32; RANK] {
    primitive!(cpu: index.to_array(), ir: index.retype())
}

/// Whether each coordinate is at least 0 and less than its extent.
#[library]
pub fn within<const RANK: usize>(index: [i32; RANK], extents: [i32; RANK]) -> bool {
    primitive!(
        cpu: (0..RANK).fold(true, |inside, axis| inside & ((index[axis] as u32) < extents[axis] as u32)),
        ir: Staged::holding(vec![builder::is_inside(&index.registers(), &extents.registers())]),
    )
}

#[library]
fn out_of_range<const RANK: usize>(index: [i32; RANK], extents: [i32; RANK]) {
    primitive!(
        cpu: report(index, extents),
        ir: stage::control::fail_with(Code::IndexOutOfRange, Text::OUT_OF_RANGE, &[index.registers(), extents.registers()]),
    )
}

#[cold]
#[inline(never)]
#[track_caller]
fn report<const RANK: usize>(index: [i32; RANK], extents: [i32; RANK]) -> ! {
    fault(Code::IndexOutOfRange, Text::fill(Text::OUT_OF_RANGE, &[shown(&index), shown(&extents)]))
}

/// Fails the launch unless `index` is in range.
#[library]
pub fn require<const RANK: usize>(index: [i32; RANK], extents: [i32; RANK]) -> [i32; RANK] {
    primitive!(
        cpu: if within(index, extents) { index } else { report(index, extents) },
        ir: {
            builder::check_index(&index.registers(), &extents.registers());
            index
        },
    )
}

/// As [`require`], but a negative coordinate counts from the end.
#[library]
pub fn checked<const RANK: usize>(index: [i32; RANK], extents: [i32; RANK]) -> [i32; RANK] {
    let wrapped = index + ((index >> 31) & extents);
    if !within(wrapped, extents) {
        out_of_range(index, extents);
    }
    wrapped
}

/// The row-major position in a tile of shape `S`. Surplus leading coordinates and axes of extent 1 are ignored, as
/// broadcasting needs.
#[library]
pub fn flatten<S: TileShape>(index: impl Value + AsRef<[i32]>) -> i32 {
    primitive!(
        cpu: {
            let (index, mut position) = (index.as_ref(), 0_i32);
            for axis in 0..S::EXTENTS.len() {
                let coordinate = if S::EXTENTS[axis] > 1 { index[index.len() - S::EXTENTS.len() + axis] } else { 0 };
                position = position.wrapping_mul(S::EXTENTS[axis] as i32).wrapping_add(coordinate);
            }
            position
        },
        ir: Staged::holding(vec![builder::flatten(S::EXTENTS, &index.registers())]),
    )
}

/// Where in an array the element `index` of a tile lies, if the tile spans the last axes and starts at `offset`.
#[library]
pub fn displaced<const RANK: usize>(offset: [i32; RANK], index: impl Value + AsRef<[i32]>) -> [i32; RANK] {
    primitive!(
        cpu: {
            let mut sum = offset;
            sum.iter_mut().rev().zip(index.as_ref().iter().rev()).for_each(|(sum, &i)| *sum = sum.wrapping_add(i));
            sum
        },
        ir: {
            let mut sum = offset.registers();
            let axes = sum.iter_mut().rev().zip(index.registers().into_iter().rev());
            axes.for_each(|(sum, i)| *sum = builder::binary(Binary::Add, *sum, i));
            Staged::holding(sum)
        },
    )
}

/// The shape that a type names, as an argument.
#[inline(always)]
pub fn shape_of<S: TileShape>() -> S {
    S::default()
}

#[allow(non_camel_case_types)]
pub struct shape_of {}

impl shape_of {
    pub fn staged<S: TileShape>() -> Staged<S> {
        stage::operators::shape()
    }
}
