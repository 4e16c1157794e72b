//! Tile IR, run as plainly as it is documented.

use tegula_core::{DType, Error, Layout, Result, Scalar};
use tegula_tile::ir::{Atomic, Binary, Field, Instruction, Label, Op, Program, Reg, Region, Shown, Text};

use crate::Tensor;

pub enum Operand {
    Value(Vec<Scalar>),
    Array(Tensor),
}

enum Leave {
    Scope(Label),
    Launch(Error),
}

type Flow<T> = std::result::Result<T, Leave>;

const ZERO: Scalar = Scalar::Int(0);

struct Machine<'a> {
    program: &'a Program,
    operands: &'a mut [Operand],
    registers: Vec<Vec<Scalar>>,
    grid: &'a [usize],
    position: Vec<usize>,
    printed: Vec<String>,
}

/// Runs the blocks in order, and returns what they print.
pub fn run(program: &Program, grid: &[usize], operands: &mut [Operand]) -> Result<Vec<String>> {
    let registers = vec![vec![]; program.registers.len()];
    let mut machine = Machine { program, operands, registers, grid, position: vec![], printed: vec![] };
    for block in 0..grid.iter().product() {
        machine.position = coordinates(grid, block);
        match machine.region(&program.body, &[]) {
            Ok(_) => {}
            Err(Leave::Launch(error)) => return Err(error),
            Err(Leave::Scope(label)) => panic!("no scope {label:?}"),
        }
    }
    Ok(machine.printed)
}

fn coordinates(extents: &[usize], position: usize) -> Vec<usize> {
    Layout::contiguous(extents).axes().map(|(extent, stride)| position / stride % extent).collect()
}

fn count(value: usize) -> Scalar {
    Scalar::Int(value as i64)
}

