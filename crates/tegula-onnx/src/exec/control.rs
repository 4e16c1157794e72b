//! The operators that have subgraphs, which keep their own compiled segments from one call to the next.

use tegula_core::{DType, Element, Result, Shape, bail, ensure};
use tegula_runtime::{Tensor, ops};

use super::{Executor, Frame, Slot, scan};
use crate::graph::{Node, Subgraph};
use crate::operators::{flex_attention, join_values};
use crate::sequence::{Sequence, check_sequence_length};
use crate::strings::Table;
use crate::{DeclaredDim, ElementType, Value, ValueType};

#[derive(Clone, Copy)]
pub enum Control {
    FlexAttention,
    If,
    Loop,
    Scan,
    SequenceMap,
}

impl Control {
    /// `position` is that of the next node.
    pub(super) fn run(self, node: &Node, frame: &mut Frame, position: usize, executor: &Executor) -> Result<Vec<Slot>> {
        let inputs: Vec<Option<Slot>> = node.inputs.iter().map(|input| input.map(|input| frame.get(input))).collect();
        let mut callee = |subgraph| {
            let body = Callee::new(subgraph, frame, executor);
            // What nothing later reads now belongs to the subgraph alone, which can write to it in place.
            frame.release(node.reads(), position);
            body
        };
        match self {
            Self::FlexAttention => attend(node, &inputs, frame, executor),
            Self::If => {
                let branch = taken_branch(node, inputs.first().and_then(Option::as_ref).map(Slot::value))?;
                run_subgraph(branch, callee(branch).captured, executor)
            }
            Self::Loop => run_loop(&callee(node.subgraph("body")?), inputs),
            Self::Scan => scan::run(node, &callee(node.subgraph("body")?), inputs),
            Self::SequenceMap => map_sequences(&callee(node.subgraph("body")?), &present(inputs)?),
        }
    }
}

fn attend(node: &Node, inputs: &[Option<Slot>], frame: &Frame, executor: &Executor) -> Result<Vec<Slot>> {
    let inputs = inputs.iter().map(|input| input.as_ref().map(|input| executor.place(input.value())).transpose());
    let result = flex_attention(node, &inputs.collect::<Result<Vec<_>>>()?, |subgraph, argument| {
        let results = Callee::new(subgraph, frame, executor).call(vec![argument.into()])?;
        Ok(results.iter().map(|result| result.value().clone()).collect())
    });
    Ok(vec![result?.into()])
}

fn run_subgraph(subgraph: &Subgraph, inputs: Vec<Slot>, executor: &Executor) -> Result<Vec<Slot>> {
    executor.options.check()?;
    Ok(executor.run(&subgraph.graph, inputs)?.into_iter().map(Slot::into_variable).collect())
}

/// A subgraph, with the values that it captures.
pub struct Callee<'a> {
    subgraph: &'a Subgraph,
    captured: Vec<Slot>,
    executor: &'a Executor<'a>,
}

impl<'a> Callee<'a> {
    fn new(subgraph: &'a Subgraph, frame: &Frame, executor: &'a Executor<'a>) -> Self {
        Self { subgraph, captured: subgraph.captures.iter().map(|&value| frame.get(value)).collect(), executor }
    }

    pub fn call(&self, arguments: Vec<Slot>) -> Result<Vec<Slot>> {
        run_subgraph(self.subgraph, self.inputs(arguments)?, self.executor)
    }

    fn inputs(&self, arguments: Vec<Slot>) -> Result<Vec<Slot>> {
        check_arguments(self.subgraph, arguments.len())?;
        Ok(arguments.into_iter().map(Slot::into_variable).chain(self.captured.iter().cloned()).collect())
    }

    /// The type that a call would give an output whose rank is not declared, if tracing tells.
    fn infer(&self, output: usize, arguments: Vec<Slot>) -> Option<(ElementType, Shape)> {
        if let ValueType::Tensor { shape: Some(_), .. } = self.subgraph.output_types[output] {
            return None;
        }
        // A body that never runs need not be valid.
        let segment = self.executor.prepare(&self.subgraph.graph, self.inputs(arguments).ok()?).ok()?;
        segment.result_type(self.subgraph.graph.outputs[output])
    }

    fn loop_arguments(&self, iteration: i64, carried: Vec<Slot>) -> Result<Vec<Slot>> {
        Ok([self.one_value(0, iteration)?, self.one_value(1, true)?].into_iter().chain(carried).collect())
    }

    /// One value for the body's input number `input`. Some converters declare a vector where ONNX has a scalar.
    fn one_value<T: Element>(&self, input: usize, value: T) -> Result<Slot> {
        let declared = self.subgraph.input_types.get(input);
        let is_vector = matches!(declared, Some(ValueType::Tensor { shape: Some(shape), .. }) if shape.len() == 1);
        let tensor = if is_vector { Tensor::from_slice(&[value], [1])? } else { Tensor::scalar(value) };
        let hint = tensor.shape();
        Ok(Slot::Variable(tensor.into(), Some(hint)))
    }

    /// One list for each output after the first `carried`, to collect what every iteration gives.
    pub fn collectors(&self, carried: usize) -> Result<Vec<Vec<Value>>> {
        let outputs = self.subgraph.graph.outputs.len();
        ensure!(carried <= outputs, InvalidData, "its body has {outputs} outputs, but needs at least {carried}");
        Ok(vec![Vec::new(); outputs - carried])
    }

