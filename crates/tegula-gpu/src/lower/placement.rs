//! Allocates shared memory for tiles. Tiles whose lifetimes do not overlap reuse the same bytes.

use std::ops::Range;

use super::code::{Space, Stmt};
use super::spread::VECTOR_BYTES;

/// The memory that a tile needs.
pub struct Room {
    /// For each stage.
    pub bytes: usize,
    pub stages: usize,
}

#[derive(Clone, Default)]
pub struct Home {
    /// Whether it is in shared memory. If not, it is in the block's part of a scratch buffer in global memory.
    pub shared: bool,
    pub bytes: Range<usize>,
    /// Whether it holds the stages of a pipeline, which orders its own reads and writes.
    pub staged: bool,
}

impl Home {
    pub fn overlaps(&self, other: &Home) -> bool {
        self.shared == other.shared && overlap(&self.bytes, &other.bytes)
    }
}

fn overlap(a: &Range<usize>, b: &Range<usize>) -> bool {
    a.start < b.end && b.start < a.end
}

/// First-fit allocation, in the order in which the tiles become live.
pub fn place(body: &[Stmt], rooms: &[Room], shared_bytes: usize) -> Vec<Home> {
    let mut lives = Lives { spans: vec![0..0; rooms.len()], now: 1 };
    body.iter().for_each(|statement| lives.visit(statement));
    let mut order: Vec<_> = (0..rooms.len()).collect();
    order.sort_by_key(|&tile| lives.spans[tile].start);

    let mut homes = vec![Home::default(); rooms.len()];
    for (placed, &tile) in order.iter().enumerate() {
        let Room { bytes, stages } = rooms[tile];
        let size = (bytes * stages).next_multiple_of(VECTOR_BYTES);
        let alive = order[..placed].iter().filter(|&&other| overlap(&lives.spans[tile], &lives.spans[other]));
        let mut taken: Vec<_> = alive.map(|&other| &homes[other]).collect();
        taken.sort_by_key(|home| home.bytes.start);
        let first_gap = |shared| {
            let mut home = Home { shared, bytes: 0..size, staged: stages > 1 };
            for other in &taken {
                if home.overlaps(other) {
                    home.bytes = other.bytes.end..other.bytes.end + size;
                }
            }
            home
        };
        let near = first_gap(true);
        homes[tile] = if near.bytes.end <= shared_bytes { near } else { first_gap(false) };
    }
    homes
}

/// The bytes that the tiles take, in shared memory or out of it.
pub fn extent(homes: &[Home], shared: bool) -> usize {
    homes.iter().filter(|home| home.shared == shared).map(|home| home.bytes.end).max().unwrap_or(0)
}

/// Whether every tile that must be in shared memory is. Tensor-core loads and asynchronous copies work only there.
pub fn fragments_are_shared(body: &[Stmt], homes: &[Home]) -> bool {
    let mut all = true;
    for statement in body {
        statement.walk(&mut |statement| {
            if let Stmt::LoadFragment { .. } | Stmt::CopyAsync { .. } = statement {
                statement
                    .own_accesses(&mut |space, _| all &= !matches!(space, Space::Tile(tile) if !homes[tile].shared));
            }
        });
    }
    all
}

/// Each tile's live range: from its first use, which writes all of it, to its last.
struct Lives {
    spans: Vec<Range<usize>>,
    now: usize,
}

impl Lives {
    fn visit(&mut self, statement: &Stmt) {
        let start = self.now;
        self.now += 1;
        if let Stmt::Phase(_) = statement {
            // Lanes may be at different points of a phase at once, so the whole phase counts as one instant.
            return statement.walk(&mut |inner| self.touch(inner, start));
        }
        self.touch(statement, start);
        statement.children().for_each(|child| self.visit(child));
        if let Stmt::Loop(_) = statement {
            // A tile that is written before a loop and used in it stays live for the whole loop.
            self.spans
                .iter_mut()
                .filter(|span| span.start < start && span.end > start)
                .for_each(|span| span.end = self.now);
        }
    }

    fn touch(&mut self, statement: &Stmt, moment: usize) {
        statement.own_accesses(&mut |space, _| {
            if let Space::Tile(tile) = space {
                let span = &mut self.spans[tile];
                *span = if span.start == 0 { moment } else { span.start }..moment + 1;
            }
        });
    }
}
