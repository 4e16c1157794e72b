//! Runs any [`Program`] on the CPU, with nothing compiled for it.
//!
//! The program becomes a tree of closures, and each of them works on up to [`LANES`] lanes at once, so that the cost of
//! calling it is shared. The lanes are points of the grid in a kernel without tiles, and otherwise the elements of a
//! per-element region. Branches and loops switch lanes off, as on a GPU. A value that is the same in all lanes is computed
//! only once.

mod arithmetic;
mod control;
mod memory;
mod planner;
mod registers;
mod routines;
mod tiles;
mod uniformity;

use tegula_core::{Error, Result};

use super::execute::Task;
use crate::ir::Program;
use crate::kernel::MAX_GRID_RANK;
use planner::Planner;
use registers::{File, LANES, Mask, Slot, first_lanes};

type Step = Box<dyn Fn(&mut Machine<'_>) + Send + Sync>;

pub struct Executable {
    /// What is the same for all blocks.
    prologue: Vec<Step>,
    body: Vec<Step>,
    /// Where each coordinate of the position goes.
    position: [Slot; MAX_GRID_RANK],
    /// How many points of the grid run at once.
    points: usize,
    file_bytes: usize,
    labels: usize,
}

/// The state of one thread's work.
struct Machine<'a> {
    task: &'a Task<'a>,
    print: &'a dyn Fn(String),
    file: File,
    /// The lanes that run the next step. Code that runs once for a block has one lane.
    active: Mask,
    /// For each label, the lanes that wait at the end of its scope.
    exited: Vec<Mask>,
    /// The lanes before the first that has failed. They run on, since the error is to be the earliest lane's.
    alive: Mask,
    failure: Option<Error>,
}

impl Executable {
    /// The program must have been verified.
    pub fn new(program: &Program) -> Executable {
        Planner::plan(&program.clone().expand(|program, instruction| !routines::has_routine(program, instruction)))
    }

    pub fn run(&self, task: &Task<'_>, print: &dyn Fn(String)) -> Result<()> {
        let (file, exited) = (File::new(self.file_bytes), vec![0; self.labels]);
        let mut machine = Machine { task, print, file, active: 1, exited, alive: Mask::MAX, failure: None };
        machine.run(&self.prologue);
        for first in task.blocks.clone().step_by(self.points) {
            let count = self.points.min(task.blocks.end - first);
            self.place(&mut machine, first, count);
            machine.run_lanes(&self.body, count);
            if let Some(error) = machine.failure {
                return Err(error);
            }
        }
        Ok(())
    }

    /// Gives each lane the position of its point.
    fn place(&self, Machine { task, file, .. }: &mut Machine<'_>, first: usize, count: usize) {
        let (last, mut lane) = (task.rank - 1, 0);
        while lane < count {
            let block = task.block(first + lane);
            let in_row = ((block.grid[last] - block.position[last]) as usize).min(count - lane);
            for (axis, &slot) in self.position.iter().enumerate().take(task.rank) {
                let (start, step) = (block.position[axis], i32::from(axis == last));
                let coordinates = file.values_mut::<i32>(slot)[lane..][..in_row].iter_mut().zip(0..);
                coordinates.for_each(|(coordinate, steps)| *coordinate = start + step * steps);
            }
            lane += in_row;
        }
    }
}

impl Machine<'_> {
    /// Stops once no lane is active.
    #[inline]
    fn run(&mut self, steps: &[Step]) {
        for step in steps {
            if self.active == 0 {
                return;
            }
            step(self);
        }
    }

    fn run_lanes(&mut self, steps: &[Step], count: usize) {
        debug_assert!(count <= LANES);
        self.active = first_lanes(count);
        self.run(steps);
    }
}
