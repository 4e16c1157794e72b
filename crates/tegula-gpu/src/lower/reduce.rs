//! Reductions and scans. The order in which elements combine depends only on the kernel and the device.

use tegula_tile::ir::{Compare, Instruction, Reg, Region};

use super::code::{Expr, Stmt, index, lane};
use super::scalars::machine;
use super::spread::Spread;
use super::tiles::SharedTile;
use super::{Lowering, WARP};

/// Up to this many elements, one lane combines them faster than several lanes and a barrier would.
const SERIAL_ELEMENTS: usize = 8;

impl Lowering<'_> {
    pub fn reduce(&mut self, instruction: &Instruction, mut extent: usize, mut inner: usize) {
        let Instruction { operands, regions, results, .. } = instruction;
        let (combine, outputs) = (&regions[0], self.program[results[0]].elements());
        let mut terms: Vec<_>;
        if outputs == 1 {
            terms = self.reduce_in_lanes(combine, operands);
            extent = terms[0].elements;
        } else {
            terms = operands.iter().map(|&reg| self.shared(reg)).collect();
        }
        let first =
            |output: Expr, extent: usize, inner: usize| output.clone() / inner * (extent * inner) + output % inner;

        let helpers = (self.lanes / outputs).min(extent.isqrt());
        if extent > SERIAL_ELEMENTS && helpers > 1 {
            let partial = self.tiles_like(operands, outputs * helpers);
            self.each(outputs * helpers, None, &mut |this, at| {
                let (output, helper) = (at.element.clone() / helpers, this.name(at.element.clone() % helpers));
                let start = this.name(first(output, extent, inner) + helper.clone() * inner);
                let exists = |step: Expr| {
                    (!extent.is_multiple_of(helpers)).then(|| (step * helpers + helper.clone()).below(extent))
                };
                let totals = this.fold(combine, &terms, start, extent.div_ceil(helpers), helpers * inner, &exists);
                this.deposit_all(&partial, &at.element, &totals);
            });
            (terms, extent, inner) = (partial, helpers, 1);
        }

        if self.program[results[0]].is_tile() {
            let tiles: Vec<_> = results.iter().map(|&reg| self.declare_tile(reg)).collect();
            return self.each(outputs, Self::spread_of(&tiles), &mut |this, at| {
                let start = this.name(first(at.element.clone(), extent, inner));
                let totals = this.fold(combine, &terms, start, extent, inner, &|_| None);
                tiles.iter().zip(totals).for_each(|(tile, total)| this.set_element(tile, &at, total));
            });
        }
        let totals = self.totals(results);
        self.phase(|this| {
            let folded = this.fold(combine, &terms, index(0), extent, 1, &|_| None);
            this.assign_all(&totals, folded);
        });
        results.iter().zip(totals).for_each(|(&reg, total)| self.define(reg, total));
    }

    /// Combines each lane's elements, and then each warp's if the target can. Gives what is left to combine.
    fn reduce_in_lanes(&mut self, combine: &Region, operands: &[Reg]) -> Vec<SharedTile> {
        let (tiles, elements) =
            (operands.iter().map(|&reg| self.tile(reg)).collect::<Vec<_>>(), self.program[operands[0]].elements());
        let (spread, totals): (Option<Spread>, _) = (Self::spread_of(&tiles), self.totals(operands));
        self.each(elements, spread, &mut |this, at| {
            let values: Vec<_> = tiles.iter().map(|tile| this.element_of(tile, &at)).collect();
            let start = |this: &mut Self| this.assign_all(&totals, values.clone());
            match at.slot.known() {
                Some(_) => start(this),
                None => this.branch(at.slot.equals(0), start, |this| this.accumulate(combine, &totals, values.clone())),
            }
        });
        let active = elements.min(self.lanes);
        let group = if self.target.is_cuda() && active.is_multiple_of(WARP) { WARP } else { 1 };
        let left = self.tiles_like(operands, active / group);
        let finish = |this: &mut Self| {
            for mask in (0..group.ilog2()).rev().map(|power| 1 << power) {
                let others = totals.iter().map(|total| {
                    let result = this.fresh(total.dtype);
                    this.push(Stmt::Shuffle { result, value: total.clone(), mask });
                    result.get()
                });
                let others = others.collect();
                this.accumulate(combine, &totals, others);
            }
            this.when((lane() % group).equals(0), |this| this.deposit_all(&left, &(lane() / group), &totals));
        };
        self.phase(|this| this.when(lane().below(active), finish));
        left
    }

    /// Each lane scans one piece, one lane scans the pieces' totals, and then each element is combined with the total
    /// before its piece.
    pub fn scan(&mut self, Instruction { operands, regions, results, .. }: &Instruction) {
        let (combine, elements) = (&regions[0], self.program[operands[0]].elements());
        // An odd length puts the starts of neighbouring pieces in different banks, which avoids bank conflicts.
        let piece = elements.div_ceil(self.lanes).max(elements.isqrt()) | 1;
        let pieces = elements.div_ceil(piece);
        let (running, ends) = (self.tiles_like(operands, elements), self.tiles_like(operands, pieces));
        for (&tile, &reg) in running.iter().zip(operands) {
            self.copy_elements(&super::Value::Shared(tile), &self.tile(reg), elements);
        }
        self.each(pieces, None, &mut |this, at| {
            let totals = this.scan_in_place(combine, &running, at.element.clone() * piece, piece);
            this.deposit_all(&ends, &at.element, &totals);
        });
        self.once(|this| _ = this.scan_in_place(combine, &ends, index(0), pieces));

        let tiles: Vec<_> = results.iter().map(|&reg| self.declare_tile(reg)).collect();
        self.each(elements, Self::spread_of(&tiles), &mut |this, at| {
            let own = this.variables_from(&running, &at.element);
            this.when(at.element.clone().compare(Compare::Ge, index(piece)), |this| {
                let before = this.variables_from(&ends, &(at.element.clone() / piece - 1));
                this.accumulate(combine, &before, own.clone());
                this.assign_all(&own, before);
            });
            tiles.iter().zip(own).for_each(|(tile, value)| this.set_element(tile, &at, value));
        });
    }

    fn scan_in_place(&mut self, combine: &Region, tiles: &[SharedTile], start: Expr, count: usize) -> Vec<Expr> {
        let totals = self.variables_from(tiles, &start);
        self.repeat(count - 1, false, &mut |this, step| {
            let element = this.name(start.clone() + step + 1);
            this.when(element.clone().below(tiles[0].elements), |this| {
                let next = this.fetch_all(tiles, &element);
                this.accumulate(combine, &totals, next);
                this.deposit_all(tiles, &element, &totals);
            });
        });
        totals
    }

    /// Combines `count` elements, `stride` apart. `exists` may rule out any but the first.
    fn fold(
        &mut self,
        combine: &Region,
        tiles: &[SharedTile],
        start: Expr,
        count: usize,
        stride: usize,
        exists: &dyn Fn(Expr) -> Option<Expr>,
    ) -> Vec<Expr> {
        let totals = self.variables_from(tiles, &start);
        self.repeat(count - 1, false, &mut |this, step| {
            let step = step + 1;
            let take = |this: &mut Self| {
                let next = this.fetch_all(tiles, &(start.clone() + step.clone() * stride));
                this.accumulate(combine, &totals, next);
            };
            match exists(step.clone()) {
                Some(condition) => this.when(condition, take),
                None => take(this),
            }
        });
        totals
    }

    fn accumulate(&mut self, combine: &Region, totals: &[Expr], next: Vec<Expr>) {
        let combined = self.apply(combine, &lane(), [totals.to_vec(), next].concat());
        self.assign_all(totals, combined);
    }

    fn totals(&mut self, like: &[Reg]) -> Vec<Expr> {
        like.iter().map(|&reg| self.zeroed(machine(self.program[reg].dtype))).collect()
    }

    fn tiles_like(&mut self, like: &[Reg], elements: usize) -> Vec<SharedTile> {
        like.iter().map(|&reg| self.shared_tile(self.program[reg].dtype, elements, None)).collect()
    }

    fn fetch_all(&mut self, tiles: &[SharedTile], element: &Expr) -> Vec<Expr> {
        tiles.iter().map(|&tile| self.fetch(tile, element.clone())).collect()
    }

    fn variables_from(&mut self, tiles: &[SharedTile], element: &Expr) -> Vec<Expr> {
        self.fetch_all(tiles, element).into_iter().map(|value| self.variable(value)).collect()
    }

    fn deposit_all(&mut self, tiles: &[SharedTile], element: &Expr, values: &[Expr]) {
        tiles.iter().zip(values).for_each(|(&tile, value)| self.deposit(tile, element.clone(), value.clone()));
    }

    fn assign_all(&mut self, targets: &[Expr], values: Vec<Expr>) {
        targets.iter().zip(values).for_each(|(target, value)| self.assign(target, value));
    }
}
