//! Updates of arrays by whole tiles.

use tegula_core::DType;

use crate::builder::{self, Tile, Value, constant};
use crate::ir::{Atomic, Binary, Field, Instruction, Op, Reg, Register};

/// Element by element.
pub fn atomically(Instruction { op, operands, results, .. }: &Instruction) -> Vec<Reg> {
    match *op {
        Op::Accumulate(field) => {
            let (terms, offset) = (Tile(operands[0]), &operands[1..]);
            builder::for_each([terms], |number, [term]| {
                let index = builder::coordinates_within(offset, &terms.extents(), number.0);
                builder::effect(Op::Update(Binary::Add, field), &[&[term.0], &index[..]].concat());
            });
            vec![]
        }
        Op::Drain(field) => {
            let Register { dtype, extents, .. } = builder::register(results[0]);
            builder::map_registers(&extents, &[], &mut |taken| {
                let (zero, index) = (constant(0, dtype).0, builder::coordinates_within(operands, &extents, taken[0]));
                vec![builder::scalar(Op::Atomic(Atomic::Exchange, field), &[&[zero, zero], &index[..]].concat(), dtype)]
            })
        }
        _ => unreachable!("{op:?} is no update by a tile"),
    }
}

/// By a load and a store, in a launch whose threads do not meet in the array.
pub fn plainly_if_alone(instruction: &Instruction, field: Field) -> Vec<Reg> {
    let Instruction { operands, results, .. } = instruction;
    let Register { dtype, extents, .. } = builder::register(*results.first().unwrap_or(&operands[0]));
    let (array, terms) = (builder::Scalars { field, dtype }, results.is_empty().then(|| Tile(operands[0])));
    let offset = Vec::from_iter(operands[usize::from(terms.is_some())..].iter().copied().map(Value));
    let taken = terms.is_none().then(|| Tile::variable(dtype, &extents));
    let is_contended = builder::scalar(Op::IsContended { parameter: field.parameter }, &[], DType::Bool);
    let keep = |earlier: Reg| taken.into_iter().for_each(|taken| taken.set(Tile(earlier)));
    let plainly = || {
        let earlier = array.load(&offset, &extents, constant(0, dtype));
        let sums = terms.map(|terms| builder::map([earlier, terms], |_, [earlier, term]| earlier + term));
        array.store(&offset, sums.unwrap_or_else(|| Tile::variable(dtype, &extents)));
        keep(earlier.0);
    };
    builder::branch(Value(is_contended), || atomically(instruction).into_iter().for_each(keep), plainly);
    Vec::from_iter(taken.map(|taken| taken.0))
}
