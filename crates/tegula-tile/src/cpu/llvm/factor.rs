//! Small systems of equations, unrolled in full. The steps are those of [`crate::cpu::factor`], and so are the bits.

use super::printer::Printer;
use super::text::{Value, int};
use crate::cpu::file::Slot;
use crate::ir::Triangle;

impl Printer<'_> {
    /// Each column is a vector, and stays in a register.
    pub fn cholesky(&mut self, matrix: Slot, lower: Slot, n: usize) {
        let lanes = n.next_power_of_two();
        let mut columns = Vec::from_iter((0..n).map(|row| {
            let row = self.load_run(matrix, &int(row * n), n);
            self.code.shuffle(&row, &row.ty.zero(), (0..lanes).map(|at| at.min(n)))
        }));
        let (code, zeros) = (&mut self.code, columns[0].ty.zero());
        columns.resize(lanes, zeros.clone());
        code.transpose(&mut columns);
        for k in 0..n {
            let (column, pivot) = (columns[k].clone(), code.lane(&columns[k], &int(k)));
            let multipliers = code.binary("fdiv", &column, &pivot);
            for (row, later) in columns.iter_mut().enumerate().take(n).skip(k + 1) {
                let factor = code.lane(&column, &int(row));
                let multiple = code.binary("fmul", &factor, &multipliers);
                *later = code.binary("fsub", later, &multiple);
            }
            let root = code.function("sqrt", &[&pivot]);
            let scaled = code.binary("fdiv", &column, &root);
            columns[k] = code.shuffle(&scaled, &zeros, (0..lanes).map(|at| if at < k { lanes } else { at }));
        }
        code.transpose(&mut columns);
        for (number, row) in columns[..n].iter().enumerate() {
            let row = self.code.part(row, 0..n);
            self.store_run(lower, &int(number * n), &row);
        }
    }

    /// For one right-hand side, which has too little work for vectors.
    pub fn solve(&mut self, [matrix, y]: [Slot; 2], x: Slot, triangle: Triangle, transposed: bool) {
        let (n, forward) = (y.len, (triangle == Triangle::Lower) != transposed);
        let mut solved: Vec<(usize, Value)> = vec![];
        for k in (0..n).map(|step| if forward { step } else { n - 1 - step }) {
            let place = |j: usize| int(if transposed { j * n + k } else { k * n + j });
            let mut rest = self.load_run(y, &int(k), 1);
            for (j, known) in &solved {
                let factor = self.load_run(matrix, &place(*j), 1);
                let term = self.code.binary("fmul", known, &factor);
                rest = self.code.binary("fsub", &rest, &term);
            }
            let diagonal = self.load_run(matrix, &place(k), 1);
            let unknown = self.code.binary("fdiv", &rest, &diagonal);
            self.store_run(x, &int(k), &unknown);
            solved.push((k, unknown));
        }
    }
}
