//! Copies between any two layouts.

use bytemuck::Pod;
use smallvec::SmallVec;
use tegula_core::Layout;
use tegula_device::Array;
use tegula_simd::{Cpu, Matrix, rows};

use crate::operands::{TASK_BYTES, with_width};

/// A transposition moves squares of this side, so that each cache line is used whole on both sides.
const TILE: usize = 16;

#[derive(Clone, Copy)]
struct Axis {
    size: usize,
    from: usize,
    to: usize,
}

/// Writes `x` to the positions that `layout`, of the same sizes, names in `bytes`.
pub fn copy(cpu: Cpu, x: &Array, layout: &Layout, bytes: &mut [u8]) {
    if layout.numel() == 0 {
        return;
    }
    let width = x.dtype().size();
    let (source, target) = (&x.bytes()[x.layout().offset * width..], &mut bytes[layout.offset * width..]);
    let axes = joint_axes(x.layout(), layout);
    if let [pixels @ Axis { from: 1, to: 3, .. }, planes @ Axis { size: 3, to: 1, .. }] =
        axes[axes.len().saturating_sub(2)..]
        && axes.len() <= 3
        && x.is_aligned()
        && matches!(width, 1 | 4)
    {
        let images = if axes.len() == 3 { axes[0] } else { Axis { size: 1, from: 0, to: 0 } };
        for image in 0..images.size {
            let (source, target) = (
                &source[image * images.from * width..],
                &mut target[image * images.to * width..][..3 * pixels.size * width],
            );
            match width {
                1 => interleave(cpu, source, planes.from, target),
                _ => {
                    let words = bytemuck::cast_slice(&source[..source.len() / 4 * 4]);
                    interleave::<u32>(cpu, words, planes.from, bytemuck::cast_slice_mut(target))
                }
            }
        }
        return;
    }
    if let ([rows, cols], Ok(data), 4) = (&axes[..], bytemuck::try_cast_slice(source), width)
        && (rows.from, rows.to, cols.to) == (1, cols.size, 1)
        && cols.from > 1
    {
        let matrix = Matrix { data, rows: rows.size, cols: cols.size, row_stride: 1, col_stride: cols.from };
        return rows::transpose(cpu, matrix, &mut bytemuck::cast_slice_mut(target)[..layout.numel()]);
    }
    with_width!(x.dtype(), Unit => {
        in_parallel::<Unit>(cpu, &axes, bytemuck::cast_slice(source), bytemuck::cast_slice_mut(target));
    });
}

/// Turns three planes that lie `stride` apart into pixels, as every image model does first.
fn interleave<T: Copy + Send + Sync>(cpu: Cpu, planes: &[T], stride: usize, pixels: &mut [T]) {
    let per_task = TASK_BYTES / size_of::<[T; 3]>();
    cpu.pool.for_each_chunk(pixels.as_chunks_mut::<3>().0, per_task, |task, pixels| {
        let [red, green, blue] = [0, 1, 2].map(|plane| &planes[plane * stride + task * per_task..][..pixels.len()]);
        cpu.isa.vectorize_into(
            pixels,
            #[inline(always)]
            |pixels| {
                for (pixel, ((&red, &green), &blue)) in pixels.iter_mut().zip(red.iter().zip(green).zip(blue)) {
                    *pixel = [red, green, blue];
                }
            },
        );
    });
}

/// The axes in the target's memory order, merged wherever both sides allow. There is at least one.
fn joint_axes(from: &Layout, to: &Layout) -> SmallVec<[Axis; 4]> {
    let mut axes = SmallVec::<[Axis; 4]>::new();
    for index in to.memory_order().into_iter().filter(|&index| to.sizes[index] > 1) {
        let axis = Axis { size: to.sizes[index], from: from.strides[index], to: to.strides[index] };
        match axes.last_mut() {
            Some(outer) if (outer.from, outer.to) == (axis.size * axis.from, axis.size * axis.to) => {
                *outer = Axis { size: outer.size * axis.size, ..axis };
            }
            _ => axes.push(axis),
        }
    }
    if axes.is_empty() {
        axes.push(Axis { size: 1, from: 1, to: 1 });
    }
    axes
}

