//! Matrix products.

use bytemuck::Pod;
use tegula_core::{DType, Layout, Result};
use tegula_device::Array;
use tegula_graph::op::{Epilogue, Unary};
use tegula_simd::matmul::Rhs;
use tegula_simd::{Activation, Cpu, Matrix, matmul};

use crate::movement::copy;
use crate::operands::compute;
use crate::reduce::{Number, with_number};
use crate::weights;

/// Below this many multiply-adds, about 5 µs, a task takes several matrices of a batch.
const TASK_PRODUCTS: usize = 1 << 18;
/// With this many rows, several tasks would each pack the same part of the right side, so it is packed once for all.
const PACKING_ROWS: usize = 512;

/// The operands of an epilogue, laid out as the result is.
pub struct Finish {
    bias: Option<Array>,
    residual: Option<Array>,
    activation: Activation,
}

impl Finish {
    pub fn new(cpu: Cpu, epilogue: &Epilogue, inputs: &[&Array], result: &Layout) -> Result<Finish> {
        let laid_out = |x: &Array, layout: &Layout| {
            let x = x.broadcast(&layout.sizes)?;
            let same = x.layout().axes().zip(layout.axes()).all(|(ours, wanted)| ours.0 == 1 || ours == wanted);
            if same { Ok(x) } else { copy(cpu, &x, layout.clone()) }
        };
        let (bias, residual) = epilogue.operands(inputs);
        Ok(Finish {
            bias: bias.map(|bias| laid_out(bias, &Layout::contiguous(bias.sizes()))).transpose()?,
            residual: residual.map(|residual| laid_out(residual, result)).transpose()?,
            activation: activation(epilogue),
        })
    }

    /// The epilogue for `len` elements of the result, from the `start`-th on.
    pub fn part(&self, start: usize, len: usize) -> tegula_simd::Epilogue<'_> {
        tegula_simd::Epilogue {
            bias: self.bias.as_ref().map(|bias| &bias.elements()[bias.layout().offset..][..bias.numel()]),
            residual: self
                .residual
                .as_ref()
                .map(|residual| &residual.elements()[residual.layout().offset + start..][..len]),
            activation: self.activation,
        }
    }
}

pub fn activation(epilogue: &Epilogue) -> Activation {
    match epilogue.activation {
        None => Activation::Identity,
        Some(Unary::Relu) => Activation::Relu,
        Some(Unary::LeakyRelu(slope)) => Activation::LeakyRelu(slope.0 as f32),
        Some(Unary::Clamp(low, high)) => Activation::Clamp(low.0 as f32, high.0 as f32),
        Some(Unary::Gelu) => Activation::Gelu,
        Some(Unary::GeluTanh) => Activation::GeluTanh,
        Some(Unary::Silu) => Activation::Silu,
        Some(Unary::HardSwish) => Activation::HardSwish,
        Some(Unary::Sigmoid) => Activation::Sigmoid,
        Some(Unary::Tanh) => Activation::Tanh,
        Some(other) => unreachable!("{other:?} is not an activation"),
    }
}

/// The last two axes of `x`, starting at `offset`.
pub fn matrix_at<T: Pod>(x: &Array, offset: usize) -> Matrix<'_, T> {
    let Layout { sizes, strides, .. } = x.layout();
    let (rank, data) = (sizes.len(), x.elements().get(offset..).unwrap_or_default());
    Matrix {
        data,
        rows: sizes[rank - 2],
        cols: sizes[rank - 1],
        row_stride: strides[rank - 2],
        col_stride: strides[rank - 1],
    }
}

pub fn matrix<T: Pod>(x: &Array) -> Matrix<'_, T> {
    matrix_at(x, x.layout().offset)
}

/// All leading axes as rows of one matrix.
pub fn as_rows(cpu: Cpu, x: &Array) -> Result<Array> {
    let (leading, cols) = x.sizes().split_at(x.sizes().len() - 1);
    let sizes = [leading.iter().product(), cols[0]];
    match x.layout().reshape(&sizes) {
        Some(layout) => Ok(x.view(layout)),
        None => Ok(copy(cpu, x, Layout::contiguous(x.sizes()))?.view(Layout::contiguous(&sizes))),
    }
}

