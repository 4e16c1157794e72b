//! Prints a [`Program`] as LLVM IR with explicit vectors, for a caller that has a compiler, and runs the result.
//!
//! The lanes of a vector are what they are on the executor: points of the grid in a kernel without tiles, and otherwise
//! the elements of a per-element region. Tiles lie in a [`File`](super::file::File). For the larger operations on them,
//! and for rare scalar functions, the code calls back to a *site*, which does what the executor would. So both give the
//! same bits, and a launch that the code is not made for can go to the executor.

mod arithmetic;
mod control;
mod elementary;
mod factor;
mod launch;
mod memory;
mod messages;
mod neighbours;
mod panels;
mod prefetch;
mod printer;
mod product;
mod records;
mod reduce;
mod text;
mod tiles;
mod updates;

use rustc_hash::FxHashSet;
use tegula_core::Error;
use tegula_simd::Isa;

use super::executor::{may_spin, reads_rows_in_panels, row_walks};
use super::file::File;
use super::routines::{self, Routine};
use crate::ir::{Instruction, Op, Program, Reg, Uniformity};
use crate::kernel::MAX_GRID_RANK;
pub use launch::Compiled;

enum Site {
    Compute(Routine),
    Fail(Reader<Error>),
    /// Gives the number of a lane, and a text that it prints.
    Hold(Reader<(u32, String)>),
    /// Prints the texts that are held.
    Release,
}

type Reader<T> = Box<dyn Fn(&File) -> T + Send + Sync>;

/// A kernel in LLVM's assembly language.
pub struct Module {
    /// It defines the function [`ENTRY`](Self::ENTRY), and calls nothing by name but the C library.
    pub source: String,
    /// What it must be compiled for.
    pub isa: Isa,
    sites: Vec<Site>,
    file_bytes: usize,
    /// The axis of the grid along which one call runs.
    axis: usize,
    /// How many points it runs at once. A kernel with tiles runs its blocks one by one.
    lanes: Option<usize>,
    /// For each parameter, whether the code reads or writes its elements.
    is_accessed: Vec<bool>,
}

impl Module {
    pub const ENTRY: &str = "kernel";

    /// `None` if the program is better left to the executor. It must have been verified.
    pub(crate) fn new(program: &Program, isa: Isa, is_for_few_points: bool) -> Option<Module> {
        let is_refused = |instruction: &Instruction| match instruction.op {
            Op::Update(function, _) => !arithmetic::is_written_out(function, program[instruction.operands[0]].dtype),
            Op::Map { .. } => instruction.holds(&|inner| may_spin(program, inner)),
            _ => false,
        };
        if isa.name() == "portable" || program.body.find(&is_refused).is_some() {
            return None;
        }
        let axis = program.first_tile_operation().is_none().then(|| last_axis(program));
        // The executor also has panels for rows that a kernel both reads and writes, which beat gathering from them.
        let has_panels = row_walks(program).iter().all(|walk| panels::can_have_panel(program, walk));
        if axis.is_some() && !is_for_few_points && !has_panels && reads_rows_in_panels(program) {
            return None;
        }
        let irregular = irregular_loops(program, axis);
        let program = program.clone().expand_for_cpu(|program, instruction| match instruction.op {
            Op::For { .. } => irregular.contains(&instruction.regions[0].parameters[0]),
            Op::Binary(_) => program[instruction.results[0]].dtype.is_integer(),
            _ => !routines::has_routine(program, instruction),
        });
        // A point that spins on a lock would wait for ever for one that moves in step with it.
        let takes_turns = is_for_few_points || program.body.find(&|own| may_spin(&program, own)).is_some();
        Some(printer::print(&program, isa, takes_turns))
    }
}

/// The last whose position the kernel asks for.
fn last_axis(program: &Program) -> usize {
    let mut last = 0;
    program.body.for_each(&mut |instruction| {
        if let Op::Position(axis @ ..MAX_GRID_RANK) = instruction.op {
            last = last.max(axis);
        }
    });
    last
}

/// The counters of the loops whose bounds differ between lanes.
fn irregular_loops(program: &Program, axis: Option<usize>) -> FxHashSet<Reg> {
    let mut analyses = Vec::from_iter(
        axis.map(|axis| (&program.body, Uniformity::along(program, &program.body, axis, &|_, _| false))),
    );
    let mut regions = vec![&program.body];
    while let Some(region) = regions.pop() {
        for Instruction { op, regions: inner, .. } in &region.instructions {
            match op.is_per_element() {
                true => analyses.push((&inner[0], Uniformity::within(program, &inner[0]))),
                false => regions.extend(inner),
            }
        }
    }
    let mut counters = FxHashSet::default();
    for (region, uniformity) in analyses {
        region.for_each(&mut |Instruction { op, regions, .. }| {
            if matches!(op, Op::For { .. }) && uniformity.varies(regions[0].parameters[0]) {
                counters.insert(regions[0].parameters[0]);
            }
        });
    }
    counters
}
