//! Proving that no two writers of an array meet at one element, so that its updates need not be atomic.
//!
//! Two blocks differ in some coordinate of their position. So they never meet if each coordinate is the subscript of
//! one fixed axis of the array, in every write. The same goes for the elements of a map, and their number. A tile
//! spreads from its offset, so that must be the coordinate times its extent.

use tegula_core::Scalar;

use super::{Binary, Class, Exact, Field, Instruction, Op, Program, Reg, Region};

/// What a register is known to hold.
#[derive(Clone, Copy, PartialEq)]
enum Subscript {
    Constant(usize),
    /// The coordinate on an axis of the grid, times a positive number.
    Position {
        axis: usize,
        times: usize,
    },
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
        let is_along = |own: &Subscript| matches!(*own, Subscript::Position { axis: along, .. } if along == axis);
        self.of_all.as_ref().is_none_or(|common| common.iter().any(is_along))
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
                let extents = self.program[*results.first().unwrap_or(&operands[0])].extents;
                self.write(field, self.program.coordinates(instruction), &extents, in_map);
            } else if let Op::Position(axis) = *op {
                self.define(results[0], Subscript::Position { axis, times: 1 });
            } else if let Op::Constant(Exact(Scalar::Int(times @ 1..))) = *op {
                self.define(results[0], Subscript::Constant(times as usize));
            } else if *op == Op::Binary(Binary::Mul)
                && let [Subscript::Position { axis, times: 1 }, Subscript::Constant(times)]
                | [Subscript::Constant(times), Subscript::Position { axis, times: 1 }] =
                    [0, 1].map(|at| self.known[operands[at].0])
            {
                self.define(results[0], Subscript::Position { axis, times });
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

    /// `extents` are those of a tile, which spans the last axes.
    fn write(&mut self, Field { parameter, .. }: Field, index: &[Reg], extents: &[usize], in_map: bool) {
        let spans = std::iter::repeat_n(1, index.len() - extents.len()).chain(extents.iter().copied());
        let subscripts = Vec::from_iter(index.iter().zip(spans).map(|(reg, span)| match self.known[reg.0] {
            Subscript::Position { times, .. } if times != span => Subscript::Unknown,
            known => known,
        }));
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
