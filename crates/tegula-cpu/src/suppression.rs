//! Non-maximum suppression.

use tegula_core::{DType, Layout, Result};
use tegula_device::Array;
use tegula_graph::op::Nms;
use tegula_simd::Cpu;

use crate::operands::{Dense, compute, only};

pub fn suppress(cpu: Cpu, op: &Nms, inputs: &[&Array], sizes: &[usize]) -> Result<Array> {
    let (boxes, scores) = (Dense::row_major(cpu, inputs[0])?, Dense::row_major(cpu, inputs[1])?);
    let (boxes, scores, count) = (boxes.values::<[f32; 4]>(), scores.values::<f32>(), inputs[1].sizes()[2]);
    let [most_overlap, least_score] = [2, 3].map(|index| only::<f32>(inputs[index]));
    Nms::check_threshold(most_overlap)?;
    compute(DType::I64, Layout::contiguous(sizes), |out| {
        cpu.pool.for_each_chunk(out, sizes[2], |list, out| {
            let (boxes, scores) = (&boxes[list / sizes[1] * count..], &scores[list * count..]);
            let mut order: Vec<usize> =
                (0..count).filter(|&index| least_score.is_nan() || scores[index] > least_score).collect();
            // Adding 0 turns -0 into 0, so that they compare equal.
            order.sort_by(|&a, &b| (scores[b] + 0.0).total_cmp(&(scores[a] + 0.0)));
            let candidates = order.into_iter().map(|index| (index, Rectangle::new(boxes[index], op.centered)));
            choose(candidates, most_overlap, out);
        });
    })
}

/// Writes the number of each candidate that overlaps no earlier choice by too much, until `out` is full.
fn choose(candidates: impl Iterator<Item = (usize, Rectangle)>, most_overlap: f32, out: &mut [i64]) {
    out.fill(Nms::NONE);
    let mut chosen: Vec<Rectangle> = Vec::new();
    for (index, candidate) in candidates {
        if !chosen.iter().any(|earlier| earlier.overlap(&candidate) > most_overlap) {
            out[chosen.len()] = index as i64;
            chosen.push(candidate);
            if chosen.len() == out.len() {
                return;
            }
        }
    }
}

/// The lower and the upper end on each axis.
struct Rectangle([[f32; 2]; 2]);

impl Rectangle {
    /// From a centre and a size, or else from any two opposite corners.
    fn new(values: [f32; 4], centered: bool) -> Self {
        Self([0, 1].map(|axis| match (values[axis], values[axis + 2]) {
            (centre, size) if centered => [centre - size / 2.0, centre + size / 2.0],
            (a, b) => [a.min(b), a.max(b)],
        }))
    }

    fn area(&self) -> f32 {
        self.0.iter().map(|[low, high]| (high - low).max(0.0)).product()
    }

    /// Intersection over union.
    fn overlap(&self, other: &Self) -> f32 {
        let common = |axis: usize| [self.0[axis][0].max(other.0[axis][0]), self.0[axis][1].min(other.0[axis][1])];
        let common = Self([common(0), common(1)]).area();
        if common > 0.0 { common / (self.area() + other.area() - common) } else { 0.0 }
    }
}
