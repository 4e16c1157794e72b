//! Recurrent layers. Each step is one product and one elementwise kernel, for all directions at once.

use tegula_core::{DType, Result};
use tegula_device::Array;
use tegula_graph::op::{Activation, Cell, Epilogue, Recurrent, Unary};
use tegula_graph::{Backend, Op, evaluate};

use super::call::{Call, Given, Memory};
use super::{Queue, movement};
use tegula_tile::builder::{Value, when};

/// The kernels' view of a layer. One thread takes each element of `[directions, batch, hidden]`.
#[derive(Hash)]
struct Step<'a> {
    op: &'a Recurrent,
    /// The steps taken so far, and the extents of the steps, the batch and the hidden state.
    sizes: [Given; 4],
    projected: Memory,
    bias: Memory,
    /// `[directions, batch, width]`: the hidden states times the weights of the first gates.
    products: Memory,
    width: Given,
}

/// One thread's element.
struct Unit<'a> {
    layer: &'a Step<'a>,
    direction: Value,
    row: Value,
    column: Value,
    step: Value,
}

impl Step<'_> {
    fn unit(&self, number: Value) -> Unit<'_> {
        let [taken, steps, batch, hidden] = self.sizes.map(Given::get);
        let (line, column) = number.div_rem(hidden);
        let (direction, row) = line.div_rem(batch);
        let step =
            by_direction(self.op, direction, |own| if self.op.reversed[own] { steps - 1 - taken } else { taken });
        Unit { layer: self, direction, row, column, step }
    }
}

fn by_direction(op: &Recurrent, direction: Value, value: impl Fn(usize) -> Value) -> Value {
    (1..op.reversed.len()).fold(value(0), |others, own| direction.eq(own as i32).choose(value(own), others))
}

impl Unit<'_> {
    /// Its offset in `[.., count * hidden]`, within the given part of the last axis.
    fn offset(&self, line: Value, count: usize, part: usize) -> Value {
        (line * count as i32 + part as i32) * self.layer.sizes[3].get() + self.column
    }

    fn of_input(&self, gate: usize) -> Value {
        let Step { op, sizes, projected, .. } = self.layer;
        let line = (self.step * sizes[2].get() + self.row) * op.reversed.len() as i32 + self.direction;
        projected.get(self.offset(line, op.cell.gate_count(), gate))
    }

    fn bias(&self, gate: usize) -> Value {
        self.layer.bias.get(self.offset(self.direction, self.layer.op.cell.gate_count(), gate))
    }

    fn of_state(&self, gate: usize) -> Value {
        let Step { sizes: [_, _, batch, hidden], products, width, .. } = self.layer;
        let start = (self.direction * batch.get() + self.row) * width.get();
        products.get(start + hidden.get() * gate as i32 + self.column) + self.bias(gate)
    }

    fn sum(&self, gate: usize) -> Value {
        self.of_state(gate) + self.of_input(gate)
    }

    fn activate(&self, which: usize, x: Value) -> Value {
        by_direction(self.layer.op, self.direction, |own| activation(self.layer.op.activations_of(own)[which], x))
    }

    fn gate(&self, which: usize, x: Value) -> Value {
        let clip = self.layer.op.clip.map(|clip| f64::from(clip.0));
        self.activate(which, clip.map_or(x, |clip| x.max(-clip).min(clip)))
    }

    /// `of_reset_state` is the candidate's product, where that had to wait for the reset gate.
    fn gru(&self, reset_first: bool, state: Value, of_reset_state: Option<Value>) -> Value {
        let [update, reset] = [reset_first, !reset_first].map(|is_second| self.gate(0, self.sum(is_second.into())));
        let of_state = of_reset_state.map_or_else(|| reset * self.of_state(2), |product| product + self.bias(2));
        (-update + 1) * self.gate(1, of_state + self.of_input(2)) + update * state
    }

    /// The next hidden state and the next cell state.
    fn lstm(&self, coupled: bool, order: [usize; 4], peepholes: Memory, memory: Value) -> [Value; 2] {
        let open = |gate: usize, peephole: usize, memory: Value| {
            self.gate(0, self.sum(order[gate]) + peepholes.get(self.offset(self.direction, 3, peephole)) * memory)
        };
        let input = open(0, 0, memory);
        let forget = if coupled { -input + 1 } else { open(1, 2, memory) };
        let memory = forget * memory + input * self.gate(1, self.sum(order[2]));
        [self.activate(2, memory) * open(3, 1, memory), memory]
    }
}

fn activation(function: Activation, x: Value) -> Value {
    match function {
        Activation::Sigmoid => x.unary(Unary::Sigmoid),
        Activation::Tanh => x.unary(Unary::Tanh),
        Activation::Relu => x.unary(Unary::Relu),
        Activation::Softsign => x / (x.abs() + 1),
        Activation::Softplus => x.unary(Unary::Softplus),
        Activation::LeakyRelu(slope) => x.lt(0).choose(x * x.like(slope.0), x),
        Activation::ThresholdedRelu(threshold) => x.le(x.like(threshold.0)).choose(x.like(0), x),
        Activation::Elu(alpha) => x.lt(0).choose(x.unary(Unary::Expm1) * x.like(alpha.0), x),
        Activation::Affine(alpha, beta) => x * x.like(alpha.0) + x.like(beta.0),
        Activation::ScaledTanh(alpha, beta) => (x * x.like(beta.0)).unary(Unary::Tanh) * x.like(alpha.0),
        Activation::HardSigmoid(alpha, beta) => (x * x.like(alpha.0) + x.like(beta.0)).max(0).min(1),
    }
}

