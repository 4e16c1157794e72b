//! The error for a subscript on a number. Without this, rustc would miss a method `subscript`, which the user never wrote.

use super::number::Primitive;
use crate::stage::staged::Staged;

/// No type has this.
#[diagnostic::on_unimplemented(
    message = "a single `{Self}` has no elements to index",
    label = "remove this subscript",
    note = "`sum()`, `max()` and the other reductions of a whole tile give a value, not a tile of one element"
)]
pub trait HasElements {}

pub trait NotIndexed: Primitive {
    fn subscript<I>(&self, _: I) -> Self
    where
        Self: HasElements,
    {
        *self
    }
}

impl<P: Primitive> NotIndexed for P {}

/// The CPU copy has the error, and once is enough.
impl<P: Primitive> Staged<P> {
    pub fn subscript<I>(self, _: I) -> Self {
        self
    }
}
