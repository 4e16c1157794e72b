//! Builds and refits the trees of boxes that kernels [walk](crate::language::BvhNode).
//!
//! Each leaf holds one item, so `n` items take `2n - 1` nodes, and a subtree's place is known before it is built. Splits
//! follow the surface area heuristic over bins: Wald, "On Fast Construction of SAH-based Bounding Volume Hierarchies"
//! (2007).

use std::array::from_fn;

use crate::language::{BvhNode, Value};
use crate::library::bounds::Bounds;

/// So that the number of a node, and of any that a block looks ahead to, is an `i32`.
pub const MOST_ITEMS: usize = 1 << 29;
const BINS: usize = 16;
/// Up to this many items are halved, since weighing the bins costs more than it gains.
const FEW: usize = 8;
/// Below this depth all splits are halves, so that no arrangement of boxes makes a build quadratic.
const DEEPEST_UNEVEN_SPLIT: usize = 48;
/// Boxes are weighed as if they ended here, so that the sum of two corners, and a difference of those, are finite.
const FURTHEST: f32 = f32::MAX / 8.0;

/// A box as its lower and its upper corner. One that is inside out or has a NaN is empty.
pub type Corners = [[f32; 3]; 2];

/// A box, padded to whole vectors.
#[derive(Clone, Copy)]
struct Extent {
    lower: [f32; 4],
    upper: [f32; 4],
}

impl Extent {
    const EMPTY: Extent = Extent { lower: [f32::INFINITY; 4], upper: [f32::NEG_INFINITY; 4] };

    fn new([lower, upper]: Corners, furthest: f32) -> Extent {
        let padded = |[x, y, z]: [f32; 3]| [x, y, z, 0.0].map(|at| at.clamp(-furthest, furthest));
        let holds_points = (0..3).all(|axis| lower[axis] <= upper[axis]);
        if holds_points { Extent { lower: padded(lower), upper: padded(upper) } } else { Extent::EMPTY }
    }

    /// It skips NaN in `other`.
    fn with(self, other: Extent) -> Extent {
        Extent {
            lower: from_fn(
                |axis| if other.lower[axis] < self.lower[axis] { other.lower[axis] } else { self.lower[axis] },
            ),
            upper: from_fn(
                |axis| if other.upper[axis] > self.upper[axis] { other.upper[axis] } else { self.upper[axis] },
            ),
        }
    }

    /// Twice its center, which is NaN if it is empty.
    fn middle(&self, axis: usize) -> f32 {
        self.lower[axis] + self.upper[axis]
    }

    fn side(&self, axis: usize) -> f32 {
        (self.upper[axis] - self.lower[axis]).max(0.0)
    }

    fn half_area(&self) -> f64 {
        let [x, y, z] = from_fn(|axis| f64::from(self.side(axis)));
        x * y + y * z + z * x
    }
}

#[derive(Clone, Copy)]
struct Item {
    extent: Extent,
    number: u32,
    group: i32,
}

/// The tree of at most [`MOST_ITEMS`] boxes. With a group for each box, each group has a subtree of its own.
pub fn build(boxes: &[Corners], groups: Option<&[i32]>) -> Vec<BvhNode> {
    let item = |(number, &corners): (usize, &Corners)| Item {
        extent: Extent::new(corners, FURTHEST),
        number: number as u32,
        group: groups.map_or(0, |groups| groups[number]),
    };
    let mut items = Vec::from_iter(boxes.iter().enumerate().map(item));
    items.sort_unstable_by_key(|item| item.group);
    let mut nodes = Vec::with_capacity(2 * items.len());
    let mut waiting = Vec::from_iter((!items.is_empty()).then_some((&mut items[..], 0)));
    while let Some((items, depth)) = waiting.pop() {
        let link = if let [only] = items { !only.number } else { (nodes.len() + 2 * items.len() - 1) as u32 };
        nodes.push(BvhNode { link, group: items[0].group as u32, ..BvhNode::ZERO });
        if items.len() > 1 {
            let count = between_groups(items).unwrap_or_else(|| split(items, depth));
            let (first, second) = items.split_at_mut(count);
            waiting.extend([(second, depth + 1), (first, depth + 1)]);
        }
    }
    refit(&mut nodes, boxes);
    nodes
}

