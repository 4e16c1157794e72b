//! Quaternions, and the rigid motions that are made of them.

use super::prelude::*;
use super::unroll::tabulate;

#[library]
impl<T: Float> Quat<T> {
    /// No rotation.
    pub fn identity() -> Self {
        Quat([0.0, 0.0, 0.0, 1.0])
    }

    /// The right-handed rotation by `angle` radians about `axis`, which has length 1.
    pub fn from_axis_angle(axis: Vec3<T>, angle: T) -> Self {
        let [x, y, z] = (axis * (0.5 * angle).sin()).0;
        Quat([x, y, z, (0.5 * angle).cos()])
    }

    /// The axis, and an angle from 0 to π. The axis is zero if there is no rotation.
    pub fn to_axis_angle(&self) -> (Vec3<T>, T) {
        let axis = self.imaginary().normalize();
        (if self.w < 0.0 { -axis } else { axis }, 2.0 * self.imaginary().length().atan2(self.w.abs()))
    }

    /// The matrix that rotates as this quaternion does.
    pub fn to_matrix(&self) -> Mat3<T> {
        let (axes, back) = (Mat3::<T>::identity(), self.conjugate());
        Matrix(tabulate(|i| back.rotate(axes[i]).0))
    }

    fn imaginary(&self) -> Vec3<T> {
        Vector([self.x, self.y, self.z])
    }

    /// The Euclidean length.
    pub fn length(&self) -> T {
        Vector(self.0).length()
    }

    /// Its multiple of length 1, or zero if this is.
    pub fn normalize(&self) -> Self {
        Quat(Vector(self.0).normalize().0)
    }

    /// For a quaternion of length 1, the opposite rotation.
    pub fn conjugate(&self) -> Self {
        Quat([-self.x, -self.y, -self.z, self.w])
    }

    /// The Hamilton product: the rotation by `first`, and then by this one.
    pub fn compose(&self, first: Self) -> Self {
        let (a, b) = (self.imaginary(), first.imaginary());
        let [x, y, z] = (self.w * b + first.w * a + a.cross(b)).0;
        Quat([x, y, z, self.w * first.w - a.dot(b)])
    }

    /// Rotates a vector, if this quaternion has length 1.
    pub fn rotate(&self, v: Vec3<T>) -> Vec3<T> {
        let twice = 2.0 * self.imaginary().cross(v);
        v + self.w * twice + self.imaginary().cross(twice)
    }

    /// The rotation that is the fraction `t` of the shorter way from this one to `end`. Both have length 1.
    pub fn slerp(&self, end: Self, t: T) -> Self {
        let turn = self.conjugate().compose(end);
        let (axis, angle) = turn.to_axis_angle();
        // No turn has no axis, and so would pass on no gradient.
        let share = if angle == 0.0 && turn.w != 0.0 {
            let scale = t / turn.w;
            Quat([turn.x * scale, turn.y * scale, turn.z * scale, 1.0])
        } else {
            Quat::<T>::from_axis_angle(axis, t * angle)
        };
        self.compose(share)
    }
}

/// A rotation, and then a translation. An array of them binds a tensor whose last axis has 7 positions.
#[derive(Clone, Copy, Debug, PartialEq, Value)]
#[repr(C)]
pub struct Transform<T: Float = f32> {
    /// Where the origin goes.
    pub position: Vec3<T>,
    /// It has length 1.
    pub rotation: Quat<T>,
}

#[library]
impl<T: Float> Transform<T> {
    /// From its parts.
    pub fn new(position: Vec3<T>, rotation: Quat<T>) -> Self {
        Transform::<T> { position, rotation }
    }

    /// No motion.
    pub fn identity() -> Self {
        Transform::new(Vec3::<T>::ZERO, Quat::<T>::identity())
    }

    /// The motion by `first`, and then by this one.
    pub fn compose(&self, first: Self) -> Self {
        Transform::new(self.transform_point(first.position), self.rotation.compose(first.rotation))
    }

    /// The motion that undoes this one.
    pub fn inverse(&self) -> Self {
        let back = self.rotation.conjugate();
        Transform::new(-back.rotate(self.position), back)
    }

    /// Rotates a point, and then translates it.
    pub fn transform_point(&self, point: Vec3<T>) -> Vec3<T> {
        self.position + self.rotation.rotate(point)
    }

    /// Rotates a direction, which no translation changes.
    pub fn transform_vector(&self, vector: Vec3<T>) -> Vec3<T> {
        self.rotation.rotate(vector)
    }
}
