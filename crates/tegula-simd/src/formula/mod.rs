//! Evaluates a run of `f32` arithmetic that is known only at run time.
//!
//! A loop for each operation stores every result and loads it again. Here, all operations run on one chunk before the
//! next, and each result stays in vector registers for the operation after it. Every operation rounds as it would alone.
#![allow(unsafe_code)]

mod recurrence;
mod steps;

use std::convert::identity;
use std::ops::Range;

pub use self::recurrence::{Recurrence, Run, Test};
use self::steps::{Action, Step, schedule};
use crate::Isa;
use crate::mask::set_bits;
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
    /// These two take the lanes' bits as integers, and wrap.
    IntAdd,
    IntMul,
    Copy,
    /// Its result is a bit for each lane, and only a [`Test`] can use it.
    Compare(Comparison),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Comparison {
    Less,
    LessOrEqual,
    /// Of the lanes' bits, as `i32`s.
    IntLess,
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

#[derive(Clone, Copy)]
pub enum Input<'a> {
    /// The same in every lane.
    Uniform(f32),
    Chunks(&'a [Chunk]),
}

/// Where a value is for the chunks that are being computed.
#[derive(Clone, Copy)]
struct Place {
    /// Null if the value is the same in every lane.
    first: *mut Chunk,
    uniform: f32,
}

impl Place {
    const fn uniform(value: f32) -> Place {
        Place { first: std::ptr::null_mut(), uniform: value }
    }

    fn at(first: *mut Chunk) -> Place {
        Place { first, uniform: 0.0 }
    }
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
        Scratch(Box::new(Room { temporaries: [[[0.0; _]; _]; _], places: [Place::uniform(0.0); _] }))
    }
}

impl Scratch {
    /// Places these values among the temporaries.
    #[inline(always)]
    fn place(&mut self, values: impl Iterator<Item = u8>) -> &mut Places {
        let Room { temporaries, places } = &mut *self.0;
        let first = temporaries.as_mut_ptr();
        values
            .map(usize::from)
            .for_each(|value| places[value] = Place::at(first.wrapping_add(value % MAX_VALUES).cast()));
        places
    }
}

impl Formula {
    /// `outputs` are the numbers of the results that are wanted, in ascending order.
    pub fn new(inputs: usize, operations: &[Operation], outputs: &[usize]) -> Formula {
        let results = inputs..inputs + operations.len();
        assert!(!operations.iter().any(|operation| matches!(operation.0, Operator::Compare(_))));
        assert!(outputs.is_sorted_by(|a, b| a < b) && outputs.iter().all(|value| results.contains(value)));
        let (steps, outputs) =
            (schedule(inputs, operations, outputs), Vec::from_iter(outputs.iter().map(|&value| value as u8)));
        let temporaries = steps.iter().filter_map(|step| step.store).filter(|value| !outputs.contains(value));
        Formula { temporaries: temporaries.collect(), steps, inputs, outputs }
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
        let (mut inputs, mut outputs) = (inputs.into_iter(), outputs.into_iter());
        let (places, mut moving) = (scratch.place(self.temporaries.iter().copied()), 0);
        for (value, place) in places[..self.inputs].iter_mut().enumerate() {
            *place = match inputs.next().expect("an input") {
                Input::Uniform(number) => Place::uniform(number),
                Input::Chunks(all) => Place::at(all[chunks.clone()].as_ptr().cast_mut()),
            };
            moving |= u32::from(!place.first.is_null()) << value;
        }
        for &value in &self.outputs {
            places[usize::from(value)] = Place::at(outputs.next().expect("an output")[chunks.clone()].as_mut_ptr());
            moving |= 1 << value;
        }
        // SAFETY: each value that a step names has its place by now, and those outside the scratch are borrowed for `'a`.
        unsafe { self.compute_all(isa, chunks.len(), places, moving) }
    }

    /// `moving` has a bit for each value outside the scratch.
    ///
    /// # Safety
    /// Each value that a step names has its place. Outside the scratch, so many chunks can be read there, and written if
    /// it is a result.
    #[inline(never)]
    unsafe fn compute_all(&self, isa: Isa, mut chunks: usize, places: &mut Places, moving: u32) {
        // SAFETY: by the caller's promise.
        vectorized!(isa, V => unsafe {
            let most = if V::LANES == 16 { MOST_CHUNKS } else { 1 };
            while chunks > 0 {
                if most == MOST_CHUNKS && chunks >= most {
                    compute::<V, MOST_CHUNKS>(&self.steps, places);
                } else {
                    compute::<V, 1>(&self.steps, places);
                }
                chunks = chunks.saturating_sub(most);
                set_bits(moving.into()).for_each(|value| places[value].first = places[value].first.wrapping_add(most));
            }
        })
    }
}

