//! Which operands go together, and what comes of them.

use super::composite::{Matrix, Quat, Vector};
use super::number::{Float, Integer, Number, Primitive};
use super::shape::TileShape;
use super::tile::Tile;
use super::value::Value;
use crate::ir::operator::{Addition, Arithmetic, Equality, FloatMaths, Logic, Order, Shifts};

/// The class of matrices, quaternions and structs.
pub struct Composite;

/// The operators that values of a class have. A scalar type is its own class.
#[diagnostic::on_unimplemented(
    message = "this operation is not defined for elements of type `{Self}`",
    note = "to multiply two matrices write `a.matmul(b)`, and for two quaternions `a.compose(b)`"
)]
pub trait Supports<Operators> {}

impl Supports<Addition> for Composite {}
impl Supports<Logic> for bool {}
impl<T: Number> Supports<Addition> for T {}
impl<T: Number> Supports<Arithmetic> for T {}
impl<T: Float> Supports<FloatMaths> for T {}
impl<T: Integer> Supports<Logic> for T {}
impl<T: Integer> Supports<Shifts> for T {}

/// The comparisons that values of a type have.
#[diagnostic::on_unimplemented(message = "values of type `{Self}` have no order, only `==` and `!=`")]
pub trait Compares<Operators> {}

impl<T: Value> Compares<Equality> for T {}
#[diagnostic::do_not_recommend]
impl<T: Primitive> Compares<Order> for T {}

/// Two values that meet in one type: they have it already, or one is a scalar, which meets each component.
#[diagnostic::on_unimplemented(
    message = "`{Self}` and `{B}` cannot be combined",
    note = "nothing is promoted: convert a scalar with `as`, and a tile with `cast`"
)]
pub trait Pair<B>: Value {
    type Common: Value;
    type Operators;

    fn pair(self, other: B) -> (Self::Common, Self::Common);
}

impl<T: Value> Pair<T> for T {
    type Common = T;
    type Operators = T::Class;

    #[inline(always)]
    fn pair(self, other: T) -> (T, T) {
        (self, other)
    }
}

macro_rules! scalar_pairs {
    ($([$($size:ident),*] $ty:ty: |$x:ident| $repeated:expr;)*) => {$(
        impl<T: Number $(, const $size: usize)*> Pair<T> for $ty {
            type Common = Self;
            type Operators = T;

            #[inline(always)]
            fn pair(self, $x: T) -> (Self, Self) {
                (self, $repeated)
            }
        }

        impl<T: Number $(, const $size: usize)*> Pair<$ty> for T {
            type Common = $ty;
            type Operators = T;

            #[inline(always)]
            fn pair(self, other: $ty) -> ($ty, $ty) {
                (other.pair(self).1, other)
            }
        }
    )*};
}

scalar_pairs! {
    [N] [T; N]: |x| [x; N];
    [N] Vector<T, N>: |x| Vector([x; N]);
    [R, C] Matrix<T, R, C>: |x| Matrix([[x; C]; R]);
    [] Quat<T>: |x| Quat([x; 4]);
}

/// A value or a tile.
#[diagnostic::on_unimplemented(message = "`{Self}` is not a value or a tile", note = "a reference needs `*`")]
pub trait Operand: Copy {
    type Element: Value;
    /// The same shape with other elements.
    type Of<U: Value>;
    /// Empty for a value.
    const EXTENTS: &'static [usize];

    /// The element at a row-major index. A value is the same at every index.
    fn element(&self, index: usize) -> Self::Element;

    fn from_elements<U: Value>(element: impl FnMut(usize) -> U) -> Self::Of<U>;
}

/// The type of the scalars in an operand.
pub type Component<A> = <<A as Operand>::Element as Value>::Component;

/// The counts `B` of a shift, in the type of the scalars of `A`.
pub type Counts<A, B> = <B as Operand>::Of<Component<A>>;

#[diagnostic::do_not_recommend]
impl<T: Value> Operand for T {
    type Element = T;
    type Of<U: Value> = U;
    const EXTENTS: &'static [usize] = &[];

    #[inline(always)]
    fn element(&self, _: usize) -> T {
        *self
    }

