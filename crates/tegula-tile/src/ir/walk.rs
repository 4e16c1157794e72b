//! Walks over regions and instructions, which passes share.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Instruction, Label, Op, Reg, Region};

impl Region {
    /// Visits each instruction in order, at any depth.
    pub fn for_each(&self, visit: &mut impl FnMut(&Instruction)) {
        for instruction in &self.instructions {
            visit(instruction);
            instruction.regions.iter().for_each(|region| region.for_each(visit));
        }
    }

    /// The first instruction that passes `test`, at any depth.
    pub fn find(&self, test: &impl Fn(&Instruction) -> bool) -> Option<&Instruction> {
        self.instructions.iter().find_map(|instruction| match test(instruction) {
            true => Some(instruction),
            false => instruction.regions.iter().find_map(|region| region.find(test)),
        })
    }

    /// One more than the greatest label.
    pub(crate) fn labels(&self) -> usize {
        let mut count = 0;
        self.for_each(&mut |instruction| {
            if let Op::Scope(Label(label)) = instruction.op {
                count = count.max(label + 1);
            }
        });
        count
    }

    /// How often its instructions use each register.
    pub(crate) fn uses(&self) -> FxHashMap<Reg, usize> {
        let mut uses = FxHashMap::default();
        self.for_each(&mut |instruction| instruction.used().for_each(|reg| *uses.entry(reg).or_default() += 1));
        uses
    }

    /// The registers from outside that its instructions use, each once.
    pub(crate) fn free(&self) -> Vec<Reg> {
        free(&self.instructions)
    }
}

fn free(instructions: &[Instruction]) -> Vec<Reg> {
    let (mut seen, mut used) = (FxHashSet::default(), vec![]);
    let mut visit = |instruction: &Instruction| {
        seen.extend(instruction.results.iter().chain(instruction.regions.iter().flat_map(|inner| &inner.parameters)));
        used.extend(instruction.used());
    };
    for instruction in instructions {
        visit(instruction);
        instruction.regions.iter().for_each(|inner| inner.for_each(&mut visit));
    }
    used.retain(|&reg| seen.insert(reg));
    used
}

impl Instruction {
    /// Its operands, and the results of its regions.
    fn used(&self) -> impl Iterator<Item = Reg> {
        self.operands.iter().chain(self.regions.iter().flat_map(|inner| &inner.results)).copied()
    }

    /// As [`Region::free`].
    pub(crate) fn free(&self) -> Vec<Reg> {
        free(std::slice::from_ref(self))
    }

    /// Whether it passes `test`, or any instruction within it does.
    pub(crate) fn holds(&self, test: &impl Fn(&Instruction) -> bool) -> bool {
        test(self) || self.regions.iter().any(|inner| inner.find(test).is_some())
    }

    /// Whether it can exit a scope outside it whose label passes `test`.
    pub(crate) fn leaves(&self, test: &dyn Fn(Label) -> bool) -> bool {
        let within = |test: &dyn Fn(Label) -> bool| {
            self.regions.iter().flat_map(|inner| &inner.instructions).any(|inner| inner.leaves(test))
        };
        match self.op {
            Op::Exit(label) => test(label),
            Op::Scope(own) => within(&|label| label != own && test(label)),
            _ => within(test),
        }
    }

    /// Replaces the uses of some registers, at any depth.
    pub(crate) fn rename(&mut self, names: &FxHashMap<Reg, Reg>) {
        let rename = |reg: &mut Reg| *reg = *names.get(reg).unwrap_or(reg);
        self.operands.iter_mut().for_each(rename);
        for inner in &mut self.regions {
            inner.results.iter_mut().for_each(rename);
            inner.instructions.iter_mut().for_each(|instruction| instruction.rename(names));
        }
    }
}
