//! What a block needs, roughly, in memory and in time.

use super::{Op, Program, Region};

/// Loops are taken to make this many trips.
const ASSUMED_TRIPS: usize = 32;

impl Program {
    /// The bytes of all tiles, alive together or not.
    pub fn tile_bytes(&self) -> usize {
        self.registers.iter().filter(|register| register.is_tile()).map(|register| register.bytes()).sum()
    }

    /// A guess at the number of scalar operations in one block.
    pub fn work(&self) -> usize {
        self.work_of(&self.body)
    }

    fn work_of(&self, region: &Region) -> usize {
        let costs = region.instructions.iter().map(|instruction| {
            let registers = instruction.operands.iter().chain(&instruction.results);
            let repeats = match instruction.op {
                Op::Constant(_) => 0,
                Op::Loop { .. } => ASSUMED_TRIPS,
                Op::Map { elements } => elements,
                Op::Get | Op::Set => 1,
                _ => registers.map(|&reg| self[reg].elements()).max().unwrap_or(1),
            };
            instruction
                .regions
                .iter()
                .map(|inner| self.work_of(inner))
                .fold(1, usize::saturating_add)
                .saturating_mul(repeats)
        });
        costs.fold(0, usize::saturating_add)
    }
}
