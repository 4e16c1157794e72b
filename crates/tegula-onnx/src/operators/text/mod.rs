//! Operators on strings.

mod indirect;

pub use indirect::{StringUse, join_values};
