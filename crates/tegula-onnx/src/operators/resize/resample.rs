//! Weighted sums along axes. For `f32`, the CPU keeps the input's order in memory.

use std::sync::Arc;

use tegula_core::{DType, Dim, Layout, Result, Shape, Sizes, TensorType, ensure};
use tegula_device::Array;
use tegula_graph::op::{Binary, Reduction};
use tegula_graph::{CustomOp, GpuStream, Op, evaluate};
use tegula_runtime::{Tensor, apply_custom, ops};
use tegula_simd::Cpu;

use crate::operators::kernel::Operands;

/// Enough work for a thread to be worth waking.
const TASK_ELEMENTS: usize = 1 << 14;

/// What each new position of an axis is made of. Both tensors are `[positions, taps]`.
pub struct Taps {
    pub axis: usize,
    pub indices: Tensor,
    /// Absent where the only tap is copied.
    pub weights: Option<Tensor>,
    /// 1 where the axis turns out to keep its size.
    pub is_unchanged: Dim,
}

pub fn resample(x: &Tensor, all: &[Taps]) -> Result<Tensor> {
    if x.dtype() != DType::F32 {
        return all.iter().try_fold(x.clone(), |x, taps| composed(&x, taps));
    }
    let mut inputs = vec![x.clone()];
    for Taps { indices, weights, .. } in all {
        let weights = weights.clone().map_or_else(|| ops::ones(indices.shape(), DType::F32), Ok)?;
        inputs.extend([indices.contiguous()?, weights.contiguous()?]);
    }
    let (axes, unchanged): (_, Vec<Dim>) = all.iter().map(|taps| (taps.axis, taps.is_unchanged.clone())).unzip();
    Ok(apply_custom(Arc::new(Resample(axes)), inputs, &unchanged, None)?.remove(0))
}

fn composed(x: &Tensor, Taps { axis, indices, weights, .. }: &Taps) -> Result<Tensor> {
    let picked = ops::index_select(x, *axis as i64, indices)?;
    let Some(weights) = weights else { return picked.squeeze(*axis as i64 + 1) };
    let shape = [&weights.shape()[..], &vec![Dim::ONE; x.rank() - axis - 1]].concat();
    let weights = weights.reshape(shape)?;
    ops::where_(&ops::eq(&weights, 0)?, 0, ops::mul(picked, &weights)?)?.sum(*axis as i64 + 1, false)
}

/// Takes the tensor, and then the indices and the weights of each of these axes. Its extents say which to skip.
struct Resample(Vec<usize>);

impl CustomOp for Resample {
    fn name(&self) -> &str {
        "resample"
    }

    fn infer(&self, inputs: &[TensorType], _: &[Dim]) -> Result<Vec<TensorType>> {
        let tables = self.0.iter().zip(inputs[1..].iter().step_by(2));
        let shape = tables.fold(inputs[0].shape.clone(), |shape, (&axis, table)| shape.with(axis, &table.shape[0]));
        Ok(vec![TensorType::new(DType::F32, shape)])
    }

    fn run(&self, cpu: Cpu, mut inputs: Vec<Array>, unchanged: &[i64]) -> Result<Vec<Array>> {
        let (x, tables) = (inputs.remove(0), Operands(inputs));
        let order = x.layout().memory_order();
        let mut x = without_gaps(x, &order)?;
        // Runs are shortest along the innermost axis, so it goes first, before the others have grown.
        for (depth, &axis) in order.iter().enumerate().rev() {
            let Some(index) = self.0.iter().position(|&own| own == axis) else { continue };
            let ([to, taps], from) = (tables.sizes(2 * index), x.sizes()[axis]);
            let run = order[depth + 1..].iter().map(|&inner| x.sizes()[inner]).product();
            let pass =
                Pass { indices: tables.values(2 * index), weights: tables.values(2 * index + 1), taps, from, run };
            if unchanged[index] == 0 {
                ensure!(from > 0 || to == 0, ShapeMismatch, "axis {axis} is empty, and so cannot be resized to {to}");
                let mut sizes = Sizes::from(x.sizes());
                sizes[axis] = to;
                x = written(&sizes, &order, |out| pass.apply(cpu, &x.elements()[x.layout().offset..], out))?;
            }
        }
        Ok(vec![x])
    }

