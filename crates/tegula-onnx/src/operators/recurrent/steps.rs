//! The kernel that walks a recurrent network's steps.

use parking_lot::Mutex;
use tegula_core::{Result, ensure};
use tegula_simd::matmul::{self, Rhs};
use tegula_simd::{Cpu, Epilogue, Isa, Matrix};

use super::activation::Activation::{self, Sigmoid, Tanh};
use crate::operators::kernel::{Operands, Scratch};

/// Packing the weights costs about as much as this many steps gain by it.
const MIN_PACKED_STEPS: usize = 8;

// The kernel's operands.
/// `[steps, batch, directions * gates]`
const PROJECTED: usize = 0;
/// `[directions, gates, hidden]`
const WEIGHTS: usize = 1;
/// `[directions, gates]`
const BIAS: usize = 2;
/// `[batch]`
const LENGTHS: usize = 3;
/// `[directions, batch, hidden]`
const INITIAL_STATE: usize = 4;
/// `[directions, batch, hidden]`
const INITIAL_MEMORY: usize = 5;
/// `[directions, 3 * hidden]`
const PEEPHOLES: usize = 6;

#[derive(Clone, Copy)]
pub enum Cell {
    Plain,
    /// The gates are update, reset and candidate.
    Gru {
        linear_before_reset: bool,
    },
    /// The gates are input, output, forget and candidate. When `coupled`, what is not let in is not forgotten.
    Lstm {
        coupled: bool,
    },
}

impl Cell {
    pub fn gate_count(self) -> usize {
        match self {
            Self::Plain => 1,
            Self::Gru { .. } => 3,
            Self::Lstm { .. } => 4,
        }
    }

    pub fn default_activations(self) -> &'static [Activation] {
        match self {
            Self::Plain => &[Tanh],
            Self::Gru { .. } => &[Sigmoid, Tanh],
            Self::Lstm { .. } => &[Sigmoid, Tanh, Tanh],
        }
    }
}

pub struct Network {
    pub cell: Cell,
    /// For each direction, whether it starts at the last step.
    pub reversed: &'static [bool],
    pub functions: Vec<Activation>,
    /// Bounds what the gates' functions are given.
    pub clip: Option<f32>,
}

impl Network {
    /// Writes `[directions, steps + 2, batch, hidden]`: the state after each step, the last state, and the last memory.
    pub fn run(&self, cpu: Cpu, operands: &Operands, out: &mut [f32]) -> Result<()> {
        let [steps, _, _] = operands.sizes(PROJECTED);
        for length in operands.values::<i64>(LENGTHS) {
            let fits = (0..=steps as i64).contains(length);
            ensure!(fits, IndexOutOfRange, "the sequence length {length} is not from 0 to {steps}");
        }
        let outcome = Mutex::new(Ok(()));
        cpu.pool.for_each_chunk(out, out.len() / self.reversed.len(), |direction, out| {
            if let Err(error) = self.walk(cpu, operands, direction, out) {
                *outcome.lock() = Err(error);
            }
        });
        outcome.into_inner()
    }