impl Machine<'_> {
    fn region(&mut self, region: &Region, arguments: &[Scalar]) -> Flow<Vec<Scalar>> {
        for (parameter, &argument) in region.parameters.iter().zip(arguments) {
            self.registers[parameter.0] = vec![argument];
        }
        for instruction in &region.instructions {
            let results = self.step(instruction)?;
            assert_eq!(results.len(), instruction.results.len());
            for (&reg, mut values) in instruction.results.iter().zip(results) {
                assert_eq!(values.len(), self.program[reg].elements());
                values.iter_mut().for_each(|value| *value = value.cast(self.program[reg].dtype));
                self.registers[reg.0] = values;
            }
        }
        Ok(self.elements(&region.results, 0))
    }

    fn elements(&self, registers: &[Reg], position: usize) -> Vec<Scalar> {
        registers.iter().map(|reg| self.registers[reg.0][position]).collect()
    }

    fn step(&mut self, instruction: &Instruction) -> Flow<Vec<Vec<Scalar>>> {
        let Instruction { op, operands, regions, results, .. } = instruction;
        match op {
            Op::Map { .. } | Op::Reduce { .. } | Op::Scan => return self.per_element(instruction),
            Op::If => _ = self.region(&regions[usize::from(!self.elements(operands, 0)[0].to::<bool>())], &[])?,
            Op::Loop { .. } => loop {
                self.region(&regions[0], &[])?;
            },
            Op::Scope(own) => match self.region(&regions[0], &[]) {
                Err(Leave::Scope(label)) if label == *own => {}
                other => _ = other?,
            },
            Op::Exit(label) => return Err(Leave::Scope(*label)),
            Op::Print(text) => self.printed.push(self.text(text, operands)),
            Op::Fail(code, text) => return Err(Leave::Launch(Error::new(*code, self.text(text, operands)))),
            _ if results.is_empty() => self.effect(op, operands),
            _ => return Ok(vec![self.value(op, operands, results[0])]),
        }
        Ok(vec![])
    }

    fn value(&mut self, op: &Op, operands: &[Reg], result: Reg) -> Vec<Scalar> {
        let (x, result) = (self.elements(operands, 0), self.program[result]);
        let scalar = match *op {
            Op::Constant(value) => value,
            Op::Argument(Field { parameter, field }) => match &self.operands[parameter] {
                Operand::Value(fields) => fields[field],
                Operand::Array(_) => panic!("an array where a value belongs"),
            },
            Op::Position(axis) => count(*self.position.get(axis).unwrap_or(&0)),
            Op::GridExtent(axis) => count(*self.grid.get(axis).unwrap_or(&1)),
            Op::ArrayExtent { parameter, axis } => count(self.array(parameter).layout.sizes[axis]),
            Op::Unary(op) => op.evaluate(result.dtype, x[0]),
            Op::Binary(op) => op.evaluate(result.dtype, x[0], x[1]),
            Op::Compare(op) => op.evaluate(self.program[operands[0]].dtype, x[0], x[1]).into(),
            Op::Cast => x[0],
            Op::Select => x[if x[0].to() { 1 } else { 2 }],
            Op::Get => *self.registers[operands[0].0].get(x[1].to::<u32>() as usize).unwrap_or(&ZERO),
            Op::Read(field) => self.read(field, &x, &[]).unwrap_or(ZERO),
            Op::Atomic(atomic, field) => {
                let old = self.read(field, &x[2..], &[]).unwrap_or(ZERO);
                let new = match atomic {
                    Atomic::Add => Binary::Add.evaluate(result.dtype, old, x[0]),
                    Atomic::Min => Binary::Min.evaluate(result.dtype, old, x[0]),
                    Atomic::Max => Binary::Max.evaluate(result.dtype, old, x[0]),
                    Atomic::CompareExchange if old != x[1] => old,
                    Atomic::Exchange | Atomic::CompareExchange => x[0],
                };
                self.write(field, &x[2..], &[], new);
                old
            }
            Op::Zero => return vec![ZERO; result.elements()],
            Op::Copy => return self.registers[operands[0].0].clone(),
            Op::Load(field) => {
                let element = |i: usize| self.read(field, &x[1..], &coordinates(result.extents, i)).unwrap_or(x[0]);
                return (0..result.elements()).map(element).collect();
            }
            _ => panic!("{op:?} has no value"),
        };
        vec![scalar]
    }

    fn effect(&mut self, op: &Op, operands: &[Reg]) {
        let values: Vec<_> = operands.iter().map(|reg| self.registers[reg.0].clone()).collect();
        let (first, index) = (self.program[operands[0]], self.elements(&operands[1..], 0));
        let target = &mut self.registers[operands[0].0];
        match *op {
            Op::Assign => target.clone_from(&values[1]),
            Op::Set | Op::Scatter { .. } => {
                for (position, &value) in values[1].iter().zip(&values[2]) {
                    if let Some(old) = target.get_mut(position.to::<u32>() as usize) {
                        let adds = *op == Op::Scatter { add: true };
                        *old = if adds { Binary::Add.evaluate(first.dtype, *old, value) } else { value };
                    }
                }
            }
            Op::Matmul => {
                let (a, b, n) = (&values[1], &values[2], first.extents[1]);
                let depth = b.len() / n;
                for (position, c) in target.iter_mut().enumerate() {
                    let term = |k: usize| a[position / n * depth + k].to::<f64>() * b[k * n + position % n].to::<f64>();
                    *c = Scalar::Float(c.to::<f64>() + (0..depth).map(term).sum::<f64>()).cast(first.dtype);
                }
            }
            Op::Update(op, field) => {
                let old = self.read(field, &index, &[]).unwrap_or(ZERO);
                self.write(field, &index, &[], op.evaluate(first.dtype, old, values[0][0]));
            }
            Op::Write(field) | Op::Store(field) => {
                for (position, &value) in values[0].iter().enumerate() {
                    self.write(field, &index, &coordinates(first.extents, position), value);
                }
            }
            _ => panic!("{op:?} has no effect"),
        }
    }

    fn per_element(
        &mut self,
        Instruction { op, operands, regions, results, .. }: &Instruction,
    ) -> Flow<Vec<Vec<Scalar>>> {
        let (body, mut rows) = (&regions[0], Vec::<Vec<Scalar>>::new());
        match *op {
            Op::Map { elements } => {
                for i in 0..elements {
                    rows.push(self.region(body, &[vec![count(i)], self.elements(operands, i)].concat())?);
                }
            }
            Op::Reduce { extent, inner } => {
                for i in 0..self.program[results[0]].elements() {
                    let first = i / inner * extent * inner + i % inner;
                    let mut total = self.elements(operands, first);
                    for step in 1..extent {
                        total = self.region(body, &[total, self.elements(operands, first + step * inner)].concat())?;
                    }
                    rows.push(total);
                }
            }
            _ => {
                rows.push(self.elements(operands, 0));
                for i in 1..self.program[results[0]].elements() {
                    rows.push(self.region(body, &[rows[i - 1].clone(), self.elements(operands, i)].concat())?);
                }
            }
        }
        Ok((0..results.len()).map(|field| rows.iter().map(|row| row[field]).collect()).collect())
    }

    fn array(&self, parameter: usize) -> &Tensor {
        let Operand::Array(tensor) = &self.operands[parameter] else { panic!("a value where an array belongs") };
        tensor
    }

    /// The type and byte offset of a field of the element that lies `within` the last axes from `offset` on.
    fn address(
        &self,
        Field { parameter, field }: Field,
        offset: &[Scalar],
        within: &[usize],
    ) -> Option<(DType, usize)> {
        let (tensor, (bytes, dtype)) =
            (self.array(parameter), self.program.parameters[parameter].element.fields[field]);
        let within = std::iter::repeat_n(&0, offset.len() - within.len()).chain(within);
        let mut position = tensor.layout.offset;
        for ((start, &step), (size, stride)) in offset.iter().zip(within).zip(tensor.layout.axes()) {
            position += usize::try_from(start.to::<i64>() + step as i64).ok().filter(|&i| i < size)? * stride;
        }
        Some((dtype, position * tensor.dtype.size() + bytes))
    }

    fn read(&self, field: Field, offset: &[Scalar], within: &[usize]) -> Option<Scalar> {
        self.address(field, offset, within).map(|(dtype, at)| self.array(field.parameter).read(dtype, at))
    }

    fn write(&mut self, field: Field, offset: &[Scalar], within: &[usize], value: Scalar) {
        if let (Some((dtype, at)), Operand::Array(tensor)) =
            (self.address(field, offset, within), &mut self.operands[field.parameter])
        {
            tensor.write(dtype, at, value);
        }
    }

    fn text(&self, text: &Text, mut operands: &[Reg]) -> String {
        let shown = text.fields.iter().map(|&fields| {
            let own = operands.split_off(..fields).unwrap();
            let fields = own.iter().map(|&reg| (self.program[reg].dtype, self.registers[reg.0].clone())).collect();
            Shown { extents: self.program[own[0]].extents, fields }
        });
        Text::fill(text.pieces, &Vec::from_iter(shown))
    }
}
