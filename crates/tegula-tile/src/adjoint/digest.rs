//! Telling whether the arrays that an adjoint needs still hold what the program read.
//!
//! Which elements a kernel reads is known only when it runs, and a simulation that keeps all its steps in one array
//! writes to that without harm. So a *digest* hashes the values that each needed read finds, and two are compared.

use std::mem::take;

use tegula_core::{DType, Result};

use super::needs::is_extreme;
use super::normal_form::{give_zeros_for_failure, is_only_a_report};
use super::{Gradients, Need, prune};
use crate::builder::{self, Scalars, Tile, Value, Variable, constant, position};
use crate::ir::{Access, Binary, Field, Instruction, Op, Program, Reg, Region, Register};
use crate::kernel::MAX_GRID_RANK;

/// The odd number nearest to 2³² over the golden ratio.
const MULTIPLIER: u64 = 0x9e37_79b9;

/// What a digest's array holds: a hash for each need, the trips of the longest `while` loop to within a half, and the
/// most trips that one may make, or 0.
#[derive(Clone)]
pub struct Hashes(pub Vec<u32>);

impl Hashes {
    /// What the first digest starts from.
    pub fn blank(needs: usize) -> Hashes {
        Hashes(vec![0; needs + 2])
    }

    fn needs(&self) -> usize {
        self.0.len() - 2
    }

    /// What a later digest starts from. Its loops make no more trips than this one's, since on other values they might
    /// never end.
    pub fn for_check(&self) -> Hashes {
        Hashes([vec![0; self.needs() + 1], vec![self.0[self.needs()].saturating_mul(2).max(1)]].concat())
    }

    /// The first need that found other values.
    pub fn differing(&self, later: &Hashes) -> Option<usize> {
        (0..self.needs()).find(|&need| self.0[need] != later.0[need])
    }
}

impl Program {
    /// The program that hashes what its adjoint `needs`, into an array of [`Hashes`]. That takes the place of the
    /// gradients, which must be the last parameters.
    ///
    /// With `runs`, it also does all that this one does, and so hashes what was really read. Without, it only reads,
    /// as the adjoint does.
    pub fn digest(&self, gradients: Gradients<'_>, needs: &[Need], runs: bool) -> Result<Program> {
        if let Some(need) = needs.iter().find(|need| runs && need.is_of_extreme) {
            return Err(
                need.error(self, "as this line left it, but also an array as it was before the kernel wrote to it")
            );
        }
        let is_root = |op: &Op| op.has_side_effect() || runs && matches!(op, Op::Fail(..) | Op::CheckIndex);
        let mut program = self.with_numbered_accesses();
        program.parameters.truncate(self.parameters.len() - gradients.0.len());
        let (body, field) = (take(&mut program.body), Field { parameter: program.parameters.len(), field: 0 });
        let sums = Scalars { field, dtype: DType::U32 };
        let mut program = builder::record_body(program, body.labels(), || {
            builder::scalars("digest", DType::U32, 1, Access::Write);
            let mut hasher =
                Hasher { gradients, needs, sums, hashes: vec![], runs, is_in_open_loop: false, whole: vec![] };
            hasher.with_own_hashes(body.instructions, Value::index(0));
            hasher.whole.iter().for_each(|&slot| hash_whole_array(needs[slot].field, sums, slot));
        })?;
        program.prune(&is_root);
        let body = take(&mut program.body);
        builder::record_body(program, body.labels(), || count_trips(body.instructions, sums, needs.len()))
    }
}

