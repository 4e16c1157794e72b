//! Proving that no two writers of an array meet at one element, so that its updates need not be atomic.
//!
//! Two blocks differ in some coordinate of their position. So they never meet if each coordinate is the subscript of
//! one fixed axis of the array, in every write. The same goes for the elements of a map, and their number.

use super::{Class, Field, Instruction, Op, Program, Reg, Region};

/// What a register is known to hold.
#[derive(Clone, Copy, PartialEq)]
enum Subscript {
    Position(usize),
    /// The number of the element in a map.
    Element,
    Unknown,
}

/// What all writes to one array have in common.
#[derive(Clone, Default)]
pub struct Ownership {
    /// For each axis of the array. `None` if there is no such write.
    of_all: Option<Vec<Subscript>>,
    within_maps: Option<Vec<Subscript>>,
}

impl Ownership {
    /// Whether blocks that differ on this axis of the grid write to different elements.
    pub fn separates_blocks(&self, axis: usize) -> bool {
        self.of_all.as_ref().is_none_or(|common| common.contains(&Subscript::Position(axis)))
    }

    /// Whether the elements of a map, which a GPU spreads over lanes, write to different elements.
    pub fn separates_lanes(&self) -> bool {
        self.within_maps.as_ref().is_none_or(|common| common.contains(&Subscript::Element))
    }
}

impl Program {
    /// One for each parameter.
    pub fn ownership(&self) -> Vec<Ownership> {
        let known = vec![Subscript::Unknown; self.registers.len()];
        let mut walk = Walk { program: self, known, found: vec![Ownership::default(); self.parameters.len()] };
        walk.region(&self.body, false);
        walk.found
    }
}

struct Walk<'a> {
    program: &'a Program,
    known: Vec<Subscript>,
    found: Vec<Ownership>,
}

impl Walk<'_> {
    fn region(&mut self, region: &Region, in_map: bool) {
        for instruction @ Instruction { op, operands, regions, results, .. } in &region.instructions {
            if let Class::Write(field) = op.class() {
                let index = self.program.coordinates(instruction);
                // A tile spreads from its offset along the last axes.
                self.write(field, &index[..index.len() - self.program[operands[0]].extents.len()], in_map);
            } else if let Op::Position(axis) = *op {
                self.define(results[0], Subscript::Position(axis));
            } else if *op == Op::Copy {
                self.define(results[0], self.known[operands[0].0]);
            } else if let Op::Map { .. } = op {
                self.define(regions[0].parameters[0], Subscript::Element);
            }
            regions.iter().for_each(|inner| self.region(inner, in_map || op.is_per_element()));
        }
    }

    fn define(&mut self, reg: Reg, value: Subscript) {
        if !self.program[reg].mutable {
            self.known[reg.0] = value;
        }
    }

    /// `index` may lack its last coordinates.
    fn write(&mut self, Field { parameter, .. }: Field, index: &[Reg], in_map: bool) {
        let subscripts: Vec<_> = index.iter().map(|reg| self.known[reg.0]).collect();
        let Ownership { of_all, within_maps } = &mut self.found[parameter];
        for common in [Some(of_all), in_map.then_some(within_maps)].into_iter().flatten() {
            for (axis, common) in common.get_or_insert_with(|| subscripts.clone()).iter_mut().enumerate() {
                if subscripts.get(axis) != Some(common) {
                    *common = Subscript::Unknown;
                }
            }
        }
    }
}
