//! Softmax, norms and attention.

use tegula_core::{DType, Layout, Result, ensure};
use tegula_device::Array;
use tegula_graph::op::{Attention, NanPolicy, Norm};
use tegula_simd::attention::{self, Heads};
use tegula_simd::{Cpu, rows};

use crate::operands::{Dense, compute, from_first};

fn by_rows(cpu: Cpu, x: &Array, kernel: impl FnOnce(&[f32], usize, &mut [f32])) -> Result<Array> {
    let (dense, sizes) = (Dense::row_major(cpu, x)?, x.sizes());
    compute(DType::F32, Layout::contiguous(sizes), |out| kernel(dense.values(), sizes[sizes.len() - 1], out))
}

pub fn softmax(cpu: Cpu, x: &Array, log: bool) -> Result<Array> {
    by_rows(cpu, x, |x, width, out| if log { rows::log_softmax } else { rows::softmax }(cpu, x, width, out))
}

pub fn normalize(cpu: Cpu, norm: &Norm, inputs: &[&Array]) -> Result<Array> {
    let parameter = |present: bool, index: usize| present.then(|| Dense::row_major(cpu, inputs[index])).transpose();
    let (scale, bias) = (parameter(norm.scale, 1)?, parameter(norm.bias, inputs.len() - 1)?);
    let (scale, bias) = (scale.as_ref().map(Dense::values), bias.as_ref().map(Dense::values));
    let norm = rows::Norm { epsilon: norm.epsilon.0 as f32, centered: norm.centered, scale, bias };
    by_rows(cpu, inputs[0], |x, width, out| rows::normalize(cpu, x, width, norm, out))
}

/// `x`, broadcast to `shape`.
pub fn heads(x: &Array, shape: [usize; 4]) -> Heads<'_> {
    let strides = x.layout().broadcast(&shape).strides;
    Heads { data: from_first(x), shape, strides: std::array::from_fn(|axis| strides[axis]) }
}

/// The result has the heads of each position side by side in memory, as the projection after it wants them.
pub fn attention(cpu: Cpu, op: &Attention, inputs: &[&Array], sizes: &[usize]) -> Result<Array> {
    let [query, key, value] = [0, 1, 2].map(|index| {
        let own = inputs[index].sizes();
        heads(inputs[index], [sizes[0], own[1], own[2], own[3]])
    });
    let (queries, keys) = (sizes[2], key.shape[2]);
    let causal = op.causal.as_ref().and_then(|past| past.as_i64());
    let (mask, replacements) = op.operands(inputs);
    let [mask, replacements] = [mask, replacements].map(|x| x.map(|x| heads(x, [sizes[0], sizes[1], queries, keys])));
    let starts = op
        .is_packed
        .then(|| Vec::from_iter(inputs[inputs.len() - 1].scalars().map(|start| start.to::<i64>() as usize)));
    let is_split =
        |starts: &Vec<usize>| starts.first() == Some(&0) && starts.last() == Some(&queries) && starts.is_sorted();
    ensure!(starts.iter().all(is_split), InvalidArgument, "the starts must rise from 0 to {queries}");
    let attention = attention::Attention {
        starts: starts.as_deref(),
        allows_bf16: op.allows_bf16,
        query,
        key,
        value,
        mask,
        replacements,
        scale: op.scale.0 as f32,
        causal: causal.map(|past| past.clamp(-(queries as i64), keys as i64) as isize),
        nan_policy: match op.nan_policy {
            NanPolicy::Propagate => attention::NanPolicy::Propagate,
            NanPolicy::ZeroWeights => attention::NanPolicy::ZeroWeights,
            NanPolicy::SkipMasked => attention::NanPolicy::SkipMasked,
        },
    };
    compute(DType::F32, Layout::dense(sizes, &[0, 2, 1, 3]), |out| attention::attention(cpu, &attention, out))
}
