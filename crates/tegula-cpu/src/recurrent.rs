//! Walks the steps of a recurrent layer, each direction on a thread of its own.

use std::sync::OnceLock;

use tegula_core::{DType, Layout, Result};
use tegula_device::Array;
use tegula_graph::op::{Activation, Cell, Exact, Recurrent};
use tegula_simd::matmul::{self, Rhs};
use tegula_simd::mixed_gemm::{self, Activations, BlockQuantized, Blocks, Format, Packed};
use tegula_simd::{Cpu, Epilogue, Isa, Matrix, math};

use crate::operands::{Dense, Scratch, compute};

/// The weights of a smaller layer stay in the second-level cache as floats, so rounding would gain little.
const MIN_QUANTIZED_HIDDEN: usize = 128;

/// How many of a direction's gates its first product gives, and how many its second. A GRU's candidate is a product of
/// its own, which may have to wait for the reset gate.
fn products(cell: Cell, hidden: usize) -> [usize; 2] {
    if matches!(cell, Cell::Gru { .. }) { [2 * hidden, hidden] } else { [cell.gate_count() * hidden, 0] }
}

/// Packs the hidden weights, or their `quantized` form: for each direction, those of each of its [`products`].
pub fn pack(cpu: Cpu, cell: Cell, weights: &Array, quantized: &[&Array]) -> Result<Array> {
    let (directions, hidden) = (weights.sizes()[0], weights.sizes()[2]);
    let is_worth_it = hidden.is_multiple_of(8) && (MIN_QUANTIZED_HIDDEN..=Blocks::MAX_LEN).contains(&hidden);
    let blocks = Blocks { len: hidden, half_scales: false, zero_points: true };
    let format = (is_worth_it && !quantized.is_empty()).then_some(Format::Int8(blocks));
    let sources = if format.is_some() { quantized } else { std::slice::from_ref(&weights) };
    let dense = sources.iter().map(|x| Dense::row_major(cpu, x)).collect::<Result<Vec<_>>>()?;
    let parts =
        products(cell, hidden).map(|gates| (gates, packed_len(cpu.isa, format, hidden, gates))).repeat(directions);
    Array::packed(DType::F32, weights.sizes(), format, parts.iter().map(|(_, len)| len).sum(), |mut out| {
        let mut done = 0;
        for &(gates, len) in parts.iter().filter(|(gates, _)| *gates > 0) {
            let (out, own) =
                (out.split_off_mut(..len).expect("each part has its room"), done * hidden..(done + gates) * hidden);
            if let Some(format) = format {
                let [scales, zeros] = [1, 2].map(|input| &dense[input].values()[done..][..gates]);
                let quants = BlockQuantized { quants: &dense[0].values()[own], scales, zero_points: Some(zeros) };
                mixed_gemm::pack_quantized(cpu, format, hidden, gates, quants, out);
            } else {
                matmul::pack(
                    cpu,
                    Matrix::row_major(&dense[0].values()[own], gates, hidden).transposed(),
                    bytemuck::cast_slice_mut(out),
                );
            }
            done += gates;
        }
    })
}

/// In bytes.
fn packed_len(isa: Isa, format: Option<Format>, hidden: usize, gates: usize) -> usize {
    format.map_or(matmul::packed_len(isa, hidden, gates) * size_of::<f32>(), |format| {
        mixed_gemm::packed_len(isa, format, hidden, gates)
    })
}

pub fn recurrent(cpu: Cpu, op: &Recurrent, inputs: &[&Array], sizes: &[usize]) -> Result<Array> {
    let (weights, (inputs, quantized)) = (inputs[Recurrent::WEIGHTS], inputs.split_at(Recurrent::QUANTS));
    let weights = if weights.is_packed() { weights } else { &pack(cpu, op.cell, weights, quantized)? };
    let format = weights.packing::<Option<Format>>().copied().flatten();
    let inputs = inputs.iter().enumerate().map(|(index, &x)| match index {
        Recurrent::WEIGHTS => Ok(Dense::packed(weights)),
        _ => Dense::row_major(cpu, x),
    });
    let inputs = inputs.collect::<Result<Vec<_>>>()?;
    let (extents, failure) = ([sizes[1] - 2, sizes[2], sizes[3]], OnceLock::new());
    inputs[Recurrent::LENGTHS].values().iter().try_for_each(|&length| Recurrent::check_length(length, extents[0]))?;
    let states = compute(DType::F32, Layout::contiguous(sizes), |out: &mut [f32]| {
        cpu.pool.for_each_chunk(out, out.len() / op.reversed.len(), |direction, out| {
            if let Err(error) = walk(cpu, (op, format), &inputs, extents, direction, out) {
                failure.get_or_init(|| error);
            }
        });
    })?;
    failure.into_inner().map_or(Ok(states), Err)
}

