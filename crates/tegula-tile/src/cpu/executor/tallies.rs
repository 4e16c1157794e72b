//! Sums into a short array, such as a histogram or a total, that the kernel does not otherwise touch.
//!
//! Threads that update the same few cache lines mostly wait for each other. So each task adds into a copy of its own,
//! with plain instructions, and adds that to the array once, when it ends.

use bytemuck::cast_slice_mut;
use tegula_core::DType;
use tegula_math::CHUNK;
use tegula_simd::mask::set_bits;

use super::Machine;
use super::lanes::Lanes;
use super::prefetch::Prefetcher;
use super::scalars::{Linear, Register};
use crate::cpu::array::FieldArray;
use crate::ir::Binary;
use crate::types::number::Primitive;

/// A copy should fit the second-level cache.
const MOST_BINS: usize = 1 << 16;
/// Adding a copy to the array must cost little beside filling it.
const POINTS_PER_BIN: usize = 4;

/// The sums that one instruction has yet to add to its array, as the bits of a 4-byte type.
#[derive(Clone, Default)]
pub struct Tally<'a> {
    sums: Vec<u32>,
    flush: Option<(FieldArray<'a>, Flush)>,
}

type Flush = fn(FieldArray<'_>, &[u32]);

/// What changes no sum, not even the sign of a zero.
fn nothing<T: Primitive>() -> u32 {
    if T::DTYPE.is_float() { (-0_f32).to_bits() } else { 0 }
}

impl<'a> Tally<'a> {
    /// The sums for an array of one axis, unless they would not pay in a task of that many points.
    pub fn open(&mut self, array: FieldArray<'a>, dtype: DType, points: usize) -> Option<&mut [u32]> {
        let bins = array.extents()[0];
        if bins > MOST_BINS.min(points / POINTS_PER_BIN) {
            return None;
        }
        let (flush, nothing): (Flush, _) =
            if dtype.is_float() { (flush::<f32>, nothing::<f32>()) } else { (flush::<u32>, nothing::<u32>()) };
        if self.flush.replace((array, flush)).is_none() {
            self.sums.resize(bins, nothing);
        }
        Some(&mut self.sums)
    }

    pub fn flush(&mut self) {
        self.flush.take().into_iter().for_each(|(array, flush)| flush(array, &self.sums));
    }
}

fn flush<T: Primitive>(array: FieldArray<'_>, sums: &[u32]) {
    for (bin, sum) in sums.iter().enumerate().filter(|&(_, &sum)| sum != nothing::<T>()) {
        array.add(bin, T::load(bytemuck::cast(*sum)));
    }
}

/// Adds each active lane's value to its bin of an array of one axis, and says so, unless a tally would not pay. It
/// takes the tally's number, and the registers of the index and the value.
pub type Add = for<'a> fn(&mut Machine<'a>, usize, FieldArray<'a>, [Register; 2]) -> bool;

pub fn adder(dtype: DType) -> Option<Add> {
    match dtype {
        DType::I32 | DType::U32 => Some(add::<u32>),
        DType::F32 => Some(add::<f32>),
        _ => None,
    }
}

fn add<'a, T: Primitive>(
    machine: &mut Machine<'a>,
    tally: usize,
    array: FieldArray<'a>,
    registers: [Register; 2],
) -> bool {
    let Machine { isa, task, scalars, tallies, active, cost, prefetcher, .. } = machine;
    // On one thread, floats are summed in the order of the points.
    if T::DTYPE.is_float() && !array.is_contended() {
        return false;
    }
    let Some(sums) = tallies[tally].open(array, T::DTYPE, task.blocks.len()) else { return false };
    let [index, value] = registers;
    scalars.spread(*isa, index);
    cost.add_scattered(active.count, false);
    let (sums, uniform) = (cast_slice_mut(sums), scalars.linear(value).filter(|value| value.step == 0));
    // Counting is a third quicker with no values to load.
    if let Some(Linear { first, .. }) = uniform {
        add_each::<T>(sums, scalars.values(index), active, prefetcher, |_, _| bytemuck::cast(first as u32));
    } else {
        scalars.spread(*isa, value);
        let values = scalars.values::<[_; CHUNK]>(value);
        add_each::<T>(sums, scalars.values(index), active, prefetcher, |chunk, lane| values[chunk][lane]);
    }
    true
}

#[inline(always)]
fn add_each<T: Primitive>(
    sums: &mut [T::Stored],
    indices: &[[u32; CHUNK]],
    active: &Lanes,
    prefetcher: &mut Prefetcher,
    value: impl Fn(usize, usize) -> T::Stored,
) {
    for chunk in active.chunks() {
        if chunk % 4 == 0 {
            prefetcher.advance();
        }
        let indices = &indices[chunk];
        let mut add = |lane: usize, index: u32| match sums.get_mut(index as usize) {
            Some(sum) => *sum = T::load(*sum).binary(Binary::Add, T::load(value(chunk, lane))).store(),
            None => outside(),
        };
        if active.word(chunk) != u64::MAX {
            set_bits(active.word(chunk)).for_each(|lane| add(lane, indices[lane]));
            continue;
        }
        // A load waits until the stores before it have their addresses, so several indices are read before any is used.
        for (group, &indices) in indices.as_chunks::<8>().0.iter().enumerate() {
            indices.into_iter().enumerate().for_each(|(lane, index)| add(8 * group + lane, index));
        }
    }
}

/// An index outside the array adds nothing. Saying that this is rare keeps jumps off the usual path.
#[cold]
fn outside() {}
