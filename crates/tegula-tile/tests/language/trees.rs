//! The queries of trees and meshes, against brute force in `f64`.

use std::array::from_fn;

use fastrand::Rng;
use tegula_tile::tree::{self, Corners};

use crate::prelude::*;

type Point = Vec3<f64>;

fn wide(point: [f32; 3]) -> Point {
    Vector(point.map(f64::from))
}

fn tensor_of(nodes: &[BvhNode]) -> Tensor {
    Tensor::new(&[nodes.len(), 8], bytemuck::cast_slice::<_, u32>(nodes).iter().copied())
}

fn pairs(vectors: &[Corners]) -> Tensor {
    Tensor::new(&[vectors.len(), 2, 3], vectors.as_flattened().as_flattened().iter().copied())
}

/// Counts how often each query finds each item: once by single steps, and then in the hundreds by tiles.
#[kernel]
fn search(tree: &Array<BvhNode, 1>, queries: &Array<[Vec3; 2], 1>, max_t: f32, group: i32, found: &mut Array<i32, 2>) {
    let [i] = tile::position();
    let [first, second] = queries[i];
    let mut query = if max_t > 0.0 { tree.query_ray(first, second, max_t) } else { tree.query_box(first, second) };
    query.restrict(tree, tree.group_root(group));
    let mut by_tiles = query;
    while query.advance(tree) {
        found[[i, query.item]] += 1;
    }
    loop {
        let items = by_tiles.next_tile::<5>(tree);
        if items.max() < 0 {
            break;
        }
        tile::for_each(5, |[lane]| {
            if items[lane] >= 0 {
                found[[i, items[lane]]] += 100;
            }
        });
    }
}

/// For each query, whether it finds each item. With a `max_t` of 0 they are boxes, and otherwise rays.
fn found(nodes: &[BvhNode], queries: &[Corners], max_t: f32, group: i32) -> Vec<Vec<bool>> {
    let count = nodes.len().div_ceil(2);
    let mut counts = Tensor::new(&[queries.len(), count], std::iter::repeat(0));
    search(&tensor_of(nodes), &pairs(queries), max_t, group, &mut counts).blocks(&[queries.len()]);
    let counts = counts.to_vec::<i32>();
    assert!(counts.iter().all(|count| [0, 101].contains(count)), "{counts:?}");
    (0..queries.len()).map(|query| counts[query * count..][..count].iter().map(|&count| count > 0).collect()).collect()
}

/// Small whole numbers, so that boxes touch and rays run within their sides. Some are flat, empty, endless or NaN.
fn random_box(rng: &mut Rng) -> Corners {
    let lower: [f32; 3] = from_fn(|_| rng.i8(-6..6).into());
    let mut corners = [lower, lower.map(|at| at + f32::from(rng.u8(0..5)))];
    if rng.u8(..4) == 0 {
        corners[rng.usize(..2)][rng.usize(..3)] = [f32::NAN, f32::INFINITY, f32::NEG_INFINITY, 0.0][rng.usize(..4)];
    }
    corners
}

fn overlap([a, b]: [Corners; 2]) -> bool {
    (0..3).all(|axis| [a, b].iter().all(|low| [a, b].iter().all(|high| low[0][axis] <= high[1][axis])))
}

fn meets([start, direction]: Corners, max_t: f32, [lower, upper]: Corners) -> bool {
    let (mut entry, mut exit) = (0.0_f64, f64::INFINITY);
    for (axis, speed) in direction.into_iter().enumerate() {
        let [low, high] = [lower, upper].map(|side| f64::from(side[axis]) - f64::from(start[axis]));
        if !(low <= high && speed.is_finite() && (speed != 0.0 || low <= 0.0 && 0.0 <= high)) {
            return false;
        } else if speed != 0.0 {
            let [a, b] = [low, high].map(|side| side / f64::from(speed));
            (entry, exit) = (entry.max(a.min(b)), exit.min(a.max(b)));
        }
    }
    entry <= exit && entry < f64::from(max_t)
}

