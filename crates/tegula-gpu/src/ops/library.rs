//! Products by the vendor's library, where there is one. What it leaves of an epilogue is one more pass over the result.

use tegula_core::Result;
use tegula_device::Array;
use tegula_graph::Op;
use tegula_graph::op::{Binary, Instruction, Unary};

use super::memory::{as_quantized, resident};
use super::{Queue, elementwise};
use crate::driver::{Gemm, Matrices};

/// Whether the library took `a · b + bias`. The arrays are on the GPU, and have the same batch axes.
pub fn multiply(queue: &Queue, [a, b, out]: [&Array; 3], bias: Option<&Array>) -> Result<bool> {
    let as_batch = |x: &Array| {
        let (batch, &[rows, cols]) = x.sizes().split_last_chunk()?;
        x.layout().reshape(&[batch.iter().product(), rows, cols])
    };
    let ([Some(of_a), Some(of_b), Some(of_out)], dtype) = ([a, b, out].map(as_batch), out.dtype()) else {
        return Ok(false);
    };
    if !dtype.is_float() || b.dtype() != dtype || as_quantized(b).is_some() {
        return Ok(false);
    }
    let gemm = Gemm {
        dtype,
        a: Matrices { buffer: &resident(a).buffer, layout: &of_a },
        b: Matrices { buffer: &resident(b).buffer, layout: &of_b },
        c: Matrices { buffer: &resident(out).buffer, layout: &of_out },
        bias: bias.map(|bias| (&resident(bias).buffer, bias.layout().offset)),
    };
    if !queue.stream.library_matmul(&gemm)? {
        return Ok(false);
    }
    let sources: Vec<_> = [a, b].into_iter().chain(bias).map(resident).collect();
    queue.pass_checks_on(&sources, resident(out)).map(|()| true)
}

/// Adds the terms, which broadcast, to `out`, and applies the activation.
pub fn finish(queue: &Queue, out: &Array, terms: [Option<&Array>; 2], activation: Option<Unary>) -> Result<()> {
    let inputs: Vec<&Array> = [out].into_iter().chain(terms.into_iter().flatten()).collect();
    let (mut program, mut last) = (vec![], 0);
    let additions = (1..inputs.len()).map(|term| (Op::Binary(Binary::Add), Some(term)));
    for (op, term) in additions.chain(activation.map(|function| (Op::Unary(function), None))) {
        program.push(Instruction { op, operands: [last].into_iter().chain(term).collect(), dtype: out.dtype() });
        last = inputs.len() + program.len() - 1;
    }
    if program.is_empty() { Ok(()) } else { elementwise::run(queue, &program, &inputs, out) }
}
