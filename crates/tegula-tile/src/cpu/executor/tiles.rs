//! The steps that work on whole tiles.

use bytemuck::Pod;
use tegula_core::{DType, Element, with_element};

use super::lanes::Lanes;
use super::planner::Planner;
use super::registers::{File, Slot, with_bits};
use super::routines::{apart, try_apart};
use super::scalars::{Linear, Register};
use super::{Machine, Step};
use crate::cpu::linear;
use crate::ir::{Binary, Instruction, Op, Reg, Region};
use crate::types::number::Primitive;

/// A per-element region.
struct Body {
    steps: Vec<Step>,
    parameters: Vec<Register>,
    results: Vec<Register>,
    width: usize,
}

impl Body {
    /// Runs on as many elements as each of `inputs` has, which go to its last parameters. Says whether none has failed.
    fn run(
        &self,
        machine: &mut Machine<'_>,
        count: usize,
        inputs: impl DoubleEndedIterator<Item = Slot>,
        outputs: impl Iterator<Item = Slot>,
    ) -> bool {
        for (&parameter, input) in self.parameters.iter().rev().zip(inputs.rev()) {
            machine.scalars.vary(parameter, count)[..input.bytes()].copy_from_slice(machine.file.bytes(input));
        }
        machine.run_lanes(&self.steps, count);
        let has_failed = machine.failure.is_some();
        for (output, &result) in outputs.zip(&self.results).filter(|_| !has_failed) {
            machine.scalars.spread(machine.isa, result);
            machine.file.bytes_mut(output).copy_from_slice(&machine.scalars.values(result)[..output.bytes()]);
        }
        // Back in the block's own code, its one lane is the first to have failed, if any has.
        (machine.active, machine.alive) = if has_failed { (Lanes::first(0), 0) } else { (Lanes::first(1), usize::MAX) };
        !has_failed
    }

    /// Combines two runs of `count` elements of the tiles into a third, given the start of each. It goes from the end, so
    /// the results may replace the later run even where that overlaps the earlier.
    fn combine(&self, machine: &mut Machine<'_>, tiles: &[Slot], [left, right, to]: [usize; 3], count: usize) -> bool {
        (0..count).step_by(self.width).rev().all(|first| {
            let len = self.width.min(count - first);
            let run = |start: usize| tiles.iter().map(move |tile| tile.part(start + first, len));
            self.run(machine, len, run(left).chain(run(right)), run(to))
        })
    }
}

impl Planner<'_> {
    pub fn tile_operation(&mut self, Instruction { op, operands, regions, results, .. }: &Instruction) {
        let (inputs, outputs) = (self.slots(operands), Vec::from_iter(results.iter().map(|&reg| self.define(reg))));
        match (op, &inputs[..]) {
            (Op::Set | Op::Scatter { .. }, &[tile, positions, values]) => {
                let adds = *op == Op::Scatter { add: true };
                with_element!(tile.dtype, T => self.push(move |machine| scatter::<T>(&mut machine.file, tile, positions, values, adds)));
            }
            (&Op::Map { elements }, _) => self.map(&regions[0], elements, inputs, outputs),
            (&Op::Reduce { extent, inner }, _) => self.reduce(&regions[0], [extent, inner], inputs, outputs),
            (Op::Scan, _) => self.scan(&regions[0], inputs, outputs),
            (Op::Matmul, &[c, a, b]) => {
                let (depth, columns) = (self.program[operands[1]].extents[1], self.program[operands[0]].extents[1]);
                self.push(move |Machine { file, .. }| match c.dtype {
                    DType::F64 => multiply(file, [c, a, b], |c, a, b| linear::in_f64(c, a, b, depth, columns)),
                    _ => multiply(file, [c, a, b], |c, a, b| linear::in_f32(c, a, b, depth, columns)),
                });
            }
            _ => unreachable!("the program was verified"),
        }
    }

    pub fn get(&mut self, tile: Reg, index: Reg, result: Reg) {
        let (tile, index, out) = (self.slot(tile), self.register(index), self.register(result));
        with_bits!(tile.dtype, T => self.push(move |machine| get::<T>(machine, tile, index, out)));
    }

    fn body(&mut self, region: &Region) -> Body {
        let (parameters, results) = (self.registers(&region.parameters), self.registers(&region.results));
        Body { steps: self.region(region), parameters, results, width: self.width }
    }

    fn map(&mut self, region: &Region, elements: usize, inputs: Vec<Slot>, outputs: Vec<Slot>) {
        let body = self.body(region);
        self.push(move |machine| {
            _ = (0..elements).step_by(body.width).all(|first| {
                let count = body.width.min(elements - first);
                machine.scalars.set(body.parameters[0], Linear::ramp(first as i32, 1), count);
                let part = |tile: &Slot| tile.part(first, count);
                body.run(machine, count, inputs.iter().map(part), outputs.iter().map(part))
            });
        });
    }

    /// Puts the reduced axis first, and then folds its later half onto the earlier until one position is left.
    fn reduce(&mut self, region: &Region, [extent, inner]: [usize; 2], inputs: Vec<Slot>, outputs: Vec<Slot>) {
        let terms = Vec::from_iter(inputs.iter().map(|tile| self.allocate(tile.dtype, tile.len)));
        let (body, count) = (self.body(region), inputs[0].len / extent);
        self.push(move |machine| {
            for (&term, &input) in terms.iter().zip(&inputs) {
                with_bits!(term.dtype, T => move_axis_first::<T>(&mut machine.file, term, input, extent, inner));
            }
            let mut left = extent;
            while left > 1 && body.combine(machine, &terms, [0, left.div_ceil(2) * count, 0], left / 2 * count) {
                left = left.div_ceil(2);
            }
            outputs.iter().zip(&terms).for_each(|(&output, term)| machine.file.copy(output, term.part(0, count)));
        });
    }

    /// Each pass lets every element take in the one a distance before it, and the distance doubles.
    fn scan(&mut self, region: &Region, inputs: Vec<Slot>, outputs: Vec<Slot>) {
        let (body, len) = (self.body(region), inputs[0].len);
        self.push(move |machine| {
            outputs.iter().zip(&inputs).for_each(|(&output, &input)| machine.file.copy(output, input));
            let mut distance = 1;
            while distance < len && body.combine(machine, &outputs, [0, distance, distance], len - distance) {
                distance *= 2;
            }
        });
    }
}

