//! Writes to a paged KV cache, and attention over it.

use tegula_core::{DType, Layout, Result, ensure};
use tegula_device::Array;
use tegula_graph::op::PagedAttention;
use tegula_simd::Cpu;
use tegula_simd::paged::{self, PAGE, Token};

use crate::elementwise::cast;
use crate::operands::{Dense, aligned, compute};
use crate::rows::heads;

fn cache_layout(dtype: DType, layout: &Layout, width: usize) -> Result<paged::Layout> {
    let is_usable = matches!(dtype, DType::F16 | DType::F32) && layout.is_contiguous();
    ensure!(is_usable, Unsupported, "the CPU takes a contiguous cache of f16 or f32");
    Ok(paged::Layout { heads: layout.sizes[0], pages: layout.sizes[1] / PAGE, width, is_half: dtype == DType::F16 })
}

/// Indices that must be below `count`.
fn indices(cpu: Cpu, x: &Array, count: usize, what: &str) -> Result<Vec<usize>> {
    let check = |&index: &i64| {
        ensure!((0..count as i64).contains(&index), IndexOutOfRange, "there is no {what} {index} among {count}");
        Ok(index as usize)
    };
    Dense::row_major(cpu, x)?.values().iter().map(check).collect()
}

fn floats(cpu: Cpu, x: &Array) -> Result<(Array, [usize; 4])> {
    Ok((cast(cpu, &*aligned(cpu, x)?, DType::F32)?, std::array::from_fn(|axis| x.sizes()[axis])))
}

pub fn write(cpu: Cpu, dtype: DType, (own, bytes): (&Layout, &mut [u8]), inputs: &[&Array]) -> Result<()> {
    let ((key, shape), (value, _)) = (floats(cpu, inputs[1])?, floats(cpu, inputs[2])?);
    let (layout, slots) = (cache_layout(dtype, own, shape[3])?, indices(cpu, inputs[0], own.sizes[1], "slot")?);
    let cache = &mut bytes[own.offset * dtype.size()..][..own.numel() * dtype.size()];
    paged::store(cpu, layout, cache, &slots, [heads(&key, shape), heads(&value, shape)]);
    Ok(())
}

/// The result has the heads of each token side by side in memory, as the projection after it wants them.
pub fn attend(cpu: Cpu, op: &PagedAttention, inputs: &[&Array]) -> Result<Array> {
    let ((query, shape), cache) = (floats(cpu, inputs[0])?, inputs[1]);
    let layout = cache_layout(cache.dtype(), cache.layout(), shape[3])?;
    let (table, [count, pages]) =
        (indices(cpu, inputs[2], layout.pages, "page")?, [0, 1].map(|a| inputs[2].sizes()[a]));
    let sequences = indices(cpu, inputs[3], count, "sequence")?;
    let [firsts, lasts] = [4, 5].map(|index| indices(cpu, inputs[index], pages * PAGE, "position"));
    let token = |(sequence, (first, last)): (usize, (usize, usize))| Token {
        pages: &table[sequence * pages..][..pages],
        sees: first..first.max(last + 1),
    };
    let tokens = Vec::from_iter(sequences.into_iter().zip(firsts?.into_iter().zip(lasts?)).map(token));
    let cache = Dense::row_major(cpu, cache)?;
    let bias = inputs.get(6).map(|bias| Dense::row_major(cpu, bias)).transpose()?;
    let attention = paged::PagedAttention {
        query: heads(&query, shape),
        tokens: &tokens,
        layout,
        cache: cache.bytes(),
        scale: op.scale.0 as f32,
        soft_cap: op.soft_cap.map(|cap| cap.0 as f32),
        bias: bias.as_ref().map_or(&[], Dense::values),
    };
    let result = compute(DType::F32, Layout::dense(&shape, &[0, 2, 1, 3]), |out| paged::attend(cpu, &attention, out))?;
    cast(cpu, &result, inputs[0].dtype())
}
