//! The block formats of GGUF files, packed as small as they are there, and multiplied by rows that are rounded to bytes.
//!
//! Each format is one [`Form`](form::Form), for which the same kernels are compiled. A lane holds a column, so nothing is
//! summed across lanes, and one instruction decodes the scales of a whole vector of columns.
//!
//! One or two rows multiply the quants as they are unpacked. For more, a part of a panel is first unpacked to bytes in
//! the first-level cache. Both take the same steps for each group of weights, and so give the same bits.

mod file;
mod form;
mod groups;
mod kernels;
mod packing;
mod product;
mod quantize;
mod rows;

pub use self::form::Gguf;
pub(super) use self::packing::Panels;
pub(super) use self::product::matmul;
pub use self::quantize::quantize_to_levels;
