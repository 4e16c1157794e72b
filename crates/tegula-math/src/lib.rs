//! The elementwise functions of graphs and of kernels.
//!
//! [`Unary`] and [`Binary`] list them, [`Arithmetic`] says what each gives for one value of each type, and an
//! [`Evaluator`] applies one to a slice with vector instructions. All three give the same bits.

mod cast;
mod evaluator;
mod exact;
mod loops;
mod scalar;
mod table;

pub use cast::cast;
pub use evaluator::{CHUNK, Evaluator, Function};
pub use exact::Exact;
pub use scalar::{Arithmetic, is_nan, maximum, minimum};
pub use table::{Binary, Unary};