    #[inline(always)]
    fn from_elements<U: Value>(mut element: impl FnMut(usize) -> U) -> U {
        element(0)
    }
}

impl<T: Value, S: TileShape> Operand for Tile<T, S> {
    type Element = T;
    type Of<U: Value> = Tile<U, S>;
    const EXTENTS: &'static [usize] = S::EXTENTS;

    #[inline(always)]
    fn element(&self, index: usize) -> T {
        self.as_slice()[index]
    }

    #[inline(always)]
    fn from_elements<U: Value>(element: impl FnMut(usize) -> U) -> Tile<U, S> {
        Tile::generate(element)
    }
}

/// The operands of a binary operator: values or tiles.
#[diagnostic::on_unimplemented(
    message = "`{Self}` and `{B}` cannot be combined",
    note = "nothing is promoted: convert a scalar with `as`, and a tile with `cast`",
    note = "to multiply a matrix and a vector, write `m.apply(v)`"
)]
pub trait Zip<B> {
    type Common: Value;
    type Operators;
    /// The operand whose shape the result has.
    type Larger: Operand;
    /// The shapes that must be [`OneShape`].
    type Shapes;

    fn elements(&self, other: &B, index: usize) -> (Self::Common, Self::Common);
}

/// This is apart from [`Zip`] so that each of the two mistakes gets its own advice.
#[diagnostic::on_unimplemented(message = "two tiles must have one shape, not `{Self}`", note = "see `broadcast`")]
pub trait OneShape {}

#[diagnostic::do_not_recommend]
impl<S> OneShape for (S, S) {}

/// The result of an operator that makes a `U` of each pair of elements.
pub type Zipped<A, B, U> = <<A as Zip<B>>::Larger as Operand>::Of<U>;

macro_rules! zips {
    ($([$($shape:ident),*] $left:ty, $right:ty => $larger:ty, $shapes:ty;)*) => {$(
        #[diagnostic::do_not_recommend]
        impl<A: Pair<B>, B: Value $(, $shape: TileShape)*> Zip<$right> for $left {
            type Common = A::Common;
            type Operators = A::Operators;
            type Larger = $larger;
            type Shapes = $shapes;

            #[inline(always)]
            fn elements(&self, other: &$right, index: usize) -> (A::Common, A::Common) {
                self.element(index).pair(other.element(index))
            }
        }
    )*};
}

zips! {
    [] A, B => A, ((), ());
    [S] Tile<A, S>, B => Tile<A, S>, (S, S);
    [S] A, Tile<B, S> => Tile<B, S>, (S, S);
    [S, R] Tile<A, S>, Tile<B, R> => Tile<A, S>, (S, R);
}

/// A tile of `T` with shape `S`, or one `T` that stands for each element of such a tile.
#[diagnostic::on_unimplemented(message = "expected a `{T}` or a tile of them with shape `{S}`, found `{Self}`")]
pub trait Spread<T, S>: Operand<Element = T> {}

#[diagnostic::do_not_recommend]
impl<T: Value, S: TileShape> Spread<T, S> for T {}
impl<T: Value, S: TileShape> Spread<T, S> for Tile<T, S> {}

/// A tuple of tiles of one shape.
#[diagnostic::on_unimplemented(message = "expected a tuple of 2 to 8 tiles of one shape, found `{Self}`")]
pub trait Tiles {
    type Shape: TileShape;
    type Elements;

    fn elements(&self, index: usize) -> Self::Elements;
}

macro_rules! tuples_of_tiles {
    ($last:ident) => {};
    ($first:ident $($rest:ident)+) => {
        impl<S: TileShape, $first: Value, $($rest: Value),+> Tiles for (Tile<$first, S>, $(Tile<$rest, S>),+) {
            type Shape = S;
            type Elements = ($first, $($rest),+);

            #[inline(always)]
            #[allow(non_snake_case)]
            fn elements(&self, index: usize) -> Self::Elements {
                let ($first, $($rest),+) = self;
                ($first.element(index), $($rest.element(index)),+)
            }
        }

        tuples_of_tiles!($($rest)+);
    };
}

tuples_of_tiles!(A B C D E F G H);
