//! Segments: runs of scalar code, each of which becomes one map over the lanes.

use rustc_hash::FxHashMap;

use super::{Blocks, ticket};
use crate::builder::{self, Tile, Value, Variable};
use crate::ir::{Instruction, Label, Op, Reg, Region, Register};

/// The longest chain of operations that each segment repeats, instead of reading its result from a tile.
const DEEPEST_RECIPE: usize = 8;

/// How a value follows from the lane alone. Repeating that lets a back end see which indices are neighbours.
pub struct Recipe {
    instruction: Instruction,
    depth: usize,
}

/// What each register of the given program is called within one map.
type Names = FxHashMap<Reg, Reg>;

impl Blocks {
    /// Says whether the instruction has become a recipe.
    pub(super) fn note_recipe(&mut self, instruction: &Instruction) -> bool {
        let &[result] = &instruction.results[..] else { return false };
        let is_plain = |&reg: &Reg| matches!(builder::register(reg), own if !own.mutable && !own.dtype.is_float());
        let depth_of = |reg: &Reg| match self.uniformity.varies(*reg) {
            true => self.recipes.get(reg).map_or(DEEPEST_RECIPE, |recipe| recipe.depth),
            false => 0,
        };
        let depth = 1 + instruction.operands.iter().map(depth_of).max().unwrap_or(0);
        let is_recipe = (instruction.op.is_arithmetic() || instruction.op == Op::Position(self.axis))
            && self.uniformity.varies(result)
            && instruction.operands.iter().chain([&result]).all(is_plain)
            && depth <= DEEPEST_RECIPE;
        is_recipe && self.recipes.insert(result, Recipe { instruction: instruction.clone(), depth }).is_none()
    }

    /// Records a map over the lanes, in which `needed` have names. `body` also gets the lane's entry in `waiting`.
    fn over_lanes(&self, needed: &[Reg], mut body: impl FnMut(&mut Names, Value, Value) -> Vec<Reg>) -> Vec<Tile> {
        let kept = Vec::from_iter(needed.iter().filter_map(|reg| Some((*reg, self.homes.get(reg)?.0))));
        let tiles = Vec::from_iter(kept.iter().map(|&(_, home)| home).chain(self.is_masked.then_some(self.waiting.0)));
        let results = builder::map_registers(&[self.lanes], &tiles, &mut |taken| {
            let own = |(&(reg, _), &value): (&(Reg, Reg), &Reg)| match builder::register(reg).mutable {
                true => (reg, Variable::new(Value(value)).0),
                false => (reg, value),
            };
            let (lane, mut names) = (Value(taken[0]), kept.iter().zip(&taken[1..]).map(own).collect());
            needed.iter().for_each(|&reg| self.follow_recipe(reg, lane, &mut names));
            body(&mut names, lane, taken.get(1 + kept.len()).map_or_else(|| Value::index(0), |&waits| Value(waits)))
        });
        results.into_iter().map(Tile).collect()
    }

    pub(super) fn follow_recipe(&self, reg: Reg, lane: Value, names: &mut Names) {
        let Some(Recipe { instruction, .. }) = self.recipes.get(&reg).filter(|_| !names.contains_key(&reg)) else {
            return;
        };
        instruction.operands.iter().for_each(|&operand| self.follow_recipe(operand, lane, names));
        let operands = Vec::from_iter(instruction.operands.iter().map(|reg| *names.get(reg).unwrap_or(reg)));
        let value = match instruction.op {
            Op::Position(_) => lane.0,
            ref op => builder::define(op.clone(), &operands, builder::register(reg)),
        };
        names.insert(reg, value);
    }

    /// Each running lane's value of a register.
    pub(super) fn gather(&self, reg: Reg) -> Tile {
        let compute = || self.over_lanes(&[reg], |names, _, _| vec![*names.get(&reg).unwrap_or(&reg)])[0];
        self.homes.get(&reg).copied().unwrap_or_else(compute)
    }

