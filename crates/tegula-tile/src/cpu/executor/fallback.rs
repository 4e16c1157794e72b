//! Choosing between lanes and the scalar copy that rustc compiled.
//!
//! Lanes are usually several times faster. They lose when few of them are active, or when most of the work is scattered
//! accesses or functions with no vector form. That depends on the data, so the executor keeps count as it runs. The
//! count involves no clock, so the same launch always makes the same choices.

use crate::ir::{Access, Field, Instruction, Op, Program, Region};

// Estimates, in tenths of a cycle, that choose well for the untuned kernels of the benchmark.
const STEP: usize = 200;
pub const VECTOR_CHUNK: usize = 70;
pub const FORMULA_CHUNK: usize = 50;
pub const SCALAR_CHUNK: usize = 2500;
const SCATTERED_LANE: usize = 25;
/// For lanes whose accesses are each in a cache line of their own, where one point's would often share a line.
const FAR_LANE: usize = 80;
/// What compiled code takes for one step of one lane.
const COMPILED_STEP: usize = 6;
/// How far lanes may fall behind before they give up.
const HEAD_START: usize = 100_000;

/// What the work so far took on lanes, and what the compiled copy would have taken.
pub struct Cost {
    lanes: usize,
    compiled: usize,
    has_fallback: bool,
}

impl Cost {
    pub fn new(has_fallback: bool) -> Cost {
        Cost { lanes: 0, compiled: HEAD_START, has_fallback }
    }

    #[inline(always)]
    pub fn add_steps(&mut self, steps: usize, lanes: usize) {
        self.lanes += steps * STEP;
        self.add_compiled(steps, lanes);
    }

    #[inline(always)]
    pub fn add_chunks(&mut self, chunks: usize, each: usize) {
        self.lanes += chunks * each;
    }

    /// For a step that stands for so many more in compiled code.
    #[inline(always)]
    pub fn add_compiled(&mut self, steps: usize, lanes: usize) {
        self.compiled += steps * lanes * COMPILED_STEP;
    }

    #[inline(always)]
    pub fn add_scattered(&mut self, lanes: usize, are_far_apart: bool) {
        self.lanes += lanes * if are_far_apart { FAR_LANE } else { SCATTERED_LANE };
    }

    #[inline(always)]
    pub fn is_losing(&self) -> bool {
        self.has_fallback && self.lanes > self.compiled
    }
}

/// Whether its points are lanes, and can be abandoned in any loop and run again from the start.
pub fn can_fall_back(program: &Program) -> bool {
    let mut is_read = vec![false; program.parameters.len()];
    program.body.for_each(&mut |instruction| {
        if let Op::Read(field) = instruction.op {
            is_read[field.parameter] = true;
        }
    });
    program.first_tile_operation().is_none()
        && !needs_lanes_in_turn(program)
        && repeats_safely(&program.body, &is_read, false, &mut false)
}

/// Whether no loop holds or follows an effect that must happen only once.
fn repeats_safely(region: &Region, is_read: &[bool], in_loop: bool, has_committed: &mut bool) -> bool {
    region.instructions.iter().all(|Instruction { op, regions, .. }| {
        *has_committed |= if let Op::Write(field) = *op { is_read[field.parameter] } else { op.has_side_effect() };
        let in_loop = in_loop || op.is_loop();
        !(in_loop && *has_committed)
            && regions.iter().all(|inner| repeats_safely(inner, is_read, in_loop, has_committed))
    })
}

/// A lane that spins on a lock would wait for ever for a lane that moves in step with it, and printed lines would mix.
pub fn needs_lanes_in_turn(program: &Program) -> bool {
    program.body.find(&|instruction| may_spin(program, instruction) || matches!(instruction.op, Op::Print(_))).is_some()
}

/// Whether it is a loop that may be waiting for another point of the grid to write something.
pub fn may_spin(program: &Program, Instruction { op, regions, .. }: &Instruction) -> bool {
    let is_written = |field: Field| program.parameters[field.parameter].access == Access::Write;
    let may_wait =
        |inner: &Instruction| matches!(inner.op, Op::Atomic(_, field) | Op::Read(field) if is_written(field));
    *op == Op::Loop { counted: false } && regions[0].find(&may_wait).is_some()
}
