//! The rules of operations on whole tiles.

use tegula_core::DType;

use super::sweep::{Sweep, adjoint_type};
use crate::builder::{self, Tile, Value, constant, from_fn, generate, map};
use crate::ir::{Binary, Instruction, Op, Reg, Triangle};

impl Sweep<'_> {
    pub fn mutation(&mut self, Instruction { op, operands, .. }: &Instruction) {
        let &[target, first, second] = &operands[..] else { unreachable!("{op:?} has three operands") };
        let Some(adjoint) = self.peek(target).map(Tile) else { return };
        match *op {
            Op::Set => {
                let term = adjoint.at(self.value(first));
                Tile(self.variable(target)).set_at(self.value(first), term.like(0));
                self.add(second, term.0);
            }
            Op::Scatter { add: true } => self.add(second, map([self.tile(first)], |_, [at]| adjoint.at(at)).0),
            Op::Scatter { add: false } => {
                let (indices, winners) = (self.tile(first), Tile::variable(DType::I32, &adjoint.extents()));
                scatter(winners, indices, map([indices], |number, _| number), false);
                let terms = map([indices], |number, [at]| winners.at(at).eq(number).choose(adjoint.at(at), 0));
                let zeros = map([indices], |_, _| constant(0, adjoint.dtype()));
                scatter(Tile(self.variable(target)), indices, zeros, false);
                self.add(second, terms.0);
            }
            Op::Matmul => {
                // Where a factor is the sum itself, the first product must not change what the second reads.
                let is_apart = ![first, second].contains(&target);
                let adjoint = if is_apart { adjoint } else { adjoint.reshape(&adjoint.extents()) };
                if self.activity.has(first) {
                    Tile(self.variable(first)).add_product(adjoint, self.tile(second).transpose());
                }
                if self.activity.has(second) {
                    Tile(self.variable(second)).add_product(self.tile(first).transpose(), adjoint);
                }
            }
            _ => unreachable!("{op:?} changes no tile"),
        }
    }

    pub fn tile_operation(&mut self, Instruction { op, operands, results, .. }: &Instruction) {
        if let Op::Fft { inverse } = *op
            && results.iter().any(|&reg| self.peek(reg).is_some())
        {
            let terms = builder::fft([0, 1].map(|part| Tile(self.adjoint_or_zero(results[part]))), !inverse);
            return operands.iter().zip(terms).for_each(|(&part, term)| self.add(part, term.0));
        }
        // Reductions and scans have a result for each operand. All others that have a rule have one result.
        for (&operand, &result) in operands.iter().zip(results) {
            let Some(adjoint) = self.take(result) else { continue };
            match *op {
                Op::Solve { triangle, transposed } => self.solve(operands, result, Tile(adjoint), triangle, transposed),
                _ if !self.activity.has(operand) => {}
                Op::Get => self.add_at(operand, self.value(operands[1]), Value(adjoint)),
                Op::View => self.view(operands, Tile(adjoint)),
                Op::ReduceBy { op, extent, inner } => {
                    let spread = spread(adjoint, extent, inner);
                    let is_sum = op == Binary::Add;
                    let term = if is_sum { spread } else { self.at_extremes(operand, result, spread, extent, inner) };
                    self.add(operand, term.0);
                }
                Op::ScanBy(Binary::Add) => self.add(operand, reversed(reversed(Tile(adjoint)).scan_by(Binary::Add)).0),
                Op::Cholesky => self.add(operand, cholesky(self.widened(result), Tile(adjoint)).0),
                _ => unreachable!("the normal form has no active {op:?}"),
            }
        }
    }

    fn widened(&self, reg: Reg) -> Tile {
        Tile(super::sweep::convert(self.values[&reg], adjoint_type(reg)))
    }

    fn add_at(&mut self, tile: Reg, number: Value, term: Value) {
        let sums = Tile(self.variable(tile));
        match self.is_per_element {
            true => builder::effect(Op::Scatter { add: true }, &[sums.0, number.0, term.0]),
            false => sums.set_at(number, sums.at(number) + term),
        }
    }

    fn view(&mut self, operands: &[Reg], mut adjoint: Tile) {
        let known = |value: Value| builder::known(value.0).map(|known| known.to::<i64>());
        let (source, start) = (operands[0], self.value(operands[1]));
        let strides = operands[2..].iter().map(|&stride| self.value(stride));
        let mut axes = Vec::from_iter(adjoint.extents().iter().copied().zip(strides));
        // An axis that repeats its source is summed.
        for axis in (0..axes.len()).rev() {
            if axes[axis].0 == 1 || known(axes[axis].1) == Some(0) {
                if axes.remove(axis).0 > 1 {
                    adjoint = adjoint.reduce_axis_by(Binary::Add, axis);
                }
                let extents = Vec::from_iter(axes.iter().map(|axis| axis.0));
                adjoint = adjoint.reshape(if extents.is_empty() { &[1] } else { &extents });
            }
        }
        let (extents, strides): (Vec<_>, Vec<_>) = axes.into_iter().unzip();

        // A view of each element once is undone by another, with the axes back in the order of their strides.
        let mut order = Vec::from_iter(0..extents.len());
        order.sort_by_key(|&axis| known(strides[axis]));
        let covered = order
            .iter()
            .try_fold(1, |size, &axis| (known(strides[axis]) == Some(size as i64)).then_some(size * extents[axis]));
        if known(start) == Some(0) && covered == Some(builder::register(source).elements()) {
            let step = |axis: usize| Value::index(extents[axis + 1..].iter().product());
            let (own, steps): (Vec<_>, Vec<_>) = order.iter().rev().map(|&axis| (extents[axis], step(axis))).unzip();
            let is_in_order = order.is_sorted_by(|a, b| a > b);
            return self.add(source, if is_in_order { adjoint } else { adjoint.view(&own, start, &steps) }.0);
        }
        let [places] = generate(&adjoint.extents(), |number| {
            let steps = builder::unflatten(&extents, number.0).into_iter().zip(&strides);
            [steps.fold(start, |place, (at, &stride)| place + Value(at) * stride)]
        });
        scatter(Tile(self.variable(source)), places, adjoint, true);
    }

    /// The first of the elements that equal a minimum or a maximum gets its adjoint.
    fn at_extremes(&self, operand: Reg, result: Reg, adjoint: Tile, extent: usize, inner: usize) -> Tile {
        let extremes = spread(self.values[&result], extent, inner);
        let places =
            map([extremes, self.tile(operand)], |number, [extreme, own]| own.eq(extreme).choose(number, i32::MAX));
        let first = spread(places.reduce_axis_by(Binary::Min, 1).0, extent, inner);
        map([adjoint, first], |number, [term, first]| number.eq(first).choose(term, 0))
    }

    /// For `T·x = y`, the adjoint of `y` solves the transposed system, and that of `T` is minus its product with `xᵀ`.
    fn solve(&mut self, operands: &[Reg], x: Reg, adjoint: Tile, triangle: Triangle, transposed: bool) {
        let term = self.widened(operands[0]).solve(adjoint, triangle, !transposed);
        self.add(operands[1], term.0);
        if self.activity.has(operands[0]) {
            let order = adjoint.extents()[0];
            let [term, x] = [term, self.tile(x)].map(|own| own.reshape(&[order, own.register().elements() / order]));
            let outer = if transposed { product(x, term.transpose()) } else { product(term, x.transpose()) };
            let is_read = |i: Value, j: Value| if triangle == Triangle::Lower { j.le(i) } else { j.ge(i) };
            self.add(operands[0], from_fn([order; 2], |[i, j]| is_read(i, j).choose(-outer.get([i, j]), 0)).0);
        }
    }
}

