//! Evaluates a run of `f32` arithmetic that is known only at run time.
//!
//! A loop for each operation stores every result and loads it again. Here, all operations run on one chunk before the
//! next, and each result stays in vector registers for the operation after it. Every operation rounds as it would alone.
#![allow(unsafe_code)]

use std::ops::Range;

use crate::Isa;
use crate::vector::{Vector, vectorized};

/// How many values are computed at a time.
const LANES: usize = 64;
/// The most chunks that share the cost of a step. More would fit AVX-512's registers, but are no quicker.
const MOST_CHUNKS: usize = 2;
/// The most inputs and operations that a formula may have in all.
pub const MAX_VALUES: usize = 32;

pub type Chunk = [f32; LANES];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operator {
    Add,
    Sub,
    Mul,
    Div,
    Neg,
    Abs,
    Sqrt,
}

/// An operator and the numbers of its operands. The inputs are numbered first, and then each operation's result. An
/// operator of one operand names it twice.
pub type Operation = (Operator, [usize; 2]);

pub struct Formula {
    steps: Vec<Step>,
    inputs: usize,
    outputs: Vec<u8>,
    /// The other results that are stored.
    temporaries: Vec<u8>,
}

/// Changes the accumulator, which holds the previous step's result unless this one loads it.
#[repr(align(8))]
struct Step {
    load: Option<u8>,
    action: Action,
    store: Option<u8>,
}

/// The number is that of the other operand.
#[derive(Clone, Copy)]
enum Action {
    Add(u8),
    Sub(u8),
    SubFrom(u8),
    Mul(u8),
    Div(u8),
    DivInto(u8),
    Square,
    Neg,
    Abs,
    Sqrt,
}

#[derive(Clone, Copy)]
pub enum Input<'a> {
    /// The same in every lane.
    Uniform(f32),
    Chunks(&'a [Chunk]),
}

/// Where a value is while a formula runs.
#[derive(Clone, Copy)]
enum Place {
    Uniform(f32),
    /// The mask applies to the offset of the chunks that are computed. It is 0 for a temporary, which holds only those.
    Memory {
        first: *mut Chunk,
        mask: usize,
    },
}

/// Any `u8` is in range, which spares the steps a check.
type Places = [Place; 256];

/// Memory for running formulas in.
pub struct Scratch(Box<Room>);

#[repr(C, align(64))]
struct Room {
    temporaries: [[Chunk; MOST_CHUNKS]; MAX_VALUES],
    places: Places,
}

impl Default for Scratch {
    fn default() -> Scratch {
        Scratch(Box::new(Room { temporaries: [[[0.0; _]; _]; _], places: [Place::Uniform(0.0); _] }))
    }
}

impl Formula {
    /// `outputs` are the numbers of the results that are wanted, in ascending order.
    pub fn new(inputs: usize, operations: &[Operation], outputs: &[usize]) -> Formula {
        assert!(inputs + operations.len() <= MAX_VALUES && outputs.is_sorted_by(|a, b| a < b));
        let mut steps = Vec::<Step>::new();
        let stored = |steps: &mut [Step], value: usize| {
            if let Some(step) = value.checked_sub(inputs) {
                steps[step].store = Some(value as u8);
            }
            value as u8
        };
        for (result, &(operator, [a, b])) in (inputs..).zip(operations) {
            assert!(a == b || !matches!(operator, Operator::Neg | Operator::Abs | Operator::Sqrt));
            let is_held = |value: usize| value >= inputs && value + 1 == result;
            let is_swapped = !is_held(a) && is_held(b);
            let [first, other] = if is_swapped { [b, a] } else { [a, b] };
            let load = (!is_held(first)).then(|| stored(&mut steps, first));
            let mut other = || stored(&mut steps, other);
            let action = match operator {
                Operator::Add => Action::Add(other()),
                Operator::Sub if is_swapped => Action::SubFrom(other()),
                Operator::Sub => Action::Sub(other()),
                Operator::Mul if a == b => Action::Square,
                Operator::Mul => Action::Mul(other()),
                Operator::Div if is_swapped => Action::DivInto(other()),
                Operator::Div => Action::Div(other()),
                Operator::Neg => Action::Neg,
                Operator::Abs => Action::Abs,
                Operator::Sqrt => Action::Sqrt,
            };
            steps.push(Step { load, action, store: None });
        }
        assert!(outputs.iter().all(|&value| value >= inputs));
        let outputs = Vec::from_iter(outputs.iter().map(|&value| stored(&mut steps, value)));
        let temporaries = steps.iter().filter_map(|step| step.store).filter(|value| !outputs.contains(value)).collect();
        Formula { steps, inputs, outputs, temporaries }
    }