/// Where the group of the middle item starts or ends, unless all are in one group.
fn between_groups(items: &[Item]) -> Option<usize> {
    let (first, middle) = (items[0].group, items[items.len() / 2].group);
    let is_before = |item: &Item| item.group < middle || item.group == first;
    (first != items[items.len() - 1].group).then(|| items.partition_point(is_before))
}

/// Moves the items of the first child to the front, and gives their number.
fn split(items: &mut [Item], depth: usize) -> usize {
    if items.len() == 2 {
        return 1;
    }
    let centers = items.iter().fold(Extent::EMPTY, |centers, Item { extent, .. }| {
        let middle = from_fn(|axis| extent.middle(axis));
        centers.with(Extent { lower: middle, upper: middle })
    });
    let axis = (1..3).fold(0, |longest, axis| if centers.side(axis) > centers.side(longest) { axis } else { longest });
    let (start, scale) = (centers.lower[axis], BINS as f32 / centers.side(axis));
    let bin_of = |item: &Item| (((item.extent.middle(axis) - start) * scale) as u32 as usize).min(BINS - 1);
    if items.len() > FEW
        && depth <= DEEPEST_UNEVEN_SPLIT
        && let Some(bins) = cheapest_cut(items, bin_of)
    {
        return partition(items, |item| bin_of(item) < bins);
    }
    let half = items.len() / 2;
    items.select_nth_unstable_by(half, |a, b| a.extent.middle(axis).total_cmp(&b.extent.middle(axis)));
    half
}

/// How many bins the first child should take, unless all items are in one.
fn cheapest_cut(items: &[Item], bin_of: impl Fn(&Item) -> usize) -> Option<usize> {
    type Bin = (Extent, usize);
    let (empty, merged) = ((Extent::EMPTY, 0), |a: Bin, b: Bin| (a.0.with(b.0), a.1 + b.1));
    let cost = |(extent, count): Bin| extent.half_area() * count as f64;
    let mut bins = [empty; BINS];
    for item in items {
        let bin = &mut bins[bin_of(item)];
        *bin = merged(*bin, (item.extent, 1));
    }
    let (mut second, mut costs) = (empty, [0.0; BINS]);
    for cut in (1..BINS).rev() {
        second = merged(second, bins[cut]);
        costs[cut] = cost(second);
    }
    // Boxes on a line have no area, so of equal costs, the more even cut wins.
    let (mut first, mut least, mut cheapest) = (empty, (f64::INFINITY, 0), None);
    for cut in 1..BINS {
        first = merged(first, bins[cut - 1]);
        let own = (cost(first) + costs[cut], first.1.abs_diff(items.len() / 2));
        if (1..items.len()).contains(&first.1) && own < least {
            (least, cheapest) = (own, Some(cut));
        }
    }
    cheapest
}

/// It has no branch, which would be mispredicted for half of the items.
fn partition(items: &mut [Item], goes_first: impl Fn(&Item) -> bool) -> usize {
    let mut count = 0;
    for at in 0..items.len() {
        let is_first = goes_first(&items[at]);
        items.swap(count, at);
        count += usize::from(is_first);
    }
    count
}

/// Gives the nodes of a tree new boxes for the items that it was built of, and keeps its shape.
pub fn refit(nodes: &mut [BvhNode], boxes: &[Corners]) {
    let extent_of = |node: &BvhNode| {
        let Bounds { lower, upper } = node.bounds();
        Extent { lower: [lower.x, lower.y, lower.z, 0.0], upper: [upper.x, upper.y, upper.z, 0.0] }
    };
    for number in (0..nodes.len()).rev() {
        let extent = match usize::try_from(nodes[number].item()) {
            Ok(item) => Extent::new(boxes[item], f32::INFINITY),
            Err(_) => {
                let first = &nodes[number + 1];
                extent_of(first).with(extent_of(&nodes[first.end(number as i32 + 1) as usize]))
            }
        };
        nodes[number].lower = from_fn(|axis| extent.lower[axis].to_bits());
        nodes[number].upper = from_fn(|axis| extent.upper[axis].to_bits());
    }
}

/// The box of a triangle. It is empty unless all corners are finite.
pub fn around(triangle: [[f32; 3]; 3]) -> Corners {
    let [a, b, c] = triangle;
    match triangle.as_flattened().iter().all(|at| at.is_finite()) {
        true => [f32::min, f32::max].map(|pick| from_fn(|axis| pick(pick(a[axis], b[axis]), c[axis]))),
        false => [Bounds::EMPTY.lower.0, Bounds::EMPTY.upper.0],
    }
}