#[test]
fn boxes_and_rays_find_what_brute_force_does() {
    for (seed, count) in [0, 1, 2, 3, 9, 40, 150].into_iter().enumerate() {
        let rng = &mut Rng::with_seed(seed as u64);
        let [before, after, mut queries] = [count, count, 12].map(|n| Vec::from_iter((0..n).map(|_| random_box(rng))));
        queries.push([[f32::NEG_INFINITY; 3], [f32::INFINITY; 3]]);
        let speeds = [0.0, -0.0, 1.0, -1.0, 3.0, -0.5];
        let ray = |_| [from_fn(|_| rng.i8(-4..4).into()), from_fn(|_| speeds[rng.usize(..speeds.len())])];
        let rays = Vec::from_iter((0..24).map(ray).chain([[[0.0; 3], [1.0, f32::NAN, 0.0]]]));
        let groups = Vec::from_iter((0..count).map(|_| [-7, 0, 1, 50][rng.usize(..4)]));
        let mut refitted = tree::build(&before, None);
        tree::refit(&mut refitted, &after);
        let grouped = tree::build(&after, Some(&groups));
        for (nodes, group) in [(&refitted, 0), (&grouped, -7), (&grouped, 1), (&grouped, 50), (&grouped, 2)] {
            let is_whole = std::ptr::eq(nodes, &refitted) || !groups.contains(&group);
            let expected = |test: &dyn Fn(Corners) -> bool| {
                Vec::from_iter(after.iter().zip(&groups).map(|(&own, &its)| (is_whole || its == group) && test(own)))
            };
            for (&query, found) in queries.iter().zip(found(nodes, &queries, 0.0, group)) {
                assert_eq!(found, expected(&|own| overlap([own, query])), "seed {seed}, {query:?}");
            }
            for max_t in [2.1, f32::INFINITY] {
                for (&ray, found) in rays.iter().zip(found(nodes, &rays, max_t, group)) {
                    assert_eq!(found, expected(&|own| meets(ray, max_t, own)), "seed {seed}, {ray:?}");
                }
            }
        }
    }
}

/// The most nodes from the root to a leaf.
fn depth(nodes: &[BvhNode]) -> usize {
    let (mut open, mut deepest) = (vec![], 0);
    for (number, words) in bytemuck::cast_slice::<_, [i32; 8]>(nodes).iter().enumerate() {
        open.retain(|&end| end > number as i32);
        open.push(words[6]);
        deepest = open.len().max(deepest);
    }
    deepest
}

#[test]
fn no_arrangement_of_boxes_makes_a_build_deep() {
    let on_axis = |i: usize| from_fn(|axis| if axis == i % 3 { 1.06_f64.powi(i as i32 - 1500) as f32 } else { 0.0 });
    let spread = Vec::from_iter((0..3000).map(|i| [[0.0; 3], on_axis(i)]));
    let on_line = Vec::from_iter((0..3000).map(|i| [[i as f32, 0.0, 0.0]; 2]));
    for (boxes, most) in
        [(spread, 62), (on_line, 14), (vec![[[1.0; 3]; 2]; 3000], 13), (vec![[[f32::NAN; 3]; 2]; 3000], 13)]
    {
        let own = depth(&tree::build(&boxes, None));
        assert!(own <= most, "{own} levels for {:?}", boxes[1]);
    }
}

#[test]
fn a_walk_needs_no_stack() {
    const COUNT: i32 = 5000;
    // Each inner node's first child is the next inner node, so a stack would hold a leaf for every level.
    let links = (1..COUNT).map(|level| 2 * COUNT - level).chain((0..COUNT).map(|item| !item));
    let mut nodes = Vec::from_iter(links.map(|link| bytemuck::cast([0, 0, 0, 0, 0, 0, link, 0])));
    tree::refit(&mut nodes, &Vec::from_iter((0..COUNT).map(|item| [[item as f32; 3]; 2])));
    assert_eq!(depth(&nodes), COUNT as usize);
    let expected = Vec::from_iter((0..COUNT).map(|item| (1..4000).contains(&item)));
    assert_eq!(found(&nodes, &[[[0.5; 3], [3999.5; 3]]], 0.0, 0), [expected]);
}

