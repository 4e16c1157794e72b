//! The types of the language, and the traits through which rustc checks a kernel.

pub mod composite;
pub mod literal;
pub mod not_indexed;
pub mod number;
pub mod operands;
pub mod shape;
pub mod tile;
pub mod value;
