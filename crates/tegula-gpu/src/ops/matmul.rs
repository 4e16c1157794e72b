//! Matrix products: by the vendor's library where there is one, and otherwise in tiles.

use tegula_core::{DType, Layout, Result};
use tegula_device::Array;
use tegula_graph::op::Epilogue;

use super::call::{Call, Given, Memory};
use super::cuda::{integers, matvec};
use super::memory::as_quantized;
use super::product::{Extents, Finish, PerChannel, Product};
use super::quantized::{self, PIECE};
use super::strided::Axes;
use super::{Queue, library, movement, widening};
use tegula_tile::builder::{Value, constant};

#[derive(Hash)]
enum Matrix {
    Strided { memory: Memory, strides: [Given; 2], zero_point: Option<PerChannel> },
    Quantized(quantized::Reader),
}

impl Matrix {
    fn new(call: &mut Call, x: &Array, zero_point: Option<&Array>) -> Result<Matrix> {
        if let Some(weights) = as_quantized(x) {
            return quantized::Reader::new(call, weights).map(Matrix::Quantized);
        }
        let &[down, across] = x.layout().strides.last_chunk().expect("a matrix has two axes");
        let zero_point = zero_point.map(|zero| PerChannel::new(call, zero)).transpose()?;
        Ok(Matrix::Strided { memory: call.read(x)?, strides: [call.int(down)?, call.int(across)?], zero_point })
    }

    fn get(&self, start: Value, row: Value, col: Value) -> Value {
        match *self {
            Matrix::Strided { memory, strides: [down, across], zero_point } => {
                let value = memory.get(start + row * down.get() + col * across.get());
                zero_point.map_or(value, |zero| value.cast(DType::I32) - zero.get(col).cast(DType::I32))
            }
            Matrix::Quantized(ref weights) => weights.get(row, col),
        }
    }
}

#[derive(Hash)]
struct MatMul {
    a: Matrix,
    b: Matrix,
    /// The batch axes of `a`, `b` and the result.
    batch: Axes,
    cols: Given,
    scales: Option<PerChannel>,
    finish: Finish,
}

impl Product for MatMul {
    type Place = [Value; 3];
    const MAY_BE_THIN: bool = true;

    fn place(&self, batch: Value) -> [Value; 3] {
        let offsets = self.batch.offsets(batch);
        [offsets[0], offsets[1], offsets[2]]
    }

    fn left(&self, [start, ..]: [Value; 3], row: Value, inner: Value) -> Value {
        self.a.get(start, row, inner)
    }

    fn right(&self, [_, start, _]: [Value; 3], inner: Value, col: Value) -> Value {
        self.b.get(start, inner, col)
    }

    fn lies_by_rows(&self) -> Value {
        match self.b {
            Matrix::Strided { strides: [_, across], .. } => across.get().eq(1),
            Matrix::Quantized(_) => constant(false, DType::Bool),
        }
    }

    fn piece_len(&self) -> usize {
        if let Matrix::Quantized(_) = self.b { PIECE } else { 1 }
    }

    fn right_piece(&self, place: [Value; 3], inner: Value, col: Value) -> Vec<Value> {
        match &self.b {
            Matrix::Quantized(weights) => weights.piece(inner, col),
            Matrix::Strided { .. } => vec![self.right(place, inner, col)],
        }
    }

    fn write(&self, [.., start]: [Value; 3], row: Value, col: Value, sum: Value) {
        let sum = self.scales.map_or(sum, |scales| sum.cast(DType::F32) * scales.get(col));
        self.finish.write(start + row * self.cols.get() + col, col, sum);
    }
}

/// Views of both operands and the result with the same batch axes. If one `b` serves all, `a` becomes one tall matrix.
fn aligned(queue: &Queue, a: &Array, b: &Array, out: &Array) -> Result<[Array; 3]> {
    let (a, b) = (queue.on_device(a)?, queue.on_device(b)?);
    let (batch, &[rows, cols]) = out.sizes().split_last_chunk().expect("a product has two axes");
    let (inner, all_rows) = (a.sizes()[a.sizes().len() - 1], out.numel() / cols);
    let (b_batch, b_matrix) = (&b.sizes()[..b.sizes().len() - 2], b.sizes().len() - 2..b.sizes().len());
    // A copy is worth it where the library could not take the batch.
    let may_copy = b.dtype() != a.dtype() && a.dtype().is_float() || as_quantized(&b).is_some();
    if b_batch.iter().all(|&size| size == 1) && (may_copy || a.layout().reshape(&[all_rows, inner]).is_some()) {
        return Ok([
            movement::reshape(queue, &a, &[all_rows, inner])?,
            b.view(b.layout().sub_axes(b_matrix)),
            out.view(Layout::contiguous(&[all_rows, cols])),
        ]);
    }
    Ok([a.broadcast(&[batch, &[rows, inner]].concat())?, b.broadcast(&[batch, &[inner, cols]].concat())?, out.clone()])
}

fn multiply(
    mut call: Call,
    [a, b, out]: [&Array; 3],
    zero_points: [Option<&Array>; 2],
    scales: Option<&Array>,
    finish: Finish,
) -> Result<()> {
    let rank = out.sizes().len();
    let batch = [a, b, out].map(|x| x.layout().sub_axes(0..rank - 2));
    let (rows, inner, cols) = (a.sizes()[rank - 2], a.sizes()[rank - 1], b.sizes()[rank - 1]);
    let product = MatMul {
        a: Matrix::new(&mut call, a, zero_points[0])?,
        b: Matrix::new(&mut call, b, zero_points[1])?,
        batch: Axes::new(&mut call, &batch.each_ref())?,
        cols: call.int(cols)?,
        scales: scales.map(|scales| PerChannel::new(&mut call, scales)).transpose()?,
        finish,
    };
    Extents { batch: batch[2].numel(), rows, inner, cols }.tiled("matmul", call, product, a.dtype())
}

pub fn matmul(queue: &Queue, inputs: &[&Array], epilogue: &Epilogue, out: &Array) -> Result<()> {
    let operands = aligned(queue, inputs[0], inputs[1], out)?;
    for multiply in [matvec::multiply, widening::multiply] {
        if multiply(queue, operands.each_ref(), epilogue, inputs, out)? {
            return Ok(());
        }
    }
    by_library_or_tiles(queue, operands.each_ref(), epilogue, inputs, out)
}

/// The arguments are those of [`library::multiply`].
pub fn by_library_or_tiles(
    queue: &Queue,
    operands: [&Array; 3],
    epilogue: &Epilogue,
    inputs: &[&Array],
    out: &Array,
) -> Result<()> {
    if library::multiply(queue, operands, epilogue, inputs, out)? {
        return Ok(());
    }
    let mut call = Call::new(queue);
    let finish = Finish::new(&mut call, epilogue, inputs, out)?;
    multiply(call, operands, [None; 2], None, finish)
}

pub fn matmul_integers(queue: &Queue, inputs: &[&Array], epilogue: Option<&Epilogue>, out: &Array) -> Result<()> {
    let operands = aligned(queue, inputs[0], inputs[1], out)?;
    if integers::multiply(queue, operands.each_ref(), epilogue, inputs, out)? {
        return Ok(());
    }
    let mut call = Call::new(queue);
    let finish = Finish::new(&mut call, &epilogue.copied().unwrap_or_default(), inputs, out)?;
    multiply(call, operands.each_ref(), [Some(inputs[2]), Some(inputs[3])], epilogue.map(|_| inputs[4]), finish)
}
