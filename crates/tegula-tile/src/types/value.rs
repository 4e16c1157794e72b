//! What an element can be: any fixed arrangement of scalars.
#![allow(unsafe_code)]

use tegula_core::{DType, Element, Scalar, bf16, f16};

use super::composite::{Matrix, Quat, Vector};
use super::number::{Number, Primitive};
use super::operands::Composite;

/// The type of a tile's or an array's elements, or of an argument: a scalar, a [`Vector`], a [`Matrix`], a [`Quat`],
/// an array of values, or a struct with `#[derive(Value)]`.
///
/// # Safety
/// Use the derive. `zip_fields` visits each scalar at its true offset, and a `PLAIN` type has no invalid bit pattern.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be an element or an argument of a kernel",
    note = "values are `bool`, numbers, vectors, matrices, quaternions, arrays, and structs that derive `Value`",
    note = "sizes and indices are `i32`, not `usize`"
)]
pub unsafe trait Value: Copy + Send + Sync + 'static {
    /// The scalar type of the components, which is what a number beside this value is taken to be.
    #[doc(hidden)]
    type Component: Primitive;
    /// Decides which operators apply between two such values: see `Supports`.
    #[doc(hidden)]
    type Class;
    /// Zero in every field.
    const ZERO: Self;
    /// Whether it can be copied from and to a tensor as bytes.
    #[doc(hidden)]
    const PLAIN: bool;

    /// The value whose every scalar is what `visitor` makes of that scalar of `self` and of `other`. All that is done
    /// to a value, field by field, goes through here.
    #[doc(hidden)]
    fn zip_fields(self, other: Self, offset: usize, visitor: &mut impl FieldVisitor) -> Self;

    /// The axes that the components add to a tensor.
    #[doc(hidden)]
    fn component_axes() -> Vec<usize> {
        vec![fields::<Self>().len()]
    }
}

pub trait FieldVisitor {
    /// `offset` counts bytes from the start of the whole value.
    fn visit<P: Primitive>(&mut self, offset: usize, a: P, b: P) -> P;
}

/// Visits scalars with their types erased, where speed does not matter.
struct Erased<F>(F);

impl<F: FnMut(usize, DType, Scalar) -> Scalar> FieldVisitor for Erased<F> {
    #[inline(always)]
    fn visit<P: Primitive>(&mut self, offset: usize, value: P, _: P) -> P {
        self.0(offset, P::DTYPE, value.to_scalar()).to()
    }
}

fn describe<T: Value, D>(value: T, describe: impl Fn(usize, DType, Scalar) -> D) -> Vec<D> {
    let mut all = vec![];
    let mut visitor = Erased(|offset, dtype, scalar| {
        all.push(describe(offset, dtype, scalar));
        scalar
    });
    value.zip_fields(value, 0, &mut visitor);
    all
}

/// The byte offset and type of each scalar in a `T`.
pub fn fields<T: Value>() -> Vec<(usize, DType)> {
    describe(T::ZERO, |offset, dtype, _| (offset, dtype))
}

pub fn to_scalars<T: Value>(value: T) -> Vec<Scalar> {
    describe(value, |_, _, scalar| scalar)
}

/// Converts each scalar to the type of its field. Fields beyond the last scalar are zero.
#[inline(always)]
pub fn from_scalars<T: Value>(scalars: impl IntoIterator<Item = Scalar>) -> T {
    let mut scalars = scalars.into_iter();
    T::ZERO.zip_fields(T::ZERO, 0, &mut Erased(|_, _, zero| scalars.next().unwrap_or(zero)))
}

macro_rules! scalars {
    ($($ty:ty: $zero:expr,)*) => {$(
        // SAFETY: a scalar is its own only field, and only `bool` has invalid bit patterns.
        unsafe impl Value for $ty {
            type Component = Self;
            type Class = Self;
            const ZERO: Self = $zero;
            const PLAIN: bool = !matches!(Self::DTYPE, DType::Bool);

            #[inline(always)]
            fn zip_fields(self, other: Self, offset: usize, visitor: &mut impl FieldVisitor) -> Self {
                visitor.visit(offset, self, other)
            }

            fn component_axes() -> Vec<usize> {
                vec![]
            }
        }
    )*};
}

scalars! {
    bool: false, u8: 0, i8: 0, u16: 0, i16: 0, u32: 0, i32: 0, u64: 0, i64: 0,
    f16: f16::ZERO, bf16: bf16::ZERO, f32: 0.0, f64: 0.0,
}

// SAFETY: it has no fields and no bytes.
unsafe impl Value for () {
    type Component = bool;
    type Class = Composite;
    const ZERO: Self = ();
    const PLAIN: bool = false;

    #[inline(always)]
    fn zip_fields(self, (): Self, _: usize, _: &mut impl FieldVisitor) {}
}

