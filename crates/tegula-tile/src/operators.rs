//! Literals and binary operators, as the macro calls them.
//!
//! Both copies of a body go through one trait, with one set of bounds. Their errors are then the same to the letter, and
//! rustc shows such an error once.

use crate::cpu::support as cpu;
use crate::ir::operator::Operator;
use crate::ir::{Binary, Compare};
use crate::stage::operators as ir;
use crate::stage::staged::Staged;
use crate::types::literal::{FloatLiteral, IntegerLiteral};
use crate::types::number::{Integer, Primitive};
use crate::types::operands::{Compares, Counts, OneShape, Operand, Supports, Zip, Zipped};

/// The CPU copy.
pub struct Cpu;
/// The IR copy.
pub struct Ir;

macro_rules! operators {
    ($(fn $name:ident<$($generic:ident),*>($($parameter:ident: $ty:ty),*) -> $result:ty where [$($bounds:tt)*];)*) => {
        pub trait Operators {
            /// What stands for a `T` in this copy.
            type Of<T>;

            $(fn $name<$($generic),*>($($parameter: $ty),*) -> Self::Of<$result> where $($bounds)*;)*
        }

        impl Operators for Cpu {
            type Of<T> = T;

            $(#[inline(always)]
            fn $name<$($generic),*>($($parameter: $ty),*) -> $result where $($bounds)* {
                cpu::$name($($parameter),*)
            })*
        }

        impl Operators for Ir {
            type Of<T> = Staged<T>;

            $(fn $name<$($generic),*>($($parameter: $ty),*) -> Staged<$result> where $($bounds)* {
                ir::$name($($parameter),*)
            })*
        }
    };
}

operators! {
    fn float<T, Key>(value: f64, key: Key) -> T where [T: Primitive, Key: FloatLiteral<T>];
    fn integer<T, Key>(value: i128, key: Key) -> T where [T: Primitive, Key: IntegerLiteral<T>];

    fn binary<O, A, B>(operator: O, a: &Self::Of<A>, b: &Self::Of<B>) -> Zipped<A, B, A::Common>
    where [O: Operator<Binary>, A: Zip<B, Shapes: OneShape, Operators: Supports<O::Needs>>];

    fn compare<O, A, B>(operator: O, a: &Self::Of<A>, b: &Self::Of<B>) -> Zipped<A, B, bool>
    where [O: Operator<Compare>, A: Zip<B, Shapes: OneShape, Common: Compares<O::Needs>>];

    fn shift<O, A, B>(operator: O, a: &Self::Of<A>, b: &Self::Of<B>) -> Zipped<A, Counts<A, B>, A::Common>
    where [
        O: Operator<Binary>,
        A: Operand + Zip<Counts<A, B>, Shapes: OneShape, Operators: Supports<O::Needs>>,
        B: Operand<Element: Integer>
    ];
}
