//! The steps that read and write a kernel's arrays.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use smallvec::SmallVec;
use tegula_core::{DType, with_element};
use tegula_math::{CHUNK, Evaluator, Function};

use super::panels::Panel;
use super::planner::Planner;
use super::scalars::{Linear, Register, Scalars};
use super::{Machine, scratch, tallies};
use crate::cpu::array::{Action, FieldArray, Line};
use crate::cpu::file::{LINE_BYTES, Slot, with_bits};
use crate::cpu::reduce;
use crate::ir::{Access, Atomic, Binary, Extents, Field, Instruction, Op, Reg, operator};
use crate::types::number::Primitive;

/// A field of an array, and the registers that hold an index into it.
struct Place {
    parameter: usize,
    offset: usize,
    size: usize,
    index: Vec<Register>,
}

impl Place {
    #[inline(always)]
    fn array<'a>(&self, machine: &Machine<'a>) -> FieldArray<'a> {
        machine.task.raw_array(self.parameter).field(self.offset, self.size)
    }

    /// The scalars of the lanes from the first active one to the last, if they exist and the index is linear.
    #[inline(always)]
    fn line<'a>(&self, machine: &Machine<'a>) -> Option<Line<'a>> {
        let Machine { scalars, active, .. } = machine;
        let coordinate = |axis: usize| scalars.linear(self.index[axis]).map(|at| (at.at(active.start), at.step));
        self.array(machine).line(active.end - active.start, coordinate)
    }

    /// Acts on the scalar of each active lane, one after the other. `out` gets what was there.
    #[inline(always)]
    fn scattered<T: Primitive>(
        &self,
        machine: &mut Machine<'_>,
        action: Action,
        operands: Option<[Register; 2]>,
        out: Option<Register>,
    ) {
        let array = self.array(machine);
        let Machine { isa, scalars, active, cost, prefetcher, .. } = machine;
        self.index.iter().chain(operands.iter().flatten()).for_each(|&register| scalars.prepare(*isa, register));
        cost.add_scattered(active.count, false);
        let mut earlier = [T::ZERO.store(); CHUNK];
        for chunk in active.chunks() {
            if chunk % 4 == 0 {
                prefetcher.advance();
            }
            let operands =
                operands.map(|[value, expected]| [scalars.chunk(value, chunk), scalars.chunk(expected, chunk)]);
            array.scattered(
                &|axis| scalars.chunk(self.index[axis], chunk),
                active.word(chunk),
                action,
                |lane| {
                    operands.map_or([T::ZERO; 2], |[values, expected]| [T::load(values[lane]), T::load(expected[lane])])
                },
                |lane, value| out.into_iter().for_each(|_| earlier[lane] = value.store()),
            );
            out.into_iter().for_each(|out| scalars.vary(out, active.count)[chunk] = earlier);
        }
        out.into_iter().for_each(|out| scalars.settle(out, active));
    }

    /// The start of each row of a tile at this place, if it is a matrix that lies wholly inside an array with dense
    /// rows.
    #[inline(always)]
    fn whole_rows<'a>(&self, machine: &Machine<'a>, extents: &Extents) -> Option<Line<'a>> {
        let &[rows, columns] = &extents[..] else { return None };
        let corner = |axis: usize| {
            Some((machine.scalars.linear(self.index[axis])?.at(0), i32::from(axis + 2 == self.index.len())))
        };
        self.array(machine).line(rows, corner).filter(|line| line.room >= columns)
    }

    /// Visits the index and the slot of each row of a tile that lies at this place.
    #[inline(always)]
    fn for_each_row(&self, scalars: &Scalars, tile: Slot, extents: &Extents, mut visit: impl FnMut(&[i32], Slot)) {
        let corner: SmallVec<[i32; 4]> =
            self.index.iter().map(|&coordinate| scalars.scalar(coordinate, 0).to()).collect();
        let (&len, outer) = extents.split_last().expect("a tile has an axis");
        let mut index = corner.clone();
        for row in 0..tile.len / len {
            let mut rest = row;
            for ((coordinate, start), extent) in index.iter_mut().zip(&corner).rev().skip(1).zip(outer.iter().rev()) {
                // Past the greatest `i32` it wraps to below zero, which is outside the array too.
                (*coordinate, rest) = (start.wrapping_add((rest % extent) as i32), rest / extent);
            }
            visit(&index, tile.part(row * len, len));
        }
    }
}

/// Evaluates `$body` with `$T` a type that moves values of `$dtype`. A `bool` is any byte in an array, but 0 or 1 in a
/// register.
macro_rules! with_mover {
    ($dtype:expr, $T:ident => $body:expr) => {
        match $dtype {
            DType::Bool => { type $T = bool; $body }
            other => with_bits!(other, $T => $body),
        }
    };
}

