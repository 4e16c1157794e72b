//! The probabilities of classes, from those of each class against each other.
//!
//! This is the second method of Wu, Lin and Weng, "Probability Estimates for Multi-class Classification by Pairwise
//! Coupling" (2004): it minimises `pᵀQp` over the `p` that sum to 1, one coordinate at a time. The search stops well
//! short of the minimum, so it takes the same steps as LIBSVM and ONNX Runtime do, to stop where they stop.

use tegula_core::Result;
use tegula_runtime::Tensor;

use super::pairs;
use crate::operators::Call;

const MAX_SWEEPS: usize = 100;
/// Over the number of classes, how far any element of `Qp` may be from `pᵀQp` in the end.
const TOLERANCE: f32 = 0.005;

/// `chances` has a column for each of the [`pairs`]: the probability of its first class. This ends a trace.
pub fn couple(call: &Call, chances: &Tensor, classes: usize) -> Result<Tensor> {
    let all = chances.to_vec::<f32>()?;
    let rows = all.chunks_exact(pairs(classes).count());
    let (count, mut form) = (rows.len(), vec![0.0; classes * classes]);
    let (mut probabilities, mut gradient) = (vec![1.0 / classes as f32; count * classes], vec![0.0; classes]);
    for (chances, p) in rows.zip(probabilities.chunks_exact_mut(classes)) {
        call.check_interruption()?;
        form.fill(0.0);
        for ((i, j), &chance) in pairs(classes).zip(chances) {
            let rest = 1.0 - chance;
            form[i * classes + i] += rest * rest;
            form[j * classes + j] += chance * chance;
            form[i * classes + j] = -chance * rest;
            form[j * classes + i] = -chance * rest;
        }
        minimise(&form, p, &mut gradient);
    }
    Tensor::from_slice(&probabilities, [count, classes])
}

fn minimise(form: &[f32], p: &mut [f32], gradient: &mut [f32]) {
    let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f32>();
    let (rows, tolerance) = (form.chunks_exact(p.len()), TOLERANCE / p.len() as f32);
    for _ in 0..MAX_SWEEPS {
        gradient.iter_mut().zip(rows.clone()).for_each(|(slope, row)| *slope = dot(row, p));
        let mut value = dot(p, gradient);
        if !gradient.iter().any(|slope| (slope - value).abs() >= tolerance) {
            return;
        }
        for (class, row) in rows.clone().enumerate() {
            let step = (value - gradient[class]) / row[class];
            let total = 1.0 + step;
            p[class] += step;
            value = (value + step * (step * row[class] + 2.0 * gradient[class])) / total / total;
            p.iter_mut().for_each(|p| *p /= total);
            gradient.iter_mut().zip(row).for_each(|(slope, entry)| *slope = (*slope + step * entry) / total);
        }
    }
}
