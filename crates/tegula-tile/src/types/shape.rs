//! Shapes, axes and coordinates as types.

use super::value::Value;

mod sealed {
    pub trait Sealed {}
}

/// The shape of a tile: [`Shape1`] to [`Shape4`]. In a kernel's expressions it is written `N` or `[M, N]`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not the shape of a tile",
    note = "write the shape as `N` or `[M, N]` in the call itself, and call constructors as `tile::name`"
)]
pub trait TileShape: Copy + Default + Send + Sync + sealed::Sealed + 'static {
    /// The extent of each axis.
    const EXTENTS: &'static [usize];
    /// The number of elements.
    const LEN: usize;
    /// `[i32; RANK]`.
    type Index: Value + AsRef<[i32]>;
    /// The extents, as a value for kernels.
    const SIZES: Self::Index;
    /// The last axis alone.
    #[doc(hidden)]
    type Row: TileShape;
    #[doc(hidden)]
    type Storage<T: Value>: Copy + Send + Sync;

    /// Calls `f` once with each element's row-major position and coordinates, in order.
    #[doc(hidden)]
    fn for_each(f: impl FnMut(usize, Self::Index));
}

macro_rules! nested {
    ($T:ty;) => { $T };
    ($T:ty; $first:ident $($rest:ident)*) => { [nested!($T; $($rest)*); $first] };
}

macro_rules! loops {
    ($body:expr;) => { $body };
    ($body:expr; $i:ident < $extent:ident $($rest:tt)*) => { for $i in 0..$extent { loops!($body; $($rest)*) } };
}

macro_rules! shapes {
    ($(
        $(#[$doc:meta])*
        $name:ident, $rank:literal, $($i:ident < $extent:ident),+; $last:ident; within $($array_rank:literal)+;
    )*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default)]
        pub struct $name<$(const $extent: usize),+>;

        impl<$(const $extent: usize),+> sealed::Sealed for $name<$($extent),+> {}

        impl<$(const $extent: usize),+> TileShape for $name<$($extent),+> {
            const EXTENTS: &'static [usize] = &[$($extent),+];
            const LEN: usize = 1 $(* $extent)+;
            type Index = [i32; $rank];
            const SIZES: Self::Index = [$($extent as i32),+];
            type Row = Shape1<$last>;
            type Storage<T: Value> = nested!(T; $($extent)+);

            #[inline(always)]
            fn for_each(mut f: impl FnMut(usize, Self::Index)) {
                loops!(
                    {
                        let position = 0;
                        $(let position = position * $extent + $i;)+
                        f(position, [$($i as i32),+]);
                    };
                    $($i < $extent)+
                );
            }
        }

        $(impl NoLongerThan<$array_rank> for [i32; $rank] {})+
    )*};
}

shapes! {
    /// `N` elements.
    Shape1, 1, i < N; N; within 1 2 3 4 5 6;
    /// `M` rows of `N` elements.
    Shape2, 2, i < M, j < N; N; within 2 3 4 5 6;
    /// A shape with three axes.
    Shape3, 3, i < A, j < B, k < C; C; within 3 4 5 6;
    /// A shape with four axes.
    Shape4, 4, i < A, j < B, k < C, l < D; D; within 4 5 6;
}

pub trait NoLongerThan<const RANK: usize> {}

/// A shape with no more than `RANK` axes.
#[diagnostic::on_unimplemented(message = "a tile of shape `{Self}` has more axes than the {RANK} that there are here")]
pub trait Within<const RANK: usize>: TileShape {}

#[diagnostic::do_not_recommend]
impl<S: TileShape<Index: NoLongerThan<RANK>>, const RANK: usize> Within<RANK> for S {}

/// An axis that is known at compile time. In a kernel's expressions it is written as a number.
#[derive(Clone, Copy, Debug, Default)]
pub struct Axis<const AXIS: usize>;