// SAFETY: an array's elements follow one another without gaps.
unsafe impl<T: Value, const N: usize> Value for [T; N] {
    type Component = T::Component;
    type Class = T::Class;
    const ZERO: Self = [T::ZERO; N];
    const PLAIN: bool = T::PLAIN && N > 0;

    #[inline(always)]
    fn zip_fields(mut self, other: Self, offset: usize, visitor: &mut impl FieldVisitor) -> Self {
        for i in 0..N {
            self[i] = self[i].zip_fields(other[i], offset + i * size_of::<T>(), visitor);
        }
        self
    }

    fn component_axes() -> Vec<usize> {
        [vec![N], T::component_axes()].concat()
    }
}

macro_rules! wrappers {
    ($([$($size:ident),*] $ty:ty: $inner:ty, $class:ty;)*) => {$(
        // SAFETY: it is a transparent wrapper around an array of numbers.
        unsafe impl<T: Number $(, const $size: usize)*> Value for $ty {
            type Component = T;
            type Class = $class;
            const ZERO: Self = Self(Value::ZERO);
            const PLAIN: bool = <$inner>::PLAIN;

            #[inline(always)]
            fn zip_fields(self, other: Self, offset: usize, visitor: &mut impl FieldVisitor) -> Self {
                Self(self.0.zip_fields(other.0, offset, visitor))
            }

            fn component_axes() -> Vec<usize> {
                <$inner>::component_axes()
            }
        }

        impl<T: Number $(, const $size: usize)*> Fill<$ty> for $ty {
            #[inline(always)]
            fn convert(self) -> Self {
                self
            }
        }
    )*};
}

// Between two matrices or two quaternions, `*` would suggest their product, so they get addition only.
wrappers! {
    [N] Vector<T, N>: [T; N], T;
    [R, C] Matrix<T, R, C>: [[T; C]; R], Composite;
    [] Quat<T>: [T; 4], Composite;
}

/// A value made of components of one type.
#[diagnostic::on_unimplemented(message = "`{Self}` is not a number, a vector, a matrix or a quaternion")]
pub trait Components: Value {
    /// How many components a scalar sets when it fills a tile. The rest are zero.
    const FILLED: usize = usize::MAX;
}

impl<T: Primitive> Components for T {}
impl<T: Components, const N: usize> Components for [T; N] {}
impl<T: Number, const N: usize> Components for Vector<T, N> {}
impl<T: Number, const R: usize, const C: usize> Components for Matrix<T, R, C> {}
impl<T: Number> Components for Quat<T> {
    const FILLED: usize = 1;
}

/// A value that can fill a tile of `T`: any scalar, or a composite that is a `T` already.
#[diagnostic::on_unimplemented(
    message = "a `{Self}` cannot fill a tile of `{T}`",
    label = "only a scalar is converted: a vector, matrix, quaternion or struct must have the tile's type"
)]
pub trait Fill<T>: Value {
    /// How many fields of `T` receive this scalar, or `None` if this is a `T`.
    const COPIES: Option<usize> = None;

    fn convert(self) -> T;
}

#[diagnostic::do_not_recommend]
impl<P: Primitive, T: Components> Fill<T> for P {
    const COPIES: Option<usize> = Some(T::FILLED);

    #[inline(always)]
    fn convert(self) -> T {
        from_scalars(std::iter::repeat_n(self.to_scalar(), T::FILLED))
    }
}

impl<T: Value, const N: usize> Fill<[T; N]> for [T; N] {
    #[inline(always)]
    fn convert(self) -> Self {
        self
    }
}

/// Gives components the names `x`, `y`, `z` and `w`.
macro_rules! named_components {
    ($($view:ident { $($name:ident),+ } for $($ty:ty),+;)*) => {$(
        /// The components by name.
        #[repr(C)]
        pub struct $view<T> { $(#[doc = concat!("The component `", stringify!($name), "`.")] pub $name: T),+ }

        $(impl<T> std::ops::Deref for $ty {
            type Target = $view<T>;

            #[inline(always)]
            fn deref(&self) -> &$view<T> {
                // SAFETY: a `repr(C)` struct of N fields of one type is laid out as an array of N.
                unsafe { &*self.0.as_ptr().cast() }
            }
        }

        impl<T> std::ops::DerefMut for $ty {
            #[inline(always)]
            fn deref_mut(&mut self) -> &mut $view<T> {
                // SAFETY: as for `deref`.
                unsafe { &mut *self.0.as_mut_ptr().cast() }
            }
        })+
    )*};
}

named_components! {
    Xy { x, y } for Vector<T, 2>;
    Xyz { x, y, z } for Vector<T, 3>;
    Xyzw { x, y, z, w } for Vector<T, 4>, Quat<T>;
}
