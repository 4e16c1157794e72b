//! A dispatch's arguments as 32-bit words: how the host packs them, and where a kernel finds them.
//!
//! After the header come the parameters in order. A value takes one or two words for each of its fields. An array takes
//! its sizes, and then its byte strides and its byte offset in its binding, each as wide as an address.

use tegula_core::{DType, Element, Layout, Scalar, with_element};
use tegula_tile::ir::{Access, ElementLayout, Parameter};

use super::Target;
use super::code::{Expr, Node};

pub const GRID_RANK: usize = 4;

/// How many points of the grid this dispatch covers.
pub const COUNT: usize = 0;
/// The coordinates of the dispatch's first point.
pub const FIRST: usize = 1;
pub const GRID: usize = FIRST + GRID_RANK;
const HEADER: usize = GRID + GRID_RANK;

pub struct Words(Vec<u32>);

impl Words {
    pub fn new(grid: &[usize]) -> Self {
        let mut words = vec![1; HEADER];
        words[GRID..].iter_mut().zip(grid).for_each(|(word, &extent)| *word = extent as u32);
        Self(words)
    }

    pub fn push_value(&mut self, element: &ElementLayout, fields: &[Scalar]) {
        for (&(_, dtype), field) in element.fields.iter().zip(fields) {
            let mut bits = [0; 8];
            with_element!(dtype, T => bits[..dtype.size()].copy_from_slice(bytemuck::bytes_of(&field.to::<T>().store())));
            self.push(u64::from_le_bytes(bits), dtype);
        }
    }

    pub fn push_array(&mut self, parameter: &Parameter, layout: &Layout, first_byte: usize, target: &Target) {
        self.0.extend(layout.sizes[..parameter.rank].iter().map(|&size| size as u32));
        for (size, stride) in layout.axes().take(parameter.rank) {
            // The stride of an axis of size 1 is never used, and must not fail the alignment test for vector accesses.
            let stride = if size > 1 { stride.wrapping_mul(parameter.element.dtype.size()) } else { 0 };
            self.push(stride as u64, target.address());
        }
        self.push(first_byte as u64, target.address());
    }

    fn push(&mut self, bits: u64, dtype: DType) {
        self.0.extend(&[bits as u32, (bits >> 32) as u32][..width(dtype)]);
    }

    /// The words for `count` points in row-major order, from the `first` on.
    pub fn for_points(&self, mut first: usize, count: usize) -> Vec<u32> {
        let mut words = self.0.clone();
        words[COUNT] = count as u32;
        for axis in (0..GRID_RANK).rev() {
            let extent = words[GRID + axis] as usize;
            (words[FIRST + axis], first) = ((first % extent) as u32, first / extent);
        }
        words
    }
}

pub fn can_address(bytes: usize, target: &Target) -> bool {
    target.address() == DType::U64 || u32::try_from(bytes).is_ok()
}

fn width(dtype: DType) -> usize {
    dtype.size().div_ceil(4)
}

pub fn word(position: usize) -> Expr {
    Expr::new(DType::U32, Node::Word(position))
}

fn bits(position: usize, dtype: DType) -> Expr {
    match width(dtype) {
        1 => word(position),
        _ => word(position).convert(DType::U64) | word(position + 1).convert(DType::U64) << 32,
    }
}

/// Where a kernel finds each parameter.
pub struct Positions<'a> {
    parameters: &'a [Parameter],
    address: DType,
    /// The first word of each parameter, and then the end of the last.
    starts: Vec<usize>,
}

impl<'a> Positions<'a> {
    pub fn new(parameters: &'a [Parameter], target: &Target) -> Self {
        let (mut starts, address) = (vec![HEADER], target.address());
        for Parameter { access, element, rank, .. } in parameters {
            let words = match access {
                Access::Value => element.fields.iter().map(|field| width(field.1)).sum(),
                Access::Read | Access::Write => rank + (rank + 1) * width(address),
            };
            starts.push(starts[starts.len() - 1] + words);
        }
        Self { parameters, address, starts }
    }

    pub fn words(&self) -> usize {
        self.starts[self.parameters.len()]
    }

    pub fn field_bits(&self, parameter: usize, field: usize) -> Expr {
        let fields = &self.parameters[parameter].element.fields;
        bits(
            self.starts[parameter] + fields[..field].iter().map(|field| width(field.1)).sum::<usize>(),
            fields[field].1,
        )
    }

    pub fn extent(&self, parameter: usize, axis: usize) -> Expr {
        word(self.starts[parameter] + axis)
    }

    pub fn stride(&self, parameter: usize, axis: usize) -> Expr {
        bits(self.starts[parameter] + self.parameters[parameter].rank + axis * width(self.address), self.address)
    }

    pub fn first_byte(&self, parameter: usize) -> Expr {
        self.stride(parameter, self.parameters[parameter].rank)
    }
}
