//! Products of 8-bit matrices, on tensor cores.

use tegula_core::{DType, Result};
use tegula_device::Array;
use tegula_graph::op::Epilogue;

use super::ending::Ending;
use super::launch::{Launch, has_vector_rows};
use crate::lower::WARP;
use crate::ops::Queue;

/// The side of the output tile that a block computes.
const SIDE: usize = 32;
const WARPS: usize = 4;
/// The columns that a lane reads at once, where they are neighbours in memory.
const WORD: usize = 4;

/// Runs `Op::MatMulInteger`, or gives `false` if it has no kernel for these inputs. `c` is all of `out` as a matrix.
pub fn multiply(
    queue: &Queue,
    [a, b, c]: [&Array; 3],
    epilogue: Option<&Epilogue>,
    inputs: &[&Array],
    out: &Array,
) -> Result<bool> {
    let (&[rows, inner], &[_, cols], &[down, across]) = (a.sizes(), c.sizes(), &b.layout().strides[..]) else {
        return Ok(false);
    };
    let is_transposed = has_vector_rows(&b.view(b.layout().permute(&[1, 0])));
    let has_word_rows = across == 1 && [cols, down, b.span().start].iter().all(|bytes| bytes.is_multiple_of(WORD));
    if !(queue.stream.gpu().runs_handwritten() && inner > 0 && has_vector_rows(a) && (is_transposed || has_word_rows)) {
        return Ok(false);
    }
    let mut launch = Launch::new(queue, "integers", include_str!("integers.cu"));
    launch
        .constant("IS_TRANSPOSED", is_transposed)
        .constant("IS_SIGNED", b.dtype() == DType::I8)
        .constant("IS_SCALED", epilogue.is_some())
        .read(a)?
        .read(b)?
        .ints([rows, inner, cols, a.layout().strides[0], if is_transposed { across } else { down }])?;
    for values in [inputs[2], inputs[3], if epilogue.is_some() { inputs[4] } else { a }] {
        pass_per_column(&mut launch, values, a)?;
    }
    let ending = Ending { epilogue: &epilogue.copied().unwrap_or_default(), inputs, out };
    let (blocks, shared_bytes) =
        (rows.div_ceil(SIDE) * cols.div_ceil(SIDE), WARPS * SIDE * (SIDE + 1) * size_of::<u32>());
    ending.run(launch, c, [blocks, WARPS * WARP, shared_bytes]).map(|()| true)
}

/// A single host value is passed as a kernel argument, with `unread` as a placeholder for its pointer.
fn pass_per_column(launch: &mut Launch, values: &Array, unread: &Array) -> Result<()> {
    let given = (values.is_on_host() && values.numel() == 1).then(|| values.scalar_at(values.layout().offset));
    let bits =
        given.map_or(0, |x| if values.dtype().is_float() { x.to::<f32>().to_bits() } else { x.to::<i32>() as u32 });
    let stride = values.layout().axes().next().filter(|&(size, _)| size > 1).map_or(0, |(_, stride)| stride);
    launch
        .read(if given.is_some() { unread } else { values })?
        .word(given.is_some().into())
        .word(bits)
        .ints([stride])?;
    Ok(())
}
