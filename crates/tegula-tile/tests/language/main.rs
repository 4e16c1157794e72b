//! Every kernel here runs as its CPU copy, and on the executor both from its IR and with that expanded. All must agree.

// Generated code needs `tegula::tile` and `tegula::Tensor`. `host` stands in for the runtime, which has the real ones.
extern crate self as tegula;

mod gradients;
mod host;

mod algorithms;
mod arrays;
mod compound;
mod control;
mod executor;
mod faults;
mod ir;
mod matching;
mod random_programs;
mod recipes;
mod recurrences;
mod scalars;
mod table;
mod trees;
mod updates;
mod values;
mod warp;

pub use host::Tensor;

pub mod tile {
    pub use tegula_tile::language::*;

    pub use crate::host::Launch;
}

mod prelude {
    pub use tegula_core::{DType, Element, f16};
    pub use tegula_tile::{func, kernel};

    pub use crate::Tensor;
    pub use crate::tile::{self, *};
}