    fn walk(&self, cpu: Cpu, operands: &Operands, direction: usize, out: &mut [f32]) -> Result<()> {
        let ([steps, batch, _], [gates, hidden]) = (operands.sizes(PROJECTED), operands.sizes(WEIGHTS));
        let (directions, lengths) = (self.reversed.len(), operands.values::<i64>(LENGTHS));
        let own = |operand| share(operands.values::<f32>(operand), direction, directions);
        let (history, last) = out.split_at_mut(steps * batch * hidden);
        let (states, memories) = last.split_at_mut(batch * hidden);
        states.copy_from_slice(own(INITIAL_STATE));
        memories.copy_from_slice(own(INITIAL_MEMORY));

        // A GRU's candidate is a product of its own, which may have to wait for the reset gate.
        let early = if matches!(self.cell, Cell::Gru { .. }) { 2 * hidden } else { gates };
        let (weights, bias) = (own(WEIGHTS).split_at(early * hidden), own(BIAS).split_at(early));
        let mut main = Product::new(cpu, weights.0, bias.0, [steps, batch, hidden])?;
        let mut candidate = Product::new(cpu, weights.1, bias.1, [steps, batch, hidden])?;
        let functions = share(&self.functions, direction, directions);
        let rules = Rules { isa: cpu.isa, functions, clip: self.clip, peepholes: own(PEEPHOLES) };

        for count in 0..steps {
            let step = if self.reversed[direction] { steps - 1 - count } else { count };
            let projected = |row: usize| {
                &operands.values::<f32>(PROJECTED)[((step * batch + row) * directions + direction) * gates..][..gates]
            };
            let (sums, next) = (main.apply(cpu, states), &mut history[step * batch * hidden..][..batch * hidden]);
            for (row, sums) in sums.chunks_mut(early).enumerate() {
                combine(sums, projected(row), |sum, projected| sum + projected);
            }
            let candidates = match self.cell {
                Cell::Gru { linear_before_reset } => {
                    rules.activate(0, sums);
                    next.copy_from_slice(states);
                    if !linear_before_reset {
                        reset(next, sums, hidden);
                    }
                    let candidates = candidate.apply(cpu, next);
                    if linear_before_reset {
                        reset(candidates, sums, hidden);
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
                match self.cell {
                    Cell::Plain => rules.plain(sums, state),
                    Cell::Gru { .. } => rules.gru(sums, &projected(row)[early..], &mut candidates[place], state),
                    Cell::Lstm { coupled } => rules.lstm(sums, coupled, &mut memories[place], state),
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
}

/// One of `count` equal parts.
fn share<T>(values: &[T], index: usize, count: usize) -> &[T] {
    &values[index * (values.len() / count)..][..values.len() / count]
}

fn combine(values: &mut [f32], others: &[f32], function: impl Fn(f32, f32) -> f32) {
    values.iter_mut().zip(others).for_each(|(value, &other)| *value = function(*value, other));
}

fn reset(values: &mut [f32], gates: &[f32], hidden: usize) {
    for (values, gates) in values.chunks_mut(hidden).zip(gates.chunks(2 * hidden)) {
        combine(values, &gates[hidden..], |value, gate| value * gate);
    }
}

/// `states · weightsᵀ + bias`, once for each step.
struct Product<'a> {
    weights: Matrix<'a, f32>,
    bias: &'a [f32],
    packed: Option<Scratch>,
    result: Scratch,
}

impl<'a> Product<'a> {
    fn new(cpu: Cpu, weights: &'a [f32], bias: &'a [f32], [steps, batch, hidden]: [usize; 3]) -> Result<Self> {
        let (weights, mut packed) = (Matrix::row_major(weights, bias.len(), hidden).transposed(), None);
        if steps >= MIN_PACKED_STEPS && !bias.is_empty() {
            let scratch = Scratch::new(matmul::packed_len(cpu.isa, hidden, bias.len()) * size_of::<f32>())?;
            matmul::pack(cpu, weights, packed.insert(scratch).values());
        }
        Ok(Self { weights, bias, packed, result: Scratch::new(batch * size_of_val(bias))? })
    }

    fn apply(&mut self, cpu: Cpu, states: &[f32]) -> &mut [f32] {
        let Matrix { rows, cols, .. } = self.weights;
        let weights = match &mut self.packed {
            Some(packed) => Rhs::Packed { data: packed.values(), rows, cols },
            None => Rhs::Plain(self.weights),
        };
        let (states, result) = (Matrix::row_major(states, states.len() / rows, rows), self.result.values());
        matmul::matmul(cpu, states, weights, Epilogue { bias: Some(self.bias), ..Epilogue::default() }, result);
        result
    }
}

/// How one direction turns the gates of one sequence into its next state.
struct Rules<'a> {
    isa: Isa,
    functions: &'a [Activation],
    clip: Option<f32>,
    peepholes: &'a [f32],
}

impl Rules<'_> {
    fn activate(&self, function: usize, values: &mut [f32]) {
        if let Some(clip) = self.clip.filter(|clip| *clip >= 0.0) {
            values.iter_mut().for_each(|value| *value = value.clamp(-clip, clip));
        }
        self.functions[function].apply(self.isa, values);
    }

    fn plain(&self, sums: &[f32], state: &mut [f32]) {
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

    fn lstm(&self, sums: &mut [f32], coupled: bool, memory: &mut [f32], state: &mut [f32]) {
        let hidden = state.len();
        let (gates, candidate) = sums.split_at_mut(3 * hidden);
        let (input, gates) = gates.split_at_mut(hidden);
        let (output, forget) = gates.split_at_mut(hidden);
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
        self.functions[2].apply(self.isa, state);
        combine(state, output, |state, output| state * output);
    }
}
