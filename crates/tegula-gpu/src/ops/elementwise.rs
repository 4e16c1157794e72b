//! Chains of elementwise functions, each chain one kernel.

use tegula_core::{DType, Result};
use tegula_device::Array;
use tegula_graph::Op;
use tegula_graph::op::Instruction;
use tegula_tile::ir::{Binary, Unary};

use super::call::{Call, Memory};
use super::strided::{Axes, Lines};
use super::{Queue, cuda};
use tegula_tile::builder::{Value, branch, generate, map_all, position};

const LANES: usize = 256;

#[derive(Hash)]
struct Chain<'a> {
    program: &'a [Instruction],
    operands: Vec<Memory>,
    axes: Axes,
    out: Memory,
}

impl Chain<'_> {
    fn compute(&self, mut values: Vec<Value>) -> Value {
        for Instruction { op, operands, dtype } in self.program {
            values.push(function_of(op, &Vec::from_iter(operands.iter().map(|&index| values[index])), *dtype));
        }
        values[values.len() - 1].cast(self.out.dtype)
    }

    fn one(&self, number: Value) {
        let values = self.operands.iter().zip(self.axes.offsets(number)).map(|(x, offset)| x.get(offset));
        self.out.set(number, self.compute(values.collect()));
    }

    /// Gives each lane 16 bytes of a float result.
    fn tile(&self) -> &'static [usize] {
        if self.out.dtype.size() == 2 { &[8 * LANES] } else { &[4 * LANES] }
    }

    /// A tile of the result, from operands that lie just as it does.
    fn dense(&self, start: Value) {
        let tiles: Vec<_> = self.operands.iter().map(|x| x.load(start, self.tile())).collect();
        self.out.store(start, map_all(&tiles, |values| self.compute(values)));
    }
}

pub fn apply(queue: &Queue, op: &Op, inputs: &[&Array], out: &Array) -> Result<()> {
    run(
        queue,
        &[Instruction { op: op.clone(), operands: (0..inputs.len()).collect(), dtype: out.dtype() }],
        inputs,
        out,
    )
}

pub fn cast(queue: &Queue, x: &Array, dtype: DType) -> Result<Array> {
    let out = queue.empty(dtype, x.sizes())?;
    apply(queue, &Op::Cast(dtype), &[x], &out).map(|()| out)
}

/// Writes the last instruction's result to an array with no gaps, whose axes may lie in any order.
pub fn run(queue: &Queue, program: &[Instruction], inputs: &[&Array], out: &Array) -> Result<()> {
    if cuda::elementwise::run(queue, program, inputs, out)? {
        return Ok(());
    }
    let order = out.layout().memory_order();
    let mut call = Call::new(queue);
    let operands = inputs.iter().map(|x| call.read(x)).collect::<Result<Vec<_>>>()?;
    let layouts: Vec<_> = inputs.iter().map(|x| x.layout().broadcast(out.sizes()).permute(&order)).collect();
    let chain =
        Chain { program, operands, axes: Axes::new(&mut call, &Vec::from_iter(&layouts))?, out: call.write(out)? };
    if !queue.stream.gpu().has_wide_accesses() {
        return call.each("elementwise", out.numel(), chain, Chain::one);
    }
    // One kernel has both the dense and the strided path, since a size of 1 can make any layout dense.
    let is_dense = chain.operands.iter().zip(&layouts).all(|(x, layout)| x.is_given || layout.is_contiguous());
    let grid = [out.numel().div_ceil(if is_dense { chain.tile()[0] } else { LANES })];
    let kernel = (chain, call.scalar(is_dense, DType::Bool));
    call.blocks("elementwise", &grid, LANES, kernel, |(chain, is_dense)| {
        let one_for_each_lane = || {
            generate(&[LANES], |lane| {
                chain.one(position(0) * LANES as i32 + lane);
                []
            });
        };
        branch(is_dense.get(), || chain.dense(position(0) * chain.tile()[0] as i32), one_for_each_lane);
    })
}

pub fn dynamic_quantize(queue: &Queue, x: &Array, quantization: &Array, out: &Array) -> Result<()> {
    let mut call = Call::new(queue);
    let (values, axes) = (call.read(x)?, Axes::new(&mut call, &[x.layout()])?);
    let kernel = (values, axes, Lines::read(&mut call, quantization)?, call.write(out)?);
    call.each("quantize", out.numel(), kernel, |(x, axes, both, out), number| {
        let [scale, zero] = [0, 1].map(|index| both.line(number.like(0)).get(number.like(index)));
        let steps = (x.get(axes.offsets(number)[0]) / scale).unary(Unary::RoundTiesEven);
        out.set(number, (steps + zero).binary(Binary::Max, 0));
    })
}

/// Applies an elementwise op other than a map.
pub fn function_of(op: &Op, operands: &[Value], result: DType) -> Value {
    let value = match (op, operands) {
        (Op::Unary(function), &[x]) => x.unary(*function),
        (Op::Binary(function), &[a, b]) => a.binary(*function, b),
        (Op::Select, &[condition, a, b]) => condition.choose(a, b),
        (Op::Quantize(to), &[x]) => {
            let rounded = (x / f64::from(to.scale.0)).unary(Unary::RoundTiesEven) + i32::from(to.zero);
            rounded.cast(to.dtype).cast(DType::I32) - i32::from(to.lowest())
        }
        (Op::Dequantize(from), &[x]) => (x.cast(DType::F32) - f64::from(from.zero.0)) * f64::from(from.scale.0),
        (Op::Cast(_), &[x]) => x,
        _ => unreachable!("{} is not one elementwise function", op.name()),
    };
    value.cast(result)
}
