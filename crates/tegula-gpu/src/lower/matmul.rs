//! Tile matmul: the operands are in shared memory, and the accumulators in registers.

use tegula_core::DType::{F32, F64, U32};
use tegula_tile::ir::Reg;

use super::code::{Expr, Place, Stmt, Var, index, lane};
use super::spread::{MMA_K, MMA_M, MMA_N, Spread, suits_tensor_cores};
use super::tiles::SharedTile;
use super::{Lowering, Value, WARP};

struct Product {
    a: SharedTile,
    b: SharedTile,
    depth: usize,
    columns: usize,
    sums: Var,
    spread: Spread,
}

impl Lowering<'_> {
    pub fn matmul(&mut self, c: Reg, a: Reg, b: Reg) {
        let (program, tile) = (self.program, self.tile(c));
        let (dtype, elements, columns) = (program[c].dtype, program[c].elements(), program[c].extents[1]);
        let precision = if [c, a, b].iter().any(|&reg| program[reg].dtype == F64) { F64 } else { F32 };
        let spread = Self::spread_of([&tile]).unwrap_or(Spread::striped(elements, self.lanes, 4));
        let on_tensor_cores = suits_tensor_cores(program, [c, a, b]);
        let sums = match tile {
            Value::Registers(var, _) if dtype == precision => var,
            _ => self.array(precision, spread.slots()),
        };
        let converts = !matches!(tile, Value::Registers(var, _) if var.id == sums.id);
        if converts {
            self.each(elements, Some(spread), &mut |this, at| {
                let value = this.element_of(&tile, &at);
                this.assign(&sums.slot(at.slot), value.convert(precision));
            });
        }
        let product =
            Product { depth: program[a].extents[1], a: self.shared(a), b: self.shared(b), columns, sums, spread };
        self.phase(|this| match spread {
            Spread::Fragments { columns: own, down, across, stacked } if on_tensor_cores && own == columns => {
                this.multiply_fragments(&product, [down, across, stacked]);
            }
            Spread::Striped { lanes, run, .. }
                if spread.ragged_end().is_none()
                    && columns.is_multiple_of(run)
                    && (run * lanes).is_multiple_of(columns) =>
            {
                this.multiply_strips(&product, run);
            }
            _ => this.multiply_elements(&product),
        });
        if converts {
            self.each(elements, Some(spread), &mut |this, at| {
                let value = this.cast(sums.slot(at.slot.clone()), precision, dtype);
                this.set_element(&tile, &at, value);
            });
        }
    }

    fn factor(&mut self, tile: SharedTile, element: Expr, sums: Var) -> Expr {
        let value = self.fetch(tile, element);
        self.name(value.convert(sums.dtype))
    }

    fn multiply_elements(&mut self, &Product { a, b, depth, columns, sums, spread }: &Product) {
        self.each_run(spread, 1, true, &mut |this, at| {
            let sum = sums.slot(at.slot);
            this.repeat(depth, false, &mut |this, k| {
                let left = this.factor(a, at.element.clone() / columns * depth + k.clone(), sums);
                let right = this.factor(b, k * columns + at.element.clone() % columns, sums);
                this.assign(&sum, left.mul_add(right, sum.clone()));
            });
        });
    }

    /// The case where a lane holds the same `run` adjacent columns in each of its rows, so it loads them from `b` once.
    fn multiply_strips(&mut self, &Product { a, b, depth, columns, sums, spread }: &Product, run: usize) {
        let first = self.name(spread.element(index(0)));
        let (top, left) = (self.name(first.clone() / columns), self.name(first % columns));
        let rows_apart = run * self.lanes / columns;
        self.repeat(depth, false, &mut |this, k| {
            let strip: Vec<_> =
                (0..run).map(|step| this.factor(b, k.clone() * columns + left.clone() + step, sums)).collect();
            this.repeat(spread.slots() / run, true, &mut |this, row| {
                let scale = this.factor(a, (top.clone() + row.clone() * rows_apart) * depth + k.clone(), sums);
                for (step, value) in strip.iter().enumerate() {
                    let sum = sums.slot(row.clone() * run + step);
                    this.assign(&sum, scale.clone().mul_add(value.clone(), sum.clone()));
                }
            });
        });
    }

    /// Multiplies on tensor cores. Lanes give `ldmatrix` the rows of the 8×8 matrices in the order that `mma` needs:
    /// for `a`, 16 rows of its left half and then of its right; for `b`, its 16 rows.
    fn multiply_fragments(
        &mut self,
        &Product { a, b, depth, columns, sums, spread }: &Product,
        [down, across, stacked]: [usize; 3],
    ) {
        let [top, left] = spread.corner().map(|corner| self.name(corner));
        let (row, half) = (lane() % 16, lane() % WARP / 16 * 8);
        self.repeat(depth / MMA_K, true, &mut |this, step| {
            let k = step * MMA_K;
            let mut load = |row: Place, transposed| {
                let words = this.array(U32, if transposed { 2 } else { 4 });
                this.push(Stmt::LoadFragment { words, row, transposed });
                words
            };
            let a_first = (top.clone() + row.clone()) * depth + k.clone() + half.clone();
            let a_at = |i: usize| a.place_below(a_first.clone(), index(i * stacked * MMA_M * depth));
            let b_at = |j: usize| b.place_below(row.clone() * columns + left.clone() + j * MMA_N, k.clone() * columns);
            let lefts: Vec<_> = (0..down).map(|i| load(a_at(i), false)).collect();
            let rights: Vec<_> = (0..across).map(|j| load(b_at(j), true)).collect();
            for fragment in 0..down * across {
                let (dtype, a, b) = (a.dtype, lefts[fragment / across], rights[fragment % across]);
                this.push(Stmt::Mma { dtype, sums, first: index(4 * fragment), a, b });
            }
        });
    }
}
