//! Softmax and norms of rows that fit the registers of a block.

use tegula_core::Result;
use tegula_device::Array;
use tegula_graph::op::Norm;

use super::launch::{Launch, VECTOR_BYTES, has_vector_rows, is_f32_or_half};
use crate::ops::Queue;
use crate::ops::pieces::WARP;
use crate::ops::strided::count_lines;

/// The most vectors of a row that one lane holds.
const MOST_HELD: usize = 4;
const LEAST_LANES: usize = 128;
/// More would leave a lane too few registers.
const MOST_LANES: usize = 512;
/// Each of up to three folds leaves a float for each warp.
const SHARED_BYTES: usize = 3 * 4 * MOST_LANES / WARP;

/// The order must match the enum in the kernel's source.
#[derive(Clone, Copy)]
enum Function {
    Softmax,
    LogSoftmax,
    RmsNorm,
    LayerNorm,
}

pub fn softmax(queue: &Queue, x: &Array, log: bool, out: &Array) -> Result<bool> {
    run(queue, if log { Function::LogSoftmax } else { Function::Softmax }, x, [None; 2], 0.0, out)
}

pub fn normalize(queue: &Queue, norm: &Norm, inputs: &[&Array], out: &Array) -> Result<bool> {
    let parameters = [norm.scale.then(|| inputs[1]), norm.bias.then(|| inputs[inputs.len() - 1])];
    let function = if norm.centered { Function::LayerNorm } else { Function::RmsNorm };
    run(queue, function, inputs[0], parameters, norm.epsilon.0 as f32, out)
}

/// A warp or less if that can hold the row, since it needs no barrier. Otherwise more lanes, so that one row is done soon.
///
/// It does not depend on the number of rows, so a row's result does not depend on the batch.
fn lanes_for_norm(vectors: usize) -> usize {
    let held = if vectors <= MOST_HELD * WARP { MOST_HELD } else { 2 };
    vectors.div_ceil(held).next_power_of_two().min(MOST_LANES)
}

fn run(
    queue: &Queue,
    function: Function,
    x: &Array,
    [scale, bias]: [Option<&Array>; 2],
    epsilon: f32,
    out: &Array,
) -> Result<bool> {
    let ((rows, width), starts) = (count_lines(x), x.layout().sub_axes(0..x.sizes().len() - 1).coalesce());
    let vectors = (width * x.dtype().size()).div_ceil(VECTOR_BYTES);
    let is_softmax = matches!(function, Function::Softmax | Function::LogSoftmax);
    let has_vectors = [Some(x), scale, bias].into_iter().flatten().all(has_vector_rows);
    let suits = queue.stream.gpu().runs_handwritten()
        && is_f32_or_half(x.dtype())
        && (has_vectors || is_softmax)
        && starts.rank() <= 2
        && vectors <= MOST_HELD * MOST_LANES;
    if !suits {
        return Ok(false);
    }
    let group = if is_softmax { vectors.div_ceil(MOST_HELD).next_power_of_two() } else { lanes_for_norm(vectors) };
    // The width of a softmax often changes from run to run, so all but the widest share one version.
    let [lanes, held, group_bits] = match is_softmax {
        true => [if group <= LEAST_LANES { LEAST_LANES } else { MOST_LANES }, MOST_HELD, 0],
        false => [group.max(LEAST_LANES), vectors.div_ceil(group), group.ilog2() as usize],
    };

    let mut launch = Launch::new(queue, "rows", include_str!("rows.cu"));
    launch.element("T", x.dtype()).constant("FUNCTION", function as usize).constant("HELD", held);
    launch.constant("SCALES", scale.is_some()).constant("SHIFTS", bias.is_some()).constant("GROUP_BITS", group_bits);
    let (x, inner) = (queue.on_device(x)?, starts.rank() - 1);
    launch.read(&x)?.read(scale.unwrap_or(&x))?.read(bias.unwrap_or(&x))?.write(out)?;
    launch.ints([rows, width, group.ilog2() as usize])?;
    launch.ints([starts.sizes[inner], starts.strides[inner], starts.strides[0]])?;
    launch.ints([x.layout().strides[x.sizes().len() - 1], has_vectors.into()])?;
    launch.float((width as f32).recip()).float(epsilon);
    launch.run(rows.div_ceil(lanes / group), lanes, SHARED_BYTES).map(|()| true)
}
