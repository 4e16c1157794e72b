//! Guesses how indices change from one lane to the next, or from one trip of a loop to the next. Only speed depends on
//! it.

use rustc_hash::FxHashMap;

use crate::ir::{Binary, Instruction, Op, Program, Reg, Region};
use crate::kernel::MAX_GRID_RANK;

#[derive(Clone, Copy, PartialEq)]
pub enum Trend {
    Constant,
    /// It rises by one, so the elements that it names on the last axis are neighbours.
    Unit,
    Other,
}

#[derive(Default)]
pub struct Trends(FxHashMap<Reg, Trend>);

impl Trends {
    /// Lanes run along the last axis of the grid, which is taken to be the last whose position the kernel asks for.
    pub fn across_lanes(program: &Program) -> Trends {
        let is_asked = |op: &Op| program.body.find(&|instruction| instruction.op == *op).is_some();
        Trends::default().follow(&program.body, (0..MAX_GRID_RANK).map(Op::Position).rfind(is_asked))
    }

    /// For the body of a `For` whose step is 1.
    pub fn across_trips(body: &Region) -> Trends {
        Trends(FxHashMap::from_iter([(body.parameters[0], Trend::Unit)])).follow(body, None)
    }

    fn follow(mut self, region: &Region, source: Option<Op>) -> Trends {
        use Trend::*;
        region.for_each(&mut |Instruction { op, operands, results, .. }| {
            let trend = match (op, &Vec::from_iter(operands.iter().map(|&reg| self.of(reg)))[..]) {
                _ if Some(op) == source.as_ref() => Unit,
                (_, all) if all.iter().all(|&trend| trend == Constant) => return,
                (Op::Copy | Op::Cast, [Unit])
                | (Op::Binary(Binary::Add), [Constant, Unit])
                | (Op::Binary(Binary::Add | Binary::Sub), [Unit, Constant]) => Unit,
                _ => Other,
            };
            self.0.extend(results.iter().map(|&reg| (reg, trend)));
        });
        self
    }

    pub fn of(&self, reg: Reg) -> Trend {
        self.0.get(&reg).copied().unwrap_or(Trend::Constant)
    }

    /// That of the element which an instruction reads or writes. `Constant` if there is none.
    pub fn of_access(&self, program: &Program, instruction: &Instruction) -> Trend {
        match program.coordinates(instruction).split_last() {
            Some((&last, row)) if row.iter().all(|&reg| self.of(reg) == Trend::Constant) => self.of(last),
            Some(_) => Trend::Other,
            None => Trend::Constant,
        }
    }
}
