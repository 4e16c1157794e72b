//! The steps that add to a [`Tally`](crate::cpu::contention::Tally), for an array of one axis.

use bytemuck::cast_slice_mut;
use tegula_core::DType;
use tegula_math::CHUNK;
use tegula_simd::mask::set_bits;

use super::Machine;
use super::lanes::Lanes;
use super::prefetch::Prefetcher;
use super::scalars::{Linear, Register};
use crate::cpu::array::FieldArray;
use crate::cpu::contention::pays;
use crate::ir::Binary;
use crate::types::number::Primitive;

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
    let bins = array.line(array.extents()[0], |_| Some((0, 1)));
    let Some(bins) = bins.filter(|bins| pays(bins.len, task.blocks.len())) else { return false };
    let sums = tallies[tally].open(bins, T::DTYPE);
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
