//! What the macro calls in the CPU copy. `stage` has the same names.

use std::marker::PhantomData;
use std::ops::Range;

use tegula_core::{Code, Element, Scalar};
use tegula_math::Arithmetic;

use super::execute::{Block, fault};
use crate::ir::operator::Operator;
use crate::ir::{Binary, Compare, Extents, Shown, Text, Unary};
use crate::types::literal::{Constant, FloatLiteral, IntegerLiteral};
use crate::types::number::{Integer, Primitive};
use crate::types::operands::{Compares, Component, Counts, Operand, Supports, Zip, Zipped};
use crate::types::shape::{Axis, TileShape};
use crate::types::value::{FieldVisitor, Value, fields, to_scalars};

/// The methods that generated code calls on types that are not ours.
pub mod prelude {
    use super::{Operand, Value};
    use crate::library::index::checked;
    pub use crate::types::not_indexed::NotIndexed;

    pub trait AsOperand: Operand {
        /// Dereferences as far as a method call would.
        #[inline(always)]
        fn as_operand(&self) -> &Self {
            self
        }
    }

    impl<A: Operand> AsOperand for A {}

    pub trait Subscript<T> {
        fn subscript(&self, index: i32) -> T;
        fn set_subscript(&mut self, index: i32, value: T);

        #[inline(always)]
        #[track_caller]
        fn update_subscript<O>(&mut self, index: i32, operator: O, _is_part: bool, assign: impl Fn(O, T) -> T) {
            self.set_subscript(index, assign(operator, self.subscript(index)));
        }
    }

    impl<T: Value, const N: usize> Subscript<T> for [T; N] {
        #[inline(always)]
        #[track_caller]
        fn subscript(&self, index: i32) -> T {
            self[checked([index], [N as i32])[0] as usize]
        }

        #[inline(always)]
        #[track_caller]
        fn set_subscript(&mut self, index: i32, value: T) {
            self[checked([index], [N as i32])[0] as usize] = value;
        }
    }
}

#[inline(always)]
pub fn constant<C: Constant>(constant: C) -> C::Value {
    constant.value()
}

#[inline(always)]
pub fn float<T: Primitive, Key: FloatLiteral<T>>(value: f64, _: Key) -> T {
    Scalar::Float(value).to()
}

#[inline(always)]
pub fn integer<T: Primitive, Key: IntegerLiteral<T>>(value: i128, _: Key) -> T {
    if value < 0 { Scalar::Int(value as i64) } else { Scalar::UInt(value as u64) }.to()
}

#[inline(always)]
pub fn wide_integer(value: i128) -> i64 {
    value as i64
}

#[inline(always)]
pub fn typed<T>(value: T) -> T {
    value
}

/// Gives a number the type of another operand's components.
#[inline(always)]
pub fn like<A: Operand>(_: &A, number: Component<A>) -> Component<A> {
    number
}

#[inline(always)]
pub fn shape<S: TileShape>() -> S {
    const { assert!(S::LEN > 0, "a tile's extents are positive") };
    S::default()
}

#[inline(always)]
pub fn axis<const AXIS: usize>() -> Axis<AXIS> {
    Axis
}

#[inline(always)]
pub fn position<const RANK: usize>(block: &Block) -> [i32; RANK] {
    const { *[(); 4].first_chunk::<RANK>().expect("a grid has at most 4 axes") };
    std::array::from_fn(|axis| block.position[axis])
}

#[inline(always)]
pub fn grid<const RANK: usize>(block: &Block) -> [i32; RANK] {
    position(&Block { position: block.grid, grid: block.grid })
}

#[inline(always)]
pub fn count(start: i32, end: i32) -> Range<i32> {
    start..end
}

struct ApplyUnary<O>(PhantomData<O>);

impl<O: Operator<Unary>> FieldVisitor for ApplyUnary<O> {
    #[inline(always)]
    fn visit<P: Primitive>(&mut self, _: usize, x: P, _: P) -> P {
        x.unary(O::OP)
    }
}

