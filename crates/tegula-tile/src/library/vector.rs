//! The components of vectors and quaternions, and the methods of vectors.

use super::prelude::*;
use super::unroll::tabulate;
use crate::builder;
use crate::ir::Binary;
use crate::stage::staged::Staged;
use crate::types::value::FieldVisitor;

/// Sums the products of fields, all of which are `C`s.
struct Products<C>(Option<C>);

impl<C: Primitive> FieldVisitor for Products<C> {
    #[inline(always)]
    fn visit<P: Primitive>(&mut self, _: usize, a: P, b: P) -> P {
        let product: C = a.binary(Binary::Mul, b).to_scalar().to();
        self.0 = Some(if let Some(sum) = self.0 { sum.binary(Binary::Add, product) } else { product });
        a
    }
}

#[library]
pub fn dot_components<T: Value>(a: T, b: T) -> T::Component {
    primitive!(
        cpu: {
            let mut products = Products(None);
            a.zip_fields(b, 0, &mut products);
            products.0.unwrap_or(Value::ZERO)
        },
        ir: {
            let pairs = a.registers().into_iter().zip(b.registers());
            let products = pairs.map(|(a, b)| builder::binary(Binary::Mul, a, b));
            let sum = products.reduce(|sum, product| builder::binary(Binary::Add, sum, product));
            sum.map_or_else(stage::control::never, |sum| Staged::holding(vec![sum]))
        },
    )
}

macro_rules! constructors {
    ($($ty:ty: $wrapper:ident($($component:ident),+);)*) => {$(
        #[library]
        impl<T: Number> $ty {
            /// From its components.
            pub fn new($($component: T),+) -> Self {
                $wrapper([$($component),+])
            }
        }
    )*};
}

constructors! {
    Vec2<T>: Vector(x, y);
    Vec3<T>: Vector(x, y, z);
    Vec4<T>: Vector(x, y, z, w);
    Quat<T>: Quat(x, y, z, w);
}

macro_rules! subscripts {
    ($([$($size:ident),*] $ty:ty;)*) => {$(
        #[library]
        impl<T: Number $(, const $size: usize)*> $ty {
            #[doc(hidden)]
            pub fn subscript(&self, index: i32) -> T {
                self.0[index]
            }

            #[doc(hidden)]
            pub fn set_subscript(&mut self, index: i32, component: T) {
                self.0[index] = component;
            }
        }
    )*};
}

subscripts! {
    [N] Vector<T, N>;
    [] Quat<T>;
}

#[library]
impl<T: Number, const N: usize> Vector<T, N> {
    /// The sum of the components' products.
    pub fn dot(&self, other: Self) -> T {
        dot_components(*self, other)
    }

    /// The square of the length.
    pub fn length_squared(&self) -> T {
        self.dot(*self)
    }

    /// The outer product: the matrix whose component `[i][j]` is `self[i] * other[j]`.
    pub fn outer<const C: usize>(&self, other: Vector<T, C>) -> Matrix<T, N, C> {
        Matrix(tabulate(|i| self[i] * other.0))
    }
}

#[library]
impl<T: Float, const N: usize> Vector<T, N> {
    /// The Euclidean length.
    pub fn length(&self) -> T {
        self.length_squared().sqrt()
    }

    /// The vector of length 1 in the same direction, or zero if this is.
    pub fn normalize(&self) -> Self {
        let length = self.length();
        if length == 0.0 { *self } else { *self / length }
    }

    /// This vector where `t` is 0, `end` where it is 1, and on the line through them elsewhere.
    pub fn lerp(&self, end: Self, t: T) -> Self {
        Vector(tabulate(|i| lerp(self[i], end[i], t)))
    }
}

#[library]
impl<T: Number> Vec3<T> {
    /// The cross product.
    pub fn cross(&self, b: Self) -> Self {
        Vector([self.y * b.z - self.z * b.y, self.z * b.x - self.x * b.z, self.x * b.y - self.y * b.x])
    }
}
