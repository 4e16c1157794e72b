//! The singular value decomposition of a 3×3 matrix `a`, by one-sided Jacobi rotations (Hestenes, 1958).
//!
//! It turns an orthonormal basis, the columns of `v`, until `a` maps that to vectors at right angles. Their lengths are
//! the singular values, and their directions the columns of `u`.

use super::prelude::*;

/// Convergence is quadratic. Four sweeps reach the precision of `f64` on random and on nearly degenerate matrices.
const SWEEPS: i32 = 5;

/// The image of a vector of the basis, and that vector. As rows of one matrix, they turn together.
type Mapped<T> = Matrix<T, 2, 3>;

#[library]
impl<T: Float> Mat3<T> {
    /// `(u, sigma, v)`, such that this is `u * diagonal(sigma) * transpose(v)`.
    ///
    /// `u` and `v` are rotations, never reflections. So the last singular value, which is the smallest in magnitude, has
    /// the sign of the determinant. The largest comes first.
    pub fn svd(&self) -> (Self, Vec3<T>, Self) {
        let largest = self[0].abs().max(self[1].abs()).max(self[2].abs());
        let scale = largest.x.max(largest.y).max(largest.z);
        // Squares of what is scaled cannot overflow.
        let columns = if scale == 0.0 { *self } else { self.transpose() / scale };
        let basis = Mat3::<T>::identity();
        let mapped = |i: i32| Matrix([columns[i].0, basis[i].0]);
        let (mut a, mut b, mut c) = (mapped(0), mapped(1), mapped(2));
        for _ in 0..SWEEPS {
            (a, b) = at_right_angles(a, b);
            (a, c) = at_right_angles(a, c);
            (b, c) = at_right_angles(b, c);
        }
        (a, b) = longer_first(a, b);
        (a, c) = longer_first(a, c);
        (b, c) = longer_first(b, c);

        let u = frame(a[0], b[0]);
        let sigma = scale * Vector([u[0].dot(a[0]), u[1].dot(b[0]), u[2].dot(c[0])]);
        (u.transpose(), sigma, Matrix([a[1].0, b[1].0, c[1].0]).transpose())
    }
}

/// Turns two vectors in their plane, by the least angle that sets their images at right angles.
#[library]
fn at_right_angles<T: Float>(p: Mapped<T>, q: Mapped<T>) -> (Mapped<T>, Mapped<T>) {
    let (gap, overlap) = (q[0].length_squared() - p[0].length_squared(), 2.0 * p[0].dot(q[0]));
    let divisor = gap + gap.signum() * (gap * gap + overlap * overlap).sqrt();
    // The quotient passes 1 only if those squares underflow.
    let tangent = if divisor == 0.0 { T::ZERO } else { (overlap / divisor).clamp(-1.0, 1.0) };
    let cosine = (1.0 + tangent * tangent).rsqrt();
    (cosine * (p - tangent * q), cosine * (q + tangent * p))
}

/// The swap is a quarter turn, which keeps the basis right-handed.
#[library]
fn longer_first<T: Float>(p: Mapped<T>, q: Mapped<T>) -> (Mapped<T>, Mapped<T>) {
    if p[0].length_squared() < q[0].length_squared() { (q, -p) } else { (p, q) }
}

/// The rows of a rotation. The first is along `a`, and the second is as near to `b` as it can be. Either may be zero.
#[library]
fn frame<T: Float>(a: Vec3<T>, b: Vec3<T>) -> Mat3<T> {
    let axes = Mat3::<T>::identity();
    let first = if a == Vec3::<T>::ZERO { axes[0] } else { a.normalize() };
    let across = first.cross(if first.x.abs() < 0.5 { axes[0] } else { axes[1] }).normalize();
    let up = first.cross(across);
    let (x, y) = (b.dot(across), b.dot(up));
    let size = x.abs().max(y.abs());
    let second = if size == 0.0 { across } else { (x / size * across + y / size * up).normalize() };
    Matrix([first.0, second.0, first.cross(second).0])
}