    /// Stacks what the iterations gave for the body's output number `output`.
    pub fn stack(&self, output: usize, parts: &[Value], axis: i64) -> Result<Value> {
        if !parts.is_empty() {
            return join_values(&Vec::from_iter(parts), |parts| ops::stack(parts, axis));
        }
        // With no iterations, only the declared type is known.
        let (element, dims) = match &self.subgraph.output_types[output] {
            ValueType::Tensor { element, shape } => (*element, shape.as_deref().unwrap_or_default()),
            _ => (ElementType::F32, &[][..]),
        };
        let sizes = dims.iter().map(|dim| if let DeclaredDim::Fixed(size) = dim { *size } else { 0 });
        none_of((element, sizes.collect()), axis)
    }
}

/// A stack of no tensors of the given type, in which any extent that is not a number is 0.
fn none_of((element, shape): (ElementType, Shape), axis: i64) -> Result<Value> {
    let sizes: Shape = shape.iter().map(|extent| extent.as_i64().unwrap_or(0)).collect();
    let none =
        |dtype| ops::narrow(&ops::zeros(Shape::default(), dtype)?.broadcast_to(sizes)?.unsqueeze(axis)?, axis, 0, 0);
    Ok(match element {
        ElementType::String => Table::default().at(none(DType::I64)?).into(),
        _ => Value::from_storage(element, none(element.storage()?)?),
    })
}

fn check_arguments(subgraph: &Subgraph, given: usize) -> Result<()> {
    let (name, declared) = (&subgraph.attribute, subgraph.input_types.len());
    ensure!(declared == given, InvalidData, "its {name} has {declared} inputs, but is given {given}");
    Ok(())
}

/// Fails with `NotConcrete` while tracing, unless the condition is settled by then.
pub fn taken_branch<'a>(node: &'a Node, condition: Option<&Value>) -> Result<&'a Subgraph> {
    let Some(condition) = condition else { bail!(InvalidData, "it has no condition") };
    let branch = node.subgraph(if single(condition, "the condition")? { "then_branch" } else { "else_branch" })?;
    check_arguments(branch, 0)?;
    Ok(branch)
}

fn single<T: Element>(value: &Value, role: &str) -> Result<T> {
    let tensor = value.tensor()?;
    ensure!(tensor.dtype() == T::DTYPE, DTypeMismatch, "{role} must be {}, not {value}", T::DTYPE);
    match tensor.to_vec::<T>()?[..] {
        [only] => Ok(only),
        _ => bail!(ShapeMismatch, "{role} must have one element, but is {value}"),
    }
}

pub fn present(inputs: impl IntoIterator<Item = Option<Slot>>) -> Result<Vec<Slot>> {
    let Some(inputs) = inputs.into_iter().collect() else { bail!(InvalidData, "one of its inputs is left out") };
    Ok(inputs)
}

pub fn collect(collectors: &mut [Vec<Value>], outputs: Vec<Slot>) -> Result<()> {
    check_sequence_length(collectors.iter().map(|parts| parts.len() + 1).sum())?;
    for (parts, output) in collectors.iter_mut().zip(outputs) {
        output.value().storage()?;
        parts.push(output.value().clone());
    }
    Ok(())
}

fn run_loop(body: &Callee, inputs: Vec<Option<Slot>>) -> Result<Vec<Slot>> {
    let given = |index: usize| inputs.get(index).and_then(Option::as_ref);
    let trips = given(0).map_or(Ok(i64::MAX), |trips| single(trips.value(), "the trip count"))?;
    let mut goes_on = given(1).map_or(Ok(true), |condition| single(condition.value(), "the condition"))?;
    let mut carried = present(inputs.into_iter().skip(2))?;
    let first_collected = 1 + carried.len();
    let mut collectors = body.collectors(first_collected)?;
    for iteration in 0..trips {
        if !goes_on {
            break;
        }
        carried = body.call(body.loop_arguments(iteration, carried)?)?;
        collect(&mut collectors, carried.split_off(first_collected))?;
        // The schema ignores the body's condition when the node has none, but exported loops rely on it all the same.
        goes_on = single(carried.remove(0).value(), "the condition")?;
    }
    let mut stacked = Vec::new();
    for (parts, output) in collectors.iter().zip(first_collected..) {
        let inferred =
            if parts.is_empty() { body.infer(output, body.loop_arguments(0, carried.clone())?) } else { None };
        stacked.push(inferred.map_or_else(|| body.stack(output, parts, 0), |part| none_of(part, 0))?.into());
    }
    Ok(carried.into_iter().chain(stacked).collect())
}

fn map_sequences(body: &Callee, inputs: &[Slot]) -> Result<Vec<Slot>> {
    let Some(first) = inputs.first() else { bail!(InvalidData, "it has no sequence to map") };
    let length = first.value().sequence()?.len();
    let mut sequences = vec![Sequence::default(); body.subgraph.graph.outputs.len()];
    for index in 0..length {
        let arguments = inputs.iter().map(|input| match input.value() {
            Value::Sequence(values) if values.len() == length => Ok(values[index].clone().into()),
            Value::Sequence(values) => bail!(ShapeMismatch, "its sequences have {length} and {} values", values.len()),
            _ => Ok(input.clone()),
        });
        let outputs = body.call(arguments.collect::<Result<_>>()?)?;
        for (sequence, output) in sequences.iter_mut().zip(outputs) {
            *sequence = sequence.with(index, output.value().clone())?;
        }
    }
    Ok(sequences.into_iter().map(|values| Value::Sequence(values).into()).collect())
}
