//! Working memory that each thread keeps from one kernel to the next.

use std::cell::RefCell;

use crate::cache::LINE;

thread_local! {
    /// A stack, since kernels nest.
    static SPARE: RefCell<Vec<Vec<f32>>> = const { RefCell::new(Vec::new()) };
}

/// Lends `f` slices of these lengths, each aligned to a cache line, with arbitrary contents.
///
/// The memory is never given back, so the lengths must have a bound that does not depend on the problem.
pub(crate) fn with<const N: usize, R>(lens: [usize; N], f: impl FnOnce([&mut [f32]; N]) -> R) -> R {
    const ALIGN: usize = LINE / size_of::<f32>();
    let mut buffer = take(lens.iter().map(|len| len.next_multiple_of(ALIGN)).sum::<usize>() + ALIGN);
    let skip = buffer.as_ptr().addr().wrapping_neg() % LINE / size_of::<f32>();
    let mut rest = &mut buffer[skip..];
    let result = f(lens.map(|len| &mut rest.split_off_mut(..len.next_multiple_of(ALIGN)).expect("sized above")[..len]));
    give_back(buffer);
    result
}

fn take(len: usize) -> Vec<f32> {
    let spare = SPARE.try_with(|spare| spare.borrow_mut().pop()).ok().flatten();
    spare.filter(|buffer| buffer.len() >= len).unwrap_or_else(|| vec![0.0; len.next_power_of_two()])
}

fn give_back(buffer: Vec<f32>) {
    // A thread that is ending has no stack, and needs none.
    let _ = SPARE.try_with(|spare| spare.borrow_mut().push(buffer));
}
