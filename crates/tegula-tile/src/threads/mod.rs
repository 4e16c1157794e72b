//! Turns a program for one thread, as CUDA and Warp have it, into a program for a block of threads.
//!
//! In the given program, the position on one axis is the thread's *lane*. Scalar code runs once in each lane, and an
//! operation on whole tiles runs once for all lanes that reach it. Those lanes must agree on its scalar operands, but
//! for two cases, through which lanes exchange values. Each lane makes its own [`Op::Set`]. And where the region of an
//! [`Op::Map`] uses a scalar from outside, element `e` gets that of lane `e % lanes`, or of the first lane that is
//! running if that one is not.
//!
//! Uniform code stays as it is. Each run of other scalar code becomes a map over the lanes, which `segments` makes. A
//! branch or a loop that holds a tile operation runs for the whole block, with some lanes switched off.

mod segments;

use std::mem::take;

use rustc_hash::FxHashMap;
use tegula_core::{Code, DType};

use crate::builder::{self, Tile, Value, constant};
use crate::expand;
use crate::ir::{Access, Binary, Class, Instruction, Label, Op, Program, Reg, Region, Register, Text, Uniformity};
use segments::Recipe;

const DISAGREEMENT: &[&str] = &["the lanes of a block must give a tile operation the same offsets and other numbers"];

impl Program {
    /// The program for a grid without `axis`, whose blocks each do the work of `lanes` positions on that axis. It must
    /// have been verified.
    pub fn gather_threads(mut self, axis: usize, lanes: usize) -> Program {
        let body = take(&mut self.body);
        builder::record_body(self, body.labels(), || gather(body, axis, lanes)).expect("the program was verified")
    }
}

/// Records for a block what `body` says for one thread.
///
/// An [`Op::Scatter`] that adds may have a scalar index and value here. Each lane then adds its own.
pub(crate) fn gather(body: Region, axis: usize, lanes: usize) {
    let analyse = |body: &Region| {
        builder::with(|builder| {
            let program = &builder.program;
            Uniformity::along(program, body, axis, &|found, instruction| is_per_lane(program, found, instruction))
        })
    };
    let before = analyse(&body);
    let is_irregular = |program: &Program, instruction: &Instruction| {
        let has_own_bounds = instruction.operands.iter().any(|&reg| before.varies(reg));
        matches!(instruction.op, Op::For { .. }) && has_own_bounds && is_collective(program, instruction)
    };
    let (body, ()) = builder::region(|| expand::rewrite(body.instructions, &is_irregular, expand::expansion));
    let mut blocks = Blocks {
        axis,
        lanes,
        uniformity: analyse(&body),
        uses: body.uses(),
        homes: FxHashMap::default(),
        recipes: FxHashMap::default(),
        waiting: Tile::variable(DType::I32, &[lanes]),
        is_masked: false,
    };
    blocks.region(body.instructions);
}

/// Whether it is, or holds, an operation on whole tiles.
fn is_collective(program: &Program, instruction: &Instruction) -> bool {
    instruction.holds(&|inner| program.is_tile_operation(inner))
}

/// Whether each lane must run it for itself.
fn is_per_lane(program: &Program, uniformity: &Uniformity, instruction: &Instruction) -> bool {
    let differs = |Instruction { op, operands, results, .. }: &Instruction| match *op {
        Op::Update(..) | Op::Print(_) => true,
        Op::Exit(label) => uniformity.diverges(label),
        _ => operands.iter().chain(results).any(|&reg| uniformity.varies(reg)),
    };
    !is_collective(program, instruction) && instruction.holds(&differs)
}

struct Blocks {
    axis: usize,
    lanes: usize,
    uniformity: Uniformity,
    /// How often the given program uses each register.
    uses: FxHashMap<Reg, usize>,
    /// The tile that keeps a varying register from one segment to the next.
    homes: FxHashMap<Reg, Tile>,
    recipes: FxHashMap<Reg, Recipe>,
    /// For each lane, 0 if it is running, and otherwise the [`ticket`] of the scope at whose end it waits.
    waiting: Tile,
    /// Whether any lane may be waiting.
    is_masked: bool,
}

fn ticket(Label(label): Label) -> Value {
    Value::index(label + 1)
}

/// Where an instruction goes.
enum Place {
    /// Into the open segment.
    Segment,
    /// Before the open segment, which it neither needs nor disturbs.
    Before,
    /// After it.
    Block,
}

