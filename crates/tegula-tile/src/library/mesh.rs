//! Queries of a triangle mesh, through the tree of its faces.
//!
//! A walk finds only the face. The rest is then computed from that face again, so that a gradient need not go back
//! through the walk.

use super::bounds::{Bounds, choose, has_finite_components};
use super::bvh::Walk;
use super::prelude::*;
use super::triangle::{Corners, shear};

/// The rounding error of a point on a face, as a share of its distance from the origin.
const ROUNDING: f32 = 4.0 * f32::EPSILON;

/// A point on a mesh: `u·a + v·b + (1 - u - v)·c`, for the corners `a`, `b` and `c` of a face.
#[derive(Clone, Copy, Debug, PartialEq, Value)]
#[repr(C)]
pub struct MeshPoint {
    /// The number of the face. If there is no such point it is -1, and the other fields are zero.
    pub face: i32,
    /// The weight of the face's first corner.
    pub u: f32,
    /// The weight of its second corner.
    pub v: f32,
    /// Where it is.
    pub position: Vec3,
}

/// Where a ray first meets a mesh.
#[derive(Clone, Copy, Debug, PartialEq, Value)]
#[repr(C)]
pub struct MeshHit {
    /// Its `face` is -1 if the ray meets nothing.
    pub point: MeshPoint,
    /// How far along the ray it is, in multiples of the direction.
    pub t: f32,
    /// The face's unit normal. From the side that it points to, the corners go counterclockwise.
    pub normal: Vec3,
}

/// These take a mesh as the tree of its faces, its `points`, and three `indices` of points for each face.
#[library]
impl Array<'_, BvhNode, 1> {
    /// The point of a mesh that is closest to `point`, if any is closer than `max_distance`.
    pub fn closest_point(
        &self,
        points: &Array<'_, Vec3, 1>,
        indices: &Array<'_, i32, 1>,
        point: Vec3,
        max_distance: f32,
    ) -> MeshPoint {
        let face = self.closest_face(points, indices, point, max_distance);
        if face < 0 {
            return MeshPoint { face, u: 0.0, v: 0.0, position: Vec3::<f32>::ZERO };
        }
        let corners = Corners::of_face(points, indices, face);
        let place = corners.closest(point);
        MeshPoint { face, u: place.u, v: place.v, position: corners.position(place.u, place.v) }
    }

    fn closest_face(
        &self,
        points: &Array<'_, Vec3, 1>,
        indices: &Array<'_, i32, 1>,
        point: Vec3,
        max_distance: f32,
    ) -> i32 {
        let (mut closest, mut least) = (-1, max_distance.max(0.0) * max_distance.max(0.0));
        let mut walk = Walk::new(self, has_finite_components(point));
        // A walk cannot take the nearer child first. So it starts with a good guess, which rules out most of the tree.
        let mut face = self.nearby_item(point, least);
        loop {
            if face >= 0 {
                let distance = Corners::of_face(points, indices, face).closest(point).measure;
                closest = choose(distance < least, face, closest);
                least = choose(distance < least, distance, least);
            }
            if !walk.goes_on() {
                break;
            }
            let limit = least;
            face = walk.step(self, |bounds| bounds.distance_squared(point) < limit);
        }
        closest
    }

    /// The leaf that is reached by always taking the nearer child, or -1 if its squared distance is not below `limit`.
    fn nearby_item(&self, point: Vec3, limit: f32) -> i32 {
        let off_center = |bounds: Bounds| (bounds.lower + bounds.upper - 2.0 * point).length_squared();
        let (mut number, mut item) = (0, -1);
        while (item < 0) & (number + 1 < self.len()) {
            let first = self[number + 1];
            let second_number = first.end(number + 1);
            let second = self[second_number];
            let (a, b) = (first.bounds().distance_squared(point), second.bounds().distance_squared(point));
            let is_first = (a < b) | ((a == b) & (off_center(first.bounds()) < off_center(second.bounds())));
            if !(a.min(b) < limit) {
                break;
            }
            number = choose(is_first, number + 1, second_number);
            item = choose(is_first, first.item(), second.item()).max(-1);
        }
        item
    }

    /// Whether a point is inside a closed mesh whose normals point outwards. It is if at least two of the three rays
    /// along the axes first meet the back of a face.
    pub fn encloses(&self, points: &Array<'_, Vec3, 1>, indices: &Array<'_, i32, 1>, point: Vec3) -> bool {
        let (mut inside, mut outside, mut direction) = (0, 0, Vec3::<f32>::new(1.0, 0.0, 0.0));
        while (inside < 2) & (outside < 2) {
            let face = self.query_ray(point, direction, f32::INFINITY).first_face(self, points, indices);
            let is_back = face >= 0 && Corners::of_face(points, indices, face).normal().dot(direction) > 0.0;
            inside += is_back as i32;
            outside += !is_back as i32;
            direction = Vec3::new(direction.z, direction.x, direction.y);
        }
        inside == 2
    }

    /// The sum of the normals of the faces that meet at a point of a mesh, each weighted by its angle there. Whatever has
    /// this as its closest point is outside a closed mesh if it lies on that side: Bærentzen and Aanæs, "Signed Distance
    /// Computation Using the Angle Weighted Pseudonormal" (2005).
    ///
    /// The point's own face must exist. Another counts only if rounding alone parts it from the point, so the two sides
    /// of a thin sheet stay apart.
    pub fn pseudonormal(&self, points: &Array<'_, Vec3, 1>, indices: &Array<'_, i32, 1>, point: MeshPoint) -> Vec3 {
        let (own, position) = (Corners::of_face(points, indices, point.face), point.position);
        let edge = ((own.b - own.a).length() + (own.c - own.b).length() + (own.a - own.c).length()) / 3.0;
        let reach = 4.0 * ROUNDING * (edge + position.length());
        let (mut sum, mut walk) = (Vec3::<f32>::ZERO, Walk::new(self, true));
        while walk.goes_on() {
            let face = walk.seek(self, |bounds| bounds.distance_squared(position) <= reach * reach);
            if face >= 0 {
                let corners = Corners::of_face(points, indices, face);
                if corners.closest(position).measure <= reach * reach {
                    sum += corners.angle_around(position, reach * reach) * corners.normal().normalize();
                }
            }
        }
        sum
    }
}

