//! The messages of `println!` and `assert!`, which read the same on every device.

use std::fmt::{self, Display, Write};

use tegula_core::{DType, Scalar, with_element};

use super::Extents;

/// A format string.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Text {
    /// What stands before, between and after the values.
    pub pieces: Vec<String>,
    /// How many registers each value has: one for each of its fields.
    pub fields: Vec<usize>,
}

/// A value or a tile in a message.
pub struct Shown {
    /// Empty for a value.
    pub extents: Extents,
    /// The type of each field, and that field of every element.
    pub fields: Vec<(DType, Vec<Scalar>)>,
}

impl Text {
    /// What surrounds an index and the extents that it lies outside.
    pub(crate) const OUT_OF_RANGE: &[&str] = &["index ", " is out of range for size ", ""];

    /// The error of an [`Op::CheckIndex`](super::Op::CheckIndex).
    pub(crate) fn out_of_range(rank: usize) -> Text {
        Text::new(Text::OUT_OF_RANGE, vec![rank; 2])
    }

    pub fn new(pieces: &[&str], fields: Vec<usize>) -> Text {
        Text { pieces: pieces.iter().map(|&piece| piece.to_owned()).collect(), fields }
    }

    pub fn fill(pieces: &[impl AsRef<str>], values: &[Shown]) -> String {
        let values = values.iter().map(Shown::to_string).chain([String::new()]);
        pieces.iter().zip(values).map(|(piece, value)| piece.as_ref().to_owned() + &value).collect()
    }
}

impl Shown {
    fn write(&self, f: &mut fmt::Formatter<'_>, extents: &[usize], index: usize) -> fmt::Result {
        let scalar = |f: &mut fmt::Formatter<'_>, field: usize| {
            let (dtype, scalars) = &self.fields[field];
            with_element!(*dtype, T => write!(f, "{:?}", scalars[index].to::<T>()))
        };
        match extents {
            [] if self.fields.len() == 1 => scalar(f, 0),
            [] => list(f, ['(', ')'], self.fields.len(), scalar),
            [extent, inner @ ..] => list(f, ['[', ']'], *extent, |f, i| self.write(f, inner, index * extent + i)),
        }
    }
}

fn list(
    f: &mut fmt::Formatter<'_>,
    [open, close]: [char; 2],
    len: usize,
    item: impl Fn(&mut fmt::Formatter<'_>, usize) -> fmt::Result,
) -> fmt::Result {
    f.write_char(open)?;
    for i in 0..len {
        f.write_str(if i == 0 { "" } else { ", " })?;
        item(f, i)?;
    }
    f.write_char(close)
}

impl Display for Shown {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write(f, &self.extents, 0)
    }
}
