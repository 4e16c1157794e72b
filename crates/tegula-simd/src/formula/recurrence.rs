//! Repeats a formula on its own results until a test stops each lane, as a `while` loop of pure arithmetic does.
#![allow(unsafe_code)]

use std::mem::take;
use std::ops::Range;

use bytemuck::cast_slice;

use super::steps::{Step, schedule};
use super::{Chunk, Input, LANES, MAX_VALUES, MOST_CHUNKS, Operation, Operator, Place, Places, Scratch, compute};
use crate::Isa;
use crate::mask::set_bits;
use crate::vector::{Vector, vectorized};

/// A long run reports its progress after each so many trips.
const TRIPS_PER_REPORT: usize = 1 << 10;

/// A lane goes on only if the comparison of this number comes out as `goes_on`.
#[derive(Clone, Copy, Debug)]
pub struct Test {
    pub comparison: usize,
    pub goes_on: bool,
}

pub struct Recurrence {
    steps: Vec<Step>,
    inputs: usize,
    tests: Vec<Test>,
    /// Each input that changes, and the result that replaces it. No result replaces two.
    carried: Vec<[usize; 2]>,
    outputs: Vec<usize>,
    /// A bit for each value that must be in memory even if it is uniform.
    stored: u32,
}

/// The lanes of a run. Each slice has an entry for each chunk.
pub struct Run<'a> {
    pub chunks: Range<usize>,
    pub inputs: &'a [Input<'a>],
    /// A bit for each lane that takes part.
    pub active: &'a [u64],
    /// For each test, the bits of the lanes that it stops are set here.
    pub stopped: Vec<&'a mut [u64]>,
    /// For each output, what it was in each lane's last trip.
    pub outputs: Vec<&'a mut [Chunk]>,
    /// Is told how many more trips chunks have made, and how many of their lanes'. The run ends if it gives `false`.
    pub report: &'a mut dyn FnMut(usize, usize) -> bool,
}

impl Recurrence {
    /// Values are numbered as for a [`Formula`](super::Formula). Each trip computes all operations, and then applies the
    /// tests in order. `carried` pairs inputs with their values for the next trip. `None` if there are too many values.
    pub fn new(
        inputs: usize,
        mut operations: Vec<Operation>,
        tests: Vec<Test>,
        mut carried: Vec<[usize; 2]>,
        outputs: Vec<usize>,
    ) -> Option<Recurrence> {
        for index in 0..carried.len() {
            let next = carried[index][1];
            if next < inputs || carried[..index].iter().any(|earlier| earlier[1] == next) {
                carried[index][1] = inputs + operations.len();
                operations.push((Operator::Copy, [next; 2]));
            }
        }
        let wanted = Vec::from_iter(carried.iter().flatten().chain(&outputs).copied());
        let steps = (inputs + operations.len() <= MAX_VALUES).then(|| schedule(inputs, &operations, &wanted))?;
        assert!(carried.iter().all(|&[input, _]| input < inputs) && tests.iter().all(|test| test.comparison >= inputs));
        let stored = wanted.iter().fold(0, |bits, value| bits | 1 << value);
        Some(Recurrence { steps, inputs, tests, carried, outputs, stored })
    }

    /// Says whether every lane has been stopped.
    pub fn run(&self, isa: Isa, scratch: &mut Scratch, mut run: Run<'_>) -> bool {
        let Range { mut start, end } = run.chunks;
        assert!(run.inputs.len() == self.inputs);
        vectorized!(isa, V => {
            while start < end {
                let (chunks, goes_on) = match end - start {
                    MOST_CHUNKS.. if V::LANES == 16 => (MOST_CHUNKS, self.repeat::<V, MOST_CHUNKS>(start, scratch, &mut run)),
                    _ => (1, self.repeat::<V, 1>(start, scratch, &mut run)),
                };
                if !goes_on {
                    return false;
                }
                start += chunks;
            }
            true
        })
    }

    /// Runs `CHUNKS` chunks from `start` on.
    #[inline(always)]
    fn repeat<V: Vector, const CHUNKS: usize>(&self, start: usize, scratch: &mut Scratch, run: &mut Run<'_>) -> bool {
        let is_stored = |number: usize| self.stored & 1 << number != 0;
        for (number, (input, room)) in run.inputs.iter().zip(&mut scratch.0.temporaries).enumerate() {
            match *input {
                Input::Uniform(value) if is_stored(number) => room[..CHUNKS].fill([value; LANES]),
                Input::Uniform(_) => {}
                Input::Chunks(all) => room[..CHUNKS].copy_from_slice(&all[start..][..CHUNKS]),
            }
        }
        let places = scratch.place(0..MAX_VALUES as u8);
        for (number, input) in run.inputs.iter().enumerate().filter(|&(number, _)| !is_stored(number)) {
            if let Input::Uniform(value) = *input {
                places[number] = Place::uniform(value);
            }
        }
        // SAFETY: it is asked only for results and `stored` values, which are in the scratch, and not while steps run.
        let value =
            |places: &Places, number: usize| unsafe { &*places[..MAX_VALUES][number].first.cast::<[Chunk; CHUNKS]>() };
        let mut alive: [u64; CHUNKS] = std::array::from_fn(|chunk| run.active[start + chunk]);
        // Each lane's trips are counted when it stops, or when they are reported.
        let (mut trips, mut lane_trips) = (0, 0);
        while alive != [0; CHUNKS] {
            // SAFETY: every value is uniform or in the scratch, and no result is uniform.
            unsafe { compute::<V, CHUNKS>(&self.steps, places) };
            trips += 1;
            for (test, stopped) in self.tests.iter().zip(&mut run.stopped) {
                let holds: &[u64] = cast_slice(&value(places, test.comparison)[0]);
                for chunk in 0..CHUNKS {
                    let stopping = alive[chunk] & if test.goes_on { !holds[chunk] } else { holds[chunk] };
                    if stopping != 0 {
                        alive[chunk] ^= stopping;
                        stopped[start + chunk] |= stopping;
                        lane_trips += trips * stopping.count_ones() as usize;
                        for (&number, output) in self.outputs.iter().zip(&mut run.outputs) {
                            copy_lanes(stopping, &value(places, number)[chunk], &mut output[start + chunk]);
                        }
                    }
                }
            }
            self.carried.iter().for_each(|&[input, next]| places[..MAX_VALUES].swap(input, next));
            if trips == TRIPS_PER_REPORT {
                lane_trips += trips * alive.iter().map(|word| word.count_ones() as usize).sum::<usize>();
                if !(run.report)(take(&mut trips) * CHUNKS, take(&mut lane_trips)) {
                    return false;
                }
            }
        }
        (run.report)(trips * CHUNKS, lane_trips)
    }
}

#[inline(always)]
fn copy_lanes(bits: u64, from: &Chunk, to: &mut Chunk) {
    match bits {
        u64::MAX => *to = *from,
        some => set_bits(some).for_each(|lane| to[lane] = from[lane]),
    }
}