/// Has each `while` loop note its trips in the element `slot` of the digest, and end at the limit in the next.
fn count_trips(instructions: Vec<Instruction>, sums: Scalars, slot: usize) {
    for mut instruction in instructions {
        if matches!(instruction.op, Op::Reduce { .. } | Op::Scan) {
            builder::extend([instruction]);
            continue;
        }
        builder::locate(&instruction.location);
        for Region { instructions, .. } in &mut instruction.regions {
            *instructions = builder::region(|| count_trips(take(instructions), sums, slot)).0.instructions;
        }
        if instruction.op != (Op::Loop { counted: false }) {
            builder::extend([instruction]);
            continue;
        }
        let (trips, limit) = (Variable::new(constant(0, DType::U32)), sums.read(&[Value::index(slot + 1)]));
        builder::scope(|done| {
            let (count, ()) = builder::region(|| {
                let next = trips.get() + 1;
                trips.set(next);
                builder::when(next.eq(limit) & limit.ne(0), || builder::exit(done));
                let note = || builder::effect(Op::Update(Binary::Max, sums.field), &[next.0, builder::index(slot)]);
                builder::when((next & (next - 1)).eq(0), note);
            });
            instruction.regions[0].instructions.splice(..0, count.instructions);
            builder::extend([instruction]);
        });
    }
}

/// The first thread hashes each element.
fn hash_whole_array(field: Field, sums: Scalars, slot: usize) {
    fn over(array: Scalars, rank: usize, index: &[Value], hash: Variable) {
        if index.len() == rank {
            return hash.set(mix(hash.get(), word(array.read(index).0)));
        }
        let extent = Op::ArrayExtent { parameter: array.field.parameter, axis: index.len() };
        let extent = Value(builder::scalar(extent, &[], DType::I32));
        builder::for_range(Value::index(0), extent, 1, |at| over(array, rank, &[index, &[at]].concat(), hash));
    }
    let own = builder::with(|builder| builder.program.parameters[field.parameter].clone());
    builder::when((0..MAX_GRID_RANK).map(position).fold(Value::index(0), |a, b| a | b).eq(0), || {
        let hash = Variable::new(constant(1, DType::U32));
        over(Scalars { field, dtype: own.element.fields[field.field].1 }, own.rank, &[], hash);
        builder::effect(Op::Update(Binary::Add, sums.field), &[hash.get().0, builder::index(slot)]);
    });
}

struct Hasher<'a> {
    gradients: Gradients<'a>,
    needs: &'a [Need],
    sums: Scalars,
    /// The hash so far of each need, in the block's own code or in the element at hand.
    hashes: Vec<Variable>,
    runs: bool,
    is_in_open_loop: bool,
    /// The needs whose elements depend on gradients, and so may be any of their arrays'.
    whole: Vec<usize>,
}

