//! Runs a program of elementwise ops over blocks that fit the first-level cache.

pub mod functions;
mod integers;

use std::cell::RefCell;

use smallvec::SmallVec;
use tegula_core::{DType, Layout, Result, Sizes};
use tegula_device::Array;
use tegula_graph::Op;
use tegula_graph::op::Instruction;
use tegula_simd::Cpu;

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
        cpu.pool.for_each_chunk(out, BLOCK * BLOCKS_PER_TASK * dtype.size(), |task, out| {
            REGISTERS.with_borrow_mut(|registers| {
                run_task(cpu, program, &sources, registers, task * BLOCK * BLOCKS_PER_TASK, out)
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

impl<'a> Source<'a> {
    /// The elements where they lie, if they lie side by side.
    fn in_place(&self, start: usize, len: usize) -> Option<&'a [u8]> {
        let (row, stride) = self.layout.axes().last()?;
        let (rank, width) = (self.layout.rank(), self.dtype.size());
        let side_by_side = stride == 1 && self.is_aligned && (rank == 1 || start % row + len <= row);
        let offset = || if rank == 1 { self.layout.offset + start } else { self.layout.offset_of(start) };
        side_by_side.then(|| &self.bytes[offset() * width..][..len * width])
    }

    /// Whether every block has the same elements, as a scalar's has.
    fn is_periodic(&self) -> bool {
        match (&self.layout.sizes[..], &self.layout.strides[..]) {
            (_, [0]) => true,
            ([_, row], [0, _]) => BLOCK.is_multiple_of(*row),
            _ => false,
        }
    }

    fn load(&self, start: usize, len: usize, register: &mut Register) {
        with_width!(self.dtype, Unit => {
            let out = &mut bytemuck::cast_slice_mut::<u8, Unit>(&mut register.0)[..len];
            read_range(&self.layout, bytemuck::cast_slice(self.bytes), start, out);
        });
    }
}

fn run_task(
    cpu: Cpu,
    program: &[Instruction],
    sources: &[Source],
    registers: &mut Vec<Register>,
    first: usize,
    out: &mut [u8],
) {
    if registers.len() < sources.len() + program.len() {
        registers.resize(sources.len() + program.len(), Register([0; _]));
    }
    let dtype_of =
        |value: usize| sources.get(value).map_or_else(|| program[value - sources.len()].dtype, |source| source.dtype);
    let width = program[program.len() - 1].dtype.size();
    let mut in_place = SmallVec::<[Option<&[u8]>; 8]>::from_elem(None, sources.len());
    for (block, out) in out.chunks_mut(BLOCK * width).enumerate() {
        let (start, len) = (first + block * BLOCK, out.len() / width);
        for ((source, in_place), register) in sources.iter().zip(&mut in_place).zip(&mut *registers) {
            if block == 0 || !source.is_periodic() {
                *in_place = source.in_place(start, len).filter(|_| !source.is_periodic());
                if in_place.is_none() {
                    source.load(start, len, register);
                }
            }
        }
        for (index, Instruction { op, operands, dtype }) in program.iter().enumerate() {
            let (earlier, later) = registers.split_at_mut(sources.len() + index);
            let mut blocks = [&[][..]; 3];
            for (block, &value) in blocks.iter_mut().zip(operands) {
                let in_register = || &earlier[value].0[..len * dtype_of(value).size()];
                *block = in_place.get(value).copied().flatten().unwrap_or_else(in_register);
            }
            let out = if index + 1 == program.len() { &mut *out } else { &mut later[0].0[..len * dtype.size()] };
            functions::apply(cpu.isa, op, dtype_of(operands[operands.len() - 1]), &blocks, out);
        }
    }
}