    /// Fills `chunks` of each output. Inputs that vary must have those chunks too.
    #[inline(always)]
    pub fn run<'a>(
        &self,
        isa: Isa,
        scratch: &mut Scratch,
        chunks: Range<usize>,
        inputs: impl IntoIterator<Item = Input<'a>>,
        outputs: impl IntoIterator<Item = &'a mut [Chunk]>,
    ) {
        let (Room { temporaries, places }, mut inputs, mut outputs) =
            (&mut *scratch.0, inputs.into_iter(), outputs.into_iter());
        for place in &mut places[..self.inputs] {
            *place = match inputs.next().expect("an input") {
                Input::Uniform(value) => Place::Uniform(value),
                Input::Chunks(all) => Place::Memory { first: all[..chunks.end].as_ptr().cast_mut(), mask: usize::MAX },
            };
        }
        for (&value, room) in self.temporaries.iter().zip(temporaries) {
            places[usize::from(value)] = Place::Memory { first: room.as_mut_ptr(), mask: 0 };
        }
        for &value in &self.outputs {
            let first = outputs.next().expect("an output")[..chunks.end].as_mut_ptr();
            places[usize::from(value)] = Place::Memory { first, mask: usize::MAX };
        }
        // SAFETY: each value that a step names has its place by now, and those outside the scratch are borrowed for `'a`.
        unsafe { self.compute_all(isa, chunks, places) }
    }

    /// # Safety
    /// Each value that a step names has a place at which `chunks` can be read, and written if it is a result.
    #[inline(never)]
    unsafe fn compute_all(&self, isa: Isa, Range { mut start, end }: Range<usize>, places: &Places) {
        // SAFETY: by the caller's promise.
        vectorized!(isa, V => unsafe {
            while start < end {
                start += match end - start {
                    MOST_CHUNKS.. if V::LANES == 16 => self.compute::<V, MOST_CHUNKS>(start, places),
                    _ => self.compute::<V, 1>(start, places),
                };
            }
        })
    }

    /// Computes `CHUNKS` chunks from `start` on, and gives that number.
    ///
    /// # Safety
    /// As for [`compute_all`](Self::compute_all), with those chunks.
    #[inline(always)]
    unsafe fn compute<V: Vector, const CHUNKS: usize>(&self, start: usize, places: &Places) -> usize {
        let mut accumulator = [V::zero(); 16];
        let (accumulator, offset) = (&mut accumulator[..CHUNKS * LANES / V::LANES], start * size_of::<Chunk>());
        let address = |first: *mut Chunk, mask: usize| first.wrapping_byte_add(offset & mask).cast::<f32>();
        macro_rules! each {
            (|$x:ident| $result:expr) => {
                for $x in &mut *accumulator {
                    *$x = $result;
                }
            };
            ($value:ident, |$x:ident, $y:ident| $result:expr) => {
                match places[usize::from($value)] {
                    Place::Uniform(value) => {
                        let $y = V::splat(value);
                        each!(|$x| $result)
                    }
                    Place::Memory { first, mask } => {
                        for (index, $x) in accumulator.iter_mut().enumerate() {
                            // SAFETY: it lies within an input, or within a result that an earlier step stored.
                            let $y = unsafe { V::read(address(first, mask).add(index * V::LANES)) };
                            *$x = $result;
                        }
                    }
                }
            };
        }
        for step in &self.steps {
            if let Some(value) = step.load {
                each!(value, |x, y| y);
            }
            match step.action {
                Action::Add(value) => each!(value, |x, y| *x + y),
                Action::Sub(value) => each!(value, |x, y| *x - y),
                Action::SubFrom(value) => each!(value, |x, y| y - *x),
                Action::Mul(value) => each!(value, |x, y| *x * y),
                Action::Div(value) => each!(value, |x, y| *x / y),
                Action::DivInto(value) => each!(value, |x, y| y / *x),
                Action::Square => each!(|x| *x * *x),
                Action::Neg => each!(|x| x.int_add(V::splat_int(i32::MIN))),
                Action::Abs => each!(|x| x.abs()),
                Action::Sqrt => each!(|x| x.sqrt()),
            }
            if let Some(Place::Memory { first, mask }) = step.store.map(|value| places[usize::from(value)]) {
                for (index, x) in accumulator.iter().enumerate() {
                    // SAFETY: it lies within this step's result.
                    unsafe { x.write(address(first, mask).add(index * V::LANES)) }
                }
            }
        }
        CHUNKS
    }
}

