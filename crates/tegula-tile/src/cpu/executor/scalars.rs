//! The registers that hold a scalar for each lane.
//!
//! Most scalars of a kernel are the same in all lanes, or are indices that rise by a fixed step from lane to lane. Such
//! a value is kept as two numbers, and is written out for each lane only when a step needs that. So index arithmetic
//! and bounds checks cost next to nothing, and an access knows whether its lanes are neighbours in memory.

use std::ops::Range;

use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};
use tegula_core::{DType, Element, Scalar, with_element};
use tegula_math::{CHUNK, Evaluator};
use tegula_simd::Isa;
use tegula_simd::formula::{Input, Scratch};

use super::formulas::Wired;
use super::lanes::{Lanes, MAX_LANES};
use crate::cpu::file::{CacheLine, LINE_BYTES, with_bits};

/// The value `first + step * lane`, wrapping. Only a 32-bit type can have a step other than 0, and then this gives its
/// bits.
#[derive(Clone, Copy, Default)]
pub struct Linear {
    /// The value's bits, with zeros above them.
    pub first: u64,
    pub step: i32,
}

impl Linear {
    #[inline(always)]
    pub fn ramp(first: i32, step: i32) -> Linear {
        Linear { first: (first as u32).into(), step }
    }

    #[inline(always)]
    pub fn uniform<T: Element>(value: T) -> Linear {
        Linear::from_bytes(bytemuck::bytes_of(&value.store()))
    }

    #[inline(always)]
    pub fn from_bytes(bytes: &[u8]) -> Linear {
        let mut first = [0; 8];
        first[..bytes.len()].copy_from_slice(bytes);
        Linear { first: u64::from_le_bytes(first), step: 0 }
    }

    #[inline(always)]
    pub fn at(self, lane: usize) -> i32 {
        (self.first as i32).wrapping_add(self.step.wrapping_mul(lane as i32))
    }
}

/// Names one of the [`Scalars`].
#[derive(Clone, Copy)]
pub struct Register {
    index: usize,
    pub dtype: DType,
    /// The bytes of a chunk of its values.
    bytes: u32,
}

impl Register {
    pub fn new(index: usize, dtype: DType) -> Register {
        Register { index, dtype, bytes: (dtype.size() * CHUNK) as u32 }
    }

    #[inline(always)]
    fn bytes(self, chunks: Range<usize>) -> Range<usize> {
        chunks.start * self.bytes as usize..chunks.end * self.bytes as usize
    }
}

/// Room for the widest type. The extra lines keep registers off one another's cache sets.
type Values = [CacheLine; MAX_LANES * 8 / LINE_BYTES + 16];

#[cold]
fn allocate() -> Box<Values> {
    Box::new([CacheLine::zeroed(); _])
}

#[derive(Default)]
struct Contents<'a> {
    /// If there is one, `values` are only a copy of it.
    linear: Option<Linear>,
    /// How many chunks of `values` hold that copy.
    spread: usize,
    /// How many lanes were active when it was defined. Any that use it are among them.
    lanes: usize,
    /// Left by an earlier launch, or else allocated when they are first written.
    values: Option<Box<Values>>,
    /// Part of a read-only array, which stands in for `values`. No variable has one.
    borrowed: Option<&'a [u8]>,
}

