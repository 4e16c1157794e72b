//! Calls the machine code that was made from a [`Module`].
#![allow(unsafe_code)]

use std::cell::Cell;

use smallvec::SmallVec;
use tegula_core::{DType, Element, Result, Scalar, with_element};

use super::{Module, Site};
use crate::cpu::contention::Tally;
use crate::cpu::execute::{Bound, Task};
use crate::cpu::file::File;
use crate::ir::{Access, Parameter, Program};
use crate::kernel::{Instance, MAX_GRID_RANK};

/// It runs `count` points from a position on, along the module's axis.
type Entry = unsafe extern "C" fn(
    words: *const u64,
    file: *mut u8,
    context: *mut Context<'_>,
    call: extern "C" fn(&mut Context<'_>, u32),
    position: *const [i32; MAX_GRID_RANK],
    count: i32,
);

/// How the printer begins an [`Entry`].
pub const SIGNATURE: &str = "(ptr %words, ptr %file, ptr %context, ptr %call, ptr %position, i32 %count)";

/// Rows shorter than this leave most lanes idle. The executor's lanes run on into the next row.
const SHORTEST_ROW: usize = 8;

pub struct Compiled {
    module: Module,
    entry: Entry,
}

struct Context<'a> {
    sites: &'a [Site],
    file: File,
    outcome: Result<()>,
    /// Texts that wait to be printed, each with the number of its lane.
    held: Vec<(u32, String)>,
    print: &'a dyn Fn(String),
}

impl Context<'_> {
    fn release(&mut self) {
        if !self.held.is_empty() {
            self.held.sort_by_key(|&(lane, _)| lane);
            self.held.drain(..).for_each(|(_, text)| (self.print)(text));
        }
    }
}

extern "C" fn call(context: &mut Context<'_>, site: u32) {
    match &context.sites[site as usize] {
        Site::Compute(routine) => routine(&mut context.file),
        Site::Fail(error) => context.outcome = Err(error(&context.file)),
        Site::Hold(text) => context.held.push(text(&context.file)),
        Site::Release => context.release(),
    }
}

thread_local! {
    /// Kept between launches, which are often too short to pay for fresh memory.
    static FILE: Cell<File> = Cell::default();
}

/// Where a parameter starts among the words that the code is given, which begin with the grid's extents. A value has
/// one for each field. An array has its address, whether threads contend for it, and then an extent and a stride for
/// each axis.
pub fn first_word(parameters: &[Parameter], parameter: usize) -> usize {
    let words = |own: &Parameter| if own.access == Access::Value { own.element.fields.len() } else { 2 + 2 * own.rank };
    MAX_GRID_RANK + parameters[..parameter].iter().map(words).sum::<usize>()
}

impl Module {
    /// # Safety
    /// `address` is that of [`ENTRY`](Self::ENTRY), as compiled from `source` for this processor, and is never
    /// unloaded. The result goes to the kernel that gave the module.
    pub unsafe fn compiled_at(self, address: usize) -> Compiled {
        // SAFETY: the printer gave that function this signature.
        Compiled { module: self, entry: unsafe { std::mem::transmute::<usize, Entry>(address) } }
    }
}

impl Compiled {
    /// How many points keep its lanes busy.
    pub(crate) fn batch(&self) -> usize {
        self.module.lanes.unwrap_or(1)
    }

    /// Whether consecutive points are neighbours on its axis.
    fn runs_along_rows(&self, grid: &[i32]) -> bool {
        grid[self.module.axis + 1..].iter().all(|&extent| extent == 1)
    }

    /// The code takes the last axis of each array that it uses to be dense, and counts its bytes with `i32`.
    pub(crate) fn suits(&self, program: &Program, task: &Task<'_>) -> bool {
        let (grid, axis) = (task.block(task.blocks.start).grid, self.module.axis);
        let is_long = grid[axis] as usize >= SHORTEST_ROW || grid[..axis].iter().all(|&extent| extent == 1);
        let has_lanes = self.module.lanes.is_none() || is_long && self.runs_along_rows(&grid);
        let is_plain = |(parameter, argument): (&Parameter, &Bound<'_>)| {
            let Bound::Array(array) = argument else { return true };
            let mut axes = array.extents().iter().zip(array.strides());
            let reach = axes.clone().map(|(&extent, &stride)| extent.saturating_sub(1).saturating_mul(stride));
            reach.fold(parameter.element.size, usize::saturating_add) <= i32::MAX as usize
                && axes.next_back().is_none_or(|(&extent, &stride)| extent <= 1 || stride == parameter.element.size)
        };
        let mut arguments = program.parameters.iter().zip(task.arguments).zip(&self.module.is_accessed);
        has_lanes && arguments.all(|(argument, &is_accessed)| !is_accessed || is_plain(argument))
    }

    /// The kernel must be the one that the module was printed from, and the task must [suit](Self::suits) it.
    pub(crate) fn run(&self, kernel: &Instance, task: &Task<'_>, print: &dyn Fn(String)) -> Result<()> {
        let Module { sites, file_bytes, axis, .. } = &self.module;
        let mut tallies = vec![];
        let words = Self::words(kernel, task, &mut tallies);
        let mut context =
            Context { sites, file: FILE.take().with_room(*file_bytes), outcome: Ok(()), held: vec![], print };
        let file = context.file.as_mut_ptr();
        let mut next = task.blocks.start;
        while next < task.blocks.end && context.outcome.is_ok() {
            let block = task.block(next);
            let count = if self.runs_along_rows(&block.grid) { block.grid[*axis] - block.position[*axis] } else { 1 };
            let count = (count as usize).min(task.blocks.end - next);
            // SAFETY: the code touches only the file, which is as large as it asked, and elements that the words
            // describe. Binding has checked that those exist, and that the arrays which it writes are writable.
            unsafe { (self.entry)(words.as_ptr(), file, &mut context, call, &block.position, count as i32) };
            context.release();
            next += count;
        }
        tallies.iter_mut().for_each(Tally::flush);
        FILE.set(context.file);
        context.outcome
    }

    fn words<'a>(kernel: &Instance, task: &Task<'a>, tallies: &mut Vec<Tally<'a>>) -> SmallVec<[u64; 64]> {
        let mut words = SmallVec::from_iter(task.block(task.blocks.start).grid.map(|extent| extent as u64));
        for ((parameter, updates), argument) in
            kernel.program.parameters.iter().zip(&kernel.updates).zip(task.arguments)
        {
            let fields = &parameter.element.fields;
            match argument {
                Bound::Value(values) => words.extend(fields.iter().zip(*values).map(|(field, &x)| bits(field.1, x))),
                Bound::Array(array) => {
                    let (mut address, mut is_contended) = (array.address(), array.is_contended);
                    if is_contended && let Some(bins) = updates.bins(array, task.blocks.len()) {
                        let mut tally = Tally::default();
                        (address, is_contended) = (tally.open(bins, fields[0].1).as_mut_ptr().cast(), false);
                        tallies.push(tally);
                    }
                    words.extend([address.expose_provenance() as u64, is_contended.into()]);
                    let axes = array.extents().iter().zip(array.strides());
                    words.extend(axes.flat_map(|(&extent, &stride)| [extent as u64, stride as u64]));
                }
            }
        }
        words
    }
}

/// A word whose first bytes are the value as memory holds it.
pub fn bits(dtype: DType, value: Scalar) -> u64 {
    let mut word = 0;
    let bytes = &mut bytemuck::bytes_of_mut(&mut word)[..dtype.size()];
    with_element!(dtype, T => bytes.copy_from_slice(bytemuck::bytes_of(&value.to::<T>().store())));
    word
}