fn walk(
    cpu: Cpu,
    (op, format): (&Recurrent, Option<Format>),
    inputs: &[Dense],
    [steps, batch, hidden]: [usize; 3],
    direction: usize,
    out: &mut [f32],
) -> Result<()> {
    let (directions, gates) = (op.reversed.len(), op.cell.gate_count() * hidden);
    let (all_projected, lengths) =
        (inputs[Recurrent::PROJECTED].values::<f32>(), inputs[Recurrent::LENGTHS].values::<i64>());
    let own = |input: usize| share(inputs[input].values::<f32>(), direction, directions);
    let (history, last) = out.split_at_mut(steps * batch * hidden);
    let (states, memories) = last.split_at_mut(batch * hidden);
    states.copy_from_slice(own(Recurrent::HIDDEN_STATE));
    memories.copy_from_slice(own(Recurrent::CELL_STATE));

    let [early, _] = products(op.cell, hidden);
    let weights = share(inputs[Recurrent::WEIGHTS].bytes(), direction, directions)
        .split_at(packed_len(cpu.isa, format, hidden, early));
    let bias = own(Recurrent::BIAS).split_at(early);
    let mut main = Product::new((weights.0, format), bias.0, batch)?;
    let mut candidate = Product::new((weights.1, format), bias.1, batch)?;
    let rules = Rules {
        isa: cpu.isa,
        functions: op.activations_of(direction),
        clip: op.clip,
        peepholes: own(Recurrent::PEEPHOLES),
    };

    for count in 0..steps {
        let step = if op.reversed[direction] { steps - 1 - count } else { count };
        let projected = |row: usize| &all_projected[((step * batch + row) * directions + direction) * gates..][..gates];
        let (sums, next) = (main.apply(cpu, states), &mut history[step * batch * hidden..][..batch * hidden]);
        for (row, sums) in sums.chunks_mut(early).enumerate() {
            combine(sums, projected(row), |sum, projected| sum + projected);
        }
        let candidates = match op.cell {
            Cell::Gru { linear_before_reset, reset_first } => {
                rules.activate(0, sums);
                let resets = &sums[if reset_first { 0 } else { hidden }..];
                next.copy_from_slice(states);
                if !linear_before_reset {
                    reset(next, resets, hidden);
                }
                let candidates = candidate.apply(cpu, next);
                if linear_before_reset {
                    reset(candidates, resets, hidden);
                }
                candidates
            }
            _ => &mut [],
        };
        for (row, (sums, next)) in sums.chunks_mut(early).zip(next.chunks_mut(hidden)).enumerate() {
            let place = row * hidden..(row + 1) * hidden;
            if step as i64 >= lengths[row] {
                next.fill(0.0);
                continue;
            }
            let state = &mut states[place.clone()];
            match op.cell {
                Cell::Elman => rules.elman(sums, state),
                Cell::Gru { reset_first, .. } => {
                    let update = &sums[if reset_first { hidden } else { 0 }..];
                    rules.gru(update, &projected(row)[early..], &mut candidates[place], state);
                }
                Cell::Lstm { coupled, order } => rules.lstm(sums, coupled, order, &mut memories[place], state),
            }
            next.copy_from_slice(state);
        }
    }
    // As in ONNX Runtime, an empty sequence ends in zeros, whatever it began with.
    for (row, _) in lengths.iter().enumerate().filter(|(_, length)| **length == 0) {
        states[row * hidden..][..hidden].fill(0.0);
        memories[row * hidden..][..hidden].fill(0.0);
    }
    Ok(())
}

/// One of `count` equal parts.
fn share<T>(values: &[T], index: usize, count: usize) -> &[T] {
    &values[index * (values.len() / count)..][..values.len() / count]
}

fn combine(values: &mut [f32], others: &[f32], function: impl Fn(f32, f32) -> f32) {
    values.iter_mut().zip(others).for_each(|(value, &other)| *value = function(*value, other));
}

/// Multiplies each row by its reset gates, which lie two rows apart.
fn reset(values: &mut [f32], gates: &[f32], hidden: usize) {
    for (values, gates) in values.chunks_mut(hidden).zip(gates.chunks(2 * hidden)) {
        combine(values, gates, |value, gate| value * gate);
    }
}

/// `states · weightsᵀ + bias`, once for each step.
struct Product<'a> {
    packed: (&'a [u8], Option<Format>),
    bias: &'a [f32],
    batch: usize,
    result: Scratch,
}

