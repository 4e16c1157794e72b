//! Loops over the components of a value. The IR has a copy of the body for each, in which subscripts are constants: so
//! they cost nothing, and cannot fail.

use super::prelude::*;

/// Calls `body` with each index below `N`, in order.
#[library]
pub fn unroll<const N: usize>(mut body: impl FnMut(i32)) {
    primitive!(
        cpu: for index in 0..N {
            body(index as i32);
        },
        ir: {
            (0..N).for_each(|index| _ = body(stage::operators::constant(index)));
            stage::staged::unit()
        },
    )
}

/// The array of what `element` gives for each index, in order.
#[library]
pub fn tabulate<T: Value, const N: usize>(mut element: impl FnMut(i32) -> T) -> [T; N] {
    primitive!(
        cpu: {
            let mut elements = [T::ZERO; N];
            for index in 0..N {
                elements[index] = element(index as i32);
            }
            elements
        },
        ir: stage::staged::array(std::array::from_fn(|index| element(stage::operators::constant(index)))),
    )
}
