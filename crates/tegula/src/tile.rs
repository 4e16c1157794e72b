//! The tile kernel language: an op written once, in safe Rust, for every device.
//!
//! A [`kernel`](macro@crate::kernel) runs once for each point of a grid. It loads [`Tile`]s from its [`Array`]s,
//! computes with whole tiles, and stores the results. `let [i, j] = tile::position()` says where it is, and
//! `tile::grid()` gives the grid's size in the same way.
//!
//! ```
//! use tegula::tile::{self, Array};
//! use tegula::{DType, Tensor, ops};
//!
//! #[tegula::kernel]
//! fn clamp_below(x: &Array<f32, 1>, floor: f32, out: &mut Array<f32, 1>) {
//!     let [block] = tile::position();
//!     out.store(x.load(256, 256 * block).maximum(floor), 256 * block);
//! }
//!
//! let x = Tensor::from_slice(&[1.0_f32, 2.0, 3.0, 4.0], [4])?;
//! let mut out = ops::empty(x.shape(), DType::F32)?;
//! clamp_below(&x, 2.0, &mut out).launch_tiled([x.dim(0)?.div_ceil(256)], 64)?;
//! assert_eq!(out.to_vec::<f32>()?, [2.0, 2.0, 3.0, 4.0]);
//! # Ok::<(), tegula::Error>(())
//! ```
//!
//! The functions and methods here are for the bodies of kernels and of [`func`](macro@crate::func)s, where a shape is
//! written `N` or `[M, N]` and an axis as a number. `docs/tiles.md` is the tutorial, and `docs/tiles-reference.md`
//! gives the rules of the language.

pub use tegula_runtime::{Backward, Bvh, Forward, Launch, Mesh};
pub use tegula_tile::language::*;

#[cfg(all(doctest, feature = "onnx"))]
#[doc = include_str!("../../../docs/tiles.md")]
struct Tutorial;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/spatial-queries.md")]
struct SpatialQueries;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/gradients.md")]
struct Gradients;