pub fn recurrent(queue: &Queue, op: &Recurrent, inputs: &[&Array], out: &Array) -> Result<()> {
    let (steps, batch, hidden) = (out.sizes()[1] - 2, out.sizes()[2], out.sizes()[3]);
    let dense = |index: usize| queue.on_device(&movement::contiguous(queue, inputs[index])?);
    let (projected, bias, peepholes) =
        (dense(Recurrent::PROJECTED)?, dense(Recurrent::BIAS)?, dense(Recurrent::PEEPHOLES)?);
    let (weights, lengths) = (dense(Recurrent::WEIGHTS)?, dense(Recurrent::LENGTHS)?);
    check_lengths(queue, inputs[Recurrent::LENGTHS], steps, out)?;
    let states = queue.copy(inputs[Recurrent::HIDDEN_STATE])?;
    let memories = queue.copy(inputs[Recurrent::CELL_STATE])?;

    let product = |x: &Array, first: usize, count: usize| {
        let columns = weights.view(weights.layout().slice(1, first * hidden, count * hidden, 1).permute(&[0, 2, 1]));
        movement::contiguous(queue, &evaluate(queue, &Op::MatMul(Epilogue::default()), &[x, &columns])?)
    };
    // Such a GRU's candidate is a product of its own, which has to wait for the reset gate.
    let waits_for = match op.cell {
        Cell::Gru { linear_before_reset: false, reset_first } => Some(usize::from(!reset_first)),
        _ => None,
    };
    for taken in 0..steps {
        let products = product(&states, 0, if waits_for.is_some() { 2 } else { op.cell.gate_count() })?;
        let layer = |call: &mut Call| {
            let sizes = [call.int(taken)?, call.int(steps)?, call.int(batch)?, call.int(hidden)?];
            let (projected, bias, width) = (call.read(&projected)?, call.read(&bias)?, call.int(products.sizes()[2])?);
            call.read(&products).map(|products| Step { op, sizes, projected, bias, products, width })
        };
        let mut candidates = None;
        if let Some(gate) = waits_for {
            let (mut call, reset) = (Call::new(queue), queue.empty_like(&states)?);
            let kernel = (layer(&mut call)?, gate, call.read(&states)?, call.write(&reset)?);
            call.each("gru_reset", states.numel(), kernel, |(layer, gate, states, reset), number| {
                let unit = layer.unit(number);
                reset.set(number, states.get(number) * unit.gate(0, unit.sum(*gate)));
            })?;
            candidates = Some(product(&reset, 2, 1)?);
        }
        let mut call = Call::new(queue);
        let read =
            (candidates.as_ref().map(|x| call.read(x)).transpose()?, call.read(&peepholes)?, call.read(&lengths)?);
        let kernel = (layer(&mut call)?, read, [call.write(&states)?, call.write(&memories)?, call.write(out)?]);
        call.each("recurrent_step", states.numel(), kernel, |(layer, read, [states, memories, out]), number| {
            let (unit, (candidates, peepholes, lengths)) = (layer.unit(number), *read);
            let is_running = unit.step.cast(DType::I64).lt(lengths.get(unit.row));
            let next = match layer.op.cell {
                Cell::Elman => unit.gate(0, unit.sum(0)),
                Cell::Gru { reset_first, .. } => {
                    unit.gru(reset_first, states.get(number), candidates.map(|candidates| candidates.get(number)))
                }
                Cell::Lstm { coupled, order } => {
                    let [next, memory] = unit.lstm(coupled, order, peepholes, memories.get(number));
                    when(is_running, || memories.set(number, memory));
                    next
                }
            };
            when(is_running, || states.set(number, next));
            let [_, steps, batch, _] = layer.sizes.map(Given::get);
            let line = (unit.direction * (steps + 2) + unit.step) * batch + unit.row;
            out.set(unit.offset(line, 1, 0), is_running.choose(next, 0));
        })?;
    }

    let mut call = Call::new(queue);
    let sizes = [call.int(steps)?, call.int(batch * hidden)?, call.int(hidden)?];
    let kernel = (sizes, [call.read(&states)?, call.read(&memories)?], call.read(&lengths)?, call.write(out)?);
    call.each("recurrent_end", states.numel(), kernel, |(sizes, last, lengths, out), number| {
        let [steps, plane, hidden] = sizes.map(Given::get);
        let (direction, within) = number.div_rem(plane);
        let has_run = lengths.get(within / hidden).ne(0);
        for (index, last) in (0..).zip(last) {
            out.set((direction * (steps + 2) + steps + index) * plane + within, has_run.choose(last.get(number), 0));
        }
    })
}

/// Lengths on the host are checked at once. A bad length on the GPU fails every read of `out`.
fn check_lengths(queue: &Queue, lengths: &Array, steps: usize, out: &Array) -> Result<()> {
    if lengths.is_on_host() {
        return lengths.scalars().try_for_each(|length| Recurrent::check_length(length.to(), steps));
    }
    let (mut call, culprit) = (Call::new(queue), queue.open_check(out, "a sequence length", steps + 1)?);
    let kernel = (call.read(&movement::contiguous(queue, lengths)?)?, call.int(steps)?, call.write(&culprit)?);
    call.each("check_lengths", lengths.numel(), kernel, |(lengths, steps, culprit), row| {
        let length = lengths.get(row);
        when(length.lt(0) | length.gt(steps.get().cast(DType::I64)), || culprit.set(row.like(0), length));
    })
}