/// # Safety
/// Each value that a step names has a place at which `CHUNKS` chunks can be read, and written if it is a result.
#[inline(always)]
unsafe fn compute<V: Vector, const CHUNKS: usize>(steps: &[Step], places: &Places) {
    let mut accumulator = [V::zero(); 16];
    let accumulator = &mut accumulator[..CHUNKS * LANES / V::LANES];
    // Evaluates the body with the name of each value bound to a function that gives its vectors. Only as an argument, here
    // of `identity`, may a closure have an attribute.
    macro_rules! with {
        ([] $body:expr) => { $body };
        ([$value:ident $($rest:ident)*] $body:expr) => {{
            let Place { first, uniform } = &places[usize::from($value)];
            if first.is_null() {
                let vector = V::splat(*uniform);
                let $value = identity(#[inline(always)] |_: usize| vector);
                with!([$($rest)*] $body)
            } else {
                let first = first.cast::<f32>();
                // SAFETY: by the caller's promise.
                let $value = identity(#[inline(always)] |index: usize| unsafe { V::read(first.add(index * V::LANES)) });
                with!([$($rest)*] $body)
            }
        }};
    }
    macro_rules! each {
        (|$x:ident $(, $value:ident)*| $result:expr) => {
            with!([$($value)*] for (_index, $x) in accumulator.iter_mut().enumerate() {
                $(let $value = $value(_index);)*
                *$x = $result;
            })
        };
    }
    macro_rules! compare {
        ($to:ident, |$x:ident, $y:ident| $bits:expr) => {{
            let mut words = [0_u64; CHUNKS];
            with!([$y] for (index, &$x) in accumulator.iter().enumerate() {
                let $y = $y(index);
                words[index * V::LANES / LANES] |= u64::from($bits) << (index * V::LANES % LANES);
            });
            // SAFETY: by the caller's promise. The words are shorter than the chunks.
            unsafe { places[usize::from($to)].first.cast::<[u64; CHUNKS]>().write_unaligned(words) }
        }};
    }
    for step in steps {
        if let Some(y) = step.load {
            each!(|x, y| y);
        }
        match step.action {
            Action::Add(y) => each!(|x, y| *x + y),
            Action::Sub(y) => each!(|x, y| *x - y),
            Action::SubFrom(y) => each!(|x, y| y - *x),
            Action::Mul(y) => each!(|x, y| *x * y),
            Action::Div(y) => each!(|x, y| *x / y),
            Action::DivInto(y) => each!(|x, y| y / *x),
            Action::AddProduct(y, z) => each!(|x, y, z| *x + y * z),
            Action::SubProduct(y, z) => each!(|x, y, z| *x - y * z),
            Action::AddSquare(y) => each!(|x, y| *x + y * y),
            Action::SubSquare(y) => each!(|x, y| *x - y * y),
            Action::Square => each!(|x| *x * *x),
            Action::Neg => each!(|x| x.int_add(V::splat_int(i32::MIN))),
            Action::Abs => each!(|x| x.abs()),
            Action::Sqrt => each!(|x| x.sqrt()),
            Action::IntAdd(y) => each!(|x, y| x.int_add(y)),
            Action::IntMul(y) => each!(|x, y| x.int_mul(y)),
            Action::Keep => {}
            Action::Compare(Comparison::Less, y, to) => compare!(to, |x, y| x.less_bits(y)),
            Action::CompareTo(Comparison::Less, y, to) => compare!(to, |x, y| y.less_bits(x)),
            Action::Compare(Comparison::LessOrEqual, y, to) => compare!(to, |x, y| x.less_or_equal_bits(y)),
            Action::CompareTo(Comparison::LessOrEqual, y, to) => compare!(to, |x, y| y.less_or_equal_bits(x)),
            Action::Compare(Comparison::IntLess, y, to) => compare!(to, |x, y| x.int_less_bits(y)),
            Action::CompareTo(Comparison::IntLess, y, to) => compare!(to, |x, y| y.int_less_bits(x)),
        }
        if let Some(place) = step.store.map(|value| places[usize::from(value)].first.cast::<f32>()) {
            for (index, x) in accumulator.iter().enumerate() {
                // SAFETY: by the caller's promise.
                unsafe { x.write(place.add(index * V::LANES)) }
            }
        }
    }
}
