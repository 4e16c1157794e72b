//! The tile kernel language.
//!
//! A kernel is an [`ir::Program`], which [`builder`] records and any device runs. `#[kernel]` emits a body twice. One
//! copy runs once, with the help of `stage`, and records the program. The other is Rust, and is the fastest way to run
//! it on the CPU. Most of `library` is written in the language itself, so it has both copies too.

// Generated code names `::tegula::tile`, here as in users' crates.
extern crate self as tegula;
use language as tile;

pub mod adjoint;
pub mod builder;
mod cpu;
mod expand;
pub mod ir;
mod kernel;
mod library;
mod operators;
mod stage;
mod threads;
pub mod tree;
mod types;

pub use cpu::llvm::{Compiled, Module};
pub use kernel::{Argument, Binding, Call, Kernel, Schedule, View};
pub use library::{queries, table};
pub use tegula_macros::{func, kernel};

/// What kernels are written with. Users know it as `tegula::tile`.
pub mod language {
    pub use tegula_macros::Value;

    pub use crate::cpu::array::Array;
    pub use crate::library::bvh::{BvhNode, BvhQuery};
    pub use crate::library::construct::{arange, empty, for_each, from_fn, full, iota, map, ones, zeros};
    pub use crate::library::mesh::{MeshHit, MeshPoint};
    pub use crate::library::noise::noise;
    pub use crate::library::random::{randf, randf_range, randi, randi_range, randn, randu};
    pub use crate::library::random::{random, random_bits, random_int, random_range, seed};
    pub use crate::library::rotation::Transform;
    pub use crate::library::scalar::{lerp, smoothstep};
    pub use crate::library::stack::{Stack, stack};
    pub use crate::types::composite::{Mat2, Mat3, Mat4, Matrix, Quat, Vec2, Vec3, Vec4, Vector};
    pub use crate::types::number::{Float, Integer, Number, Primitive};
    pub use crate::types::shape::{Shape1, Shape2, Shape3, Shape4, TileShape};
    pub use crate::types::tile::{Tile, Tile1, Tile2, Tile3, Tile4};
    pub use crate::types::value::Value;

    /// For generated code only.
    #[doc(hidden)]
    pub mod __private {
        pub use tegula_macros::a_helper_needs_the_func_attribute;

        pub use crate::ir::operator;
        pub use crate::kernel::{Argument, Call, Kernel};
        pub use crate::library::construct::full_of;
        pub use crate::library::scalar::{
            complement, div_ceil, fract, pow, powi, rem_euclid, rotate_left, rotate_right, steps,
        };
        pub use crate::library::update::Replace;
        pub use crate::operators::{Cpu, Ir, Operators};
        pub use crate::types::literal::or_f32;
        pub use crate::types::operands::Composite;
        pub use crate::types::value::{FieldVisitor, Fill};

        pub mod cpu {
            pub use crate::cpu::execute::{Block, Task};
            pub use crate::cpu::support::*;
        }

        pub mod stage {
            pub use crate::stage::control::*;
            pub use crate::stage::operators::*;
            pub use crate::stage::parameters::*;
            pub use crate::stage::staged::*;
        }
    }
}