impl Contents<'_> {
    #[inline(always)]
    fn values<T: Pod>(&self) -> &[T] {
        match self.borrowed {
            Some(bytes) => cast_slice(bytes),
            None => self.values.as_deref().map_or(&[], |values| cast_slice(values)),
        }
    }

    #[inline(always)]
    fn set(&mut self, value: Linear, lanes: usize) {
        (self.linear, self.borrowed, self.spread, self.lanes) = (Some(value), None, 0, lanes);
    }

    /// Notes that `values` have been written for so many lanes.
    #[inline(always)]
    fn set_varying(&mut self, lanes: usize) {
        (self.linear, self.borrowed, self.spread, self.lanes) = (None, None, usize::MAX, lanes);
    }

    #[inline(always)]
    fn values_mut<T: Pod>(&mut self) -> &mut [T] {
        cast_slice_mut(&mut self.values.get_or_insert_with(allocate)[..])
    }

    #[inline(always)]
    fn is_uniform(&self) -> bool {
        matches!(self.linear, Some(Linear { step: 0, .. }))
    }

    /// It must have been spread, unless it is uniform.
    #[inline(always)]
    fn as_input(&self) -> Input<'_> {
        match self.linear {
            Some(Linear { first, step: 0 }) => Input::Uniform(f32::from_bits(first as u32)),
            _ => Input::Chunks(self.values()),
        }
    }

    /// One lane's value, as a uniform one.
    #[inline]
    fn in_lane(&self, dtype: DType, lane: usize) -> Linear {
        match self.linear {
            Some(uniform @ Linear { step: 0, .. }) => uniform,
            Some(ramp) => Linear::ramp(ramp.at(lane), 0),
            None => Linear::from_bytes(&self.values()[lane * dtype.size()..][..dtype.size()]),
        }
    }
}

pub struct SetAside<'a>(Vec<(Register, Contents<'a>)>);

/// The memory of [`Scalars`], between launches.
#[derive(Default)]
pub struct Pool {
    values: Vec<Box<Values>>,
    scratch: Scratch,
}

pub struct Scalars<'a> {
    all: Vec<Contents<'a>>,
    /// Formulas write to spare memory from here, since a result may share a register with an input.
    pool: Pool,
    /// How many chunks the lanes that are now running have.
    pub chunks: usize,
}

impl<'a> Scalars<'a> {
    pub fn new(registers: usize, mut pool: Pool) -> Self {
        // The last registers are the ones that change, so they get what memory there is.
        let mut all =
            Vec::from_iter((0..registers).map(|_| Contents { values: pool.values.pop(), ..Contents::default() }));
        all.reverse();
        Scalars { all, pool, chunks: 0 }
    }

    pub fn into_pool(mut self) -> Pool {
        self.pool.values.extend(self.all.into_iter().filter_map(|contents| contents.values));
        self.pool
    }

    #[inline(always)]
    pub fn linear(&self, register: Register) -> Option<Linear> {
        self.all[register.index].linear
    }

    /// Defines a register for so many lanes.
    #[inline(always)]
    pub fn set(&mut self, register: Register, value: Linear, lanes: usize) {
        self.all[register.index].set(value, lanes);
    }

    /// As [`set`](Self::set), with values that the caller writes.
    #[inline(always)]
    pub fn vary<T: Pod>(&mut self, register: Register, lanes: usize) -> &mut [T] {
        let contents = &mut self.all[register.index];
        contents.set_varying(lanes);
        contents.values_mut()
    }

    /// As [`set`](Self::set), with the values of whole chunks from lane 0 on. It must not be a variable.
    #[inline(always)]
    pub fn borrow(&mut self, register: Register, bytes: &'a [u8], lanes: usize) {
        let contents = &mut self.all[register.index];
        contents.set_varying(lanes);
        contents.borrowed = Some(bytes);
    }

    /// Ends a step that wrote values. A single lane's becomes uniform, since per-element regions may read it in all
    /// lanes.
    pub fn settle(&mut self, register: Register, active: &Lanes) {
        if active.count == 1 {
            self.set(register, self.all[register.index].in_lane(register.dtype, active.start), 1);
        }
    }

    /// Makes sure that [`values`](Self::values) has every lane's.
    #[inline(always)]
    pub fn spread(&mut self, isa: Isa, register: Register) {
        if self.all[register.index].spread < self.chunks {
            self.write_out(isa, register, self.chunks);
        }
    }

    /// Spreads a register unless it is uniform, and says whether it did.
    #[inline(always)]
    fn spread_if_varying(&mut self, isa: Isa, register: Register) -> bool {
        let varies = !self.all[register.index].is_uniform();
        if varies {
            self.spread(isa, register);
        }
        varies
    }

    /// Makes sure that [`chunk`](Self::chunk) has every lane's value.
    #[inline(always)]
    pub fn prepare(&mut self, isa: Isa, register: Register) {
        let contents = &self.all[register.index];
        if contents.spread == 0 {
            self.write_out(isa, register, if contents.is_uniform() { 1 } else { self.chunks });
        }
    }

