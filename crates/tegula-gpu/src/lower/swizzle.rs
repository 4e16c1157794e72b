//! The swizzled layout in shared memory of a 16-bit matrix that tensor cores read.
//!
//! It is cut into panels of up to 64 columns, which lie one after another, each row by row. The 16-byte pieces of each
//! row are permuted, so that the eight rows that are read together are in different banks.

use super::code::Expr;
use super::spread::VECTOR_BYTES;

/// The width of shared memory: one word in each of its 32 banks.
const LINE_BYTES: usize = 128;
const ELEMENT_BYTES: usize = 2;

#[derive(Clone, Copy, PartialEq)]
pub struct Swizzle {
    rows: usize,
    columns: usize,
}

impl Swizzle {
    /// Both are multiples of 8.
    pub fn new(rows: usize, columns: usize) -> Self {
        Self { rows, columns }
    }

    fn panel_columns(self) -> usize {
        (1 << self.columns.trailing_zeros()).min(LINE_BYTES / ELEMENT_BYTES)
    }

    /// The bytes in one row of a panel.
    fn pitch(self) -> usize {
        self.panel_columns() * ELEMENT_BYTES
    }

    fn panel_bytes(self) -> usize {
        self.rows * self.pitch()
    }

    /// The byte offset of an element. The permutation repeats every eight rows, and leaves the first of them in order.
    pub fn address(self, element: Expr) -> Expr {
        let (row, column) = (element.clone() / self.columns, element % self.columns);
        let piece = row.clone() / (LINE_BYTES / self.pitch()) % (self.pitch() / VECTOR_BYTES);
        let (panel, byte) = (column.clone() / self.panel_columns(), column % self.panel_columns() * ELEMENT_BYTES);
        panel * self.panel_bytes() + row * self.pitch() + (byte ^ (piece * VECTOR_BYTES))
    }
}
