//! Scan: a loop over slices of its inputs, with carried state.

use tegula_core::{Result, bail, ensure};
use tegula_runtime::{Tensor, ops};

use super::Slot;
use super::control::{Callee, collect, present};
use crate::graph::Node;
use crate::{Attributes, Value};

/// Which way each scanned input is read, or each collected output is written.
#[derive(Default)]
struct Directions<'a> {
    axes: &'a [i64],
    reversed: &'a [i64],
}

impl<'a> Directions<'a> {
    fn new(node: &'a Node, axes: &str, directions: &str) -> Result<Self> {
        let list = |name| node.attributes.ints(name).map(Option::unwrap_or_default);
        Ok(Self { axes: list(axes)?, reversed: list(directions)? })
    }

    fn axis(&self, index: usize) -> i64 {
        self.axes.get(index).copied().unwrap_or(0)
    }

    fn is_reversed(&self, index: usize) -> bool {
        self.reversed.get(index) == Some(&1)
    }
}

pub fn run(node: &Node, body: &Callee, inputs: Vec<Option<Slot>>) -> Result<Vec<Slot>> {
    let batched = node.opset < 9;
    let mut inputs = inputs.into_iter();
    let lengths = if batched { inputs.next().flatten() } else { None };
    let mut states = present(inputs)?;
    let count = node.attributes.required("num_scan_inputs", Attributes::int)?;
    ensure!((1..=states.len() as i64).contains(&count), InvalidData, "it scans {count} of its {} inputs", states.len());
    let scanned = states.split_off(states.len() - count as usize);
    if batched {
        return scan_batches(node, body, lengths.as_ref(), &tensors(&states)?, &tensors(&scanned)?);
    }
    let reading = Directions::new(node, "scan_input_axes", "scan_input_directions")?;
    scan(body, states, &scanned, &reading, &Directions::new(node, "scan_output_axes", "scan_output_directions")?)
}

fn tensors(slots: &[Slot]) -> Result<Vec<Tensor>> {
    slots.iter().map(|slot| slot.value().tensor().cloned()).collect()
}

fn scan(
    body: &Callee,
    mut states: Vec<Slot>,
    scanned: &[Slot],
    reading: &Directions,
    writing: &Directions,
) -> Result<Vec<Slot>> {
    let length_of = |(index, input): (usize, &Slot)| {
        let input = input.value().storage()?.1;
        Ok(input.sizes()?[input.shape().axis(reading.axis(index))?])
    };
    let lengths = scanned.iter().enumerate().map(length_of).collect::<Result<Vec<usize>>>()?;
    let (length, carried) = (lengths[0], states.len());
    ensure!(lengths.iter().all(|&other| other == length), ShapeMismatch, "its inputs have the lengths {lengths:?}");
    let mut collectors = body.collectors(carried)?;
    for step in 0..length {
        for (index, input) in scanned.iter().enumerate() {
            let position = if reading.is_reversed(index) { length - 1 - step } else { step };
            let slice = input.value().rearranged(|input| ops::select(input, reading.axis(index), position))?;
            let hint = slice.storage()?.1.shape();
            states.push(Slot::Variable(slice, Some(hint)));
        }
        states = body.call(states)?;
        collect(&mut collectors, states.split_off(carried))?;
    }
    for (index, mut parts) in collectors.into_iter().enumerate() {
        if writing.is_reversed(index) {
            parts.reverse();
        }
        states.push(body.stack(carried + index, &parts, writing.axis(index))?.into());
    }
    Ok(states)
}

/// Opset 8: every input has a leading batch axis, and each row may have a length of its own.
fn scan_batches(
    node: &Node,
    body: &Callee,
    lengths: Option<&Slot>,
    states: &[Tensor],
    scanned: &[Tensor],
) -> Result<Vec<Slot>> {
    let [batch, longest, ..] = scanned[0].sizes()?[..] else { bail!(ShapeMismatch, "its inputs need two axes") };
    let lengths = lengths.map(|lengths| lengths.value().tensor()?.to_vec::<i64>()).transpose()?;
    let reading = Directions::new(node, "", "directions")?;
    let mut outputs = body.collectors(0)?;
    for row in 0..batch {
        let length = lengths.as_ref().map_or(Some(longest as i64), |lengths| lengths.get(row).copied());
        let Some(length) = length.filter(|length| (0..=longest as i64).contains(length)) else {
            bail!(IndexOutOfRange, "row {row} has no sequence length from 0 to {longest}")
        };
        let row_states = states.iter().map(|state| ops::select(state, 0, row).map(Slot::from));
        let row_inputs =
            scanned.iter().map(|input| ops::narrow(&ops::select(input, 0, row)?, 0, 0, length).map(Slot::from));
        let row_inputs = row_inputs.collect::<Result<Vec<_>>>()?;
        let results = scan(body, row_states.collect::<Result<_>>()?, &row_inputs, &reading, &Directions::default())?;
        for (index, result) in tensors(&results)?.into_iter().enumerate() {
            outputs[index].push(Value::from(if index < states.len() {
                result
            } else {
                crate::operators::pad_end(&result, 0, longest as i64 - length)?
            }));
        }
    }
    outputs.iter().enumerate().map(|(index, rows)| Ok(body.stack(index, rows, 0)?.into())).collect()
}
