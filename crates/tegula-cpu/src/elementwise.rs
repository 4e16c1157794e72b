//! Runs a program of elementwise ops over blocks that fit the first-level cache.

use std::cell::RefCell;

use bytemuck::{cast_slice, cast_slice_mut};
use smallvec::SmallVec;
use tegula_core::{DType, Layout, Result, Sizes};
use tegula_device::Array;
use tegula_graph::Op;
use tegula_graph::op::Instruction;
use tegula_math::{Evaluator, Function};
use tegula_simd::{Cpu, Isa, fetch_to_write};

use crate::int8;
use crate::operands::{compute, with_width};
use crate::strided::read_range;

/// Long enough that choosing a function costs little beside running it; short enough that a dozen blocks fit in 32 KiB.
const BLOCK: usize = 512;
const BLOCKS_PER_TASK: usize = 16;

/// Room for a block of the widest type. The extra line keeps registers off one another's cache sets.
#[derive(Clone)]
#[repr(align(64))]
struct Register([u8; BLOCK * 8 + 64]);

thread_local! {
    static REGISTERS: RefCell<Vec<Register>> = const { RefCell::new(Vec::new()) };
}

pub fn cast(cpu: Cpu, x: &Array, dtype: DType) -> Result<Array> {
    if x.dtype() == dtype { Ok(x.clone()) } else { apply(cpu, &Op::Cast(dtype), &[x], dtype, x.sizes()) }
}

/// Applies an elementwise op other than a map to slices. `dtype` is the type of the last operand.
pub fn evaluate(isa: Isa, op: &Op, dtype: DType, operands: &[&[u8]; 3], out: &mut [u8]) {
    let function = match *op {
        Op::Quantize(quantizer) => return int8::quantize_slice(isa, quantizer, cast_slice(operands[0]), out),
        Op::Dequantize(from) => return int8::dequantize_slice(isa, from, operands[0], cast_slice_mut(out)),
        Op::Unary(function) => Function::Unary(function),
        Op::Binary(function) => Function::Binary(function),
        Op::Cast(to) => Function::Cast(to),
        Op::Select => Function::Select,
        _ => unreachable!("{op:?} is not elementwise"),
    };
    Evaluator::new(isa, function, dtype).apply(operands, out);
}

/// Runs a program of one op.
pub fn apply(cpu: Cpu, op: &Op, inputs: &[&Array], dtype: DType, sizes: &[usize]) -> Result<Array> {
    run(cpu, &[Instruction { op: op.clone(), operands: (0..inputs.len()).collect(), dtype }], inputs, sizes)
}

/// The result follows the inputs' order in memory, and repeats wherever they all do.
pub fn run(cpu: Cpu, program: &[Instruction], inputs: &[&Array], sizes: &[usize]) -> Result<Array> {
    let dtype = program[program.len() - 1].dtype;
    if sizes.contains(&0) {
        return Array::empty(dtype, sizes);
    }
    let layouts: SmallVec<[Layout; 4]> = inputs.iter().map(|x| x.layout().broadcast(sizes)).collect();
    let varies = |axis: usize| layouts.iter().any(|layout| layout.strides[axis] != 0);
    let distinct: Sizes = sizes.iter().enumerate().map(|(axis, &size)| if varies(axis) { size } else { 1 }).collect();
    let extent = |layout: &&Layout| {
        layout.axes().filter(|axis| axis.1 != 0).fold(1_usize, |all, axis| all.saturating_mul(axis.0))
    };
    let order = layouts.iter().rev().max_by_key(extent).map(Layout::memory_order).unwrap_or_default();
    let result = compute(dtype, Layout::dense(&distinct, &order), |out: &mut [u8]| {
        let mut sources = SmallVec::<[Source; 4]>::new();
        for (x, layout) in inputs.iter().zip(layouts) {
            let layout = Layout { sizes: distinct.clone(), ..layout }.permute(&order).coalesce();
            sources.push(Source { bytes: x.bytes(), dtype: x.dtype(), is_aligned: x.is_aligned(), layout });
        }
        // Blocks of whole rows let an input that repeats along the rows be loaded once.
        let row = sources.iter().map(|source| source.row().0).min().filter(|&row| row <= BLOCK).unwrap_or(1);
        let block = BLOCK / row * row;
        cpu.pool.for_each_chunk(out, block * BLOCKS_PER_TASK * dtype.size(), |task, out| {
            REGISTERS.with_borrow_mut(|registers| {
                run_task(cpu, program, &sources, registers, task * block * BLOCKS_PER_TASK, block, out)
            });
        });
    })?;
    if distinct[..] == *sizes { Ok(result) } else { result.broadcast(sizes) }
}