    fn run_on_gpu(&self, gpu: &dyn GpuStream, inputs: Vec<Array>, unchanged: &[i64]) -> Result<Vec<Array>> {
        let mut x = inputs[0].clone();
        for ((&axis, tables), _) in
            self.0.iter().zip(inputs[1..].chunks(2)).zip(unchanged).filter(|(_, skip)| **skip == 0)
        {
            let per_tap = Shape::from([tables[1].sizes(), &vec![1; x.sizes().len() - axis - 1]].concat());
            let picked = evaluate(gpu, &Op::Gather(axis), &[&x, &tables[0]])?;
            let weights = evaluate(gpu, &Op::Reshape(per_tap), &[&tables[1]])?;
            let weighted = evaluate(gpu, &Op::Binary(Binary::Mul), &[&picked, &weights])?;
            let zero = evaluate(gpu, &Op::Binary(Binary::Sub), &[&weights, &weights])?;
            let is_outside = evaluate(gpu, &Op::Binary(Binary::Equal), &[&weights, &zero])?;
            let weighted = evaluate(gpu, &Op::Select, &[&is_outside, &zero, &weighted])?;
            let sums = evaluate(gpu, &Op::Reduce(Reduction::Sum, [axis + 1][..].into()), &[&weighted])?;
            x = evaluate(gpu, &Op::Reshape(Shape::from(x.sizes()).with(axis, tables[0].sizes()[0])), &[&sums])?;
        }
        Ok(vec![x])
    }
}

fn written(sizes: &[usize], order: &[usize], write: impl FnOnce(&mut [f32])) -> Result<Array> {
    Array::written(DType::F32, Layout::dense(sizes, order), |out| {
        if !out.is_empty() {
            write(bytemuck::cast_slice_mut(out));
        }
        Ok(())
    })
}

fn without_gaps(x: Array, order: &[usize]) -> Result<Array> {
    let layout = x.layout().permute(order);
    if layout.is_contiguous() {
        return Ok(x);
    }
    written(x.sizes(), order, |out| {
        let values = x.elements::<f32>();
        out.iter_mut().zip(layout.offsets()).for_each(|(out, offset)| *out = values[offset]);
    })
}

/// Resamples the middle axis of `[.., from, run]`.
struct Pass<'a> {
    indices: &'a [i64],
    weights: &'a [f32],
    taps: usize,
    from: usize,
    run: usize,
}

impl Pass<'_> {
    fn apply(&self, cpu: Cpu, x: &[f32], out: &mut [f32]) {
        let (to, runs_per_task) = (self.indices.len() / self.taps, TASK_ELEMENTS.div_ceil(self.run));
        cpu.pool.for_each_chunk(out, runs_per_task * self.run, |task, mut out| {
            let mut next = task * runs_per_task;
            while !out.is_empty() {
                let (line, rest) = out.split_at_mut(out.len().min((to - next % to) * self.run));
                let x = &x[next / to * self.from * self.run..];
                // A constant count lets the compiler unroll the loop over the taps.
                match self.taps {
                    1 => self.line(1, x, next % to, line),
                    2 => self.line(2, x, next % to, line),
                    taps => self.line(taps, x, next % to, line),
                }
                (next, out) = (next + line.len() / self.run, rest);
            }
        });
    }

    /// Writes the runs from position `first` on. A tap of weight 0 lies outside the window, so its NaN must not count.
    #[inline(always)]
    fn line(&self, taps: usize, x: &[f32], first: usize, out: &mut [f32]) {
        let rows = self.indices[first * taps..].chunks_exact(taps).zip(self.weights[first * taps..].chunks_exact(taps));
        if self.run == 1 {
            for (out, (indices, weights)) in out.iter_mut().zip(rows) {
                let term = |(&index, &weight)| if weight == 0.0 { 0.0 } else { weight * x[index as usize] };
                *out = indices.iter().zip(weights).map(term).sum();
            }
            return;
        }
        for (out, (indices, weights)) in out.chunks_exact_mut(self.run).zip(rows) {
            let source = |tap: usize| &x[indices[tap] as usize * self.run..][..self.run];
            let mut taps = weights.iter().enumerate().filter(|&(_, &weight)| weight != 0.0);
            match taps.next() {
                Some((tap, weight)) => out.iter_mut().zip(source(tap)).for_each(|(out, value)| *out = weight * value),
                None => out.fill(0.0),
            }
            for (tap, weight) in taps {
                out.iter_mut().zip(source(tap)).for_each(|(out, value)| *out += weight * value);
            }
        }
    }
}