fn scatter(target: Tile, indices: Tile, values: Tile, add: bool) {
    builder::effect(Op::Scatter { add }, &[target.0, indices.0, values.0]);
}

fn product(a: Tile, b: Tile) -> Tile {
    let sums = Tile::variable(adjoint_type(a.0).dtype, &[a.extents()[0], b.extents()[1]]);
    sums.add_product(a, b);
    sums
}

fn reversed(tile: Tile) -> Tile {
    let len = tile.register().elements();
    tile.view(&[len], Value::index(len - 1), &[constant(-1, DType::I32)])
}

/// The result of a reduction, repeated to the shape `[outer, extent, inner]`.
fn spread(result: Reg, extent: usize, inner: usize) -> Tile {
    let own = builder::register(result);
    let extents = [own.elements() / inner, extent, inner];
    if own.elements() > 1 {
        return Tile(result).view(&extents, Value::index(0), &[inner, 0, 1].map(Value::index));
    }
    let only = if own.is_tile() { Tile(result).at(Value::index(0)) } else { Value(result) };
    generate(&extents, |_| [only])[0]
}

/// With `S = L⁻ᵀ·Φ(Lᵀ·L̄)·L⁻¹`, it is `Φ(S + Sᵀ)`, where `Φ` keeps the lower triangle and halves the diagonal (Murray,
/// "Differentiation of the Cholesky decomposition", 2016).
fn cholesky(lower: Tile, adjoint: Tile) -> Tile {
    let extents = [lower.extents()[0]; 2];
    let halved = |element: &dyn Fn(Value, Value) -> Value| {
        from_fn(extents, |[i, j]| j.lt(i).choose(element(i, j), j.eq(i).choose(element(i, j) * 0.5, 0)))
    };
    let adjoint = from_fn(extents, |[i, j]| j.le(i).choose(adjoint.get([i, j]), 0));
    let inner = product(lower.transpose(), adjoint);
    let left = lower.solve(halved(&|i, j| inner.get([i, j])), Triangle::Lower, true);
    let both = lower.solve(left.transpose(), Triangle::Lower, true);
    halved(&|i, j| both.get([i, j]) + both.get([j, i]))
}