/// Writes the face, the position and `t` of the closest point and of the first hit, and whether the start is inside.
#[kernel]
fn probe(
    tree: &Array<BvhNode, 1>,
    points: &Array<Vec3, 1>,
    indices: &Array<i32, 1>,
    rays: &Array<[Vec3; 2], 1>,
    limit: f32,
    out: &mut Array<[Vec3; 4], 1>,
) {
    let [i] = tile::position();
    let [start, direction] = rays[i];
    let closest = tree.closest_point(points, indices, start, limit);
    let hit = tree.query_ray(start, direction, limit).first_hit(tree, points, indices);
    let is_behind =
        closest.face >= 0 && tree.pseudonormal(points, indices, closest).dot(start - closest.position) < 0.0;
    let sides = Vec3::new(
        tree.encloses(points, indices, start) as i32 as f32,
        is_behind as i32 as f32,
        hit.normal.dot(direction),
    );
    out[i] =
        [Vec3::new(closest.face as f32, hit.point.face as f32, hit.t), closest.position, hit.point.position, sides];
}

fn probed(triangles: &[[[f32; 3]; 3]], rays: &[Corners], limit: f32) -> Vec<[Point; 4]> {
    let nodes = tree::build(&Vec::from_iter(triangles.iter().copied().map(tree::around)), None);
    let corners = 3 * triangles.len();
    let points = Tensor::new(&[corners, 3], triangles.as_flattened().as_flattened().iter().copied());
    let mut out = Tensor::blank(DType::F32, &[rays.len(), 4, 3]);
    probe(&tensor_of(&nodes), &points, &Tensor::new(&[corners], 0..), &pairs(rays), limit, &mut out)
        .elements(&[rays.len()]);
    out.to_vec::<f32>().as_chunks().0.as_chunks().0.iter().map(|own: &[_; 4]| own.map(wide)).collect()
}

/// A ternary search, since the distance along a segment is convex, and so is that from a sweep of segments.
fn least(function: impl Fn(f64) -> f64) -> f64 {
    let narrow = |(low, high): (f64, f64), _| {
        let (a, b) = (low + (high - low) / 3.0, high - (high - low) / 3.0);
        if function(a) < function(b) { (low, b) } else { (a, high) }
    };
    function((0..40).fold((0.0, 1.0), narrow).0)
}

fn distance(point: Point, triangle: [[f32; 3]; 3]) -> f64 {
    let [a, b, c] = triangle.map(|corner| wide(corner).0);
    least(|share| {
        let from: [f64; 3] = from_fn(|axis| a[axis] + share * (b[axis] - a[axis]) - point.0[axis]);
        let along: [f64; 3] = from_fn(|axis| share * (c[axis] - b[axis]));
        let dot = |a: [f64; 3], b: [f64; 3]| a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
        let t = (-dot(from, along) / dot(along, along).max(1e-300)).clamp(0.0, 1.0);
        let rest = from_fn(|axis| from[axis] + t * along[axis]);
        dot(rest, rest).sqrt()
    })
}

fn minus(a: Point, b: Point) -> Point {
    Vector(from_fn(|axis| a.0[axis] - b.0[axis]))
}

/// By Cramer's rule.
fn crossing([start, direction]: Corners, triangle: [[f32; 3]; 3]) -> Option<f64> {
    let [a, b, c] = triangle.map(wide);
    let (ab, ac, offset, direction) = (minus(b, a), minus(c, a), minus(wide(start), a), wide(direction));
    let volume = -direction.dot(ab.cross(ac));
    let [t, u, v] = [offset.dot(ab.cross(ac)), -direction.dot(offset.cross(ac)), -direction.dot(ab.cross(offset))];
    [t, u, v, volume - u - v].iter().all(|part| part / volume >= 0.0 && volume != 0.0).then_some(t / volume)
}

