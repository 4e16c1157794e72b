//! Spreading a grid over the thread pool.

use std::cell::Cell;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, Location, catch_unwind, resume_unwind};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use corosensei::stack::DefaultStack;
use parking_lot::Mutex;
use tegula_core::{Code, Error, Result, Scalar, bail, ensure, error};
use tegula_simd::{Cpu, Isa};

use super::array::{Array, RawArray};
use super::contention::{Updates, is_quicker_alone};
use crate::ir::{Access, Parameter};
use crate::kernel::{Binding, Instance, MAX_GRID_RANK};
use crate::types::value::{Value, from_scalars};

/// Less work than this, by `Program::work`, takes a few microseconds: no longer than handing it to another thread.
const TASK_WORK: usize = 1 << 16;
/// Enough to even out blocks of unequal cost, and few enough that neighbouring blocks stay on one thread.
const TASKS_PER_THREAD: usize = 16;
/// How far that gives way, so that the executor has more points to run at once.
const FEWEST_TASKS_PER_THREAD: usize = 4;
/// An unoptimised build copies a tile into each frame that it passes through. Pages that stay untouched cost nothing.
const STACK_PER_TILE_BYTE: usize = 32;
const STACK_BASE: usize = 8 << 20;

/// Runs some of a kernel's blocks.
pub type Entry = fn(&Task<'_>);

/// A run of consecutive blocks, and the arguments that they share.
pub struct Task<'a> {
    isa: Isa,
    tile_bytes: usize,
    pub(super) arguments: &'a [Bound<'a>],
    /// Padded in front with axes of extent 1, so that the last is the one to run along.
    grid: [i32; MAX_GRID_RANK],
    pub(super) rank: usize,
    pub(super) blocks: Range<usize>,
}

/// A point of the grid.
pub struct Block {
    pub(super) position: [i32; MAX_GRID_RANK],
    pub(super) grid: [i32; MAX_GRID_RANK],
}

pub(super) enum Bound<'a> {
    Value(&'a [Scalar]),
    Array(RawArray<'a>),
}

/// Unwinds from a failed check to the end of the task.
struct Fault(Error);

thread_local! {
    static ISA: Cell<Option<Isa>> = const { Cell::new(None) };
    /// Blocks run here, because the caller's own stack may be of any size.
    static STACK: Cell<Option<(DefaultStack, usize)>> = const { Cell::new(None) };
}

/// The instruction set of the kernel that this thread is running.
#[inline]
pub fn isa() -> Isa {
    ISA.get().unwrap_or_else(Isa::best)
}

/// Stops the block and fails the launch. No panic hook runs, so nothing is printed.
#[cold]
#[track_caller]
pub fn fault(code: Code, message: String) -> ! {
    resume_unwind(Box::new(Fault(Error::new(code, message).context(Location::caller()))))
}

impl<'a> Task<'a> {
    #[inline(always)]
    pub fn isa(&self) -> Isa {
        self.isa
    }

    #[inline(always)]
    pub fn value<T: Value>(&self, parameter: usize) -> T {
        let Bound::Value(fields) = self.arguments[parameter] else { unreachable!("checked against the signature") };
        from_scalars(fields.iter().copied())
    }

    #[inline(always)]
    pub fn array<T: Value, const RANK: usize>(&self, parameter: usize, writable: bool) -> Array<'a, T, RANK> {
        self.raw_array(parameter).typed(writable)
    }

    #[inline(always)]
    pub(super) fn raw_array(&self, parameter: usize) -> &'a RawArray<'a> {
        let Bound::Array(array) = &self.arguments[parameter] else { unreachable!("checked against the signature") };
        array
    }

    #[inline(always)]
    pub fn for_each_block(&self, mut run: impl FnMut(&Block)) {
        let (width, last) = (self.grid[MAX_GRID_RANK - 1] as usize, self.rank - 1);
        let mut next = self.blocks.start;
        while next < self.blocks.end {
            let Block { position: [a, b, c, d], grid } = self.block(next);
            let row = (next % width) as i32..width.min(next % width + self.blocks.end - next) as i32;
            next += row.len();
            for i in row {
                // No indexing, so that the position stays in registers.
                let on = |axis, fixed| if axis == last { i } else { fixed };
                run(&Block { position: [on(0, a), on(1, b), on(2, c), on(3, d)], grid });
            }
        }
    }

    /// Some of its blocks.
    pub(super) fn part(&self, blocks: Range<usize>) -> Task<'a> {
        Task { blocks, ..*self }
    }

    pub(crate) fn run_compiled(&self, entry: Entry) -> Result<()> {
        let needed = STACK_BASE + STACK_PER_TILE_BYTE * self.tile_bytes;
        let (mut stack, size) = match STACK.take() {
            Some((stack, size)) if size >= needed => (stack, size),
            _ => match DefaultStack::new(needed) {
                Ok(stack) => (stack, needed),
                Err(cause) => bail!(OutOfMemory, "no room for a stack of {needed} bytes for its tiles: {cause}"),
            },
        };
        let outcome = corosensei::on_stack(&mut stack, || catch_unwind(AssertUnwindSafe(|| entry(self))));
        STACK.set(Some((stack, size)));
        outcome.map_err(|payload| payload.downcast::<Fault>().unwrap_or_else(|panic| resume_unwind(panic)).0)
    }

    pub(super) fn block(&self, mut index: usize) -> Block {
        let mut block = Block { position: [0; MAX_GRID_RANK], grid: self.grid };
        block.grid.rotate_right(self.rank);
        for (position, &extent) in block.position.iter_mut().zip(&block.grid).rev() {
            // Beside a small block, a division is slow.
            if index < extent as usize {
                *position = index as i32;
                break;
            }
            *position = (index % extent as usize) as i32;
            index /= extent as usize;
        }
        block
    }
}

