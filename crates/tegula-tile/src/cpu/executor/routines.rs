//! The compound operations that go to the routines which rustc's copy of a kernel calls, and so give the same bits.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use tegula_core::{DType, with_element};

use super::planner::Planner;
use super::registers::{File, Slot, with_bits};
use crate::cpu::execute::isa;
use crate::cpu::{factor, fft, linear, reduce, sort};
use crate::ir::operator::{self, Operator};
use crate::ir::{Binary, Extents, Instruction, MAX_TILE_RANK, Op, Program, Triangle};
use crate::types::composite::Vector;
use crate::types::number::Float;
use crate::types::value::Value;

/// The rest is expanded. Rare types have no routines, which keeps the build short.
pub fn has_routine(program: &Program, Instruction { op, operands, .. }: &Instruction) -> bool {
    let mut dtypes = operands.iter().map(|&reg| program[reg].dtype);
    match *op {
        Op::Unary(_) | Op::Binary(_) | Op::CheckIndex | Op::View | Op::Argsort => true,
        Op::ReduceBy { op, .. } | Op::ScanBy(op) => dtypes.all(|dtype| Combiner::find(op, dtype).is_some()),
        Op::Fft { .. } | Op::Cholesky | Op::Solve { .. } | Op::Lu | Op::Ldlt => {
            dtypes.all(|dtype| matches!(dtype, DType::F32 | DType::F64))
        }
        _ => false,
    }
}

impl Planner<'_> {
    pub fn routine(&mut self, Instruction { op, operands, results, .. }: &Instruction) {
        let (inputs, outputs) = (self.slots(operands), Vec::from_iter(results.iter().map(|&reg| self.define(reg))));
        let (from, to, extents) = (inputs[0], outputs[0], self.program[results[0]].extents);
        let fields = inputs.iter().zip(&outputs).map(|(&from, &to)| [from, to]);
        let combiner = |op, [from, _]: [Slot; 2]| Combiner::find(op, from.dtype).expect("it has a routine");
        match *op {
            Op::View => {
                with_bits!(to.dtype, T => self.push(move |machine| view::<T>(&mut machine.file, &inputs, to, extents)))
            }
            Op::ReduceBy { op, extent, inner } => fields.for_each(|slots| {
                let reduce = combiner(op, slots).reduce;
                self.push(move |machine| reduce(&mut machine.file, slots, [extent, inner]));
            }),
            Op::ScanBy(op) => fields.for_each(|slots| {
                let scan = combiner(op, slots).scan;
                self.push(move |machine| scan(&mut machine.file, slots));
            }),
            Op::Argsort => self.push(move |machine| {
                let [keys, order] = apart::<u8, 2>(&mut machine.file, [from, to]);
                with_element!(from.dtype, T => sort::argsort_slice::<T>(cast_slice(keys), cast_slice_mut(order)));
            }),
            _ if from.dtype == DType::F32 => self.float_routine::<f32>(op, &inputs, &outputs, extents),
            _ => self.float_routine::<f64>(op, &inputs, &outputs, extents),
        }
    }

    /// `extents` are those of the first result.
    fn float_routine<T: Float + Pod>(&mut self, op: &Op, inputs: &[Slot], outputs: &[Slot], extents: Extents) {
        let n = extents[0];
        match (op, inputs, outputs) {
            (&Op::Fft { inverse }, &[real, imaginary], &[to_real, to_imaginary]) => self.push(move |machine| {
                let parts = machine.file.values::<T>(real).iter().zip(machine.file.values(imaginary));
                let mut rows = Vec::from_iter(parts.map(|(&x, &y)| Vector([x, y])));
                fft::transform(&mut rows, extents[extents.len() - 1], inverse);
                let [real, imaginary] = apart::<T, 2>(&mut machine.file, [to_real, to_imaginary]);
                real.iter_mut().zip(imaginary).zip(rows).for_each(|((x, y), z)| [*x, *y] = z.0);
            }),
            (Op::Cholesky, &[matrix], &[lower]) => {
                let slots = [matrix, lower, self.allocate(T::DTYPE, n * n), self.allocate(T::DTYPE, n)];
                self.push(move |machine| cholesky::<T>(apart(&mut machine.file, slots)));
            }
            (&Op::Solve { triangle, transposed }, &[matrix, y], &[x]) => {
                let columns = if transposed { matrix } else { self.allocate(T::DTYPE, n * n) };
                let (rest, forward) = (self.allocate(T::DTYPE, y.len), (triangle == Triangle::Lower) != transposed);
                self.push(move |machine| {
                    if !transposed {
                        let [matrix, columns] = apart::<T, 2>(&mut machine.file, [matrix, columns]);
                        linear::transpose(matrix, columns, n, n);
                    }
                    machine.file.copy(rest, y);
                    let [columns, rest, x] = apart::<T, 3>(&mut machine.file, [columns, rest, x]);
                    isa().vectorize(
                        #[inline(always)]
                        || factor::substitute(columns, rest, x, n, forward),
                    );
                });
            }
            (Op::Lu | Op::Ldlt, &[matrix], &[factors, pivots, info]) => {
                let factorise: fn(&mut [T], &mut [i32]) -> i32 = if *op == Op::Lu { factor::lu } else { factor::ldlt };
                self.push(move |machine| {
                    machine.file.copy(factors, matrix);
                    let [factors, pivots] = apart::<u8, 2>(&mut machine.file, [factors, pivots]);
                    let outcome = factorise(cast_slice_mut(factors), cast_slice_mut(pivots));
                    machine.file.values_mut(info)[0] = outcome;
                });
            }
            _ => unreachable!("the program was verified"),
        }
    }
}