#[cfg(test)]
mod tests {
    use super::Operator::*;
    use super::*;

    fn plain((operator, [a, b]): Operation, values: &[f32]) -> f32 {
        let (a, b) = (values[a], values[b]);
        match operator {
            Add => a + b,
            Sub => a - b,
            Mul => a * b,
            Div => a / b,
            Neg => -a,
            Abs => a.abs(),
            Sqrt => a.sqrt(),
        }
    }

    #[test]
    fn random_formulas_give_the_bits_of_scalar_code() {
        for seed in 0..300 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (count, chunks) = (rng.usize(1..6), rng.usize(..3)..rng.usize(3..11));
            let data =
                Vec::from_iter((0..count).map(|_| {
                    Vec::from_iter((0..chunks.end).map(|_| [(); LANES].map(|()| f32::from(rng.i8(..)) / 7.0)))
                }));
            let input = |all| if rng.bool() { Input::Chunks(all) } else { Input::Uniform(all[0][0]) };
            let inputs = Vec::from_iter(data.iter().map(Vec::as_slice).map(input));
            let end = rng.usize(count + 1..=MAX_VALUES);
            let operations = Vec::from_iter((count..end).map(|result| {
                let [a, b] = [(); 2].map(|()| if rng.bool() { result - 1 } else { rng.usize(..result) });
                let choice = rng.usize(..7);
                ([Add, Sub, Mul, Div, Neg, Abs, Sqrt][choice], [a, if choice < 4 { b } else { a }])
            }));
            let wanted = Vec::from_iter((count..end).filter(|_| rng.u8(..3) == 0));
            let formula = Formula::new(count, &operations, &wanted);
            for isa in Isa::available() {
                let (mut outputs, scratch) =
                    (vec![vec![[0.0; LANES]; chunks.end]; wanted.len()], &mut Scratch::default());
                formula.run(isa, scratch, chunks.clone(), inputs.clone(), outputs.iter_mut().map(Vec::as_mut_slice));
                for (chunk, lane) in (chunks.start * LANES..chunks.end * LANES).map(|at| (at / LANES, at % LANES)) {
                    let mut values = Vec::from_iter(inputs.iter().map(|input| match *input {
                        Input::Uniform(value) => value,
                        Input::Chunks(all) => all[chunk][lane],
                    }));
                    operations.iter().for_each(|&operation| values.push(plain(operation, &values)));
                    for (output, &value) in outputs.iter().zip(&wanted) {
                        let (got, expected) = (output[chunk][lane], values[value]);
                        let agree = got.to_bits() == expected.to_bits() || got.is_nan() && expected.is_nan();
                        assert!(agree, "seed {seed} on {isa:?}: {got}, not {expected}");
                    }
                }
            }
        }
    }
}
