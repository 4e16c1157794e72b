//! Axis-aligned boxes, and what they meet.

use super::prelude::*;
use super::unroll::tabulate;

/// A ray leaves a box this much later than it seems to, so that no rounding lets it pass between two that touch: Ize,
/// "Robust BVH Ray Traversal" (2013). It also covers the rounding in the test of a triangle.
const SLACK: f32 = 1.0 + 8.0 * f32::EPSILON;

/// The points from `lower` to `upper`, both included.
#[derive(Clone, Copy, Debug, PartialEq, Value)]
#[repr(C)]
pub struct Bounds {
    pub lower: Vec3,
    pub upper: Vec3,
}

impl Bounds {
    /// The one form in which a tree holds an empty box. It is infinitely far from all else.
    pub const EMPTY: Bounds = Bounds { lower: Vector([f32::INFINITY; 3]), upper: Vector([f32::NEG_INFINITY; 3]) };
}

#[library]
fn is_ordered(low: Vec3, high: Vec3) -> bool {
    (low.x <= high.x) & (low.y <= high.y) & (low.z <= high.z)
}

#[library]
pub fn has_finite_components(v: Vec3) -> bool {
    v.x.is_finite() & v.y.is_finite() & v.z.is_finite()
}

#[library]
impl Bounds {
    /// Whether it is inside out, or has a NaN.
    pub fn is_empty(&self) -> bool {
        !is_ordered(self.lower, self.upper)
    }

    /// Its finite part. Unlike an infinite box, that does not overlap [`EMPTY`](Self::EMPTY).
    pub fn finite(&self) -> Bounds {
        Bounds { lower: self.lower.maximum(f32::MIN), upper: self.upper.minimum(f32::MAX) }
    }

    pub fn overlaps(&self, other: Bounds) -> bool {
        is_ordered(self.lower, other.upper) & is_ordered(other.lower, self.upper)
    }

    pub fn distance_squared(&self, point: Vec3) -> f32 {
        (self.lower - point).max(point - self.upper).max(0.0).length_squared()
    }

    /// Whether a ray reaches it before `max_t`. `slowness` is 1 over each component of the direction.
    pub fn meets_ray(&self, start: Vec3, slowness: Vec3, max_t: f32) -> bool {
        let (to_lower, to_upper) = ((self.lower - start) * slowness, (self.upper - start) * slowness);
        let near: [f32; 3] = tabulate(|axis| choose(slowness[axis] < 0.0, to_upper[axis], to_lower[axis]));
        let far: [f32; 3] = tabulate(|axis| choose(slowness[axis] < 0.0, to_lower[axis], to_upper[axis]));
        // A ray that runs within a side gives NaN for that side, which is then skipped.
        let entry = later(near[0], later(near[1], later(near[2], 0.0)));
        let exit = earlier(far[0], earlier(far[1], earlier(far[2], f32::INFINITY)));
        (entry <= exit * SLACK) & (entry < max_t)
    }
}

/// As `if`, without a branch.
#[library]
pub fn choose<T: Value>(condition: bool, yes: T, no: T) -> T {
    primitive!(
        cpu: if condition { yes } else { no },
        ir: {
            let select = |(yes, no)| crate::builder::select(condition.register(), yes, no);
            stage::staged::Staged::holding(yes.registers().into_iter().zip(no.registers()).map(select).collect())
        },
    )
}

/// As `max`, but one instruction, since only `t` may be NaN.
#[library]
fn later(t: f32, other: f32) -> f32 {
    choose(t > other, t, other)
}

#[library]
fn earlier(t: f32, other: f32) -> f32 {
    choose(t < other, t, other)
}
