//! The point of a triangle that is closest to another, and the point where a ray crosses it.
//!
//! Nothing here divides by zero, even for a result that is then dropped, since that would spoil a gradient.

use super::bounds::choose;
use super::prelude::*;

/// Rounding may make an edge seem closer than the interior. Up to this ratio of squared distances, the interior wins.
const INTERIOR_FIRST: f32 = 1.0 + 8.0 * f32::EPSILON;

#[derive(Clone, Copy, Value)]
#[repr(C)]
pub struct Corners {
    pub a: Vec3,
    pub b: Vec3,
    pub c: Vec3,
}

/// The point `u·a + v·b + (1 - u - v)·c`, and what makes one such point better than another: its squared distance, or
/// its place along a ray.
#[derive(Clone, Copy, Value)]
#[repr(C)]
pub struct Candidate {
    pub u: f32,
    pub v: f32,
    pub measure: f32,
}

#[library]
fn ratio(dividend: f32, divisor: f32) -> f32 {
    dividend / choose(divisor == 0.0, 1.0, divisor)
}

/// How far along an edge its closest point to the origin is, from 0 to 1, and that point's squared distance.
#[library]
fn closest_on_edge(start: Vec3, edge: Vec3) -> (f32, f32) {
    let along = ratio(-start.dot(edge), edge.length_squared()).clamp(0.0, 1.0);
    (along, (start + along * edge).length_squared())
}

#[library]
fn better(a: Candidate, b: Candidate) -> Candidate {
    choose(a.measure < b.measure, a, b)
}

/// The map that takes a direction to (0, 0, 1), as `crossing` needs it. It is zero for a direction of zero.
#[library]
pub fn shear(direction: Vec3) -> Mat3 {
    let (size, axes) = (direction.abs(), Mat3::<f32>::identity());
    let (is_x, is_y) = ((size.x >= size.y) & (size.x >= size.z), size.y >= size.z);
    let z = choose(is_x, axes[0], choose(is_y, axes[1], axes[2]));
    let (x, y, speed) = (Vec3::new(z.z, z.x, z.y), Vec3::new(z.y, z.z, z.x), direction.dot(z));
    let forwards = z * ratio(1.0, speed);
    let rows = [(x - direction.dot(x) * forwards).0, (y - direction.dot(y) * forwards).0, forwards.0];
    choose(speed == 0.0, Mat3::<f32>::ZERO, Matrix(rows))
}

/// Whether zero lies among three numbers.
#[library]
fn surround_zero(a: f32, b: f32, c: f32) -> bool {
    ((a <= 0.0) | (b <= 0.0) | (c <= 0.0)) & ((a >= 0.0) | (b >= 0.0) | (c >= 0.0))
}

#[library]
impl Corners {
    pub fn of_face(points: &Array<'_, Vec3, 1>, indices: &Array<'_, i32, 1>, face: i32) -> Corners {
        let first = 3 * face;
        Corners { a: points[indices[first]], b: points[indices[first + 1]], c: points[indices[first + 2]] }
    }

    pub fn position(&self, u: f32, v: f32) -> Vec3 {
        u * self.a + v * self.b + (1.0 - u - v) * self.c
    }

    /// Its length is twice the area.
    pub fn normal(&self) -> Vec3 {
        (self.b - self.a).cross(self.c - self.a)
    }

    /// The best of the edges and the interior, so that a triangle without area needs no case of its own.
    pub fn closest(&self, point: Vec3) -> Candidate {
        let (from_point, to_a, to_b) = (self.c - point, self.a - self.c, self.b - self.c);
        let (towards_a, of_ca) = closest_on_edge(from_point, to_a);
        let (towards_b, of_cb) = closest_on_edge(from_point, to_b);
        let (from_a, of_ab) = closest_on_edge(self.a - point, self.b - self.a);
        let on_edge = better(
            better(
                Candidate { u: towards_a, v: 0.0, measure: of_ca },
                Candidate { u: 0.0, v: towards_b, measure: of_cb },
            ),
            Candidate { u: 1.0 - from_a, v: from_a, measure: of_ab },
        );
        let normal = to_a.cross(to_b);
        let scale = normal.length_squared();
        let (u, v) =
            (ratio(to_b.cross(from_point).dot(normal), scale), ratio(from_point.cross(to_a).dot(normal), scale));
        let measure = (from_point + u * to_a + v * to_b).length_squared();
        let is_inside = (u > 0.0) & (v > 0.0) & (u + v < 1.0) & (measure <= on_edge.measure * INTERIOR_FIRST);
        choose(is_inside, Candidate { u, v, measure }, on_edge)
    }

    /// Whether a line crosses it, and where. No line slips between triangles that share an edge or a corner: Woop,
    /// Benthin and Wald, "Watertight Ray/Triangle Intersection" (2013).
    pub fn crossing(&self, start: Vec3, shear: Mat3) -> (bool, Candidate) {
        let (a, b, c) = (shear.apply(self.a - start), shear.apply(self.b - start), shear.apply(self.c - start));
        let (plus, minus) = (Vec3::new(b.x * c.y, c.x * a.y, a.x * b.y), Vec3::new(b.y * c.x, c.y * a.x, a.y * b.x));
        // Unlike their differences, which a GPU may fuse, comparisons of the products are the same from both sides.
        let is_left = (plus.x >= minus.x) & (plus.y >= minus.y) & (plus.z >= minus.z);
        let is_right = (plus.x <= minus.x) & (plus.y <= minus.y) & (plus.z <= minus.z);
        // For a triangle that is seen edge on, those are mere rounding errors.
        let is_near = surround_zero(a.x, b.x, c.x) & surround_zero(a.y, b.y, c.y);
        let weights = plus - minus;
        let total = weights.x + weights.y + weights.z;
        let depth = weights.dot(Vec3::new(a.z, b.z, c.z));
        let place = Candidate { u: ratio(weights.x, total), v: ratio(weights.y, total), measure: ratio(depth, total) };
        ((is_left != is_right) & is_near & (total != 0.0), place)
    }

    /// The angle that it fills around a point on its border: that of a corner within reach, or else a half turn.
    pub fn angle_around(&self, point: Vec3, reach_squared: f32) -> f32 {
        let is_at = |corner: Vec3| (corner - point).length_squared() <= reach_squared;
        let (ab, bc, ca) = (self.b - self.a, self.c - self.b, self.a - self.c);
        let cosine = -choose(is_at(self.a), ab.dot(ca), choose(is_at(self.b), bc.dot(ab), ca.dot(bc)));
        let is_at_corner = is_at(self.a) | is_at(self.b) | is_at(self.c);
        choose(is_at_corner, self.normal().length().atan2(cosine), std::f32::consts::PI)
    }
}
