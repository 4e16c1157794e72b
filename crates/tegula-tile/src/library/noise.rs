//! Gradient noise: Perlin, "Improving Noise" (2002), with hashed gradients in place of his table.

use super::prelude::*;
use super::unroll::{tabulate, unroll};

/// What each axis multiplies its coordinate by, in the hash of a corner. They are Warp's, and so the noise is too.
const MULTIPLIERS: [u32; 4] = [73_856_093, 19_349_663, 53_471_161, 10_000_019];

/// A point with `N` coordinates.
#[diagnostic::on_unimplemented(
    message = "noise is defined at an `f32`, a `Vec2`, a `Vec3` or a `Vec4`, not a `{Self}`"
)]
pub trait Point<const N: usize>: Value {
    fn to_vector(self) -> Vector<f32, N>;
}

macro_rules! points {
    ($($ty:ty, $size:literal: $to_vector:expr;)*) => {$(
        impl Point<$size> for $ty {
            #[inline(always)]
            fn to_vector(self) -> Vector<f32, $size> {
                $to_vector(self)
            }
        }
    )*};
}

points! {
    f32, 1: |x| Vector([x]);
    Vec2, 2: std::convert::identity;
    Vec3, 3: std::convert::identity;
    Vec4, 4: std::convert::identity;
}

/// Perlin noise at an `f32`, or at a vector of 2 to 4 of them. It is smooth, lies between -1 and 1, and is 0 where all
/// coordinates are integers. Each `state` gives another pattern.
#[library]
pub fn noise<const N: usize>(state: u32, point: impl Point<N>) -> f32 {
    let point: Vector<f32, N> = primitive!(cpu: point.to_vector(), ir: point.retype());
    let cell = point.floor();
    let inside = point - cell;
    let eased = inside * inside * inside * (10.0 + inside * (6.0 * inside - 15.0));
    let mut sum = 0.0;
    for corner in 0..1 << N {
        let (mut key, mut weight, mut offset) = (0_u32, 1.0, inside);
        unroll::<N>(|axis| {
            let step = (corner >> axis) & 1;
            let term = (cell[axis] as i32 + step) as u32 * MULTIPLIERS[axis];
            key ^= if axis == N - 1 { term + state } else { term };
            weight *= if step == 1 { eased[axis] } else { 1.0 - eased[axis] };
            offset[axis] -= step as f32;
        });
        sum += weight * offset.dot(gradient::<N>(key));
    }
    sum
}

/// A direction. A line has only two, so there it is a slope from -1 to 1.
#[library]
fn gradient<const N: usize>(mut state: u32) -> Vector<f32, N> {
    let in_cube: Vector<f32, N> = Vector(tabulate(|_| randf_range(&mut state, -1.0, 1.0)));
    if N == 1 { in_cube } else { in_cube.normalize() }
}