impl Planner<'_> {
    fn place(&self, Field { parameter, field }: Field, index: &[Reg]) -> Place {
        let (offset, dtype) = self.program.parameters[parameter].element.fields[field];
        Place { parameter, offset, size: dtype.size(), index: self.registers(index) }
    }

    /// A panel for an access in a loop, unless anything could notice that it happens early or late.
    fn panel(&mut self, field: Field, dtype: DType) -> Option<usize> {
        let is_read_only = self.program.parameters[field.parameter].access == Access::Read;
        let suits = self.loops > 0 && dtype.size() == 4 && (is_read_only || self.accesses[field.parameter] == 1);
        self.panels += usize::from(suits);
        suits.then(|| self.panels - 1)
    }

    /// A tally for a sum, unless anything could notice that it arrives late.
    fn tally(&mut self, place: &Place, dtype: DType) -> Option<(usize, tallies::Add)> {
        let add = tallies::adder(dtype).filter(|_| place.index.len() == 1 && self.accesses[place.parameter] == 1)?;
        self.tallies += 1;
        Some((self.tallies - 1, add))
    }

    pub fn read(&mut self, field: Field, index: &[Reg], result: Reg) {
        let (place, out) = (self.place(field, index), self.register(result));
        let is_read_only = self.program.parameters[field.parameter].access == Access::Read;
        let may_borrow = is_read_only && !self.program[result].mutable && out.dtype != DType::Bool;
        let panel = if is_read_only { self.panel(field, out.dtype) } else { None };
        with_mover!(out.dtype, T => self.push(move |machine| read::<T>(machine, &place, panel, may_borrow, out)));
    }

    pub fn write(&mut self, field: Field, operands: &[Reg]) {
        let (place, value) = (self.place(field, &operands[1..]), self.register(operands[0]));
        let panel = self.panel(field, value.dtype);
        with_mover!(value.dtype, T => self.push(move |machine| write::<T>(machine, &place, panel, value)));
    }

    pub fn update(&mut self, Instruction { op, operands, results, .. }: &Instruction) {
        let (action, field, index) = match *op {
            Op::Update(op, field) => (Action::Combine(op), field, &operands[1..]),
            Op::Atomic(Atomic::Add, field) => (Action::Combine(Binary::Add), field, &operands[2..]),
            Op::Atomic(atomic, field) => (Action::Update(atomic), field, &operands[2..]),
            _ => unreachable!("{op:?} is no update"),
        };
        let (place, values) =
            (self.place(field, index), [0, operands.len() - index.len() - 1].map(|at| self.register(operands[at])));
        let out = results.first().filter(|&&reg| self.is_used(reg)).map(|&reg| self.register(reg));
        let dtype = values[0].dtype;
        let one_by_one: fn(&mut Machine<'_>, &Place, Action, [Register; 2], Option<Register>) =
            with_element!(dtype, T => update::<T>);
        let (Action::Combine(function), None) = (action, out) else {
            return self.push(move |machine| one_by_one(machine, &place, action, values, out));
        };
        let (evaluator, [old, new]) = (Evaluator::new(self.isa, Function::Binary(function), dtype), scratch(dtype));
        let tally = if function == Binary::Add { self.tally(&place, dtype) } else { None };
        let add_to_one: Option<fn(&mut Machine<'_>, Line<'_>, Register)> = match (function, dtype) {
            (Binary::Add, DType::F32) => Some(add_to_one_element::<f32>),
            (Binary::Add, DType::F64) => Some(add_to_one_element::<f64>),
            _ => None,
        };
        with_mover!(dtype, T => self.push(move |machine| {
            let (array, line) = (place.array(machine), place.line(machine));
            if let (Some(add), Some(line @ Line { pitch: 0, .. }), false) = (add_to_one, line, machine.active.has_gaps()) {
                return add(machine, line, values[0]);
            }
            // Elements that no other lane or thread changes need not be updated one at a time.
            if array.is_contended() || line.is_none_or(|line| line.pitch == 0) {
                if !tally.is_some_and(|(tally, add)| add(machine, tally, array, [place.index[0], values[0]])) {
                    one_by_one(machine, &place, action, values, out);
                }
                return;
            }
            read::<T>(machine, &place, None, false, old);
            machine.scalars.evaluate(machine.isa, &evaluator, &[old, values[0]], new, &machine.active);
            write::<T>(machine, &place, None, new);
        }));
    }

    pub fn load(&mut self, field: Field, operands: &[Reg], result: Reg) {
        let (place, padding) = (self.place(field, &operands[1..]), self.register(operands[0]));
        let (tile, extents) = (self.define(result), self.program[result].extents);
        with_mover!(tile.dtype, T => self.push(move |machine| {
            let array = place.array(machine);
            if let Some(rows) = place.whole_rows(machine, &extents) {
                return rows.read_rows::<T>(machine.file.values_mut(tile));
            }
            place.for_each_row(&machine.scalars, tile, &extents, |index, row| {
                let part = array.row(index, row.len);
                if part.as_ref().is_none_or(|(inside, _)| inside.len() < row.len) {
                    machine.file.fill(row, machine.scalars.scalar(padding, 0));
                }
                part.into_iter().for_each(|(inside, line)| line.read::<T>(&mut machine.file.values_mut(row)[inside]));
            });
        }));
    }

    pub fn store(&mut self, field: Field, operands: &[Reg]) {
        let (place, tile, extents) =
            (self.place(field, &operands[1..]), self.slot(operands[0]), self.program[operands[0]].extents);
        with_mover!(tile.dtype, T => self.push(move |machine| {
            let array = place.array(machine);
            if let Some(rows) = place.whole_rows(machine, &extents) {
                let values = machine.file.values(tile).chunks_exact(tile.len / rows.len).enumerate();
                return values.for_each(|(row, values)| rows.row(row, values.len()).write::<T>(values));
            }
            place.for_each_row(&machine.scalars, tile, &extents, |index, row| {
                if let Some((inside, line)) = array.row(index, row.len) {
                    line.write::<T>(&machine.file.values(row)[inside]);
                }
            });
        }));
    }
}