    fn write_out(&mut self, isa: Isa, register: Register, chunks: usize) {
        let contents = &mut self.all[register.index];
        let linear = contents.linear.expect("varying values are always written out");
        contents.spread = chunks;
        // Multiplying by this repeats a value across 64 bits.
        let ones =
            [0x0101_0101_0101_0101, 0x0001_0001_0001_0001, 0x1_0000_0001, 1][register.dtype.size().ilog2() as usize];
        isa.vectorize_into(
            cast_slice_mut::<_, [u64; 8]>(&mut contents.values_mut::<u8>()[register.bytes(0..chunks)]),
            #[inline(always)]
            |lines| match linear.step {
                0 => lines.fill([linear.first * ones; 8]),
                _ => cast_slice_mut(lines).iter_mut().enumerate().for_each(|(lane, value)| *value = linear.at(lane)),
            },
        );
    }

    #[inline(always)]
    pub fn values<T: Pod>(&self, register: Register) -> &[T] {
        self.all[register.index].values()
    }

    /// The chunks of a prepared register from one on, or just one if it is uniform.
    #[inline(always)]
    fn operand(&self, register: Register, first: usize) -> &[u8] {
        let contents = &self.all[register.index];
        match contents.is_uniform() {
            true => &contents.values()[register.bytes(0..1)],
            false => &contents.values()[register.bytes(0..first).end..],
        }
    }

    #[inline(always)]
    pub fn chunk<T: Pod>(&self, register: Register, chunk: usize) -> &[T; CHUNK] {
        &cast_slice(self.operand(register, chunk))[0]
    }

    /// One lane's value.
    pub fn scalar(&self, register: Register, lane: usize) -> Scalar {
        let bytes = self.all[register.index].in_lane(register.dtype, lane).first.to_le_bytes();
        with_element!(register.dtype, T => T::load(bytemuck::pod_read_unaligned(&bytes[..size_of::<T>()])).to_scalar())
    }

    /// Lends out a register's values while others are read. They are varying afterwards.
    #[inline(always)]
    fn rewrite(&mut self, out: Register, active: &Lanes, lanes: usize, write: impl FnOnce(&Self, &mut [u8])) {
        let mut values = self.all[out.index].values.take().unwrap_or_else(allocate);
        write(self, &mut cast_slice_mut(&mut values[..])[out.bytes(active.chunks())]);
        let contents = &mut self.all[out.index];
        contents.set_varying(lanes);
        contents.values = Some(values);
    }

    /// Defines `out`, which is none of the operands.
    #[inline(always)]
    pub fn evaluate<const N: usize>(
        &mut self,
        isa: Isa,
        evaluator: &Evaluator,
        operands: &[Register; N],
        out: Register,
        active: &Lanes,
    ) {
        for &operand in operands {
            self.prepare(isa, operand);
        }
        let first = active.chunks().start;
        self.rewrite(
            out,
            active,
            active.count,
            #[inline(always)]
            |this, results| {
                let mut slices = [&[][..]; 3];
                for index in 0..N {
                    slices[index] = this.operand(operands[index], first);
                }
                evaluator.apply_to_chunks(&slices, results)
            },
        );
    }

    #[inline(always)]
    pub fn evaluate_formula(&mut self, isa: Isa, Wired { formula, inputs, outputs }: &Wired, active: &Lanes) {
        let mut varying = 0;
        for &input in inputs {
            varying = varying << 1 | u32::from(self.spread_if_varying(isa, input));
        }
        let (chunks, Scalars { all, pool: Pool { values: spare, scratch }, .. }) = (active.chunks(), self);
        if spare.len() < outputs.len() {
            spare.resize_with(outputs.len(), allocate);
        }
        formula.run(
            isa,
            scratch,
            chunks.start..if varying == 0 { chunks.start + 1 } else { chunks.end },
            inputs.iter().map(|input| all[input.index].as_input()),
            spare.iter_mut().map(|values| cast_slice_mut(&mut values[..])),
        );
        for (&(out, sources), values) in outputs.iter().zip(spare) {
            let contents = &mut all[out.index];
            if sources & varying == 0 {
                contents.set(Linear::uniform::<f32>(cast_slice(&values[..])[chunks.start * CHUNK]), active.count);
            } else {
                std::mem::swap(contents.values.get_or_insert_with(allocate), values);
                contents.set_varying(active.count);
            }
        }
    }

