//! Writing tile IR for types that are only known at run time. Each call records into the kernel that is being built.
//!
//! `#[kernel]` would have rustc compile a CPU copy of every op for every type, which the CPU back end has no use for.

mod control;
mod tile;
mod value;

pub use control::{Variable, branch, for_range, repeat_while, when};
pub use tile::{Tile, for_each, generate, map, map_all, reduce};
pub use value::{Value, constant, position};
