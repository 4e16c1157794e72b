//! An array as the executor sees it: one scalar field at a time, with a type that is known only at run time.
//!
//! Outside the array, a read gives zero and a write does nothing.

use std::ops::Range;

use tegula_math::CHUNK;
use tegula_simd::Matrix;
use tegula_simd::mask::set_bits;

use super::{Action, RawArray, Visit, is_one_run};
use crate::cpu::execute::isa;
use crate::cpu::racy;
use crate::ir::Binary;
use crate::types::number::Primitive;
use crate::types::value::FieldVisitor;

/// The scalars that lie at one offset in each element of an array.
#[derive(Clone, Copy)]
pub struct FieldArray<'a> {
    array: &'a RawArray<'a>,
    first: *mut u8,
    /// Of a scalar, in bytes.
    size: usize,
}

/// Scalars that exist, a fixed number of bytes apart.
#[derive(Clone, Copy)]
pub struct Line<'a> {
    field: FieldArray<'a>,
    first: *mut u8,
    pub pitch: isize,
    pub len: usize,
    /// Each of them starts a row of at least this many neighbouring scalars.
    pub room: usize,
}

/// No element lies this many bytes into an array.
const OUTSIDE: usize = usize::MAX;

impl<'a> RawArray<'a> {
    /// `offset` and `size` are in bytes.
    #[inline(always)]
    pub fn field(&'a self, offset: usize, size: usize) -> FieldArray<'a> {
        let [whole, align] = self.element_bytes;
        assert!(
            size.is_power_of_two() && offset < whole && size <= whole - offset && (offset | align) & (size - 1) == 0
        );
        FieldArray { array: self, first: self.first.wrapping_add(offset), size }
    }

    /// How many bytes into the array the first `axes` coordinates of each index lead.
    fn offsets<'c>(&self, axes: usize, coordinates: &dyn Fn(usize) -> &'c [i32; CHUNK]) -> [usize; CHUNK] {
        let mut offsets = [0_usize; CHUNK];
        for axis in 0..axes {
            let (coordinates, extent, stride) = (coordinates(axis), self.extents[axis] as u32, self.strides[axis]);
            isa().vectorize_into(
                &mut offsets,
                #[inline(always)]
                move |offsets| {
                    for (offset, &at) in offsets[..CHUNK].iter_mut().zip(coordinates) {
                        let next = offset.wrapping_add((at as u32 as usize).wrapping_mul(stride));
                        *offset = if (*offset != OUTSIDE) & ((at as u32) < extent) { next } else { OUTSIDE };
                    }
                },
            );
        }
        offsets
    }
}

impl<'a> FieldArray<'a> {
    /// # Safety
    /// `address` is that of this field of an element.
    #[inline(always)]
    unsafe fn visit<P: Primitive>(self, address: *mut u8, action: Action, value: P, expected: P) -> P {
        assert!(size_of::<P>() == self.size);
        Visit::new(address, action, self.array.writable, self.array.is_contended).visit(0, value, expected)
    }