#[test]
fn the_closest_point_and_the_first_hit_are_those_of_brute_force() {
    for (seed, count) in [0, 1, 2, 30, 70].into_iter().enumerate() {
        let rng = &mut Rng::with_seed(seed as u64);
        let mut vector = |scale: f32| -> [f32; 3] { from_fn(|_| scale * (2.0 * rng.f32() - 1.0)) };
        let rays = Vec::from_iter((0..40).map(|_| [vector(1.5), vector(1.0)]));
        let triangles = Vec::from_iter((0..count).map(|face| {
            let center = vector(1.0);
            let [a, b, c] = from_fn(|_| vector(0.7)).map(|offset| from_fn(|axis| center[axis] + offset[axis]));
            let between = from_fn(|axis| 0.3 * a[axis] + 0.7 * b[axis]);
            [[a, b, c], [a, b, c], [a, b, between], [a, b, c], [a, a, b], [a, a, a], [a, b, [f32::NAN; 3]]][face % 7]
        }));
        let usable = || triangles.iter().copied().filter(|triangle| !triangle[2][0].is_nan());
        for limit in [0.4, f32::INFINITY] {
            for (&ray, [Vector([face, hit_face, t]), closest, hit, _]) in
                rays.iter().zip(probed(&triangles, &rays, limit))
            {
                let (start, limit) = (wide(ray[0]), f64::from(limit));
                let nearest = usable().map(|triangle| distance(start, triangle)).fold(limit, f64::min);
                let first = usable().filter_map(|triangle| crossing(ray, triangle)).fold(limit, f64::min);
                assert_eq!((face >= 0.0, hit_face >= 0.0), (nearest < limit, first < limit), "seed {seed}, {ray:?}");
                if face >= 0.0 {
                    assert!((minus(closest, start).length() - nearest).abs() < 1e-5, "seed {seed}, {ray:?}");
                    assert!(distance(closest, triangles[face as usize]) < 1e-5, "seed {seed}, {ray:?}");
                }
                if hit_face >= 0.0 {
                    assert!((t - first).abs() < 1e-4, "seed {seed}, {ray:?}");
                    assert!(minus(hit, start).cross(wide(ray[1])).length() < 1e-5, "seed {seed}, {ray:?}");
                }
            }
        }
    }
}

#[test]
fn no_ray_leaves_a_closed_mesh_and_both_signs_agree_with_its_faces() {
    let rng = &mut Rng::with_seed(0);
    // A long, thin octahedron, whose tips are where a face's own normal gives the wrong sign.
    let (center, radii) = ([0.1_f32, -0.7, 0.3], [0.3, 0.2, 1.7]);
    let triangles = Vec::from_iter((0..8_usize).map(|octant| {
        let tip = |axis: usize| {
            let mut tip = center;
            tip[axis] += if octant >> axis & 1 == 0 { radii[axis] } else { -radii[axis] };
            tip
        };
        if octant.count_ones() % 2 == 0 { [0, 1, 2] } else { [0, 2, 1] }.map(tip)
    }));
    let ray = |number: usize| {
        let start: [f32; 3] =
            from_fn(|axis| center[axis] + [0.5, 1.5][number % 2] * radii[axis] * (2.0 * rng.f32() - 1.0));
        let ([a, b, _], share) = (triangles[rng.usize(..8)], [0.0, 1.0, rng.f32()][number % 3]);
        [start, from_fn(|axis| a[axis] + share * (b[axis] - a[axis]) - start[axis])]
    };
    let rays = Vec::from_iter((0..600).map(ray));
    for (ray, [Vector([_, face, t]), .., Vector([encloses, is_behind, facing])]) in
        rays.iter().zip(probed(&triangles, &rays, 9.0))
    {
        let is_inside = (0..3).map(|axis| ((ray[0][axis] - center[axis]) / radii[axis]).abs()).sum::<f32>() < 1.0;
        assert_eq!([encloses, is_behind], [f64::from(is_inside); 2], "{ray:?}");
        assert!(!is_inside || face >= 0.0 && (t - 1.0).abs() < 1e-3 && facing > 0.0, "{ray:?}");
    }
}