impl Hasher<'_> {
    /// Threads start from different hashes, so that it shows if two exchange their values.
    fn with_own_hashes(&mut self, instructions: Vec<Instruction>, element: Value) {
        let place = (0..MAX_GRID_RANK).map(position).chain([element]);
        let seed = place.fold(constant(1, DType::U32), |hash, coordinate| mix(hash, coordinate.cast(DType::U32)));
        let outer = std::mem::replace(&mut self.hashes, self.needs.iter().map(|_| Variable::new(seed)).collect());
        let (body, ()) = builder::region(|| instructions.into_iter().for_each(|own| self.instruction(own)));
        let hashes = std::mem::replace(&mut self.hashes, outer).into_iter().enumerate();
        let is_used = |hash: Variable| body.find(&|own| own.op == Op::Assign && own.operands[0] == hash.0).is_some();
        let used = Vec::from_iter(hashes.filter(|&(_, hash)| is_used(hash)));
        builder::extend(body.instructions);
        for (slot, hash) in used {
            builder::effect(Op::Update(Binary::Add, self.sums.field), &[(hash.get() - seed).0, builder::index(slot)]);
        }
    }

    fn instruction(&mut self, mut instruction: Instruction) {
        builder::locate(&instruction.location);
        let Instruction { op, operands, regions, results, .. } = &mut instruction;
        let is_of_gradient = match *op {
            Op::ArrayExtent { parameter, .. } => self.gradients.holds(parameter),
            _ => op.accessed().is_some_and(|field| self.gradients.holds(field.parameter)),
        };
        match *op {
            _ if is_of_gradient => return results.iter().for_each(|&own| builder::push(Op::Zero, &[], vec![], &[own])),
            _ if !self.runs && is_only_a_report(op, self.is_in_open_loop) => return,
            Op::CustomGradient => return self.custom(instruction),
            Op::Atomic(_, field) if !self.runs => (*op, *operands) = (Op::Read(field), operands.split_off(2)),
            Op::Update(_, field) if !self.runs && is_extreme(op) => {
                *results = vec![builder::declare(Register::scalar(Value(operands[0]).dtype()))];
                (*op, *operands) = (Op::Read(field), operands.split_off(1));
            }
            _ if !self.runs && op.has_side_effect() => return,
            _ => regions.iter_mut().for_each(|region| self.region(op, region)),
        }
        let slot =
            self.needs.iter().position(|need| need.is_for(&instruction)).filter(|slot| !self.whole.contains(slot));
        let read = instruction.results.clone();
        builder::extend([instruction]);
        if let Some(slot) = slot {
            let Some(hash) = self.hashes.get(slot) else {
                return builder::refuse("the function of a reduction reads an array, which may have been overwritten");
            };
            hash.set(mix(hash.get(), word(read[0])));
        }
    }

    fn region(&mut self, op: &Op, region: &mut Region) {
        let outer = self.is_in_open_loop;
        self.is_in_open_loop |= *op == Op::Loop { counted: false };
        if !self.runs && !region.results.is_empty() {
            give_zeros_for_failure(region);
        }
        let instructions = take(&mut region.instructions);
        let record = || match op {
            Op::Map { .. } => self.with_own_hashes(instructions, Value(region.parameters[0])),
            _ => {
                let hashes = if op.is_per_element() { take(&mut self.hashes) } else { self.hashes.clone() };
                instructions.into_iter().for_each(|own| self.instruction(own));
                self.hashes = hashes;
            }
        };
        region.instructions = builder::region(record).0.instructions;
        self.is_in_open_loop = outer;
    }

    /// The gradient's own code has needs too, so it is run for its reads.
    fn custom(&mut self, Instruction { regions, results, .. }: Instruction) {
        let [forward, backward]: [Region; 2] = regions.try_into().expect("the program was verified");
        forward.instructions.into_iter().for_each(|own| self.instruction(own));
        for ((&given, result), &adjoint) in forward.results.iter().zip(results).zip(&backward.parameters) {
            builder::push(Op::Copy, &[given], vec![], &[result]);
            builder::push(Op::Zero, &[], vec![], &[adjoint]);
        }
        let mut unknown = backward.parameters.clone();
        backward.for_each(&mut |own| {
            if own.op.accessed().is_some_and(|field| self.gradients.holds(field.parameter)) {
                unknown.extend(&own.results);
            }
        });
        backward.for_each(&mut |own| {
            let slot = self.needs.iter().position(|need| need.is_for(own));
            let is_unknown = |read: &Reg| prune::deciding(&backward, *read).iter().any(|reg| unknown.contains(reg));
            self.whole.extend(slot.filter(|_| own.results.iter().any(is_unknown)));
        });
        let runs = std::mem::replace(&mut self.runs, false);
        backward.instructions.into_iter().for_each(|own| self.instruction(own));
        self.runs = runs;
    }
}

/// For any hash, no two words give the same result.
fn mix(hash: Value, word: Value) -> Value {
    let product = (hash ^ word) * MULTIPLIER;
    product ^ (product >> 15)
}

/// A `u32` that changes with any bit of a scalar or a tile.
fn word(reg: Reg) -> Value {
    let own = builder::register(reg);
    let bits = |value: Value, dtype| Value(builder::scalar(Op::Bitcast, &[value.0], dtype));
    match own.dtype {
        _ if own.is_tile() => {
            let hash = |number: Value, [element]: [Value; 1]| {
                let key = number.cast(DType::U32) * MULTIPLIER;
                mix(mix(key, word(element.0)), key)
            };
            builder::map([Tile(reg)], hash).reduce_by(Binary::Add)
        }
        wide if wide.size() == 8 => {
            let bits = bits(Value(reg), DType::U64);
            (bits >> 32).cast(DType::U32) * MULTIPLIER + bits.cast(DType::U32)
        }
        float if float.is_float() => bits(Value(reg).cast(DType::F32), DType::U32),
        _ => Value(reg).cast(DType::U32),
    }
}
