//! Ops whose positions come from data. Every index is checked before anything is written.

use bytemuck::Pod;
use tegula_core::{DType, Layout, Result, ensure};
use tegula_device::Array;
use tegula_graph::Op;
use tegula_graph::op::Reduction;
use tegula_simd::Cpu;

use crate::elementwise::evaluate;
use crate::operands::{Dense, TASK_BYTES, compute, with_width};
use crate::strided::read_range;
use crate::{files, weights};

/// Indices that all lie on an axis.
struct Indices<'a> {
    values: Dense<'a>,
    extent: usize,
}

impl<'a> Indices<'a> {
    fn check(cpu: Cpu, indices: &'a Array, extent: usize) -> Result<Self> {
        let values = Dense::row_major(cpu, indices)?;
        for index in values.values::<i64>() {
            let inside = (-(extent as i64)..extent as i64).contains(index);
            ensure!(inside, IndexOutOfRange, "the index {index} is out of range for an axis of {extent}");
        }
        Ok(Indices { values, extent })
    }

    fn positions_from(&self, start: usize) -> impl Iterator<Item = usize> + Clone {
        let extent = self.extent as i64;
        self.values.values::<i64>()[start..]
            .iter()
            .map(move |&index| (index + if index < 0 { extent } else { 0 }) as usize)
    }
}

pub fn gather(cpu: Cpu, x: &Array, axis: usize, indices: &Array, sizes: &[usize]) -> Result<Array> {
    let (layout, count) = (x.layout(), indices.numel());
    let indices = Indices::check(cpu, indices, layout.sizes[axis])?;
    if x.is_packed() {
        ensure!(axis == 1, Internal, "only whole columns can be taken from packed weights");
        return weights::columns(cpu, x, &Vec::from_iter(indices.positions_from(0)), sizes);
    }
    let outer = layout.sub_axes(0..axis).coalesce();
    let row = Layout { offset: 0, ..layout.sub_axes(axis + 1..layout.rank()).coalesce() };
    let (row_len, stride) = (row.numel(), layout.strides[axis]);
    with_width!(x.dtype(), Unit => compute(x.dtype(), Layout::contiguous(sizes), |out: &mut [Unit]| {
        let source: &[Unit] = x.elements();
        let rows_per_task = (TASK_BYTES / size_of::<Unit>()).div_ceil(row_len.max(1));
        cpu.pool.for_each_chunk(out, rows_per_task * row_len, |task, mut out| {
            let mut next = task * rows_per_task;
            while !out.is_empty() {
                // The rows up to the end of the list of indices share their position on the outer axes.
                let (run, rest) = out.split_at_mut(out.len().min((count - next % count) * row_len));
                let (source, positions) = (&source[outer.offset_of(next / count)..], indices.positions_from(next % count));
                next += run.len() / row_len;
                if row_len == 1 {
                    run.iter_mut().zip(positions).for_each(|(out, position)| *out = source[position * stride]);
                } else if row.strides[..] == [1] {
                    for (out, position) in run.chunks_exact_mut(row_len).zip(positions) {
                        out.copy_from_slice(&source[position * stride..][..row_len]);
                    }
                } else {
                    for (out, position) in run.chunks_exact_mut(row_len).zip(positions) {
                        read_range(&row, &source[position * stride..], 0, out);
                    }
                }
                out = rest;
            }
        });
    }))
}

/// As [`gather`] along the first axis of a contiguous table, which may lie in a file.
pub fn gather_from_file(cpu: Cpu, table: &Array, indices: &Array, sizes: &[usize]) -> Result<Array> {
    let row_bytes = table.sizes()[1..].iter().product::<usize>() * table.dtype().size();
    match (files::kept(cpu, table, indices.numel(), row_bytes)?, table.file_part()) {
        (None, Some(part)) => {
            let rows: Vec<usize> = Indices::check(cpu, indices, table.sizes()[0])?.positions_from(0).collect();
            files::read_rows(cpu, table, part, &rows, sizes)
        }
        (kept, _) => gather(cpu, kept.as_ref().unwrap_or(table), 0, indices, sizes),
    }
}

/// Calls `visit` with the number of each index, and the offset in `layout` of the element that it names.
fn for_each_element(
    layout: &Layout,
    axis: usize,
    sizes: &[usize],
    indices: &Indices,
    mut visit: impl FnMut(usize, usize),
) {
    let mut others = Layout { sizes: sizes.into(), ..layout.clone() };
    let stride = std::mem::take(&mut others.strides[axis]);
    let others = others.coalesce();
    let (row, step) = (others.sizes[others.rank() - 1], others.strides[others.rank() - 1]);
    for start in (0..others.numel()).step_by(row.max(1)) {
        let base = others.offset_of(start);
        for (column, position) in indices.positions_from(start).take(row).enumerate() {
            visit(start + column, base + column * step + position * stride);
        }
    }
}

pub fn gather_elements(cpu: Cpu, x: &Array, axis: usize, indices: &Array) -> Result<Array> {
    let checked = Indices::check(cpu, indices, x.sizes()[axis])?;
    with_width!(x.dtype(), Unit => compute(x.dtype(), Layout::contiguous(indices.sizes()), |out: &mut [Unit]| {
        let source: &[Unit] = x.elements();
        for_each_element(x.layout(), axis, indices.sizes(), &checked, |number, offset| out[number] = source[offset]);
    }))
}

pub fn scatter(
    cpu: Cpu,
    (layout, bytes): (&Layout, &mut [u8]),
    axis: usize,
    indices: &Array,
    values: &Array,
    reduction: Option<Reduction>,
) -> Result<()> {
    let (dtype, checked) = (values.dtype(), Indices::check(cpu, indices, layout.sizes[axis])?);
    let combine = reduction.map(|reduction| Op::Binary(reduction.combiner(dtype)));
    let values = Dense::row_major(cpu, values)?;
    with_width!(dtype, Unit => {
        let (target, values) = (bytemuck::cast_slice_mut::<u8, Unit>(bytes), values.values::<Unit>());
        for_each_element(layout, axis, indices.sizes(), &checked, |number, offset| match &combine {
            None => target[offset] = values[number],
            Some(op) => combine_into(cpu, op, dtype, &mut target[offset], &values[number]),
        });
    });
    Ok(())
}

fn combine_into<Unit: Pod>(cpu: Cpu, op: &Op, dtype: DType, target: &mut Unit, value: &Unit) {
    let mut word = [0_u64];
    let old = &mut bytemuck::cast_slice_mut(&mut word)[..size_of::<Unit>()];
    old.copy_from_slice(bytemuck::bytes_of(target));
    evaluate(cpu.isa, op, dtype, &[old, bytemuck::bytes_of(value), &[]], bytemuck::bytes_of_mut(target));
}

pub fn nonzero(cpu: Cpu, mask: &Array) -> Result<Array> {
    let (dense, sizes) = (Dense::row_major(cpu, mask)?, mask.sizes());
    let found = || dense.values::<u8>().iter().enumerate().filter(|(_, value)| **value != 0);
    compute(DType::I64, Layout::contiguous(&[found().count(), sizes.len()]), |out: &mut [i64]| {
        for (coordinates, (mut index, _)) in out.chunks_exact_mut(sizes.len().max(1)).zip(found()) {
            for (coordinate, size) in coordinates.iter_mut().zip(sizes).rev() {
                (*coordinate, index) = ((index % size) as i64, index / size);
            }
        }
    })
}
