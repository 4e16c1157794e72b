//! Walks through a bounding volume hierarchy, which [`tree`](crate::tree) builds.
//!
//! The nodes lie in depth-first order, and each knows where its subtree ends. A walk goes on to the next node, or skips
//! to that end. So it needs no stack, however deep the tree is.

use super::bounds::{Bounds, choose, has_finite_components};
use super::prelude::*;
use super::unroll::tabulate;

/// One node of a tree of boxes. A kernel takes the tree as an `&Array<BvhNode, 1>`, whose methods start queries.
// Every field is a `u32`, so that a node is read in one piece. As floats, a GPU might flush the links to zero.
#[derive(Clone, Copy, Value, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct BvhNode {
    pub(crate) lower: [u32; 3],
    pub(crate) upper: [u32; 3],
    /// As an `i32`, the node after its subtree, or for a leaf the complement of its item.
    pub(crate) link: u32,
    /// The lowest group in its subtree.
    pub(crate) group: u32,
}

#[library]
impl BvhNode {
    pub(crate) fn bounds(&self) -> Bounds {
        Bounds {
            lower: Vector(tabulate(|axis| f32::from_bits(self.lower[axis]))),
            upper: Vector(tabulate(|axis| f32::from_bits(self.upper[axis]))),
        }
    }

    /// Negative unless it is a leaf.
    pub(crate) fn item(&self) -> i32 {
        !(self.link as i32)
    }

    /// The node after its subtree, given its own number. Whatever the array holds, a walk moves forwards.
    pub(crate) fn end(&self, number: i32) -> i32 {
        (self.link as i32).max(number + 1)
    }
}

/// The nodes that are yet to be visited.
#[derive(Clone, Copy, Value)]
#[repr(C)]
pub struct Walk {
    pub node: i32,
    pub end: i32,
}

#[library]
impl Walk {
    /// Of the whole tree, or of none of it.
    pub fn new(tree: &Array<'_, BvhNode, 1>, is_wanted: bool) -> Walk {
        Walk { node: 0, end: choose(is_wanted, tree.len(), 0) }
    }

    pub fn goes_on(&self) -> bool {
        self.node < self.end
    }

    /// Visits one node. Gives its item if it is a leaf whose box passes the test, and otherwise -1.
    pub fn step(&mut self, tree: &Array<'_, BvhNode, 1>, test: impl Fn(Bounds) -> bool) -> i32 {
        let node = tree[self.node];
        let passes = test(node.bounds());
        self.node = choose(passes, self.node + 1, node.end(self.node));
        choose(passes, node.item().max(-1), -1)
    }

    /// The next item whose box passes the test, or -1.
    pub fn seek(&mut self, tree: &Array<'_, BvhNode, 1>, test: impl Fn(Bounds) -> bool) -> i32 {
        let mut item = -1;
        while (item < 0) & self.goes_on() {
            item = self.step(tree, |bounds| test(bounds));
        }
        item
    }
}

/// A search for the items of a tree whose boxes a box or a ray meets. It finds each once, in no promised order.
#[derive(Clone, Copy, Value)]
#[repr(C)]
pub struct BvhQuery {
    /// What [`advance`](Self::advance) found last, or -1.
    pub item: i32,
    /// How far a ray reaches, in multiples of its direction. It can be lowered during the search.
    pub max_t: f32,
    pub(crate) is_ray: bool,
    /// A box's corners, or a ray's start and direction.
    pub(crate) vectors: [Vec3; 2],
    pub(crate) walk: Walk,
}

#[library]
impl Array<'_, BvhNode, 1> {
    /// Searches for the boxes that overlap or touch this one. If it is inside out or has a NaN, there are none.
    pub fn query_box(&self, lower: Vec3, upper: Vec3) -> BvhQuery {
        let bounds = Bounds { lower, upper }.finite();
        let walk = Walk::new(self, !bounds.is_empty());
        BvhQuery { item: -1, max_t: f32::INFINITY, is_ray: false, vectors: [bounds.lower, bounds.upper], walk }
    }

    /// Searches for the boxes that hold `start + t * direction`, for some `t` from 0 up to `max_t`. A box that the ray
    /// misses by a rounding error may be among them. A ray that is not finite meets nothing.
    pub fn query_ray(&self, start: Vec3, direction: Vec3, max_t: f32) -> BvhQuery {
        let walk = Walk::new(self, has_finite_components(start) & has_finite_components(direction));
        BvhQuery { item: -1, max_t, is_ray: true, vectors: [start, direction], walk }
    }

    /// The node whose subtree holds just the items of a group, or -1 if there is no such group.
    pub fn group_root(&self, group: i32) -> i32 {
        let mut number = 0;
        while number < self.len() {
            let node = self[number];
            let second = if node.item() < 0 { self[number + 1].end(number + 1) } else { number };
            let second_group = self[second].group;
            if second_group == node.group {
                return choose(node.group as i32 == group, number, -1);
            }
            number = choose(second_group as i32 <= group, second, number + 1);
        }
        -1
    }
}

#[library]
impl BvhQuery {
    /// Confines a new query to the subtree of a [group's root](Array::group_root). A negative root changes nothing.
    pub fn restrict(&mut self, tree: &Array<'_, BvhNode, 1>, root: i32) {
        if root >= 0 {
            self.walk = Walk { node: root, end: tree[root].end(root).min(self.walk.end) };
        }
    }

    /// Looks for another [`item`](Self::item), and says whether there was one.
    pub fn advance(&mut self, tree: &Array<'_, BvhNode, 1>) -> bool {
        let ([first, second], max_t) = (self.vectors, self.max_t);
        self.item = if self.is_ray {
            let slowness = 1.0 / second;
            self.walk.seek(tree, |bounds| bounds.meets_ray(first, slowness, max_t))
        } else {
            self.walk.seek(tree, |bounds| bounds.overlaps(Bounds { lower: first, upper: second }))
        };
        self.item >= 0
    }

    /// Looks for several items at once, with all of a block's lanes. The other elements are -1, and all are when the
    /// search is over.
    pub fn next_tile<const N: usize>(&mut self, tree: &Array<'_, BvhNode, 1>) -> Tile1<i32, N> {
        let mut items = tile::full::<i32>(N, -1);
        self.item = -1;
        while (self.item < 0) & self.walk.goes_on() {
            let query = *self;
            let visits = tile::from_fn(N, |[ahead]| query.visit(tree, ahead));
            items = visits.map(|visit| visit[0]);
            self.item = items.max();
            self.walk.node = visits.map(|visit| visit[1]).max();
        }
        items
    }

    /// Visits the node that is `ahead` of the next. Gives its item or -1, and where the walk would go from there.
    ///
    /// A box lies within its ancestors', so a run of nodes can be visited at once. The walk then goes on from the
    /// furthest place that any of them gives.
    pub(crate) fn visit(&self, tree: &Array<'_, BvhNode, 1>, ahead: i32) -> [i32; 2] {
        let ([first, second], is_ray, max_t) = (self.vectors, self.is_ray, self.max_t);
        let test = |bounds: Bounds| match is_ray {
            true => bounds.meets_ray(first, 1.0 / second, max_t),
            false => bounds.overlaps(Bounds { lower: first, upper: second }),
        };
        let mut walk = Walk { node: self.walk.node + ahead, end: self.walk.end };
        let item = if walk.goes_on() { walk.step(tree, test) } else { -1 };
        [item, walk.node]
    }
}
