//! Reductions by an operator, sorting, the FFT and the factorisations. [`Op`] says what each computes.

use tegula_core::DType;

use super::{Tile, Value, binary, combine, declare, define, map, push, register, require};
use crate::ir::{Binary, Op, Reg, Register, Triangle};

/// Records a `ReduceBy` or a `ScanBy` of the fields of one tile. A field that lacks the operator, as a struct's `bool`
/// lacks a sum, keeps the value of one of its elements.
pub fn combine_by(named: Op, fields: &[Reg], extents: &[usize]) -> Vec<Reg> {
    let (op, _) = with_region(&named);
    if !fields.iter().all(|&field| op.admits(register(field).dtype)) {
        return combine_in_region(&named, fields, extents);
    }
    let results = Vec::from_iter(fields.iter().map(|&field| declare(Register::new(register(field).dtype, extents))));
    push(named, fields, vec![], &results);
    results
}

/// As [`combine_by`], but records a `Reduce` or a `Scan` whose region applies the operator.
pub fn combine_in_region(named: &Op, fields: &[Reg], extents: &[usize]) -> Vec<Reg> {
    let (op, plain) = with_region(named);
    combine(plain, fields, extents, &mut |taken| {
        let (earlier, later) = taken.split_at(fields.len());
        earlier.iter().zip(later).map(|(&a, &b)| binary(op, a, b)).collect()
    })
}

fn with_region(named: &Op) -> (Binary, Op) {
    match *named {
        Op::ReduceBy { op, extent, inner } => (op, Op::Reduce { extent, inner }),
        Op::ScanBy(op) => (op, Op::Scan),
        _ => unreachable!("{named:?} is not a reduction or a scan by an operator"),
    }
}

/// Takes and gives the real parts, and then the imaginary parts.
pub fn fft([real, imaginary]: [Tile; 2], inverse: bool) -> [Tile; 2] {
    let [own, other] = [real, imaginary].map(Tile::plain);
    require(
        own.dtype.is_float() && own == other,
        format_args!("an FFT needs two like float tiles, not {own} and {other}"),
    );
    let results = [own, own].map(declare);
    push(Op::Fft { inverse }, &[real.0, imaginary.0], vec![], &results);
    results.map(Tile)
}

impl Tile {
    /// The type of a result that has this tile's element type and shape.
    fn plain(self) -> Register {
        Register::new(self.dtype(), &self.extents())
    }

    fn combined(self, op: Binary, named: Op, extents: &[usize]) -> Reg {
        let dtype = self.dtype();
        require(op.is_associative() && op.admits(dtype), format_args!("cannot reduce or scan {dtype} by {op:?}"));
        combine_by(named, &[self.0], extents)[0]
    }

    /// All elements combined into one.
    pub fn reduce_by(self, op: Binary) -> Value {
        Value(self.combined(op, Op::ReduceBy { op, extent: self.register().elements(), inner: 1 }, &[]))
    }

    /// The axis is removed, or left with one element if it is the only one.
    pub fn reduce_axis_by(self, op: Binary, axis: usize) -> Tile {
        let (own, Some(kept)) = (self.extents(), self.without_axis(axis)) else { return self };
        Tile(self.combined(op, Op::ReduceBy { op, extent: own[axis], inner: own[axis + 1..].iter().product() }, &kept))
    }

    /// Each element combined with all that come before it.
    pub fn scan_by(self, op: Binary) -> Tile {
        Tile(self.combined(op, Op::ScanBy(op), &self.extents()))
    }

    /// The number of the first element that equals `value`, or 0 if none does. With a maximum, this is the argmax.
    pub fn position_of(self, value: Value) -> Value {
        let len = self.register().elements() as i32;
        map([self], |number, [element]| element.eq(value).choose(number, len)).reduce_by(Binary::Min) % len
    }

    pub fn argsort(self) -> Tile {
        require(self.dtype() != DType::Bool, format_args!("only numbers can be sorted, not `bool`"));
        Tile(define(Op::Argsort, &[self.0], Register { dtype: DType::I32, ..self.plain() }))
    }

    /// The number of rows. It refuses any tile but a square matrix of floats.
    fn order(self, operation: &str) -> usize {
        let own = self.plain();
        let is_square = own.dtype.is_float() && matches!(*own.extents, [rows, columns] if rows == columns);
        require(is_square, format_args!("{operation} needs a square matrix of floats, not {own}"));
        own.extents.first().map_or(1, |&rows| rows)
    }

    pub fn cholesky(self) -> Tile {
        self.order("a Cholesky factorisation");
        Tile(define(Op::Cholesky, &[self.0], self.plain()))
    }

    /// The `x` with `T·x = y`, where `T` is a triangle of this matrix, or the transpose of that triangle.
    pub fn solve(self, y: Tile, triangle: Triangle, transposed: bool) -> Tile {
        let (order, own, given) = (self.order("a triangular solve"), self.plain(), y.plain());
        let fits = given.dtype == own.dtype && matches!(*given.extents, [rows] | [rows, _] if rows == order);
        require(fits, format_args!("a system {own} cannot have the right-hand side {given}"));
        Tile(define(Op::Solve { triangle, transposed }, &[self.0, y.0], given))
    }

    /// The factors, the pivots and `info`.
    pub fn lu(self) -> (Tile, Tile, Value) {
        self.pivoted(Op::Lu, self.order("an LU factorisation"))
    }

    /// The factors, the pivots and `info`.
    pub fn ldlt(self) -> (Tile, Tile, Value) {
        self.pivoted(Op::Ldlt, self.order("an LDLT factorisation"))
    }

    fn pivoted(self, op: Op, order: usize) -> (Tile, Tile, Value) {
        let results = [self.plain(), Register::new(DType::I32, &[order]), Register::scalar(DType::I32)].map(declare);
        push(op, &[self.0], vec![], &results);
        (Tile(results[0]), Tile(results[1]), Value(results[2]))
    }
}