/// Splits the slowest axis of the target, whose positions cover disjoint ranges of it.
fn in_parallel<T: Pod + Send + Sync>(cpu: Cpu, axes: &[Axis], source: &[T], target: &mut [T]) {
    let outer = axes[0];
    let inner: usize = axes[1..].iter().map(|axis| axis.size).product();
    let transposes = outer.from == 1 && axes.len() > 1;
    let per_task = (TASK_BYTES / size_of::<T>()).div_ceil(inner).next_multiple_of(if transposes { TILE } else { 1 });
    let end = axes.iter().map(|axis| (axis.size - 1) * axis.to).sum::<usize>() + 1;
    cpu.pool.for_each_chunk(&mut target[..end], per_task * outer.to, |task, target| {
        let mut axes = SmallVec::<[Axis; 4]>::from_slice(axes);
        axes[0].size = per_task.min(outer.size - task * per_task);
        // The axis along which the source is contiguous goes next to last, where it can be tiled.
        let last = axes.len() - 1;
        if let Some(index) = axes[..last].iter().position(|axis| axis.from == 1).filter(|_| axes[last].from > 1) {
            axes[index..last].rotate_left(1);
        }
        walk(&axes, &source[task * per_task * outer.from..], target);
    });
}

fn walk<T: Copy>(axes: &[Axis], source: &[T], target: &mut [T]) {
    match *axes {
        [] => {}
        [axis] => run(axis, source, target),
        [rows @ Axis { from: 1, .. }, cols] if cols.from > 1 => {
            for first_row in (0..rows.size).step_by(TILE) {
                for first_col in (0..cols.size).step_by(TILE) {
                    let part = Axis { size: TILE.min(cols.size - first_col), ..cols };
                    for row in first_row..rows.size.min(first_row + TILE) {
                        run(
                            part,
                            &source[row + first_col * cols.from..],
                            &mut target[row * rows.to + first_col * cols.to..],
                        );
                    }
                }
            }
        }
        [rows, cols @ Axis { from: 0 | 1, to: 1, .. }] => match cols.size {
            2 => short_rows::<T, 2>(rows, cols.from, source, target),
            3 => short_rows::<T, 3>(rows, cols.from, source, target),
            4 => short_rows::<T, 4>(rows, cols.from, source, target),
            8 => short_rows::<T, 8>(rows, cols.from, source, target),
            16 => short_rows::<T, 16>(rows, cols.from, source, target),
            _ => (0..rows.size).for_each(|row| run(cols, &source[row * rows.from..], &mut target[row * rows.to..])),
        },
        [outer, ref inner @ ..] => {
            for index in 0..outer.size {
                walk(inner, &source[index * outer.from..], &mut target[index * outer.to..]);
            }
        }
    }
}

#[inline(always)]
fn run<T: Copy>(Axis { size, from, to }: Axis, source: &[T], target: &mut [T]) {
    match (from, to) {
        (1, 1) => target[..size].copy_from_slice(&source[..size]),
        (0, 1) => target[..size].fill(source[0]),
        _ => (0..size).for_each(|index| target[index * to] = source[index * from]),
    }
}

/// Rows of a known length are moved without a call or a loop. The elements of one are `from` apart: 0 or 1.
fn short_rows<T: Copy, const LEN: usize>(rows: Axis, from: usize, source: &[T], target: &mut [T]) {
    for row in 0..rows.size {
        run(Axis { size: LEN, from: from.min(1), to: 1 }, &source[row * rows.from..], &mut target[row * rows.to..]);
    }
}

/// Fills `out` with the elements of a coalesced layout, from the `start`-th on in row-major order.
pub fn read_range<T: Copy>(layout: &Layout, source: &[T], mut start: usize, mut out: &mut [T]) {
    let mut axes = layout.axes().rev().map(|(size, from)| Axis { size, from, to: 1 });
    let [cols, rows] = [(); 2].map(|()| axes.next().unwrap_or(Axis { size: 1, from: 0, to: 1 }));
    // Finding an element takes divisions, so whole rows go as many at a time as lie evenly apart.
    while !out.is_empty() {
        let (source, column) = (&source[layout.offset_of(start)..], start % cols.size);
        let len = if column > 0 || out.len() < 2 * cols.size {
            let size = (cols.size - column).min(out.len());
            run(Axis { size, ..cols }, source, out);
            size
        } else {
            let size = (rows.size - start / cols.size % rows.size).min(out.len() / cols.size);
            walk(&[Axis { size, from: rows.from, to: cols.size }, cols], source, out);
            size * cols.size
        };
        (start, out) = (start + len, &mut out[len..]);
    }
}
