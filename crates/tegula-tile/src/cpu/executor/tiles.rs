//! The steps that work on whole tiles.

use bytemuck::Pod;
use tegula_core::Element;

use super::lanes::Lanes;
use super::planner::Planner;
use super::scalars::{Linear, Register};
use super::{Machine, Step};
use crate::cpu::file::{Slot, with_bits};
use crate::cpu::routines;
use crate::ir::{Instruction, Op, Reg, Region};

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

    /// Combines two runs of `count` elements of the tiles into a third, given the start of each. It goes from the end,
    /// so the results may replace the later run even where that overlaps the earlier.
    fn combine(&self, machine: &mut Machine<'_>, tiles: &[Slot], [left, right, to]: [usize; 3], count: usize) -> bool {
        (0..count).step_by(self.width).rev().all(|first| {
            let len = self.width.min(count - first);
            let run = |start: usize| tiles.iter().map(move |tile| tile.part(start + first, len));
            self.run(machine, len, run(left).chain(run(right)), run(to))
        })
    }
}

impl Planner<'_> {
    pub fn per_element(&mut self, Instruction { op, operands, regions, results, .. }: &Instruction) {
        let (inputs, outputs) = (self.slots(operands), Vec::from_iter(results.iter().map(|&reg| self.define(reg))));
        match *op {
            Op::Map { elements } => self.map(&regions[0], elements, inputs, outputs),
            Op::Reduce { extent, inner } => self.reduce(&regions[0], [extent, inner], inputs, outputs),
            _ => self.scan(&regions[0], inputs, outputs),
        }
    }

    pub fn routine(&mut self, instruction: &Instruction) {
        let inputs = self.slots(&instruction.operands);
        let outputs = instruction.results.iter().map(|&reg| self.define(reg)).collect();
        let routine = routines::routine(self.program, instruction, inputs, outputs, &mut self.room);
        self.push(move |machine| routine(&mut machine.file));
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
        let terms = Vec::from_iter(inputs.iter().map(|tile| self.room.allocate(tile.dtype, tile.len)));
        let (body, count) = (self.body(region), inputs[0].len / extent);
        self.push(move |machine| {
            for (&term, &input) in terms.iter().zip(&inputs) {
                routines::move_axis_first(&mut machine.file, term, input, extent, inner);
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
