//! Methods of the small matrices that are single values.

use super::prelude::*;
use super::unroll::{tabulate, unroll};

/// In a kernel, `m[i]` is a row and `m[i][j]` a component.
#[library]
impl<T: Number, const R: usize, const C: usize> Matrix<T, R, C> {
    #[doc(hidden)]
    pub fn subscript(&self, row: i32) -> Vector<T, C> {
        Vector(self.0[row])
    }

    #[doc(hidden)]
    pub fn set_subscript(&mut self, row: i32, components: Vector<T, C>) {
        self.0[row] = components.0;
    }

    /// Rows for columns.
    pub fn transpose(&self) -> Matrix<T, C, R> {
        Matrix(tabulate(|j| tabulate(|i| self[i][j])))
    }

    /// The product with a column vector.
    pub fn apply(&self, column: Vector<T, C>) -> Vector<T, R> {
        Vector(tabulate(|i| self[i].dot(column)))
    }

    /// The matrix product.
    pub fn matmul<const K: usize>(&self, other: Matrix<T, C, K>) -> Matrix<T, R, K> {
        let columns = other.transpose();
        Matrix(tabulate(|i| columns.apply(self[i]).0))
    }
}

#[library]
impl<T: Float, const R: usize, const C: usize> Matrix<T, R, C> {
    /// This matrix where `t` is 0, `end` where it is 1, and on the line through them elsewhere.
    pub fn lerp(&self, end: Self, t: T) -> Self {
        Matrix(tabulate(|i| self[i].lerp(end[i], t).0))
    }
}

#[library]
impl<T: Number, const N: usize> Matrix<T, N, N> {
    /// Ones on the diagonal, and zeros elsewhere.
    pub fn identity() -> Self {
        Matrix::<T, N, N>::from_diagonal(Vector([1 as T; N]))
    }

    /// Zero but for its diagonal.
    pub fn from_diagonal(diagonal: Vector<T, N>) -> Self {
        Matrix(tabulate(|i| tabulate(|j| if i == j { diagonal[i] } else { T::ZERO })))
    }

    /// The sum of the diagonal.
    pub fn trace(&self) -> T {
        let mut sum = T::ZERO;
        unroll::<N>(|i| sum += self[i][i]);
        sum
    }
}

#[library]
impl<T: Number> Mat2<T> {
    /// The determinant.
    pub fn determinant(&self) -> T {
        let [[a, b], [c, d]] = self.0;
        a * d - b * c
    }

    fn cofactors(&self) -> Self {
        let [[a, b], [c, d]] = self.0;
        Matrix([[d, -c], [-b, a]])
    }
}

#[library]
impl<T: Number> Mat3<T> {
    /// The determinant.
    pub fn determinant(&self) -> T {
        self[0].dot(self[1].cross(self[2]))
    }

    fn cofactors(&self) -> Self {
        let (a, b, c) = (self[0], self[1], self[2]);
        Matrix([b.cross(c).0, c.cross(a).0, a.cross(b).0])
    }
}

#[library]
impl<T: Number> Mat4<T> {
    /// The determinant.
    pub fn determinant(&self) -> T {
        self[0].dot(cross4(self[1], self[2], self[3]))
    }

    fn cofactors(&self) -> Self {
        let (a, b, c, d) = (self[0], self[1], self[2], self[3]);
        Matrix([cross4(b, c, d).0, cross4(c, a, d).0, cross4(a, b, d).0, cross4(b, a, c).0])
    }
}

/// The vector whose dot product with any `v` is the determinant of the rows `v`, `a`, `b` and `c`.
#[library]
fn cross4<T: Number>(a: Vec4<T>, b: Vec4<T>, c: Vec4<T>) -> Vec4<T> {
    let xyz = |v: Vec4<T>| Vector([v.x, v.y, v.z]);
    let minor = Matrix([xyz(a).0, xyz(b).0, xyz(c).0]);
    let cofactors = minor.cofactors();
    let [x, y, z] = (a.w * cofactors[0] + b.w * cofactors[1] + c.w * cofactors[2]).0;
    Vector([x, y, z, -minor[0].dot(cofactors[0])])
}

macro_rules! inverses {
    ($($ty:ty),*) => {$(
        #[library]
        impl<T: Float> $ty {
            /// The inverse, or zeros if the determinant is 0.
            pub fn inverse(&self) -> Self {
                let cofactors = self.cofactors();
                let determinant = self[0].dot(cofactors[0]);
                if determinant == 0.0 { <$ty>::ZERO } else { cofactors.transpose() / determinant }
            }
        }
    )*};
}

inverses!(Mat2<T>, Mat3<T>, Mat4<T>);
