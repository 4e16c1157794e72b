//! Runs any [`Program`] on the CPU, with nothing compiled for it.
//!
//! The program becomes a tree of closures, called steps. Each works on hundreds of lanes at once, so the cost of
//! calling it is shared, and its loop is vector code. The lanes are points of the grid in a kernel without tiles, and
//! otherwise the elements of a per-element region. Branches and loops switch lanes off, as on a GPU.

mod allocation;
mod arithmetic;
mod control;
mod counted;
mod exits;
mod fallback;
mod formulas;
mod lanes;
mod memory;
mod panels;
mod planner;
mod prefetch;
mod recurrences;
mod runs;
mod scalars;
mod selects;
mod tallies;
mod tiles;
mod trends;

use std::cell::Cell;

use tegula_core::{DType, Error, Result};
use tegula_math::CHUNK;
use tegula_simd::Isa;

use super::contention::Tally;
use super::execute::{Entry, Task};
use super::file::File;
use super::routines;
use crate::ir::{Op, Program};
use crate::kernel::MAX_GRID_RANK;
use fallback::Cost;
pub use fallback::{can_fall_back, may_spin};
use lanes::Lanes;
use panels::Panel;
pub use panels::{reads_rows_in_panels, row_walks};
use planner::Planner;
use prefetch::Prefetcher;
use scalars::{Linear, Pool, Register, Scalars};

type Step = Box<dyn Fn(&mut Machine<'_>) + Send + Sync>;

pub struct Executable {
    /// What is the same for all blocks.
    prologue: Vec<Step>,
    body: Vec<Step>,
    /// How many points of the grid run at once.
    pub points: usize,
    registers: usize,
    file_bytes: usize,
    labels: usize,
    panels: usize,
    tallies: usize,
}

/// The state of one thread's work.
struct Machine<'a> {
    task: &'a Task<'a>,
    isa: Isa,
    print: &'a dyn Fn(String),
    scalars: Scalars<'a>,
    file: File,
    panels: Vec<Panel<'a>>,
    tallies: Vec<Tally<'a>>,
    /// The lanes that run the next step. Code that runs once for a block has one lane.
    active: Lanes,
    /// For each label, the lanes that wait at the end of its scope.
    exited: Vec<Lanes>,
    /// The first lane that has failed. Those before it run on, since the error is to be the earliest lane's.
    alive: usize,
    failure: Option<Error>,
    cost: Cost,
    prefetcher: Prefetcher,
}

thread_local! {
    /// Kept between launches, which are often too short to pay for fresh memory.
    static MEMORY: Cell<Option<(Pool, File)>> = Cell::default();
}

/// The first registers hold the coordinates of the position, and the next two are for steps to use as they like.
const RESERVED_REGISTERS: usize = MAX_GRID_RANK + 2;

fn scratch(dtype: DType) -> [Register; 2] {
    [0, 1].map(|index| Register::new(MAX_GRID_RANK + index, dtype))
}

fn position(axis: usize) -> Register {
    Register::new(axis, DType::I32)
}

impl Executable {
    /// The program must have been verified.
    pub fn new(program: &Program, isa: Isa) -> Executable {
        let regular = counted::regular_loops(program);
        let expanded = program.clone().expand_for_cpu(|program, instruction| match instruction.op {
            Op::For { .. } => !regular.contains(&instruction.regions[0].parameters[0]),
            _ => !routines::has_routine(program, instruction),
        });
        let prepared = runs::gather(exits::defer_results(selects::convert(expanded)));
        debug_assert_eq!(prepared.verify().map_err(|error| error.to_string()), Ok(()));
        Planner::plan(&prepared, isa)
    }