#[library]
impl BvhQuery {
    /// For a [ray](Array::query_ray) in the tree of a mesh's faces: where it first meets one, from either side.
    pub fn first_hit(
        &self,
        tree: &Array<'_, BvhNode, 1>,
        points: &Array<'_, Vec3, 1>,
        indices: &Array<'_, i32, 1>,
    ) -> MeshHit {
        let (face, nowhere) = (self.first_face(tree, points, indices), Vec3::<f32>::ZERO);
        if face < 0 {
            return MeshHit { point: MeshPoint { face, u: 0.0, v: 0.0, position: nowhere }, t: 0.0, normal: nowhere };
        }
        let corners = Corners::of_face(points, indices, face);
        let (_, place) = corners.crossing(self.vectors[0], shear(self.vectors[1]));
        let point = MeshPoint { face, u: place.u, v: place.v, position: corners.position(place.u, place.v) };
        MeshHit { point, t: place.measure, normal: corners.normal().normalize() }
    }

    fn first_face(
        &self,
        tree: &Array<'_, BvhNode, 1>,
        points: &Array<'_, Vec3, 1>,
        indices: &Array<'_, i32, 1>,
    ) -> i32 {
        let [start, direction] = self.vectors;
        let (slowness, along) = (1.0 / direction, shear(direction));
        let (mut first, mut least, mut walk) = (-1, choose(self.is_ray, self.max_t, 0.0), self.walk);
        while walk.goes_on() {
            let limit = least;
            let face = walk.step(tree, |bounds| bounds.meets_ray(start, slowness, limit));
            if face >= 0 {
                let (crosses, place) = Corners::of_face(points, indices, face).crossing(start, along);
                let is_sooner = crosses & (place.measure >= 0.0) & (place.measure < least);
                first = choose(is_sooner, face, first);
                least = choose(is_sooner, place.measure, least);
            }
        }
        first
    }
}