impl Blocks {
    /// At least one lane is running wherever the block's own code runs.
    fn region(&mut self, instructions: Vec<Instruction>) {
        let (mut segment, mut rest) = (vec![], instructions.into_iter());
        while let Some(instruction) = rest.next() {
            if self.note_recipe(&instruction) {
                continue;
            }
            match builder::with(|builder| self.place(&builder.program, &instruction, &segment)) {
                Place::Segment => segment.push(instruction),
                Place::Before => builder::extend([instruction]),
                Place::Block => {
                    if self.segment(take(&mut segment)) {
                        return self.if_any_runs([instruction].into_iter().chain(rest).collect());
                    }
                    let loses_lanes = self.uniformity.loses_lanes(&instruction);
                    self.for_block(instruction);
                    if loses_lanes {
                        return self.if_any_runs(rest.collect());
                    }
                }
            }
        }
        self.segment(segment);
    }

    fn place(&self, program: &Program, instruction: &Instruction, segment: &[Instruction]) -> Place {
        if is_per_lane(program, &self.uniformity, instruction) {
            return Place::Segment;
        }
        let is_shared = |inner: &Instruction| inner.op.mutates() || matches!(inner.op, Op::Exit(_));
        let has_effects = || segment.iter().any(|earlier| earlier.holds(&|inner| inner.op.has_side_effect()));
        match instruction.op.class() {
            _ if segment.is_empty() || is_collective(program, instruction) => Place::Block,
            Class::Given | Class::Arithmetic | Class::Pure => Place::Before,
            Class::Read(field) if program.parameters[field.parameter].access == Access::Read => Place::Before,
            Class::Read(_) if !has_effects() => Place::Before,
            // A check or a write means the same when each lane repeats it, and need not end the segment.
            _ if instruction.results.is_empty() && !instruction.holds(&is_shared) => Place::Segment,
            _ => Place::Block,
        }
    }

    fn any_runs(&self) -> Value {
        self.waiting.reduce_by(Binary::Min).eq(0)
    }

    fn if_any_runs(&mut self, instructions: Vec<Instruction>) {
        if !instructions.is_empty() {
            builder::when(self.any_runs(), || self.region(instructions));
        }
    }

    fn for_block(&mut self, mut instruction: Instruction) {
        builder::locate(&instruction.location);
        let (was_masked, loses_lanes) = (self.is_masked, self.uniformity.loses_lanes(&instruction));
        let varies = instruction.operands.iter().any(|&reg| self.uniformity.varies(reg));
        match instruction.op {
            Op::If if varies => {
                let scopes = as_scopes(instruction, &mut self.uniformity);
                self.for_block(scopes);
            }
            Op::Scope(label) if self.uniformity.diverges(label) => {
                self.region(instruction.regions.remove(0).instructions);
                let resumed = builder::map([self.waiting], |_, [own]| own.ne(ticket(label)).choose(own, 0));
                self.waiting.set(resumed);
            }
            Op::Loop { .. } | Op::For { .. } if loses_lanes => builder::scope(|done| {
                self.is_masked = true;
                let body = &mut instruction.regions[0].instructions;
                let trip = builder::region(|| {
                    self.region(take(body));
                    builder::when(!self.any_runs(), || builder::exit(done));
                });
                *body = trip.0.instructions;
                builder::extend([instruction]);
            }),
            Op::If | Op::Scope(_) | Op::Loop { .. } | Op::For { .. } | Op::CustomGradient => {
                for Region { instructions, .. } in &mut instruction.regions {
                    self.is_masked = was_masked;
                    *instructions = builder::region(|| self.region(take(instructions))).0.instructions;
                }
                builder::extend([instruction]);
            }
            Op::Set if varies => self.scatter(&instruction.operands),
            Op::Scatter { add: true } if !builder::register(instruction.operands[1]).is_tile() => {
                self.add_of_each_lane(&instruction.operands);
            }
            Op::Map { elements } => self.map(instruction, elements),
            _ => {
                let varying = instruction.free().into_iter().filter(|&reg| self.uniformity.varies(reg));
                let agreed = Vec::from_iter(varying).into_iter().map(|reg| (reg, self.agreed(reg))).collect();
                instruction.rename(&agreed);
                builder::extend([instruction]);
            }
        }
        self.is_masked = was_masked || loses_lanes;
    }

