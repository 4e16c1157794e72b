//! Reductions and scans. Each combines its elements in the executor's order, and so gives the same bits.

use tegula_core::DType;

use super::Site;
use super::arithmetic::binary;
use super::printer::Printer;
use super::text::{Value, int};
use crate::cpu::file::Slot;
use crate::cpu::{reduce, routines};
use crate::ir::{Binary, Region};

impl Printer<'_> {
    /// From `[outer, extent, inner]` to `[outer, inner]`, as [`reduce::all`] and [`reduce::columns`] go.
    pub fn reduce_by(&mut self, op: Binary, [extent, inner]: [usize; 2], from: Slot, to: Slot) {
        self.count(&int(0), &int(to.len / inner), 1, |printer, outer| {
            let [slab, first] = [extent * inner, inner].map(|len| printer.code.binary("mul", outer, &int(len)));
            if inner == 1 {
                let total = printer.reduce_row(op, from, &slab, extent);
                return printer.store_run(to, &first, &total);
            }
            printer.each_run(inner, 4 * printer.isa.lanes(), |printer, column, len| {
                let [start, place] = [&slab, &first].map(|before| printer.code.binary("add", before, column));
                let totals = printer.fold(op, from, &start, [extent, inner], len);
                printer.store_run(to, &place, &totals);
            });
        });
    }

    /// Combines `count` runs of `len` elements, which start `stride` apart.
    fn fold(&mut self, op: Binary, tile: Slot, start: &Value, [count, stride]: [usize; 2], len: usize) -> Value {
        let first = self.load_run(tile, start, len);
        let totals = self.code.variable(first.ty);
        self.code.store(&totals, &first);
        self.count(&int(stride), &int(count * stride), stride, |printer, skipped| {
            let position = printer.code.binary("add", start, skipped);
            let (earlier, next) = (printer.code.load(first.ty, &totals), printer.load_run(tile, &position, len));
            let later = binary(&mut printer.code, op, &earlier, &next, tile.dtype);
            printer.code.store(&totals, &later);
        });
        self.code.load(first.ty, &totals)
    }

    fn reduce_row(&mut self, op: Binary, tile: Slot, start: &Value, extent: usize) -> Value {
        let (lanes, dtype) = (reduce::lanes_for(extent), tile.dtype);
        let (mut totals, rest) = (self.fold(op, tile, start, [extent / lanes, lanes], lanes), extent % lanes);
        if rest > 0 {
            let position = self.code.binary("add", start, &int(extent - rest));
            // Reading past the end is harmless.
            let last = self.load_run(tile, &position, lanes);
            let more = binary(&mut self.code, op, &totals, &last, dtype);
            totals = self.code.shuffle(&more, &totals, (0..lanes).map(|at| if at < rest { at } else { lanes + at }));
        }
        self.fold_lanes(op, totals, dtype)
    }

    /// Their number is a power of two.
    pub fn fold_lanes(&mut self, op: Binary, mut totals: Value, dtype: DType) -> Value {
        while totals.is_vector() {
            let half = totals.ty.lanes / 2;
            let [low, high] = [0, half].map(|first| self.code.part(&totals, first..first + half));
            totals = binary(&mut self.code, op, &low, &high, dtype);
        }
        totals
    }

    /// The later half of the axis folds onto the earlier, until one position is left.
    pub fn reduce(&mut self, region: &Region, [extent, inner]: [usize; 2], inputs: &[Slot], outputs: &[Slot]) {
        let terms = Vec::from_iter(inputs.iter().map(|tile| self.room.allocate(tile.dtype, tile.len)));
        let (pairs, count) = (Vec::from_iter(terms.iter().copied().zip(inputs.to_vec())), inputs[0].len / extent);
        if count == inner {
            pairs.into_iter().for_each(|(term, input)| self.copy(term, input));
        } else {
            self.call_site(Site::Compute(Box::new(move |file| {
                pairs.iter().for_each(|&(term, input)| routines::move_axis_first(file, term, input, extent, inner));
            })));
        }
        let mut left = extent;
        while left > 1 {
            let (len, earlier) = (left / 2 * count, left.div_ceil(2));
            let (own, others) = (from(&terms, &int(0)), from(&terms, &int(earlier * count)));
            self.each_element(region, &int(len), len, &[&own[..], &others].concat(), &own);
            left = earlier;
        }
        outputs.iter().zip(terms).for_each(|(&output, term)| self.copy(output, term));
    }

    /// Each element takes in the one a distance before it, and the distance doubles.
    pub fn scan(&mut self, region: &Region, inputs: &[Slot], outputs: &[Slot]) {
        let (before, len) =
            (Vec::from_iter(inputs.iter().map(|tile| self.room.allocate(tile.dtype, tile.len))), inputs[0].len);
        outputs.iter().zip(inputs).for_each(|(&output, &input)| self.copy(output, input));
        self.count(&int(0), &int(len.next_power_of_two().ilog2() as usize), 1, |printer, pass| {
            before.iter().zip(outputs).for_each(|(&copy, &output)| printer.copy(copy, output));
            let distance = printer.code.binary("shl", &int(1), pass);
            let count = printer.code.binary("sub", &int(len), &distance);
            let pairs = [from(&before, &int(0)), from(&before, &distance)].concat();
            printer.each_element(region, &count, len, &pairs, &from(outputs, &distance));
        });
    }
}

fn from(tiles: &[Slot], start: &Value) -> Vec<(Slot, Value)> {
    tiles.iter().map(|&tile| (tile, start.clone())).collect()
}