impl<'a> Product<'a> {
    fn new(packed: (&'a [u8], Option<Format>), bias: &'a [f32], batch: usize) -> Result<Self> {
        Ok(Self { packed, bias, batch, result: Scratch::new(batch * size_of_val(bias))? })
    }

    fn apply(&mut self, cpu: Cpu, states: &[f32]) -> &mut [f32] {
        let (states, result) = (Matrix::row_major(states, self.batch, states.len() / self.batch), self.result.values());
        let (rows, cols, epilogue) =
            (states.cols, self.bias.len(), Epilogue { bias: Some(self.bias), ..Epilogue::default() });
        match self.packed {
            (data, Some(format)) => mixed_gemm::matmul(
                cpu,
                states,
                Packed { format, data, rows, cols },
                Activations::Int8,
                epilogue,
                result,
            ),
            (data, None) => matmul::matmul(
                cpu,
                states,
                Rhs::Packed { data: bytemuck::cast_slice(data), rows, cols },
                epilogue,
                result,
            ),
        }
        result
    }
}

/// How one direction turns the gates of one sequence into its next state.
struct Rules<'a> {
    isa: Isa,
    functions: &'a [Activation],
    clip: Option<Exact<f32>>,
    peepholes: &'a [f32],
}

impl Rules<'_> {
    fn activate(&self, function: usize, values: &mut [f32]) {
        if let Some(Exact(clip)) = self.clip {
            values.iter_mut().for_each(|value| *value = value.clamp(-clip, clip));
        }
        apply(self.functions[function], self.isa, values);
    }

    fn elman(&self, sums: &[f32], state: &mut [f32]) {
        state.copy_from_slice(sums);
        self.activate(0, state);
    }

    fn gru(&self, update: &[f32], projected: &[f32], candidate: &mut [f32], state: &mut [f32]) {
        combine(candidate, projected, |sum, projected| sum + projected);
        self.activate(1, candidate);
        for ((state, candidate), update) in state.iter_mut().zip(candidate).zip(update) {
            *state = (1.0 - update) * *candidate + update * *state;
        }
    }

    fn lstm(&self, sums: &mut [f32], coupled: bool, order: [usize; 4], memory: &mut [f32], state: &mut [f32]) {
        let hidden = state.len();
        let places = order.map(|gate| gate * hidden..(gate + 1) * hidden);
        let [input, forget, candidate, output] = sums.get_disjoint_mut(places).expect("each gate has its own place");
        let open = |gate: &mut [f32], index: usize, memory: &[f32]| {
            let peeks = share(self.peepholes, index, 3).iter().zip(memory);
            gate.iter_mut().zip(peeks).for_each(|(gate, (weight, memory))| *gate += weight * memory);
            self.activate(0, gate);
        };
        open(input, 0, memory);
        if coupled {
            combine(forget, input, |_, input| 1.0 - input);
        } else {
            open(forget, 2, memory);
        }
        self.activate(1, candidate);
        for (((memory, forget), input), candidate) in memory.iter_mut().zip(&*forget).zip(&*input).zip(&*candidate) {
            *memory = forget * *memory + input * candidate;
        }
        open(output, 1, memory);
        state.copy_from_slice(memory);
        apply(self.functions[2], self.isa, state);
        combine(state, output, |state, output| state * output);
    }
}

fn apply(function: Activation, isa: Isa, values: &mut [f32]) {
    match function {
        Activation::Sigmoid => map(isa, values, math::sigmoid),
        Activation::Tanh => map(isa, values, math::tanh),
        Activation::Relu => map(isa, values, |x| x.clamp(0.0, f32::INFINITY)),
        Activation::Softsign => map(isa, values, |x| x / (1.0 + x.abs())),
        Activation::Softplus => map(isa, values, |x| x.max(0.0) + (-x.abs()).exp().ln_1p()),
        Activation::LeakyRelu(Exact(slope)) => map(isa, values, |x| if x < 0.0 { slope * x } else { x }),
        Activation::ThresholdedRelu(Exact(threshold)) => map(isa, values, |x| if x <= threshold { 0.0 } else { x }),
        Activation::Elu(Exact(alpha)) => map(isa, values, |x| if x < 0.0 { alpha * x.exp_m1() } else { x }),
        Activation::Affine(Exact(alpha), Exact(beta)) => map(isa, values, |x| alpha * x + beta),
        Activation::ScaledTanh(Exact(alpha), Exact(beta)) => map(isa, values, |x| alpha * (beta * x).tanh()),
        Activation::HardSigmoid(Exact(alpha), Exact(beta)) => map(isa, values, |x| (alpha * x + beta).clamp(0.0, 1.0)),
    }
}

fn map(isa: Isa, values: &mut [f32], function: impl Fn(f32) -> f32) {
    isa.vectorize(
        #[inline(always)]
        || {
            for value in values {
                *value = function(*value);
            }
        },
    );
}
