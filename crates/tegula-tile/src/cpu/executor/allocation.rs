//! Register allocation. Few registers keep a kernel's values in the first-level cache, and leave few copies to make.
//!
//! Instructions are numbered in program order. A value lives from its definition to its last use, or to the end of a loop
//! that uses it. Equal values share one home, and so does a copy of a variable that does not change while the copy lives.

use std::ptr;

use rustc_hash::FxHashMap;
use tegula_core::DType;

use super::RESERVED_REGISTERS;
use crate::ir::{Access, Instruction, Label, Op, Program, Reg, Region};

pub struct Allocation {
    /// For each of the program's registers, the one that holds its value. If that is another, nothing need compute it.
    pub homes: Vec<Reg>,
    /// For each home, whether it is the same in every block of a launch.
    pub is_fixed: Vec<bool>,
    pub lives: Vec<Life>,
    /// For each home that is a scalar, its register on the machine.
    pub indices: Vec<usize>,
    pub registers: usize,
    /// How many of those are not fixed.
    pub changing: usize,
    /// One for each `Assign`, by its address.
    assignments: FxHashMap<*const Instruction, Assignment>,
}

impl Allocation {
    /// `assign` must be in the program that this was made for.
    pub fn assignment(&self, assign: &Instruction) -> Assignment {
        self.assignments[&ptr::from_ref(assign)]
    }
}

#[derive(Clone, Copy)]
pub struct Assignment {
    /// Whether a lane that is switched off could still read the target.
    pub is_masked: bool,
    pub is_last_use: bool,
}

#[derive(Clone, Copy, Default)]
pub struct Life {
    pub start: usize,
    pub end: usize,
}

/// What identifies a value: the op, its operands' homes, types and ages, and its own type.
type Key = (Op, Vec<(Reg, DType, Option<usize>)>, DType);

/// A region that the walk is within.
struct Open<'a> {
    owner: &'a Op,
    start: usize,
    /// The values from outside that it uses, if it repeats.
    carried: Vec<Reg>,
    computed: Vec<Key>,
    has_been_exited: bool,
}

impl Open<'_> {
    fn repeats(&self) -> bool {
        self.owner.is_loop() || self.owner.is_per_element()
    }
}

struct Walk<'a> {
    program: &'a Program,
    now: usize,
    open: Vec<Open<'a>>,
    known: FxHashMap<Key, Reg>,
    homes: Vec<Reg>,
    is_fixed: Vec<bool>,
    lives: Vec<Life>,
    /// In order.
    defined: Vec<Reg>,
    /// Each copy of a variable, and that variable.
    snapshots: Vec<[Reg; 2]>,
    /// For each variable, when it changes.
    changes: FxHashMap<Reg, Vec<usize>>,
    /// Each `Assign`, its time, and the start of the region at whose end lanes may be waiting.
    assignments: Vec<(&'a Instruction, usize, Option<usize>)>,
    /// The end of each region, by its start.
    ends: FxHashMap<usize, usize>,
}

pub fn allocate(program: &Program) -> Allocation {
    let count = program.registers.len();
    let mut walk = Walk {
        program,
        now: 0,
        open: vec![],
        known: FxHashMap::default(),
        homes: (0..count).map(Reg).collect(),
        is_fixed: vec![false; count],
        lives: vec![Life::default(); count],
        defined: vec![],
        snapshots: vec![],
        changes: FxHashMap::default(),
        assignments: vec![],
        ends: FxHashMap::default(),
    };
    program.body.instructions.iter().for_each(|instruction| walk.instruction(instruction));
    walk.drop_snapshots();
    walk.finish()
}

/// Whether the result has the bits of the only operand.
pub fn is_copy(program: &Program, Instruction { op, operands, results, .. }: &Instruction) -> bool {
    let keeps_bits =
        |from: DType, to: DType| from == to || from.is_integer() && to.is_integer() && from.size() == to.size();
    matches!(op, Op::Copy | Op::Bitcast)
        || *op == Op::Cast && keeps_bits(program[operands[0]].dtype, program[results[0]].dtype)
}

impl<'a> Walk<'a> {
    fn instruction(&mut self, instruction: &'a Instruction) {
        let Instruction { op, operands, regions, results, .. } = instruction;
        self.now += 1;
        if !self.finds_home(instruction) {
            operands.iter().for_each(|&reg| self.note_use(reg));
            results.iter().for_each(|&reg| self.define(reg));
        }
        if op.mutates() {
            self.changes.entry(operands[0]).or_default().push(self.now);
        }
        if *op == Op::Assign {
            self.assignments.push((instruction, self.now, self.where_lanes_wait()));
        }
        if let Op::Exit(label) = op {
            self.scope(label).has_been_exited = true;
        }
        regions.iter().for_each(|region| self.region(op, region));
    }

    fn region(&mut self, owner: &'a Op, region: &'a Region) {
        self.now += 1;
        self.open.push(Open { owner, start: self.now, carried: vec![], computed: vec![], has_been_exited: false });
        region.parameters.iter().for_each(|&reg| self.define(reg));
        region.instructions.iter().for_each(|instruction| self.instruction(instruction));
        self.now += 1;
        region.results.iter().for_each(|&reg| self.note_use(reg));
        let Open { start, carried, computed, .. } = self.open.pop().expect("pushed above");
        carried.iter().for_each(|reg| self.lives[reg.0].end = self.now);
        computed.iter().for_each(|key| _ = self.known.remove(key));
        self.ends.insert(start, self.now);
    }