/// A shape that has the axis `AXIS`.
#[diagnostic::on_unimplemented(message = "a tile of shape `{Self}` has no axis {AXIS}")]
pub trait HasAxis<const AXIS: usize>: TileShape {
    /// The shape without the axis, or one element if it is the only axis.
    type Removed: TileShape;
    /// The axis alone.
    type Alone: TileShape;
    /// The shape with `K` positions on the axis.
    type Resized<const K: usize>: TileShape;
    const EXTENT: usize = Self::EXTENTS[AXIS];
    /// The distance between neighbours along the axis.
    const STRIDE: usize = product(Self::EXTENTS.split_at(AXIS + 1).1);
}

macro_rules! axes {
    ($($name:ident, $axis:literal: [$($before:ident)*] $extent:ident [$($after:ident)*] => $removed:ty;)*) => {$(
        impl<$(const $before: usize,)* const $extent: usize $(, const $after: usize)*> HasAxis<$axis>
            for $name<$($before,)* $extent $(, $after)*>
        {
            type Removed = $removed;
            type Alone = Shape1<$extent>;
            type Resized<const K: usize> = $name<$($before,)* K $(, $after)*>;
        }
    )*};
}

axes! {
    Shape1, 0: [] A [] => Shape1<1>;
    Shape2, 0: [] A [B] => Shape1<B>;
    Shape2, 1: [A] B [] => Shape1<A>;
    Shape3, 0: [] A [B C] => Shape2<B, C>;
    Shape3, 1: [A] B [C] => Shape2<A, C>;
    Shape3, 2: [A B] C [] => Shape2<A, B>;
    Shape4, 0: [] A [B C D] => Shape3<B, C, D>;
    Shape4, 1: [A] B [C D] => Shape3<A, C, D>;
    Shape4, 2: [A B] C [D] => Shape3<A, B, D>;
    Shape4, 3: [A B C] D [] => Shape3<A, B, C>;
}

/// The shape of the right-hand side of `N` equations.
#[diagnostic::on_unimplemented(message = "the right-hand side has shape `{Self}`, where `{N}` or `[{N}, K]` is needed")]
pub trait RightHandSide<const N: usize>: TileShape {}

impl<const N: usize> RightHandSide<N> for Shape1<N> {}
impl<const N: usize, const K: usize> RightHandSide<N> for Shape2<N, K> {}

/// A position on `RANK` axes: `[i32; RANK]`, or a bare `i32` on one axis.
#[diagnostic::on_unimplemented(
    message = "expected {RANK} coordinates of type `i32`, found `{Self}`",
    note = "write `a[i]` or `a[[i, j]]`, and convert other integers with `as i32`"
)]
pub trait Coordinates<const RANK: usize>: Value {
    fn to_array(self) -> [i32; RANK];
}

impl Coordinates<1> for i32 {
    #[inline(always)]
    fn to_array(self) -> [i32; 1] {
        [self]
    }
}

impl<const RANK: usize> Coordinates<RANK> for [i32; RANK] {
    #[inline(always)]
    fn to_array(self) -> Self {
        self
    }
}

const fn product(extents: &[usize]) -> usize {
    match extents {
        [] => 1,
        [first, rest @ ..] => *first * product(rest),
    }
}

/// Whether, matched from the right, each extent of `from` is 1 or that of `to`.
pub const fn broadcasts(from: &[usize], to: &[usize]) -> bool {
    match (from, to) {
        ([], _) => true,
        ([from @ .., own], [to @ .., wanted]) => (*own == 1 || *own == *wanted) && broadcasts(from, to),
        _ => false,
    }
}

/// Whether, matched from the right, no extent of `part` passes that of `whole`.
pub const fn fits(part: &[usize], whole: &[usize]) -> bool {
    match (part, whole) {
        ([], _) => true,
        ([part @ .., own], [whole @ .., limit]) => *own <= *limit && fits(part, whole),
        _ => false,
    }
}