pub(super) struct ApplyBinary<O>(pub PhantomData<O>);

impl<O: Operator<Binary>> FieldVisitor for ApplyBinary<O> {
    #[inline(always)]
    fn visit<P: Primitive>(&mut self, _: usize, a: P, b: P) -> P {
        if O::GIVES_RIGHT_OPERAND { b } else { a.binary(O::OP, b) }
    }
}

struct ApplyCompare<O>(bool, PhantomData<O>);

impl<O: Operator<Compare>> FieldVisitor for ApplyCompare<O> {
    #[inline(always)]
    fn visit<P: Primitive>(&mut self, _: usize, a: P, b: P) -> P {
        self.0 = self.0.binary(O::OP.over_fields().0, O::OP.holds(a, b));
        a
    }
}

#[inline(always)]
pub fn unary<O: Operator<Unary>, A: Operand>(_: O, a: &A) -> A::Of<A::Element>
where
    <A::Element as Value>::Class: Supports<O::Needs>,
{
    A::from_elements(
        #[inline(always)]
        |index| a.element(index).zip_fields(Value::ZERO, 0, &mut ApplyUnary::<O>(PhantomData)),
    )
}

#[inline(always)]
pub fn binary<O: Operator<Binary>, A: Zip<B>, B>(_: O, a: &A, b: &B) -> Zipped<A, B, A::Common>
where
    A::Operators: Supports<O::Needs>,
{
    A::Larger::from_elements(
        #[inline(always)]
        |index| {
            let (a, b) = a.elements(b, index);
            a.zip_fields(b, 0, &mut ApplyBinary::<O>(PhantomData))
        },
    )
}

#[inline(always)]
pub fn shift<O: Operator<Binary>, A, B>(operator: O, a: &A, b: &B) -> Zipped<A, Counts<A, B>, A::Common>
where
    A: Operand + Zip<Counts<A, B>, Operators: Supports<O::Needs>>,
    B: Operand<Element: Integer>,
{
    binary(operator, a, &cast::<Component<A>, B>(b))
}

#[inline(always)]
pub fn compare<O: Operator<Compare>, A: Zip<B>, B>(_: O, a: &A, b: &B) -> Zipped<A, B, bool>
where
    A::Common: Compares<O::Needs>,
{
    A::Larger::from_elements(
        #[inline(always)]
        |index| {
            let ((a, b), mut answer) = (a.elements(b, index), ApplyCompare::<O>(O::OP.over_fields().1, PhantomData));
            a.zip_fields(b, 0, &mut answer);
            answer.0
        },
    )
}

/// Calls `f` with a value, or with each element of a tile, and with `argument`.
#[inline(always)]
pub fn each<A: Operand, B: Copy>(a: &A, argument: B, f: impl Fn(A::Element, B) -> A::Element) -> A::Of<A::Element> {
    A::from_elements(
        #[inline(always)]
        |index| f(a.element(index), argument),
    )
}

#[inline(always)]
pub fn cast<U: Primitive, A: Operand<Element: Primitive>>(a: &A) -> A::Of<U> {
    A::from_elements(
        #[inline(always)]
        |index| a.element(index).to_scalar().to::<U>(),
    )
}

#[inline(never)]
pub fn shown<A: Operand>(a: &A) -> Shown {
    let mut fields: Vec<_> = fields::<A::Element>().into_iter().map(|(_, dtype)| (dtype, vec![])).collect();
    for index in 0..A::EXTENTS.iter().product() {
        fields.iter_mut().zip(to_scalars(a.element(index))).for_each(|(field, scalar)| field.1.push(scalar));
    }
    Shown { extents: Extents::new(A::EXTENTS), fields }
}

pub fn print(pieces: &[&str], values: &[Shown]) {
    println!("{}", Text::fill(pieces, values));
}

#[cold]
#[track_caller]
pub fn fail(pieces: &[&str], values: &[Shown]) -> ! {
    fault(Code::InvalidArgument, Text::fill(pieces, values))
}
