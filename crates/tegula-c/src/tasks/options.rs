//! Options that go by name.

use tegula::bindings::error;
use tegula::{Error, Result};

use crate::argument::{Argument, TegulaArgument};
use crate::boundary::CText;

/// An option of a task. The function that takes it lists the names. An absent value leaves the default.
#[repr(C)]
pub struct TegulaOption<'a> {
    name: CText,
    value: TegulaArgument<'a>,
}

/// Options that end at one whose name is null, or null for none.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct TegulaOptions<'a>(*const TegulaOption<'a>);

impl<'a> TegulaOptions<'a> {
    /// Goes over the options that have values. An error names its option.
    pub fn fold<T>(self, mut state: T, mut set: impl FnMut(T, &str, Argument<'a>) -> Result<T>) -> Result<T> {
        let mut next = self.0;
        // SAFETY: only C makes one, and the header asks for null, or for an option without a name at the end.
        while let Some(option) = unsafe { next.as_ref() }
            && let Some(name) = option.name.optional("name")?
        {
            let changed = option.value.read().and_then(|value| match value {
                Argument::Absent => Ok(state),
                value => set(state, name, value),
            });
            state = changed.map_err(|error| error.context(name))?;
            next = next.wrapping_add(1);
        }
        Ok(state)
    }

    /// For a task that has no options yet.
    pub fn refuse(self) -> Result<()> {
        self.fold((), |(), _, _| Err(unknown()))
    }
}

pub fn unknown() -> Error {
    error!(InvalidArgument, "there is no such option")
}