/// Where each matrix of `x` starts, over a result's batch axes.
pub fn batch_of(x: &Array, batch: &[usize]) -> Layout {
    x.layout().sub_axes(0..x.sizes().len() - 2).broadcast(batch)
}

/// Calls `multiply` for each matrix of a result of `sizes`, with where it starts in the two operands and in `out`.
/// `can_split` says that `multiply` shares out a large product by itself.
pub fn each_product<T: Send>(
    cpu: Cpu,
    operands: [&Array; 2],
    sizes: &[usize],
    can_split: bool,
    out: &mut [T],
    multiply: impl Fn([usize; 3], &mut [T]) + Sync,
) {
    let (batch, &[rows, cols]) = sizes.split_last_chunk().expect("a product has two axes");
    let [a_batch, b_batch] = operands.map(|x| batch_of(x, batch));
    let (count, each, inner) = (a_batch.numel(), rows * cols, operands[0].sizes()[operands[0].sizes().len() - 1]);
    // With a few large matrices, one task takes them all, and `multiply` splits each across the threads.
    let evenly_shared = count.is_multiple_of(cpu.pool.threads()) || count > 8 * cpu.pool.threads() || !can_split;
    let per_task = if evenly_shared { TASK_PRODUCTS.div_ceil((each * inner).max(1)) } else { count };
    cpu.pool.for_each_chunk(out, per_task * each, |task, out| {
        for (out, index) in out.chunks_exact_mut(each).zip(task * per_task..) {
            multiply([a_batch.offset_of(index), b_batch.offset_of(index), index * each], out);
        }
    });
}

pub fn matmul(cpu: Cpu, inputs: &[&Array], epilogue: &Epilogue, sizes: &[usize]) -> Result<Array> {
    let (a, b, layout) = (inputs[0], inputs[1], Layout::contiguous(sizes));
    let (inner, finish) = (b.sizes()[b.sizes().len() - 2], Finish::new(cpu, epilogue, inputs, &layout)?);
    if a.dtype() == DType::F32 && b.sizes()[..b.sizes().len() - 2].iter().all(|&size| size == 1) {
        let a = as_rows(cpu, a)?;
        let packs = !b.is_packed() && a.sizes()[0] >= PACKING_ROWS && inner > 0;
        let b = if packs { &weights::pack(cpu, &as_rows(cpu, b)?)? } else { b };
        return compute(DType::F32, layout, |out: &mut [f32]| {
            weights::multiply(cpu, matrix(&a), b, finish.part(0, out.len()), out)
        });
    }

    if a.dtype() == DType::F32 {
        return compute(DType::F32, layout, |out| {
            each_product(cpu, [a, b], sizes, true, out, |[a_at, b_at, start], out| {
                matmul::matmul(
                    cpu,
                    matrix_at(a, a_at),
                    Rhs::Plain(matrix_at(b, b_at)),
                    finish.part(start, out.len()),
                    out,
                )
            })
        });
    }
    with_number!(a.dtype(), T => compute(a.dtype(), layout, |out| {
        each_product(cpu, [a, b], sizes, false, out, |[a_at, b_at, _], out| {
            plain::<T>(matrix_at(a, a_at), matrix_at(b, b_at), out)
        })
    }))
}

fn plain<T: Number>(a: Matrix<T>, b: Matrix<T>, out: &mut [T]) {
    out.fill(T::zeroed());
    for (row, out) in out.chunks_exact_mut(b.cols).enumerate() {
        for inner in 0..a.cols {
            let (factor, b_row) = (a.data[row * a.row_stride + inner * a.col_stride], &b.data[inner * b.row_stride..]);
            for (col, out) in out.iter_mut().enumerate() {
                *out = T::finish(T::add((*out).into(), T::mul(factor.into(), b_row[col * b.col_stride].into())), 1);
            }
        }
    }
}
