//! Vectors, matrices and quaternions. Each is one element of a tile: its components are not axes.

/// `N` numbers, of which the first four are also `x`, `y`, `z` and `w`. Operators and maths functions work on each.
///
/// An array of vectors binds a tensor whose last axis has `N` positions. A `Vector<T, 2>` is also a complex number.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(transparent)]
pub struct Vector<T, const N: usize>(pub [T; N]);

/// `R` rows of `C` numbers. An array of matrices binds a tensor whose last axes are `[R, C]`.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(transparent)]
pub struct Matrix<T, const R: usize, const C: usize>(pub [[T; C]; R]);

/// A quaternion, stored as `x`, `y`, `z`, `w`. An array of them binds a tensor whose last axis has 4 positions.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(transparent)]
pub struct Quat<T = f32>(pub [T; 4]);

/// A vector of 2 numbers.
pub type Vec2<T = f32> = Vector<T, 2>;
/// A vector of 3 numbers.
pub type Vec3<T = f32> = Vector<T, 3>;
/// A vector of 4 numbers.
pub type Vec4<T = f32> = Vector<T, 4>;
/// A 2×2 matrix.
pub type Mat2<T = f32> = Matrix<T, 2, 2>;
/// A 3×3 matrix.
pub type Mat3<T = f32> = Matrix<T, 3, 3>;
/// A 4×4 matrix.
pub type Mat4<T = f32> = Matrix<T, 4, 4>;