fn get<T: Pod + Element>(
    Machine { isa, scalars, file, active, .. }: &mut Machine<'_>,
    tile: Slot,
    index: Register,
    out: Register,
) {
    let (tile, lanes) = (file.values::<T>(tile), active.start..active.end);
    let element = |at: i32| tile.get(at as u32 as usize).copied().unwrap_or_default();
    let run = |at: Linear| tile.get(at.at(lanes.start) as u32 as usize..)?.get(..lanes.len()).filter(|_| at.step == 1);
    match scalars.linear(index).map(|at| (at, run(at))) {
        Some((at @ Linear { step: 0, .. }, _)) => scalars.set(out, Linear::uniform(element(at.at(0))), active.count),
        Some((_, Some(run))) => scalars.vary(out, active.count)[lanes].copy_from_slice(run),
        _ => {
            scalars.prepare(*isa, index);
            for chunk in active.chunks() {
                scalars.vary(out, active.count)[chunk] = scalars.chunk(index, chunk).map(element);
            }
        }
    }
}

fn scatter<T: Primitive>(file: &mut File, tile: Slot, positions: Slot, values: Slot, adds: bool) {
    for step in 0..positions.len {
        let (position, value) = (file.get::<u32>(positions, step), file.get::<T>(values, step));
        if let Some(element) = file.values_mut(tile).get_mut(position as usize) {
            *element = if adds { T::load(*element).binary(Binary::Add, value) } else { value }.store();
        }
    }
}

/// From `[outer, extent, inner]` to `[extent, outer, inner]`.
fn move_axis_first<T: Pod>(file: &mut File, to: Slot, from: Slot, extent: usize, inner: usize) {
    let outer = from.len / (extent * inner);
    if outer == 1 {
        return file.copy(to, from);
    }
    let [values, moved] = apart::<T, 2>(file, [from, to]);
    for (slab, values) in values.chunks_exact(extent * inner).enumerate() {
        for (step, run) in values.chunks_exact(inner).enumerate() {
            run.iter().enumerate().for_each(|(at, &value)| moved[(step * outer + slab) * inner + at] = value);
        }
    }
}

/// Has `accumulate` add the product in the type `T`, to which tiles of other types are converted.
fn multiply<T: Element<Stored = T> + Pod>(
    file: &mut File,
    [c, a, b]: [Slot; 3],
    accumulate: impl Fn(&mut [T], &[T], &[T]),
) {
    if [c, a, b].iter().all(|tile| tile.dtype == T::DTYPE)
        && let Some([c, a, b]) = try_apart(file, [c, a, b])
    {
        return accumulate(c, a, b);
    }
    let converted = |tile: Slot| -> Vec<T> {
        with_element!(tile.dtype, A => file.values(tile).iter().map(|&x| A::load(x).to_scalar().to()).collect())
    };
    let (a, b) = (converted(a), converted(b));
    if c.dtype == T::DTYPE {
        return accumulate(file.values_mut(c), &a, &b);
    }
    let mut sums = converted(c);
    accumulate(&mut sums, &a, &b);
    with_element!(c.dtype, C => {
        file.values_mut(c).iter_mut().zip(sums).for_each(|(element, sum)| *element = C::from_scalar(sum.to_scalar()).store());
    });
}
