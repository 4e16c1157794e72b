//! Products of `f32` tiles, in blocks of sums that stay in registers. With its sizes known, a small product needs none
//! of the calls and edge cases of the general routine. It adds in the same order, and so gives the same bits.

use tegula_core::DType;

use super::printer::Printer;
use super::text::{Function, Kind, Value, int};
use crate::cpu::file::Slot;

/// Beyond this, there is little to gain over the general routine.
const DEEPEST: usize = 128;

impl Printer<'_> {
    /// Adds `a·b` to `c`, and says so, unless the product is better left to the routine.
    pub fn product(&mut self, [c, a, b]: [Slot; 3], [rows, columns]: [usize; 2]) -> bool {
        let (lanes, depth) = (self.isa.lanes(), a.len / rows);
        let is_apart = [a, b].iter().all(|operand| operand.start != c.start);
        if [c, a, b].iter().any(|tile| tile.dtype != DType::F32)
            || !(is_apart && columns.is_multiple_of(lanes) && depth <= DEEPEST)
        {
            return false;
        }
        // The sums take up to three quarters of the registers, of which AVX2 has 16 and the others 32.
        let most = if self.isa.name() == "avx2" { 12 } else { 24 };
        let across = (1..=most / 6).rfind(|&vectors| columns.is_multiple_of(vectors * lanes)).unwrap_or(1);
        let down = rows.div_ceil(rows.div_ceil((most / across).min(8)));
        let whole = rows - rows % down;
        self.count(&int(0), &int(columns), across * lanes, |printer, left| {
            let block = |printer: &mut Self, top: &Value, down| {
                printer.block([c, a, b], [depth, columns], [top, left], [down, across])
            };
            printer.count(&int(0), &int(whole), down, |printer, top| block(printer, top, down));
            if whole < rows {
                block(printer, &int(whole), rows - whole);
            }
        });
        true
    }

    /// The address of an element of a matrix with so many columns.
    fn corner(&mut self, matrix: Slot, columns: usize, [row, column]: [&Value; 2]) -> Value {
        let above = self.code.binary("mul nuw nsw", row, &int(columns));
        let number = self.code.binary("add nuw nsw", &above, column);
        let (bytes, first) = (self.code.binary("mul nuw nsw", &number, &int(size_of::<f32>())), self.address(matrix));
        self.code.offset(&first, &bytes)
    }

    fn block(
        &mut self,
        [c, a, b]: [Slot; 3],
        [depth, columns]: [usize; 2],
        [top, left]: [&Value; 2],
        [down, across]: [usize; 2],
    ) {
        let (lanes, past) = (self.isa.lanes(), |elements: usize| int(elements * size_of::<f32>()));
        let vector = Kind::Float.times(lanes);
        let sums = Vec::from_iter((0..down * across).map(|_| self.code.variable(vector)));
        sums.iter().for_each(|sum| self.code.store(sum, &vector.zero()));
        self.count(&int(0), &int(depth), 1, |printer, step| {
            let (factors, row) = (printer.corner(a, depth, [top, step]), printer.corner(b, columns, [step, left]));
            let code = &mut printer.code;
            let read = |code: &mut Function, ty, from: &Value, elements| {
                let address = code.offset(from, &past(elements));
                code.load(ty, &address)
            };
            let terms = Vec::from_iter((0..across).map(|j| read(code, vector, &row, j * lanes)));
            for (i, sums) in sums.chunks(across).enumerate() {
                let factor = read(code, Kind::Float.times(1), &factors, i * depth);
                let factor = code.spread(&factor, lanes);
                for (sum, term) in sums.iter().zip(&terms) {
                    let earlier = code.load(vector, sum);
                    let later = code.function("fma", &[&factor, term, &earlier]);
                    code.store(sum, &later);
                }
            }
        });
        let first = self.corner(c, columns, [top, left]);
        for (number, sum) in sums.iter().enumerate() {
            let address = self.code.offset(&first, &past(number / across * columns + number % across * lanes));
            let (earlier, sum) = (self.code.load(vector, &address), self.code.load(vector, sum));
            let total = self.code.binary("fadd", &sum, &earlier);
            self.code.store(&address, &total);
        }
    }
}