    pub fn extents(self) -> &'a [usize] {
        &self.array.extents
    }

    pub fn is_contended(self) -> bool {
        self.array.is_contended
    }

    /// Every scalar of the array, if they fill it from this field on and leave no gaps. It is never empty.
    pub fn whole_array(self) -> Option<Line<'a>> {
        let RawArray { first, extents, strides, element_bytes, .. } = self.array;
        let grow = |bytes: usize, (&extent, &stride): (&usize, &usize)| {
            (extent == 1 || extent > 1 && stride == bytes).then(|| bytes * extent)
        };
        let len = extents.iter().zip(strides).rev().try_fold(element_bytes[0], grow)? / self.size;
        (self.first == *first).then_some(Line { field: self, first: *first, pitch: self.size as isize, len, room: 1 })
    }

    /// The line of `len` indices, unless one is outside. For each axis, `index` gives the first coordinate and the
    /// step.
    #[inline(always)]
    pub fn line(self, len: usize, index: impl Fn(usize) -> Option<(i32, i32)>) -> Option<Line<'a>> {
        let mut line = Line { field: self, first: self.first, pitch: 0, len, room: 1 };
        let steps = i64::from(u32::try_from(len.checked_sub(1)?).ok()?);
        for (axis, (&extent, &stride)) in self.array.extents.iter().zip(&self.array.strides).enumerate() {
            let (first, step) = index(axis)?;
            let step = if len == 1 { 0 } else { step };
            // A negative coordinate becomes a huge one.
            let furthest = (first as u64).max((i64::from(first) + i64::from(step) * steps) as u64);
            let room = (extent as u64).checked_sub(furthest).filter(|&room| room > 0)?;
            line.first = line.first.wrapping_add((first as usize).wrapping_mul(stride));
            line.pitch = line.pitch.wrapping_add((step as isize).wrapping_mul(stride as isize));
            line.room = if stride == self.size { room as usize } else { 1 };
        }
        Some(line)
    }

    /// Of `len` positions along the last axis from `start` on, those that exist.
    #[inline(always)]
    pub fn row(self, start: &[i32], len: usize) -> Option<(Range<usize>, Line<'a>)> {
        let last = self.array.extents.len().checked_sub(1)?;
        let (first, size) = (i64::from(start[last]), self.array.extents[last] as i64);
        let [from, to] = [-first, size - first].map(|position| position.clamp(0, len as i64) as usize);
        let index = |axis: usize| Some(if axis == last { (start[last].max(0), 1) } else { (start[axis], 0) });
        Some((from..to, self.line(to - from, index)?))
    }

    /// Acts on the scalars at the `chosen` ones of a chunk of indices, in order. `coordinates` gives those of each
    /// index on one axis, `operands` the value and the expected value for one of them, and `earlier` is told what was
    /// there.
    #[inline(always)]
    pub fn scattered<'c, P: Primitive>(
        self,
        coordinates: &dyn Fn(usize) -> &'c [i32; CHUNK],
        chosen: u64,
        action: Action,
        operands: impl Fn(usize) -> [P; 2],
        mut earlier: impl FnMut(usize, P),
    ) {
        let RawArray { extents, strides, writable, is_contended, .. } = self.array;
        let (mut visit, mut outer) = (Visit::new(self.first, action, *writable, *is_contended), None);
        assert!(size_of::<P>() == self.size);
        // The last axis is followed here, which is all that there is to do for most such accesses.
        let last = extents.len().saturating_sub(1);
        let offsets = if last == 0 { &[0; CHUNK] } else { outer.insert(self.array.offsets(last, coordinates)) };
        let (along, extent, stride) =
            extents.get(last).map_or((&[0; CHUNK], 1, 0), |&extent| (coordinates(last), extent, strides[last]));
        // `RawArray::field` checked the field, so an index in range is all that `Visit` needs.
        macro_rules! act {
            ($which:ident, $offset:expr) => {{
                let (at, [value, expected]) = (along[$which] as u32 as usize, operands($which));
                let (is_inside, bytes) =
                    (at < extent && $offset != OUTSIDE, at.wrapping_mul(stride).wrapping_add($offset));
                earlier($which, if is_inside { visit.visit(bytes, value, expected) } else { P::ZERO })
            }};
        }
        if const { size_of::<P>() == 4 } && last == 0 && chosen == u64::MAX {
            #[expect(clippy::needless_range_loop, reason = "`which` names an index, and not only a coordinate")]
            for which in 0..CHUNK {
                act!(which, 0);
            }
        } else {
            for which in set_bits(chosen) {
                act!(which, offsets[which]);
            }
        }
    }
}

impl<'a> Line<'a> {
    /// Where it starts, for telling lines apart.
    pub fn address(&self) -> usize {
        self.first.addr()
    }

    #[inline(always)]
    fn at(&self, position: usize) -> *mut u8 {
        self.first.wrapping_offset(self.pitch.wrapping_mul(position as isize))
    }

    #[inline(always)]
    pub fn read_first<P: Primitive>(&self) -> P {
        // SAFETY: a line is never empty.
        unsafe { self.field.visit(self.first, Action::Read, P::ZERO, P::ZERO) }
    }