    /// Records a segment, and says whether it may switch lanes off.
    pub(super) fn segment(&mut self, instructions: Vec<Instruction>) -> bool {
        let Some(first) = instructions.first() else { return false };
        builder::locate(&first.location);
        let loses_lanes = instructions.iter().any(|instruction| self.uniformity.loses_lanes(instruction));
        let mut code = Region { instructions, ..Region::default() };
        let (needed, own_uses) = (code.free(), code.uses());
        let defined = code.instructions.iter().flat_map(|instruction| &instruction.results).copied();
        let defined = Vec::from_iter(defined.filter(|reg| self.uses.get(reg) != own_uses.get(reg)));
        let is_changed = |reg: &Reg| code.find(&|inner| inner.op == Op::Assign && inner.operands[0] == *reg).is_some();
        let changed = Vec::from_iter(needed.iter().copied().filter(is_changed));

        let mut tiles = self.over_lanes(&needed, |names, lane, waits| {
            let instructions = std::mem::take(&mut code.instructions);
            let mut lanes = OneLane { names, lane, axis: self.axis, early_end: None, scopes: vec![] };
            let waits = if self.is_masked || loses_lanes {
                lanes.run_unless(waits, instructions, &defined).0
            } else {
                instructions.into_iter().for_each(|instruction| lanes.run(instruction));
                waits.0
            };
            let outputs = defined.iter().chain(&changed).map(|reg| *names.get(reg).unwrap_or(reg));
            outputs.chain(loses_lanes.then_some(waits)).map(builder::snapshot).collect()
        });
        if loses_lanes {
            self.waiting.set(tiles.pop().expect("it is the last output"));
            self.is_masked = true;
        }
        for (reg, tile) in defined.into_iter().chain(changed).zip(tiles) {
            match self.homes.get(&reg) {
                Some(home) => home.set(tile),
                None if builder::register(reg).mutable => _ = self.homes.insert(reg, tile.to_variable()),
                None => _ = self.homes.insert(reg, tile),
            }
        }
        loses_lanes
    }
}

/// Records a segment's instructions inside its map.
struct OneLane<'a> {
    names: &'a mut Names,
    lane: Value,
    axis: usize,
    /// The scope around the segment, and the lane's entry in `waiting`.
    early_end: Option<(Label, Variable)>,
    /// The segment's own scopes that are open.
    scopes: Vec<Label>,
}

impl OneLane<'_> {
    /// Skips a lane that waits, and gives its new entry in `waiting`. The registers of `outputs` outlive the skipping.
    fn run_unless(&mut self, waits: Value, instructions: Vec<Instruction>, outputs: &[Reg]) -> Variable {
        let slot =
            |&reg: &Reg| (reg, builder::define(Op::Zero, &[], Register { mutable: true, ..builder::register(reg) }));
        let (slots, state): (Names, _) = (outputs.iter().map(slot).collect(), Variable::new(waits));
        builder::scope(|done| {
            self.early_end = Some((done, state));
            builder::when(waits.ne(0), || builder::exit(done));
            for instruction in instructions {
                let results = instruction.results.clone();
                self.run(instruction);
                for (reg, &slot) in results.into_iter().filter_map(|reg| Some((reg, slots.get(&reg)?))) {
                    Variable(slot).set(Value(reg));
                    self.names.extend(builder::register(reg).mutable.then_some((reg, slot)));
                }
            }
        });
        self.names.extend(slots);
        state
    }

    fn run(&mut self, mut instruction: Instruction) {
        instruction.rename(self.names);
        self.adapt(instruction);
    }

    fn adapt(&mut self, mut instruction: Instruction) {
        match (&instruction.op, self.early_end) {
            (&Op::Position(axis), _) if axis == self.axis => {
                (instruction.op, instruction.operands) = (Op::Copy, vec![self.lane.0]);
            }
            (&Op::Exit(label), Some((done, state))) if !self.scopes.contains(&label) => {
                state.set(ticket(label));
                instruction.op = Op::Exit(done);
            }
            _ => {}
        }
        let outer = self.scopes.len();
        self.scopes.extend(if let Op::Scope(label) = instruction.op { Some(label) } else { None });
        for Region { instructions, .. } in &mut instruction.regions {
            let given = std::mem::take(instructions);
            *instructions = builder::region(|| given.into_iter().for_each(|inner| self.adapt(inner))).0.instructions;
        }
        self.scopes.truncate(outer);
        builder::extend([instruction]);
    }
}