/// Notes a line that was moved without a panel.
#[inline(always)]
fn account(machine: &mut Machine<'_>, line: &Line, size: usize, is_write: bool) {
    match line.pitch == size as isize {
        true => machine.prefetcher.follow(line.address(), line.len * size, is_write),
        false => machine.cost.add_scattered(line.len, line.pitch.unsigned_abs() >= LINE_BYTES),
    }
    machine.prefetcher.advance();
}

fn read<T: Primitive>(machine: &mut Machine<'_>, place: &Place, panel: Option<usize>, may_borrow: bool, out: Register) {
    let Some(line) = place.line(machine) else { return place.scattered::<T>(machine, Action::Read, None, Some(out)) };
    let Machine { isa, scalars, panels, active, .. } = machine;
    if line.pitch == 0 {
        return scalars.set(out, Linear::uniform(line.read_first::<T>()), active.count);
    }
    if may_borrow && let Some(bytes) = line.with_margins(active.start, active.chunks().end * CHUNK - active.end) {
        scalars.borrow(out, bytes, active.count);
        return account(machine, &line, size_of::<T>(), false);
    }
    let values = &mut scalars.vary::<T::Stored>(out, active.count)[active.start..active.end];
    match panel.filter(|_| Panel::suits(&line)) {
        Some(panel) if !panels[panel].read(*isa, line, cast_slice_mut(values)) => return,
        Some(_) => {}
        None => line.read::<T>(values),
    }
    account(machine, &line, size_of::<T>(), false);
}

fn write<T: Primitive>(machine: &mut Machine<'_>, place: &Place, panel: Option<usize>, value: Register) {
    let line = place.line(machine).filter(|_| !machine.active.has_gaps());
    let Machine { isa, scalars, panels, active, .. } = machine;
    scalars.spread(*isa, value);
    let values = &scalars.values::<T::Stored>(value)[active.start..active.end];
    match (panel, line) {
        (Some(panel), Some(line)) if Panel::suits(&line) => {
            if panels[panel].write(*isa, line, cast_slice(values)) {
                account(machine, &line, size_of::<T>(), true);
            }
            return;
        }
        (Some(panel), _) => panels[panel].flush(*isa),
        (None, _) => {}
    }
    if let Some(line) = line {
        line.write::<T>(values);
        return account(machine, &line, size_of::<T>(), true);
    }
    place.scattered::<T>(machine, Action::Write, Some([value; 2]), None);
}

/// Lanes that all add to one element sum their terms first.
fn add_to_one_element<T: Primitive + Pod>(machine: &mut Machine<'_>, line: Line<'_>, terms: Register) {
    let Machine { isa, scalars, active, .. } = machine;
    scalars.spread(*isa, terms);
    let terms = &scalars.values::<T>(terms)[active.start..active.end];
    line.add(0, reduce::all(terms, &reduce::by::<operator::Add, T>()));
}

fn update<T: Primitive>(
    machine: &mut Machine<'_>,
    place: &Place,
    action: Action,
    operands: [Register; 2],
    out: Option<Register>,
) {
    match (action, out) {
        // Counts and sums get a loop in which nothing is left to choose.
        (Action::Combine(Binary::Add), None) if const { size_of::<T>() == 4 } => {
            place.scattered::<T>(machine, Action::Combine(Binary::Add), Some(operands), None)
        }
        _ => place.scattered::<T>(machine, action, Some(operands), out),
    }
}
