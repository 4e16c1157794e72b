//! `a[i] += x`, and assignments to a part of an element, such as `a[i].y = x`.
//!
//! The macro knows no types, so it hands `update_subscript` the assignment as a closure over the element. A variable
//! applies that to what it holds. An array cannot, since other blocks may write between its read and its write. It
//! uses the closure to learn which scalars change and by what, and updates each of those in one step.

use super::index::{coordinates, require};
use crate::ir::Binary;
use crate::ir::operator::Operator;
use crate::language::{Array, Matrix, Number, Quat, Tile, TileShape, Value, Vector};
use crate::stage::operators::constant;
use crate::stage::staged::Staged;
use crate::types::shape::Coordinates;
use crate::types::value::from_scalars;

/// `=`, or the operator of a compound assignment.
pub trait Assignment: Copy {
    const OPERATOR: Option<Binary>;
}

/// Plain `=`.
#[derive(Clone, Copy)]
pub struct Replace;

impl Assignment for Replace {
    const OPERATOR: Option<Binary> = None;
}

impl<O: Operator<Binary>> Assignment for O {
    const OPERATOR: Option<Binary> = Some(O::OP);
}

/// Takes the operands that `O` takes, and gives the right one, in the type of the result.
#[derive(Clone, Copy)]
pub struct RightOperand<O>(O);

impl<O: Operator<Binary>> Operator<Binary> for RightOperand<O> {
    const OP: Binary = O::OP;
    const GIVES_RIGHT_OPERAND: bool = true;
    type Needs = O::Needs;
}

#[inline(always)]
fn ones<T: Value>() -> T {
    from_scalars(std::iter::repeat(1.into()))
}

// The closure sees an element of zeros, and then one of ones. A scalar that comes back as 0 and then as 1 is not part
// of the target. Any other comes back as its operand both times.
impl<T: Value, const RANK: usize> Array<'_, T, RANK> {
    #[doc(hidden)]
    #[inline(always)]
    #[track_caller]
    pub fn update_subscript<O: Assignment>(
        &mut self,
        index: impl Coordinates<RANK>,
        operator: O,
        is_part: bool,
        assign: impl Fn(RightOperand<O>, T) -> T,
    ) {
        let index = require(coordinates(index), self.shape());
        let over_zeros = assign(RightOperand(operator), T::ZERO);
        let over_ones = if is_part { assign(RightOperand(operator), ones()) } else { over_zeros };
        self.cpu_assign(O::OPERATOR, index, over_zeros, over_ones);
    }
}

impl<T: Value, const RANK: usize> Staged<Array<'_, T, RANK>> {
    pub fn update_subscript<O: Assignment>(
        self,
        index: Staged<impl Coordinates<RANK>>,
        operator: O,
        is_part: bool,
        assign: impl Fn(RightOperand<O>, Staged<T>) -> Staged<T>,
    ) -> Staged<()> {
        let index = require::staged(coordinates::staged(index), self.shape());
        let over_zeros = assign(RightOperand(operator), constant(T::ZERO));
        let over_ones = if is_part { assign(RightOperand(operator), constant(ones::<T>())) } else { over_zeros };
        self.ir_assign(O::OPERATOR, index, over_zeros, over_ones)
    }
}

macro_rules! variables {
    ($([$($generics:tt)*] $ty:ty: $index:ty => $element:ty;)*) => {$(
        impl<$($generics)*> $ty {
            #[doc(hidden)]
            #[inline(always)]
            #[track_caller]
            pub fn update_subscript<O>(
                &mut self,
                index: $index,
                operator: O,
                _is_part: bool,
                assign: impl Fn(O, $element) -> $element,
            ) {
                self.set_subscript(index, assign(operator, self.subscript(index)));
            }
        }

        variables!(@staged [$($generics)*] $ty: $index => $element);
    )*};
    (@staged [$($generics:tt)*] $ty:ty: $index:ty => $element:ty) => {
        impl<$($generics)*> Staged<$ty> {
            pub fn update_subscript<O>(
                self,
                index: Staged<$index>,
                operator: O,
                _is_part: bool,
                assign: impl Fn(O, Staged<$element>) -> Staged<$element>,
            ) -> Staged<()> {
                self.set_subscript(index, assign(operator, self.subscript(index)))
            }
        }
    };
}

variables! {
    [T: Value, S: TileShape<Index = [i32; RANK]>, const RANK: usize] Tile<T, S>: impl Coordinates<RANK> => T;
    [T: Number, const N: usize] Vector<T, N>: i32 => T;
    [T: Number] Quat<T>: i32 => T;
    [T: Number, const R: usize, const C: usize] Matrix<T, R, C>: i32 => Vector<T, C>;
}

// Rust's own arrays get their CPU copy from the trait `Subscript`.
variables!(@staged [T: Value, const N: usize] [T; N]: i32 => T);
