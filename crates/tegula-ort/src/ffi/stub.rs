//! Entries that need no function of their own.

use ort_sys::OrtStatusPtr;

use super::entry::{Failure, Name, bad_argument, for_each_arity};
use crate::providers;
use crate::status::Status;

/// The type of an entry, of which these are values for the entry `N`.
pub trait Stub<N> {
    const NOT_IMPLEMENTED: Self;
    /// For the entries of an execution provider that Tegula lacks.
    const ABSENT_PROVIDER: Self;
}

macro_rules! stubs {
    ($($A:ident $C:ident $a:ident),*) => {
        impl<N: Name, R: Failure, $($C),*> Stub<N> for unsafe extern "system" fn($($C),*) -> R {
            const NOT_IMPLEMENTED: Self = {
                extern "system" fn call<N: Name, R: Failure, $($C),*>($(_: $C),*) -> R {
                    R::failure(Status::not_implemented(N::NAME))
                }
                call::<N, R, $($C),*>
            };
            const ABSENT_PROVIDER: Self = {
                extern "system" fn call<N: Name, R: Failure, $($C),*>($(_: $C),*) -> R {
                    R::failure(providers::absent(N::NAME))
                }
                call::<N, R, $($C),*>
            };
        }
    };
}

for_each_arity!(stubs);

/// The type of an entry that sets something on its first argument.
pub trait Setter<N> {
    /// Succeeds, unless that argument is null.
    const NO_EFFECT: Self;
}

macro_rules! setters {
    ($($A:ident $C:ident $a:ident),*) => {
        setters!(*const T; $($C)*);
        setters!(*mut T; $($C)*);
    };
    ($Pointer:ty; $($C:ident)*) => {
        impl<N: Name, T, $($C),*> Setter<N> for unsafe extern "system" fn($Pointer, $($C),*) -> OrtStatusPtr {
            const NO_EFFECT: Self = {
                extern "system" fn call<N: Name, T, $($C),*>(target: $Pointer, $(_: $C),*) -> OrtStatusPtr {
                    match target.is_null() {
                        true => OrtStatusPtr::failure(bad_argument(N::NAME, 1, "is null")),
                        false => OrtStatusPtr::default(),
                    }
                }
                call::<N, T, $($C),*>
            };
        }
    };
}

for_each_arity!(setters);
