//! Accesses in a loop that takes each lane along a row of its own, as a kernel for each row of a matrix does.
//!
//! One access then touches a cache line in every lane, and those lines often evict each other before the next trip
//! needs them. So a panel moves many trips' scalars at once, and transposes them.

use tegula_simd::{Isa, Matrix, fetch_for_later, rows};

use super::fallback::needs_lanes_in_turn;
use super::trends::{Trend, Trends};
use crate::cpu::array::Line;
use crate::ir::{Access, Instruction, Op, Program, Region};

/// Memory is much quicker with runs of several cache lines than with single ones.
const MOST_COLUMNS: usize = 128;
/// With more lanes than this, a panel has fewer columns, so that a few panels still fit the second-level cache.
pub const PANEL_LANES: usize = 256;
/// So many lanes' rows are transposed together, while the next ones are fetched.
const BAND: usize = 16;
const SIZE: usize = size_of::<u32>();

/// What one instruction has read ahead, or has yet to write.
#[derive(Clone, Default)]
pub struct Panel<'a> {
    /// Where the first column lies.
    origin: Option<Line<'a>>,
    columns: usize,
    capacity: usize,
    is_written: bool,
    /// Column after column, each [`stride`] long.
    values: Vec<u32>,
}

/// How many columns a panel that starts at this line takes. It ends where a cache line of the first lane does.
fn capacity(line: &Line) -> usize {
    let columns = (MOST_COLUMNS * PANEL_LANES / line.len).min(MOST_COLUMNS).next_multiple_of(BAND);
    line.room.min(columns - line.address() / SIZE % BAND)
}

/// The padding keeps the columns off one another's cache sets.
fn stride(line: &Line) -> usize {
    line.len.next_multiple_of(2 * BAND) + BAND
}

/// Calls `visit` with the first lane and the number of lanes of each band.
fn for_each_band(line: &Line, columns: usize, mut visit: impl FnMut(usize, usize)) {
    for first in (0..line.len).step_by(BAND) {
        (first + BAND..line.len.min(first + 2 * BAND))
            .for_each(|lane| fetch_for_later(line.row(lane, 1).address(), columns * SIZE));
        visit(first, BAND.min(line.len - first));
    }
}

impl<'a> Panel<'a> {
    pub fn suits(line: &Line) -> bool {
        line.pitch >= (BAND * SIZE) as isize
    }

    /// How many columns after the first the line lies.
    #[inline(always)]
    fn column_of(&self, line: &Line) -> Option<usize> {
        let origin = self.origin.as_ref().filter(|origin| (origin.pitch, origin.len) == (line.pitch, line.len))?;
        Some(line.address().checked_sub(origin.address())? / SIZE)
    }

    fn start(&mut self, line: Line<'a>, columns: usize) {
        (self.origin, self.columns, self.capacity) = (Some(line), columns, capacity(&line));
        self.values.resize(self.values.len().max(self.capacity * stride(&line)), 0);
    }

    /// Reads a line of a read-only array. Says whether it had to read that line alone.
    pub fn read(&mut self, isa: Isa, line: Line<'a>, out: &mut [u32]) -> bool {
        let column = match self.column_of(&line) {
            Some(column) if column < self.columns => column,
            // Only once the lanes have been seen to walk along their rows.
            Some(column) if column == self.columns => {
                self.start(line, capacity(&line));
                let rows = line.rows(self.columns);
                for_each_band(&line, self.columns, |first, lanes| {
                    let band = Matrix { data: &rows.data[first * rows.row_stride..], rows: lanes, ..rows };
                    rows::transpose_into(isa, band, &mut self.values[first..], stride(&line));
                });
                0
            }
            _ => {
                self.start(line, 1);
                line.read::<u32>(&mut self.values[..line.len]);
                0
            }
        };
        out.copy_from_slice(&self.values[column * stride(&line)..][..line.len]);
        self.columns == 1
    }

    /// Writes a line by the next [`flush`](Self::flush). Says whether an earlier line had to be written alone.
    pub fn write(&mut self, isa: Isa, line: Line<'a>, values: &[u32]) -> bool {
        let continues = self.columns < self.capacity && self.column_of(&line) == Some(self.columns);
        let was_alone = !continues && self.columns == 1;
        if !continues {
            self.flush(isa);
            self.start(line, 0);
            // Where the lanes' rows overlap, a flush would let an earlier write replace a later one.
            (self.is_written, self.capacity) = (true, self.capacity.min(line.pitch as usize / SIZE));
        }
        self.values[self.columns * stride(&line)..][..line.len].copy_from_slice(values);
        self.columns += 1;
        was_alone
    }

    #[inline]
    pub fn flush(&mut self, isa: Isa) {
        let columns = std::mem::take(&mut self.columns);
        match self.origin.take().filter(|_| self.is_written) {
            Some(line) if columns == 1 => line.write::<u32>(&self.values[..line.len]),
            Some(line) => {
                let mut band = [0; BAND * MOST_COLUMNS];
                for_each_band(&line, columns, |first, lanes| {
                    let part = Matrix {
                        data: &self.values[first..],
                        rows: columns,
                        cols: lanes,
                        row_stride: stride(&line),
                        col_stride: 1,
                    };
                    rows::transpose_into(isa, part, &mut band, columns);
                    (first..first + lanes)
                        .zip(band.chunks(columns))
                        .for_each(|(lane, row)| line.row(lane, columns).write::<u32>(row));
                });
            }
            None => {}
        }
    }
}

/// Whether some loop accesses an array at places that are far apart in neighbouring lanes.
pub fn walks_rows(program: &Program, lanes: &Trends) -> bool {
    fn walks(program: &Program, lanes: &Trends, region: &Region, in_loop: bool) -> bool {
        region.instructions.iter().any(|instruction @ Instruction { op, regions, .. }| {
            in_loop && lanes.of_access(program, instruction) == Trend::Other
                || regions.iter().any(|inner| walks(program, lanes, inner, in_loop || op.is_loop()))
        })
    }
    walks(program, lanes, &program.body, false)
}

/// The accesses of 4-byte elements that a counted loop takes along a row, of which each lane has its own.
pub fn row_walks(program: &Program) -> Vec<&Instruction> {
    let (lanes, mut walks) = (Trends::across_lanes(program), Vec::<&Instruction>::new());
    let mut regions = vec![(&program.body, None)];
    while let Some((region, innermost)) = regions.pop() {
        let trips = innermost.map(Trends::across_trips).unwrap_or_default();
        for own in &region.instructions {
            let is_counted = own.op == Op::For { step: 1 };
            regions.extend(own.regions.iter().map(|inner| (inner, if is_counted { Some(inner) } else { innermost })));
            if own.op.accessed().is_some_and(|field| program.parameters[field.parameter].element.size == SIZE)
                && program.coordinates(own).iter().any(|&coordinate| lanes.of(coordinate) == Trend::Unit)
                && (lanes.of_access(program, own), trips.of_access(program, own)) == (Trend::Other, Trend::Unit)
            {
                walks.push(own);
            }
        }
    }
    walks
}

/// Whether one of those reads an array that the kernel does not write.
pub fn reads_rows_in_panels(program: &Program) -> bool {
    let is_read = |walk: &&Instruction| matches!(walk.op, Op::Read(field) if program.parameters[field.parameter].access == Access::Read);
    !needs_lanes_in_turn(program) && row_walks(program).iter().any(is_read)
}