/// An input, laid out so that its row-major order is the result's order in memory.
struct Source<'a> {
    bytes: &'a [u8],
    dtype: DType,
    is_aligned: bool,
    layout: Layout,
}

/// Where a block of an input is.
#[derive(Clone, Copy)]
enum Location<'a> {
    InPlace(&'a [u8]),
    /// From an offset on, so many elements of a row, again and again.
    Repeated(usize, usize),
    Scattered,
}

impl<'a> Source<'a> {
    /// The size and the stride of the last axis.
    fn row(&self) -> (usize, usize) {
        let last = self.layout.rank() - 1;
        (self.layout.sizes[last], self.layout.strides[last])
    }

    fn locate(&self, start: usize, len: usize) -> Location<'a> {
        let ((row, stride), width) = (self.row(), self.dtype.size());
        let (offset, is_in_one_row) = match self.layout.rank() {
            1 => (self.layout.offset + start * stride, true),
            _ => (self.layout.offset_of(start), start % row + len <= row),
        };
        match (&self.layout.sizes[..], &self.layout.strides[..]) {
            _ if is_in_one_row && stride == 1 && self.is_aligned => {
                Location::InPlace(&self.bytes[offset * width..][..len * width])
            }
            _ if is_in_one_row && stride == 0 => Location::Repeated(offset, 1),
            ([.., rows, _], [.., 0, _]) if start.is_multiple_of(row) && start % (rows * row) + len <= rows * row => {
                Location::Repeated(offset, row)
            }
            _ => Location::Scattered,
        }
    }

    fn load(&self, start: usize, len: usize, register: &mut Register) {
        with_width!(self.dtype, Unit => {
            let out = &mut cast_slice_mut::<u8, Unit>(&mut register.0)[..len];
            read_range(&self.layout, cast_slice(self.bytes), start, out);
        });
    }
}

fn run_task(
    cpu: Cpu,
    program: &[Instruction],
    sources: &[Source],
    registers: &mut Vec<Register>,
    first: usize,
    block: usize,
    out: &mut [u8],
) {
    if registers.len() < sources.len() + program.len() {
        registers.resize(sources.len() + program.len(), Register([0; _]));
    }
    let dtype_of =
        |value: usize| sources.get(value).map_or_else(|| program[value - sources.len()].dtype, |source| source.dtype);
    let width = program[program.len() - 1].dtype.size();
    let mut locations = SmallVec::<[Location; 8]>::from_elem(Location::Scattered, sources.len());
    let mut outs = out.chunks_mut(block * width).zip((first..).step_by(block)).peekable();
    while let Some((out, start)) = outs.next() {
        if let Some((next, _)) = outs.peek() {
            fetch_to_write(next);
        }
        let len = out.len() / width;
        for ((source, location), register) in sources.iter().zip(&mut locations).zip(&mut *registers) {
            match (std::mem::replace(location, source.locate(start, len)), *location) {
                (_, Location::InPlace(_)) => {}
                (Location::Repeated(held, held_len), Location::Repeated(at, len)) if (held, held_len) == (at, len) => {}
                _ => source.load(start, len, register),
            }
        }
        for (index, Instruction { op, operands, dtype }) in program.iter().enumerate() {
            let (earlier, later) = registers.split_at_mut(sources.len() + index);
            let mut blocks = [&[][..]; 3];
            for (block, &value) in blocks.iter_mut().zip(operands) {
                *block = match locations.get(value) {
                    Some(Location::InPlace(bytes)) => bytes,
                    _ => &earlier[value].0[..len * dtype_of(value).size()],
                };
            }
            let out = if index + 1 == program.len() { &mut *out } else { &mut later[0].0[..len * dtype.size()] };
            evaluate(cpu.isa, op, dtype_of(operands[operands.len() - 1]), &blocks, out);
        }
    }
}