    /// With a `fallback`, which needs [`can_fall_back`], points that gain nothing from lanes run on that instead.
    pub fn run(&self, task: &Task<'_>, print: &dyn Fn(String), fallback: Option<Entry>) -> Result<()> {
        let (pool, file) = MEMORY.take().unwrap_or_default();
        let mut machine = Machine {
            task,
            isa: task.isa(),
            print,
            scalars: Scalars::new(self.registers, pool),
            file: file.with_room(self.file_bytes),
            panels: vec![Panel::default(); self.panels],
            tallies: vec![Tally::default(); self.tallies],
            active: Lanes::first(1),
            exited: vec![Lanes::first(0); self.labels],
            alive: usize::MAX,
            failure: None,
            cost: Cost::new(fallback.is_some()),
            prefetcher: Prefetcher::default(),
        };
        let outcome = self.run_batches(&mut machine, fallback);
        machine.tallies.iter_mut().for_each(Tally::flush);
        MEMORY.set(Some((machine.scalars.into_pool(), machine.file)));
        outcome
    }

    fn run_batches(&self, machine: &mut Machine<'_>, fallback: Option<Entry>) -> Result<()> {
        machine.run(&self.prologue);
        // Each time that lanes lose, the fallback gets more points before they try again.
        let (mut blocks, mut pause) = (machine.task.blocks.clone(), self.points);
        while !blocks.is_empty() {
            let count = self.place(machine, blocks.start, blocks.len());
            machine.prefetcher.start_batch();
            machine.run_lanes(&self.body, count);
            machine.panels.iter_mut().for_each(|panel| panel.flush(machine.isa));
            let was_abandoned = std::mem::replace(&mut machine.alive, usize::MAX) == 0 && machine.failure.is_none();
            machine.failure.take().map_or(Ok(()), Err)?;
            blocks.start += if was_abandoned { 0 } else { count };
            if let Some(entry) = fallback.filter(|_| was_abandoned || machine.cost.is_losing()) {
                let end = blocks.start + pause.min(blocks.len());
                machine.task.part(blocks.start..end).run_compiled(entry)?;
                (blocks.start, pause, machine.cost) = (end, pause.saturating_mul(8), Cost::new(true));
            }
        }
        Ok(())
    }

    /// Gives each lane the position of a point from `first` on, and says how many points that took.
    fn place(&self, Machine { task, scalars, cost, .. }: &mut Machine<'_>, first: usize, most: usize) -> usize {
        let (last, block, most) = (task.rank - 1, task.block(first), most.min(self.points));
        let left_in_row = (block.grid[last] - block.position[last]) as usize;
        for axis in 0..MAX_GRID_RANK {
            let step = i32::from(axis == last && most > 1);
            scalars.set(position(axis), Linear::ramp(block.position[axis], step), most);
        }
        // Within one row, indices are linear in the lane. That is worth leaving lanes idle, unless the rows are short.
        if most <= left_in_row || block.grid[last] as usize >= CHUNK {
            return most.min(left_in_row);
        }
        cost.add_scattered(most, false);
        // Each coordinate stays for `period` points, and then rises by one, wrapping round.
        let mut period = 1;
        for axis in (0..task.rank).rev() {
            let (mut at, mut left) = (block.position[axis], period - first % period);
            for coordinate in &mut scalars.vary::<i32>(position(axis), most)[..most] {
                (*coordinate, left) = (at, left - 1);
                if left == 0 {
                    (at, left) = (if at + 1 == block.grid[axis] { 0 } else { at + 1 }, period);
                }
            }
            period *= block.grid[axis] as usize;
        }
        most
    }
}

impl Machine<'_> {
    /// Stops once no lane is active.
    #[inline]
    fn run(&mut self, steps: &[Step]) {
        self.cost.add_steps(steps.len(), self.active.count);
        for step in steps {
            if self.active.count == 0 {
                return;
            }
            step(self);
        }
    }

    /// Runs the body of a loop once, and abandons the batch if lanes have fallen too far behind.
    #[inline]
    fn run_trip(&mut self, body: &[Step]) {
        self.run(body);
        if self.cost.is_losing() && self.failure.is_none() {
            self.abandon();
        }
    }

    fn abandon(&mut self) {
        (self.active.count, self.alive) = (0, 0);
    }

    fn run_lanes(&mut self, steps: &[Step], count: usize) {
        (self.active, self.scalars.chunks) = (Lanes::first(count), count.div_ceil(CHUNK));
        self.run(steps);
    }
}
