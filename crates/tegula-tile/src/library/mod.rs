//! The operations of the language, written in the language.
//!
//! Those that the IR has of its own are `primitive!`s, which spell out both copies: one calls a routine in `cpu`, and
//! the other records an op. The rest are built on those, so every device has them.

mod bits;
pub mod bounds;
pub mod bvh;
pub mod construct;
mod factor;
mod fft;
pub mod index;
mod linear;
mod matrix;
mod memory;
pub mod mesh;
pub mod noise;
pub mod queries;
pub mod random;
mod reduce;
pub mod rotation;
pub mod scalar;
mod sort;
pub mod stack;
mod svd;
pub mod table;
mod triangle;
mod unroll;
pub mod update;
mod vector;
mod view;

/// What the library's own code calls `tile::`.
mod tile {
    pub use super::construct::*;
    pub use super::random::*;
}

/// What each file here imports.
mod prelude {
    pub use tegula_macros::library;

    pub(crate) use super::index::*;
    pub(super) use super::tile;
    pub(crate) use crate::language::*;
    pub(crate) use crate::types::operands::Supports;
    pub(crate) use crate::types::shape::{Axis, Coordinates, HasAxis};
    pub(crate) use crate::{cpu, ir, stage};
}
