//! The messages of `println!`, `printf` and `assert!`, which read the same on every device.

use fish_printf::{Arg, printf_c_locale};
use tegula_core::{DType, Scalar, with_element};

use super::Extents;

/// A format string.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Text {
    /// What stands before, between and after the values.
    pub pieces: Vec<String>,
    /// How many registers each value has: one for each of its fields.
    pub fields: Vec<usize>,
    /// For each value, the conversion of C's `printf` that shows its scalars, such as `%5.2f`. With none, Rust's `{:?}`
    /// does.
    pub conversions: Vec<String>,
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
        Text { pieces: pieces.iter().map(|&piece| piece.to_owned()).collect(), fields, conversions: vec![] }
    }

    pub(super) fn is_well_formed(&self) -> bool {
        self.pieces.len() == self.fields.len() + 1 && [0, self.fields.len()].contains(&self.conversions.len())
    }

    pub fn show(&self, values: &[Shown]) -> String {
        Text::join(&self.pieces, values, &self.conversions)
    }

    pub fn fill(pieces: &[impl AsRef<str>], values: &[Shown]) -> String {
        Text::join(pieces, values, &[])
    }

    fn join(pieces: &[impl AsRef<str>], values: &[Shown], conversions: &[String]) -> String {
        let mut text = String::new();
        for (index, piece) in pieces.iter().enumerate() {
            text.push_str(piece.as_ref());
            if let Some(value) = values.get(index) {
                value.write(&mut text, conversions.get(index).map(String::as_str), &value.extents, 0);
            }
        }
        text
    }
}

impl Shown {
    fn write(&self, text: &mut String, conversion: Option<&str>, extents: &[usize], index: usize) {
        let scalar = |text: &mut String, field: usize| {
            let (dtype, value) = (self.fields[field].0, self.fields[field].1[index]);
            if conversion
                .is_none_or(|conversion| printf_c_locale(text, conversion, &mut [argument(dtype, value)]).is_err())
            {
                with_element!(dtype, T => text.push_str(&format!("{:?}", value.to::<T>())));
            }
        };
        match extents {
            [] if self.fields.len() == 1 => scalar(text, 0),
            [] => list(text, ['(', ')'], self.fields.len(), scalar),
            [extent, inner @ ..] => {
                list(text, ['[', ']'], *extent, |text, i| self.write(text, conversion, inner, index * extent + i))
            }
        }
    }
}

fn argument(dtype: DType, value: Scalar) -> Arg<'static> {
    match value {
        Scalar::Float(value) => Arg::Float(value),
        Scalar::Int(value) => Arg::SInt(value, 8 * dtype.size() as u8),
        _ => Arg::UInt(value.to()),
    }
}

fn list(text: &mut String, [open, close]: [char; 2], len: usize, item: impl Fn(&mut String, usize)) {
    text.push(open);
    for i in 0..len {
        text.push_str(if i == 0 { "" } else { ", " });
        item(text, i);
    }
    text.push(close);
}
