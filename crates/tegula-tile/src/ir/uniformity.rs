//! Finds the values that all lanes share, when lanes run one piece of code in step, and branches switch them off.
//!
//! A value *varies* if it follows from the lane, or if it is a variable that only some of the lanes that have it
//! assign. A scope *diverges* if some lanes can leave it before others. All else is uniform among the lanes that are
//! running.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Instruction, Label, Op, Program, Reg, Region};

#[derive(Default)]
pub(crate) struct Uniformity {
    varying: FxHashSet<Reg>,
    divergent: FxHashSet<Label>,
}

/// Says whether each lane runs a branch or a loop on its own, so that none of its effects can be uniform.
pub(crate) type Isolates<'a> = &'a dyn Fn(&Uniformity, &Instruction) -> bool;

impl Uniformity {
    /// For lanes that differ in one coordinate of their position. It does not look into per-element regions.
    pub fn along(program: &Program, region: &Region, axis: usize, isolates: Isolates<'_>) -> Uniformity {
        Uniformity::default().solve(program, region, Some(axis), isolates)
    }

    /// For a per-element region, whose lanes differ in its parameters.
    pub fn within(program: &Program, region: &Region) -> Uniformity {
        let given = Uniformity { varying: region.parameters.iter().copied().collect(), ..Uniformity::default() };
        given.solve(program, region, None, &|_, _| false)
    }

    pub fn varies(&self, reg: Reg) -> bool {
        self.varying.contains(&reg)
    }

    pub fn diverges(&self, label: Label) -> bool {
        self.divergent.contains(&label)
    }

    pub fn add_divergent(&mut self, label: Label) {
        self.divergent.insert(label);
    }

    /// Whether some lanes may enter the instruction, and be switched off after it.
    pub fn loses_lanes(&self, instruction: &Instruction) -> bool {
        instruction.leaves(&|label| self.diverges(label))
    }

    fn solve(mut self, program: &Program, region: &Region, axis: Option<usize>, isolates: Isolates<'_>) -> Uniformity {
        let facts = |found: &Uniformity| found.varying.len() + found.divergent.len();
        loop {
            let (before, (variables, scopes)) = (facts(&self), Default::default());
            Walk { program, found: &mut self, axis, isolates, masks: 0, variables, scopes }.region(region, Mask(0));
            if facts(&self) == before {
                return self;
            }
        }
    }
}

/// Where two places have the same one, the same lanes are running.
#[derive(Clone, Copy, PartialEq)]
struct Mask(usize);

struct Walk<'a> {
    program: &'a Program,
    found: &'a mut Uniformity,
    axis: Option<usize>,
    isolates: Isolates<'a>,
    masks: usize,
    /// The mask at each variable's definition, and at each scope's start.
    variables: FxHashMap<Reg, Mask>,
    scopes: FxHashMap<Label, Mask>,
}

impl Walk<'_> {
    fn narrowed_if(&mut self, narrows: bool, mask: Mask) -> Mask {
        self.masks += 1;
        if narrows { Mask(self.masks) } else { mask }
    }

    fn region(&mut self, region: &Region, mut mask: Mask) {
        for instruction @ Instruction { op, operands, regions, results, .. } in &region.instructions {
            if self.program.is_tile_operation(instruction) && *op != Op::CustomGradient {
                continue;
            }
            let varies = operands.iter().any(|&reg| self.found.varies(reg));
            if varies || matches!(op, Op::Atomic(..)) || self.axis.map(Op::Position).as_ref() == Some(op) {
                self.found.varying.extend(results.iter().chain(regions.iter().flat_map(|inner| &inner.parameters)));
            }
            self.variables.extend(results.iter().filter(|&&reg| self.program[reg].mutable).map(|&reg| (reg, mask)));
            let loses_lanes = self.found.loses_lanes(instruction);
            let is_apart = !regions.is_empty() && (varies || (self.isolates)(self.found, instruction));
            let inner = self.narrowed_if(is_apart || op.is_loop() && loses_lanes, mask);
            match *op {
                Op::Assign if varies || self.variables[&operands[0]] != mask => {
                    self.found.varying.insert(operands[0]);
                }
                Op::Exit(label) if self.scopes[&label] != mask => self.found.add_divergent(label),
                Op::Scope(label) => _ = self.scopes.insert(label, inner),
                _ => {}
            }
            regions.iter().for_each(|region| self.region(region, inner));
            mask = self.narrowed_if(loses_lanes, mask);
        }
    }
}
