//! The rules of reads and writes.

use super::sweep::{Sweep, convert};
use crate::builder::{self, Tile, Value};
use crate::ir::{Atomic, Binary, Field, Instruction, Op, Reg, Register};

impl Sweep<'_> {
    pub fn access(&mut self, instruction @ Instruction { op, operands, results, .. }: &Instruction, field: Field) {
        let (index, array, dtype) = builder::with(|builder| {
            let array = &builder.program.parameters[field.parameter];
            (builder.program.coordinates(instruction).to_vec(), array.name.clone(), array.element.fields[field.field].1)
        });
        let index = super::replay::named(&index, &self.values);
        let adjoint = results.first().and_then(|&result| self.take(result));
        if let (Op::Load(_), Some(adjoint)) = (op, adjoint) {
            self.padding(operands[0], field, &index, Tile(adjoint));
        }
        let Some(gradient) = self.gradients.of(field).next().filter(|_| dtype.is_float()) else { return };
        let read = |field: Field| Value(builder::scalar(Op::Read(field), &index, dtype));
        let add = |gradient: Field, term: Reg| {
            let is_tile = builder::register(term).is_tile();
            let add = if is_tile { Op::Accumulate(gradient) } else { Op::Update(Binary::Add, gradient) };
            builder::effect(add, &[&[term], &index[..]].concat());
        };
        // It is atomic, since threads that write the same value to one element must not each get its gradient.
        let gradients = self.gradients;
        let take = || {
            let (zero, taken) =
                (builder::constant(0, dtype).0, Register::new(dtype, &builder::register(operands[0]).extents));
            let taken = match taken.is_tile() {
                true => builder::define(Op::Drain(gradient), &index, taken),
                false => builder::define(
                    Op::Atomic(Atomic::Exchange, gradient),
                    &[&[zero, zero], &index[..]].concat(),
                    taken,
                ),
            };
            gradients.of(field).skip(1).for_each(|kept| add(kept, taken));
            taken
        };
        let refuse = |what: &str| builder::refuse(format!("the gradient needs the array `{array}` as it was {what}"));
        let function = match *op {
            Op::Read(_) | Op::Load(_) => {
                return adjoint
                    .into_iter()
                    .for_each(|term| add(gradient, convert(term, builder::register(results[0]))));
            }
            Op::Atomic(..) if adjoint.is_some() => return refuse("before this atomic operation, which is not known"),
            Op::Write(_) | Op::Store(_) | Op::Atomic(Atomic::Exchange, _) => return self.add(operands[0], take()),
            Op::Update(function, _) => Some(function),
            Op::Atomic(atomic, _) => atomic.function(),
            _ => unreachable!("{op:?} does not use an array"),
        };
        let (operand, value) = (operands[0], self.value(operands[0]));
        match function {
            Some(Binary::Add) => self.add(operand, read(gradient).0),
            Some(Binary::Sub) => self.add(operand, (-read(gradient)).0),
            Some(function @ (Binary::Mul | Binary::Div)) if !self.activity.has(operand) => {
                builder::effect(Op::Update(function, gradient), &[&[value.0], &index[..]].concat());
            }
            // One of the values that equal the extreme takes its gradient.
            Some(Binary::Min | Binary::Max | Binary::Minimum | Binary::Maximum) => {
                let taken = builder::Variable::new(value.like(0));
                builder::when(read(field).eq(value), || taken.set(Value(take())));
                self.add(operand, taken.get().0);
            }
            _ => refuse("before this line overwrote it: write to another array instead"),
        }
    }

    /// The padding of a load gets the adjoint of each element that is outside the array.
    fn padding(&mut self, padding: Reg, Field { parameter, .. }: Field, offset: &[Reg], adjoint: Tile) {
        if self.activity.has(padding) {
            let extent = |axis| builder::define(Op::ArrayExtent { parameter, axis }, &[], builder::register(offset[0]));
            let extents = Vec::from_iter((0..offset.len()).map(extent));
            let outside = builder::map([adjoint], |number, [term]| {
                let index = builder::coordinates_within(offset, &adjoint.extents(), number.0);
                Value(builder::is_inside(&index, &extents)).choose(term.like(0), term)
            });
            self.add(padding, outside.reduce_by(Binary::Add).0);
        }
    }
}