    fn scatter(&mut self, operands: &[Reg]) {
        let (index, value) = (self.gather(operands[1]), self.gather(operands[2]));
        let index = self.fill_idle(index, || constant(-1, DType::I32));
        builder::effect(Op::Scatter { add: false }, &[operands[0], index.0, value.0]);
    }

    fn add_of_each_lane(&mut self, operands: &[Reg]) {
        let (sums, index, terms) = (Tile(operands[0]), Value(operands[1]), self.gather(operands[2]));
        let terms = self.fill_idle(terms, || constant(0, terms.dtype()));
        if self.uniformity.varies(index.0) {
            builder::effect(Op::Scatter { add: true }, &[sums.0, self.gather(index.0).0, terms.0]);
        } else {
            sums.set_at(index, sums.at(index) + terms.reduce_by(Binary::Add));
        }
    }

    fn fill_idle(&self, values: Tile, filling: impl FnOnce() -> Value) -> Tile {
        let Some(filling) = self.is_masked.then(filling) else { return values };
        builder::map([values, self.waiting], |_, [own, waits]| waits.eq(0).choose(own, filling))
    }

    fn of_first_runner(&self, values: Tile) -> Value {
        let runners = || builder::map([self.waiting], |lane, [waits]| waits.eq(0).choose(lane, self.lanes as i32));
        values.at(if self.is_masked { runners().reduce_by(Binary::Min) } else { Value::index(0) })
    }

    /// Gives the region of a map the values that it takes from lanes.
    fn map(&mut self, mut map: Instruction, elements: usize) {
        let captured = map.free().into_iter().filter(|&reg| self.uniformity.varies(reg));
        let (repeated, kept): (Vec<_>, Vec<_>) =
            captured.partition(|reg| !self.is_masked && self.recipes.contains_key(reg));
        let tiles = kept.iter().map(|&reg| self.gather(reg));
        let tiles = Vec::from_iter(tiles.map(|values| self.fill_idle(values, || self.of_first_runner(values))));
        let number = Value(map.regions[0].parameters[0]);
        let (mut start, names) = builder::region(|| {
            let lane = if elements <= self.lanes { number } else { number % self.lanes as i32 };
            let element = |tile: &Tile| match elements == self.lanes {
                true => {
                    let parameter = builder::declare(Register::scalar(tile.dtype()));
                    map.operands.push(tile.0);
                    map.regions[0].parameters.push(parameter);
                    parameter
                }
                false => tile.at(lane).0,
            };
            let mut names = kept.into_iter().zip(tiles.iter().map(element)).collect();
            repeated.into_iter().for_each(|reg| self.follow_recipe(reg, lane, &mut names));
            names
        });
        map.rename(&names);
        start.instructions.append(&mut map.regions[0].instructions);
        map.regions[0].instructions = start.instructions;
        builder::extend([map]);
    }

    /// The value that all running lanes have in a register. The launch fails if they differ.
    fn agreed(&mut self, reg: Reg) -> Reg {
        let values = self.gather(reg);
        let value = self.of_first_runner(values);
        let differs = builder::map([values, self.waiting], |_, [own, waits]| own.ne(value) & waits.eq(0));
        let fail = Op::Fail(Code::InvalidArgument, Text::new(DISAGREEMENT, vec![]));
        builder::when(differs.reduce_by(Binary::Or), || builder::effect(fail, &[]));
        value.0
    }
}

/// A branch as two scopes: lanes that skip its first arm wait at the end of the inner, and the others at that of the
/// outer.
fn as_scopes(mut branch: Instruction, uniformity: &mut Uniformity) -> Instruction {
    let [then, otherwise] = [0, 1].map(|arm| take(&mut branch.regions[arm].instructions));
    let [outer, inner] = [(); 2].map(|()| builder::label());
    [outer, inner].into_iter().for_each(|label| uniformity.add_divergent(label));
    let (first_arm, ()) = builder::region(|| {
        builder::branch(Value(branch.operands[0]), || {}, || builder::exit(inner));
        builder::extend(then);
        if !otherwise.is_empty() {
            builder::exit(outer);
        }
    });
    let (arms, ()) = builder::region(|| {
        builder::push(Op::Scope(inner), &[], vec![first_arm], &[]);
        builder::extend(otherwise);
    });
    Instruction { op: Op::Scope(outer), operands: vec![], regions: vec![arms], ..branch }
}