/// Marks the arrays in which threads may meet. It gives the blocks of a task, which are all of them if that is quicker.
fn settle_contention(
    kernel: &Instance,
    arguments: &mut [Bound<'_>],
    extents: &[usize],
    [blocks, blocks_per_task]: [usize; 2],
    threads: usize,
) -> usize {
    let is_shared = |parameter: usize| {
        let is_split =
            |(axis, &extent): (usize, &usize)| extent == 1 || kernel.ownership[parameter].separates_blocks(axis);
        !extents.iter().enumerate().all(is_split)
    };
    let is_tallied = |own: &Updates, array: &RawArray<'_>| {
        (kernel.has_machine_code() || !own.has_tiles) && own.bins(array, blocks_per_task).is_some()
    };
    let meetings = arguments.iter().zip(&kernel.updates).enumerate().map(|(parameter, pair)| match pair {
        (Bound::Array(array), own) if is_shared(parameter) && !is_tallied(own, array) => own.per_block,
        _ => 0,
    });
    let is_alone =
        blocks <= blocks_per_task || is_quicker_alone(kernel.work, meetings.fold(0, usize::saturating_add), threads);
    for (parameter, argument) in arguments.iter_mut().enumerate() {
        if let Bound::Array(array) = argument {
            array.is_contended = !is_alone && is_shared(parameter);
        }
    }
    if is_alone { blocks } else { blocks_per_task }
}

/// `run_task` is at its best with a multiple of `batch` blocks.
pub fn run(
    kernel: &Instance,
    cpu: Cpu<'_>,
    extents: &[usize],
    bindings: &mut [Binding<'_>],
    batch: usize,
    run_task: &(dyn Fn(&Task<'_>) -> Result<()> + Sync),
) -> Result<()> {
    let parameters = &kernel.program.parameters;
    ensure!(
        bindings.len() == parameters.len(),
        WrongInputs,
        "it takes {} arguments, not {}",
        parameters.len(),
        bindings.len()
    );
    let arguments = parameters.iter().zip(bindings).map(|(parameter, binding)| bind(parameter, binding));
    let mut arguments = arguments.collect::<Result<Vec<_>>>()?;
    let (grid, blocks) = check_grid(extents)?;
    if blocks == 0 {
        return Ok(());
    }

    let most_tasks = if cpu.pool.threads() == 1 { 1 } else { cpu.pool.threads() * TASKS_PER_THREAD };
    let blocks_per_task = blocks.div_ceil(most_tasks).max(TASK_WORK.div_ceil(kernel.work.max(1)));
    let blocks_per_task = blocks_per_task.max(batch.min(blocks.div_ceil(cpu.pool.threads() * FEWEST_TASKS_PER_THREAD)));
    let is_cut = (batch..blocks).contains(&blocks_per_task);
    let blocks_per_task = blocks_per_task - if is_cut { blocks_per_task % batch } else { 0 };
    let blocks_per_task =
        settle_contention(kernel, &mut arguments, extents, [blocks, blocks_per_task], cpu.pool.threads());
    // Tasks before a failed one still run, so that the error is the first block's, however many threads there are.
    let (first_failed, failure) = (AtomicUsize::new(usize::MAX), Mutex::new(Ok(())));
    cpu.pool.run(blocks.div_ceil(blocks_per_task), |index| {
        if index > first_failed.load(Relaxed) {
            return;
        }
        let start = index * blocks_per_task;
        let blocks = start..start + blocks_per_task.min(blocks - start);
        let task = Task {
            isa: cpu.isa,
            tile_bytes: kernel.tile_bytes,
            arguments: &arguments,
            grid,
            rank: extents.len(),
            blocks,
        };
        ISA.set(Some(task.isa));
        if let Err(error) = run_task(&task) {
            let mut failure = failure.lock();
            if first_failed.fetch_min(index, Relaxed) > index {
                *failure = Err(error);
            }
        }
    });
    failure.into_inner()
}

/// The padded grid, and its number of points.
fn check_grid(extents: &[usize]) -> Result<([i32; MAX_GRID_RANK], usize)> {
    ensure!(
        (1..=MAX_GRID_RANK).contains(&extents.len()),
        InvalidArgument,
        "the grid {extents:?} has too many axes, or none"
    );
    let too_large = || error!(SizeOverflow, "the grid {extents:?} is too large: kernels count with `i32`");
    let mut grid = [1; MAX_GRID_RANK];
    for (padded, &extent) in grid[MAX_GRID_RANK - extents.len()..].iter_mut().zip(extents) {
        *padded = extent.try_into().map_err(|_| too_large())?;
    }
    let blocks = extents.iter().try_fold(1_isize, |blocks, &extent| blocks.checked_mul(extent as isize));
    Ok((grid, blocks.ok_or_else(too_large)? as usize))
}

fn bind<'a>(parameter: &Parameter, binding: &'a mut Binding<'_>) -> Result<Bound<'a>> {
    match (parameter.access, binding) {
        (Access::Value, Binding::Value(fields)) if fields.len() == parameter.element.fields.len() => {
            Ok(Bound::Value(fields))
        }
        (Access::Read, Binding::Read(view)) => RawArray::read_only(parameter, view).map(Bound::Array),
        (Access::Write, Binding::Write(view)) => RawArray::writable(parameter, view).map(Bound::Array),
        _ => bail!(WrongInputs, "the argument for `{parameter}` is of another kind"),
    }
}
