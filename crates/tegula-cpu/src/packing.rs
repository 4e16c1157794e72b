//! Arranging a model's weights as their kernels read them. It is most of the time that loading takes.

use tegula_core::{DType, Layout, Result};
use tegula_device::{Array, pool};
use tegula_graph::op::Packing;
use tegula_simd::Cpu;

use crate::operands::compute;
use crate::{conv, int8, quantizing, recurrent, sharing, weights};

const MOST_PAGES_AHEAD: usize = 16;

pub fn pack(cpu: Cpu, packing: &Packing, inputs: &[&Array], sizes: &[usize]) -> Result<Array> {
    clear_pages_ahead(cpu, inputs[0].numel().saturating_mul(inputs[0].dtype().size()));
    let packed = match packing {
        Packing::MatMul => weights::pack_compactly(cpu, inputs[0]),
        Packing::Quantize(blocks) => quantizing::quantize(cpu, blocks, inputs[0]),
        Packing::Levels => quantizing::quantize_to_levels(cpu, inputs[0]),
        Packing::Gguf(format) => weights::pack_gguf(cpu, *format, inputs[0], sizes),
        Packing::Prequantized(blocks, _) => weights::pack_quantized(cpu, blocks, inputs, sizes),
        Packing::MatMulInteger => int8::pack(cpu, inputs[0]),
        Packing::Conv(conv) => conv::pack(cpu, conv, inputs[0]),
        Packing::Recurrent(cell) => recurrent::pack(cpu, *cell, inputs[0], &inputs[1..]),
        Packing::Rounded(None) => weights::pack_rounded(cpu, inputs[0]),
        Packing::Rounded(Some(conv)) => conv::pack_rounded(cpu, conv, inputs[0]),
    };
    Ok(sharing::share(packing, inputs.len(), packed?))
}

/// Threads that write to one new huge page all wait for the system to clear it. So when the pool is about to need one,
/// each thread first touches pages of its own, which the pool then keeps for the weights to come.
fn clear_pages_ahead(cpu: Cpu, needed: usize) {
    // No more than is in use already, so that a small model stays small.
    let pages = (2 * cpu.pool.threads()).min(MOST_PAGES_AHEAD).min(pool::bytes_in_use() / pool::PAGE);
    let ahead = pages * pool::PAGE;
    // In larger weights, the threads work far enough apart.
    let would_share = cpu.pool.threads() > 1 && pages > 1 && needed < 2 * ahead;
    if would_share && needed > pool::bytes_cached() {
        // This may fail under a tight memory limit, though the weights themselves fit.
        _ = compute(DType::U8, Layout::contiguous(&[needed.next_multiple_of(ahead)]), |bytes: &mut [u8]| {
            cpu.pool.for_each_chunk(bytes, pool::PAGE, |_, page| page[pool::PAGE - 1] = 0);
        });
    }
}
