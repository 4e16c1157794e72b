//! Control flow, sequences and optionals.

use tegula_core::{Dim, Result, bail, ensure};
use tegula_runtime::{Device, Tensor, ops};

use super::slicing::joined;
use super::{Body, Call, Operator, StringUse, join_values, known, one, values};
use crate::exec::Control;
use crate::sequence::check_sequence_length;
use crate::{Attributes, Sequence, Value};

/// A split into more parts runs eagerly, rather than as one op of the graph for each.
const MAX_TRACED_PARTS: usize = 1024;

pub const OPERATORS: &[Operator] = &[
    Operator::new("If", 1, Body::Control(Control::If)),
    Operator::new("Loop", 1, Body::Control(Control::Loop)),
    Operator::new("Scan", 8, Body::Control(Control::Scan)),
    Operator::new("SequenceMap", 17, Body::Control(Control::SequenceMap)),
    values("ConcatFromSequence", 11, join),
    values("Identity", 1, |call| Ok(vec![call.value(0)?.clone()])),
    values("Optional", 15, |call| Ok(vec![call.optional_value(0).cloned().unwrap_or(Value::None)])),
    values("OptionalGetElement", 15, |call| match call.value(0)? {
        Value::None => bail!(InvalidArgument, "the optional is empty"),
        value => Ok(vec![value.clone()]),
    }),
    one("OptionalHasElement", 15, |call| {
        Ok(Tensor::scalar(!matches!(call.optional_value(0), None | Some(Value::None))))
    }),
    values("SequenceAt", 11, |call| {
        call.input(1)?;
        let values = call.value(0)?.sequence()?;
        Ok(vec![values[position(call, 1, values.len())?].clone()])
    }),
    values("SequenceConstruct", 11, |call| {
        Ok(vec![Value::Sequence(call.values()?.into_iter().map(member).collect::<Result<_>>()?)])
    }),
    values("SequenceEmpty", 11, |_| Ok(vec![Value::Sequence(Sequence::default())])),
    values("SequenceErase", 11, erase),
    values("SequenceInsert", 11, insert),
    one("SequenceLength", 11, |call| Ok(Tensor::scalar(call.value(0)?.sequence()?.len() as i64))),
    values("SplitToSequence", 11, split).on_strings(StringUse::Moves(&[0])),
];

/// Operators only put tensors in sequences, so none can nest them without end.
fn member(value: &Value) -> Result<Value> {
    value.storage().map(|_| value.clone())
}

/// Which of `places` places in the sequence an input names. The default is the last.
fn position(call: &Call, input: usize, places: usize) -> Result<usize> {
    let (length, places) = (call.value(0)?.sequence()?.len() as i64, places as i64);
    let given = call.number(input)?.unwrap_or(places - 1);
    ensure!((-length..places).contains(&given), IndexOutOfRange, "a sequence of {length} has no position {given}");
    Ok(if given < 0 { given + length } else { given } as usize)
}

fn insert(call: &Call) -> Result<Vec<Value>> {
    let (values, inserted) = (call.value(0)?.sequence()?, member(call.value(1)?)?);
    Ok(vec![Value::Sequence(values.with(position(call, 2, values.len() + 1)?, inserted)?)])
}

fn erase(call: &Call) -> Result<Vec<Value>> {
    let values = call.value(0)?.sequence()?;
    Ok(vec![Value::Sequence(values.without(position(call, 1, values.len())?))])
}

fn join(call: &Call) -> Result<Vec<Value>> {
    let mut sequence = call.value(0)?.clone();
    // Its tensors lie wherever they were made, and meet on the GPU if any is there.
    let gpu = sequence.sequence()?.iter().flat_map(Value::tensor).map(Tensor::device).find(|at| *at != Device::Cpu);
    if let Some(gpu) = gpu {
        sequence = sequence.moved(&|_| gpu)?;
    }
    let (axis, is_new) = (call.required("axis", Attributes::int)?, call.flag_or("new_axis", false)?);
    let parts = Vec::from_iter(sequence.sequence()?.iter());
    Ok(vec![join_values(&parts, |parts| if is_new { ops::stack(parts, axis) } else { joined(parts, axis) })?])
}

fn split(call: &Call) -> Result<Vec<Value>> {
    let (x, axis, given) = (call.input(0)?, call.int_or("axis", 0)?, call.optional(1)?);
    let lengths = if given.is_some_and(|lengths| lengths.rank() > 0) {
        call.dims(1)?
    } else {
        let (extent, length) = (known(&x.dim(axis)?)?, call.number::<i64>(1)?.unwrap_or(1));
        ensure!(length > 0, InvalidArgument, "the length {length} of its parts is not positive");
        let length = length as usize;
        check_sequence_length(extent.div_ceil(length))?;
        (0..extent).step_by(length).map(|start| Dim::from(length.min(extent - start))).collect()
    };
    let drop_axis = given.is_none() && !call.flag_or("keepdims", true)?;
    ensure!(lengths.len() <= MAX_TRACED_PARTS || !call.is_traced(), NotConcrete, "it runs eagerly");
    // One part of the whole length checks that the lengths add up.
    let (whole, mut start) = (ops::split(x, axis, [lengths.iter().sum::<Dim>()])?.remove(0), Dim::ZERO);
    let parts = lengths.iter().map(|length| {
        call.check_interruption()?;
        let part = ops::narrow(&whole, axis, &start, length)?;
        start = &start + length;
        if drop_axis { ops::squeeze(&part, axis) } else { Ok(part) }.map(Value::from)
    });
    Ok(vec![Value::Sequence(parts.collect::<Result<_>>()?)])
}