    /// Registers of 4-byte types as the inputs of a recurrence, and memory to run it in.
    pub fn as_inputs(&mut self, isa: Isa, registers: &[Register]) -> (Vec<Input<'_>>, &mut Scratch) {
        registers.iter().for_each(|&register| _ = self.spread_if_varying(isa, register));
        (registers.iter().map(|register| self.all[register.index].as_input()).collect(), &mut self.pool.scratch)
    }

    /// Defines `to` as a copy. If `from` is not needed again, the two just trade their memory.
    #[inline]
    pub fn copy(&mut self, to: Register, from: Register, is_last_use: bool, active: &Lanes) {
        let Ok([target, source]) = self.all.get_disjoint_mut([to.index, from.index]) else { return };
        match source.linear {
            Some(linear) => return self.set(to, linear, active.count),
            None if is_last_use && source.borrowed.is_none() => std::mem::swap(&mut target.values, &mut source.values),
            None => {
                let bytes = to.bytes(active.chunks());
                target.values_mut::<u8>()[bytes.clone()].copy_from_slice(&source.values()[bytes])
            }
        }
        target.set_varying(active.count);
    }

    /// Takes the contents of those registers that differ between lanes, until they are [restored](Self::restore).
    pub fn set_aside(&mut self, registers: &[Register]) -> SetAside<'a> {
        let mut take = |&register: &Register| {
            let contents = Some(&mut self.all[register.index]).filter(|contents| !contents.is_uniform())?;
            let spare = Contents { values: self.pool.values.pop(), ..Contents::default() };
            Some((register, std::mem::replace(contents, spare)))
        };
        SetAside(registers.iter().filter_map(&mut take).collect())
    }

    /// Gives all lanes what one of them had in those registers.
    pub fn pick(&mut self, saved: &SetAside, lane: usize) {
        saved.0.iter().for_each(|(register, contents)| self.set(*register, contents.in_lane(register.dtype, lane), 1));
    }

    pub fn restore(&mut self, saved: SetAside<'a>) {
        for (register, contents) in saved.0 {
            self.pool.values.extend(std::mem::replace(&mut self.all[register.index], contents).values);
        }
    }

    /// As [`copy`](Self::copy), but the other lanes for which `to` was defined keep their values.
    #[inline]
    pub fn assign(&mut self, isa: Isa, to: Register, from: Register, is_last_use: bool, active: &Lanes) {
        if self.all[to.index].lanes == active.count || to.index == from.index {
            return self.copy(to, from, is_last_use, active);
        }
        self.spread(isa, to);
        self.prepare(isa, from);
        self.rewrite(to, active, self.all[to.index].lanes, |this, old| {
            let new = this.operand(from, active.chunks().start);
            with_bits!(to.dtype, T => blend::<T>(isa, cast_slice_mut(old), cast_slice(new), active))
        });
    }
}

/// `new` may be one chunk, which stands for all.
fn blend<T: Pod>(isa: Isa, old: &mut [[T; CHUNK]], new: &[[T; CHUNK]], active: &Lanes) {
    isa.vectorize_into(
        old,
        #[inline(always)]
        |old| {
            for (index, (old, chunk)) in old.iter_mut().zip(active.chunks()).enumerate() {
                let (new, word) = (new[index.min(new.len() - 1)], active.word(chunk));
                // Half of the word at a time is as wide as the usual types.
                for (half, bits) in [(0, word as u32), (32, (word >> 32) as u32)] {
                    for lane in 0..32 {
                        let (new, old) = (new[half + lane], &mut old[half + lane]);
                        *old = std::hint::select_unpredictable(bits & 1 << lane != 0, new, *old);
                    }
                }
            }
        },
    );
}
