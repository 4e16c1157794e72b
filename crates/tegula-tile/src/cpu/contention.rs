//! Threads that update the same cache lines mostly wait for each other. There are two ways round that.
//!
//! Where a kernel only sums into a short array, such as a histogram or a total, each task adds into a copy of its own,
//! with plain instructions, and adds that to the array once, when it ends. Where it does little but update a longer one,
//! a single thread, which needs no atomic instructions, beats a few.

use tegula_core::DType;

use super::array::{Line, RawArray};
use crate::ir::{Access, Binary, Instruction, Op, Program};
use crate::types::number::Primitive;

/// A copy should fit the second-level cache.
const MOST_BINS: usize = 1 << 16;
/// Adding a copy to the array must cost little beside filling it.
const SUMS_PER_BIN: usize = 4;
/// What an update costs by `Program::work`: on a thread that is alone, and on one of several.
const UPDATE_WORK: [usize; 2] = [16, 96];

/// What a kernel does to one of its arrays.
pub struct Updates {
    /// A guess at how many scalars one block updates.
    pub per_block: usize,
    /// Whether it only adds to the array, whose scalars are all of one type that a [`Tally`] takes.
    only_sums: bool,
    /// Whether it adds whole tiles, which only machine code tallies.
    pub has_tiles: bool,
}

impl Updates {
    pub fn of(program: &Program, parameter: usize) -> Updates {
        let (own, is_other) = (&program.parameters[parameter], |Instruction { op, .. }: &Instruction| {
            let is_reached = op.accessed().is_some_and(|field| field.parameter == parameter);
            is_reached && !matches!(op, Op::Update(Binary::Add, _) | Op::Accumulate(_))
        });
        let fields = &own.element.fields;
        let is_all = |dtype: DType| fields.iter().all(|field| field.1 == dtype) && own.element.size == 4 * fields.len();
        let only_sums = own.access == Access::Write
            && [DType::I32, DType::U32, DType::F32].into_iter().any(is_all)
            && program.body.find(&is_other).is_none();
        let is_tile = |own: &Instruction| matches!(own.op, Op::Accumulate(field) if field.parameter == parameter);
        Updates { per_block: program.updates(parameter), only_sums, has_tiles: program.body.find(&is_tile).is_some() }
    }

    /// The scalars of the array, if a task of so many blocks should keep a tally of them.
    pub fn bins<'a>(&self, array: &'a RawArray<'a>, blocks: usize) -> Option<Line<'a>> {
        let bins = self.only_sums.then(|| array.field(0, 4).whole_array())??;
        pays(bins.len, blocks.saturating_mul(self.per_block)).then_some(bins)
    }
}

/// For blocks that each have so much `work`, and so many `updates` at which threads would meet.
pub fn is_quicker_alone(work: usize, updates: usize, threads: usize) -> bool {
    let [alone, together] = UPDATE_WORK.map(|cost| updates.saturating_mul(cost).saturating_add(work));
    alone.saturating_mul(threads) < together
}

/// Whether a [`Tally`] does, for so many sums.
pub fn pays(bins: usize, sums: usize) -> bool {
    bins <= MOST_BINS.min(sums / SUMS_PER_BIN)
}

/// The sums that a task has yet to add to an array, as the bits of a 4-byte type.
#[derive(Clone, Default)]
pub struct Tally<'a> {
    sums: Vec<u32>,
    flush: Option<(Line<'a>, Flush)>,
}

type Flush = fn(Line<'_>, &[u32]);

/// What changes no sum, not even the sign of a zero.
fn nothing<T: Primitive>() -> u32 {
    if T::DTYPE.is_float() { (-0_f32).to_bits() } else { 0 }
}

impl<'a> Tally<'a> {
    /// A sum for each bin.
    pub fn open(&mut self, bins: Line<'a>, dtype: DType) -> &mut [u32] {
        let (flush, nothing): (Flush, _) =
            if dtype.is_float() { (flush::<f32>, nothing::<f32>()) } else { (flush::<u32>, nothing::<u32>()) };
        if self.flush.replace((bins, flush)).is_none() {
            self.sums.resize(bins.len, nothing);
        }
        &mut self.sums
    }

    pub fn flush(&mut self) {
        self.flush.take().into_iter().for_each(|(bins, flush)| flush(bins, &self.sums));
    }
}

fn flush<T: Primitive>(bins: Line<'_>, sums: &[u32]) {
    for (bin, sum) in sums.iter().enumerate().filter(|&(_, &sum)| sum != nothing::<T>()) {
        bins.add(bin, T::load(bytemuck::cast(*sum)));
    }
}