    fn scope(&mut self, label: &Label) -> &mut Open<'a> {
        self.open.iter_mut().rfind(|open| *open.owner == Op::Scope(*label)).expect("the program was verified")
    }

    fn define(&mut self, reg: Reg) {
        self.lives[reg.0] = Life { start: self.now, end: self.now };
        self.defined.push(reg);
    }

    fn note_use(&mut self, reg: Reg) {
        let home = self.homes[reg.0];
        let life = &mut self.lives[home.0];
        life.end = self.now;
        if let Some(outermost) = self.open.iter_mut().find(|open| open.start > life.start && open.repeats()) {
            outermost.carried.push(home);
        }
    }

    /// Whether some register already holds the result.
    fn finds_home(&mut self, instruction: &Instruction) -> bool {
        let (program, Instruction { op, operands, results, .. }) = (self.program, instruction);
        let &[result] = &results[..] else { return false };
        if program[result].mutable {
            return false;
        }
        if is_copy(program, instruction) {
            match program[operands[0]].mutable {
                true => self.snapshots.push([result, operands[0]]),
                false => self.homes[result.0] = self.homes[operands[0].0],
            }
            return self.homes[result.0] != result;
        }
        let is_constant_read =
            matches!(op, Op::Read(field) if program.parameters[field.parameter].access == Access::Read);
        if !(op.is_arithmetic() || op.is_given() || matches!(op, Op::Position(_)) || is_constant_read) {
            return false;
        }
        // A variable is the same until it is next assigned to, or until a loop begins that might do so.
        let trip = self.open.iter().rfind(|open| open.repeats()).map_or(0, |open| open.start);
        let since =
            |reg: Reg| self.changes.get(&reg).and_then(|changes| changes.last()).map_or(trip, |&last| last.max(trip));
        let values = operands
            .iter()
            .map(|&reg| (self.homes[reg.0], program[reg].dtype, program[reg].mutable.then(|| since(reg))));
        let key = (op.clone(), Vec::from_iter(values), program[result].dtype);
        let is_fixed = op.is_given() || op.is_arithmetic() && key.1.iter().all(|(home, ..)| self.is_fixed[home.0]);
        self.homes[result.0] = *self.known.entry(key.clone()).or_insert(result);
        if self.homes[result.0] == result {
            self.is_fixed[result.0] = is_fixed;
            self.open.last_mut().filter(|_| !is_fixed).into_iter().for_each(|open| open.computed.push(key.clone()));
        }
        self.homes[result.0] != result
    }

    /// The innermost region that some lanes may have skipped or left by now.
    fn where_lanes_wait(&self) -> Option<usize> {
        let mut in_loop = false;
        let may_part_lanes = |open: &&Open| {
            in_loop |= matches!(open.owner, Op::Loop { .. });
            *open.owner == Op::If || matches!(open.owner, Op::Scope(_)) && (in_loop || open.has_been_exited)
        };
        self.open.iter().rev().find(may_part_lanes).map(|open| open.start)
    }

    fn drop_snapshots(&mut self) {
        for &[copy, variable] in &self.snapshots {
            let (Life { start, end }, changes) =
                (self.lives[copy.0], self.changes.get(&variable).map_or(&[][..], |all| all));
            if changes.get(changes.partition_point(|&change| change <= start)).is_none_or(|&next| next > end) {
                self.homes[copy.0] = variable;
                self.lives[variable.0].end = self.lives[variable.0].end.max(end);
            }
        }
        self.homes = self.homes.iter().map(|home| self.homes[home.0]).collect();
    }

    fn finish(self) -> Allocation {
        let Walk { program, homes, is_fixed, lives, defined, assignments, ends, .. } = self;
        let scalars = defined.iter().filter(|&&reg| homes[reg.0] == reg && !program[reg].is_tile());
        let (fixed, changing): (Vec<&Reg>, _) = scalars.partition(|reg| is_fixed[reg.0]);
        let (mut indices, mut busy_until) = (vec![0; homes.len()], Vec::<usize>::new());
        for (index, reg) in fixed.iter().enumerate() {
            indices[reg.0] = RESERVED_REGISTERS + index;
        }
        for reg in changing {
            // The one that was freed last is the likeliest to be in the cache.
            let Life { start, end } = lives[reg.0];
            let free =
                (0..busy_until.len()).filter(|&index| busy_until[index] < start).max_by_key(|&index| busy_until[index]);
            let index = free.unwrap_or(busy_until.len());
            busy_until.resize(busy_until.len().max(index + 1), 0);
            (busy_until[index], indices[reg.0]) = (end, RESERVED_REGISTERS + fixed.len() + index);
        }
        let assignments = assignments.into_iter().map(|(assign, now, waiting)| {
            let [target, source] = [0, 1].map(|operand| homes[assign.operands[operand].0].0);
            let is_masked = waiting.is_some_and(|region| lives[target].end > ends[&region]);
            let is_last_use = lives[source].end == now && !is_fixed[source];
            (ptr::from_ref(assign), Assignment { is_masked, is_last_use })
        });
        Allocation {
            assignments: assignments.collect(),
            registers: RESERVED_REGISTERS + fixed.len() + busy_until.len(),
            changing: busy_until.len(),
            homes,
            lives,
            is_fixed,
            indices,
        }
    }
}