    pub fn add<P: Primitive>(&self, position: usize, value: P) {
        assert!(position < self.len);
        // SAFETY: the line's scalars exist.
        unsafe { self.field.visit(self.at(position), Action::Combine(Binary::Add), value, P::ZERO) };
    }

    #[inline(always)]
    pub fn read<P: Primitive>(&self, values: &mut [P::Stored]) {
        assert!(values.len() == self.len && size_of::<P>() == self.field.size);
        // SAFETY: the line's scalars exist. Any bytes make a plain value, and nothing writes to a read-only array.
        unsafe {
            match is_one_run::<P>(self.len, self.pitch as usize) {
                true if self.field.array.writable => {
                    racy::copy(values.as_mut_ptr().cast(), self.first, size_of_val(values))
                }
                true => values.as_mut_ptr().copy_from_nonoverlapping(self.first.cast(), self.len),
                false => values.iter_mut().enumerate().for_each(|(position, value)| {
                    *value = self.field.visit(self.at(position), Action::Read, P::ZERO, P::ZERO).store();
                }),
            }
        }
    }

    #[inline(always)]
    pub fn write<P: Primitive>(&self, values: &[P::Stored]) {
        assert!(values.len() == self.len && size_of::<P>() == self.field.size && self.field.array.writable);
        // SAFETY: the line's scalars exist, and a plain value has no padding.
        unsafe {
            match is_one_run::<P>(self.len, self.pitch as usize) {
                true => racy::copy(self.first, values.as_ptr().cast(), size_of_val(values)),
                false => values.iter().enumerate().for_each(|(position, &value)| {
                    self.field.visit(self.at(position), Action::Write, P::load(value), P::ZERO);
                }),
            }
        }
    }

    /// Its bytes and those of so many scalars before and after, if it is one run in storage that nothing writes to.
    #[inline(always)]
    pub fn with_margins(&self, before: usize, after: usize) -> Option<&'a [u8]> {
        let FieldArray { array: RawArray { constant, .. }, size, .. } = self.field;
        let start = self.address().checked_sub(constant.as_ptr().addr() + before * size)?;
        constant.get(start..)?.get(..(before + self.len + after) * size).filter(|_| self.pitch == size as isize)
    }

    /// The row of `columns` scalars that starts at one of this line's.
    #[inline(always)]
    pub fn row(&self, position: usize, columns: usize) -> Line<'a> {
        assert!(position < self.len && (1..=self.room).contains(&columns));
        Line { first: self.at(position), pitch: self.field.size as isize, len: columns, room: 1, ..*self }
    }

    /// Reads all such rows, which have `values` between them.
    #[inline(always)]
    pub fn read_rows<P: Primitive>(&self, values: &mut [P::Stored]) {
        // A call of `memcpy` costs more than a short row does, so such rows go in pieces of a fixed size.
        const PIECE: usize = 16;
        let columns = values.len() / self.len;
        for (position, values) in values.chunks_exact_mut(columns).enumerate() {
            let row = self.row(position, columns);
            if !columns.is_multiple_of(PIECE) || columns > 4 * PIECE {
                row.read::<P>(values);
                continue;
            }
            for (piece, values) in values.as_chunks_mut::<PIECE>().0.iter_mut().enumerate() {
                Line { first: row.at(piece * PIECE), len: PIECE, ..row }.read::<P>(values);
            }
        }
    }

    /// All such rows, in a read-only array of 4-byte scalars.
    pub fn rows(&self, columns: usize) -> Matrix<'a, u32> {
        assert!(!self.field.array.writable && self.field.size == 4 && self.pitch >= 0 && columns <= self.room);
        let row_stride = self.pitch as usize / 4;
        // SAFETY: it runs from one aligned scalar of the array to another, within storage that nothing writes to.
        let data = unsafe { std::slice::from_raw_parts(self.first.cast(), (self.len - 1) * row_stride + columns) };
        Matrix { data, rows: self.len, cols: columns, row_stride, col_stride: 1 }
    }
}