/// The values of several slots at once, unless they overlap.
pub fn try_apart<T: Pod, const N: usize>(file: &mut File, slots: [Slot; N]) -> Option<[&mut [T]; N]> {
    let ranges = slots.map(|slot| slot.start / size_of::<T>()..(slot.start + slot.bytes()) / size_of::<T>());
    let len = ranges.iter().map(|range| range.end).max()?;
    file.values_mut(Slot { start: 0, len, ..slots[0] }).get_disjoint_mut(ranges).ok()
}

/// For one operand at most, with results and scratch space.
pub fn apart<T: Pod, const N: usize>(file: &mut File, slots: [Slot; N]) -> [&mut [T]; N] {
    try_apart(file, slots).expect("a result has a slot of its own")
}

fn cholesky<T: Float>([matrix, lower, upper, row]: [&mut [T]; 4]) {
    linear::transpose(matrix, upper, row.len(), row.len());
    isa().vectorize(
        #[inline(always)]
        || factor::cholesky_upper(upper, lower, row),
    );
    linear::transpose(upper, lower, row.len(), row.len());
}

/// `T` is as wide as the elements.
fn view<T: Pod + Value>(file: &mut File, operands: &[Slot], to: Slot, extents: Extents) {
    let (start, mut strides) = (file.get::<u32>(operands[1], 0), [0; MAX_TILE_RANK]);
    strides.iter_mut().zip(&operands[2..]).for_each(|(stride, &slot)| *stride = file.get(slot, 0));
    let [from, to] = apart::<T, 2>(file, [operands[0], to]);
    match *extents {
        [cols, rows]
            if size_of::<T>() == 4 && (start, &strides[..2], from.len()) == (0, &[1, cols as u32], to.len()) =>
        {
            linear::transpose::<f32>(cast_slice(from), cast_slice_mut(to), rows, cols);
        }
        _ => gather(from, to, start, &extents, &strides),
    }
}

/// A position that is out of range gives zero.
fn gather<T: Value>(from: &[T], to: &mut [T], start: u32, extents: &[usize], strides: &[u32]) {
    let position = |step: usize| start.wrapping_add(strides[0].wrapping_mul(step as u32));
    let element = |step: usize| from.get(position(step) as usize).map_or(T::ZERO, |&value| value);
    match (extents, strides[0], from.get(start as usize..start as usize + to.len())) {
        ([_], 0, _) => to.fill(element(0)),
        ([_], 1, Some(run)) => to.copy_from_slice(run),
        ([_], ..) => to.iter_mut().enumerate().for_each(|(step, value)| *value = element(step)),
        _ => {
            for (step, part) in to.chunks_exact_mut(to.len() / extents[0]).enumerate() {
                gather(from, part, position(step), &extents[1..], &strides[1..]);
            }
        }
    }
}

/// The routines of one operator for one type. Each takes the operand and the result.
struct Combiner {
    reduce: fn(&mut File, [Slot; 2], [usize; 2]),
    scan: fn(&mut File, [Slot; 2]),
}

impl Combiner {
    fn find(op: Binary, dtype: DType) -> Option<Combiner> {
        macro_rules! table {
            ($($dtype:ident as $T:ty: $($name:ident)*;)*) => {
                match (dtype, op) {
                    $($((DType::$dtype, Binary::$name) => Some(Combiner::of::<operator::$name, $T>()),)*)*
                    _ => None,
                }
            };
        }
        table! {
            F32 as f32: Add Min Max;
            F64 as f64: Add Min Max;
            I32 as i32: Add Min Max;
            Bool as u8: And Or;
        }
    }

    fn of<O: Operator<Binary>, T: Value + Pod>() -> Combiner {
        Combiner {
            reduce: |file, slots, sizes| {
                let [from, to] = apart::<T, 2>(file, slots);
                isa().vectorize(
                    #[inline(always)]
                    || reduce_slice::<O, T>(from, to, sizes),
                );
            },
            scan: |file, [from, to]| {
                file.copy(to, from);
                reduce::scan(file.values_mut(to), &reduce::by::<O, T>());
            },
        }
    }
}

#[inline(always)]
fn reduce_slice<O: Operator<Binary>, T: Value>(from: &[T], to: &mut [T], [extent, inner]: [usize; 2]) {
    if inner > 1 {
        return reduce::columns(from, to, [extent, inner], &reduce::by::<O, T>());
    }
    for (total, row) in to.iter_mut().zip(from.chunks_exact(extent)) {
        *total = reduce::all(row, &reduce::by::<O, T>());
    }
}
