//! Turns a safe Rust function into an entry of the table.
//!
//! The function takes the entry's arguments in their order, each as an [`Arg`]. If it takes one fewer, the last is an
//! out-parameter, and gets what the function returns. The compiler checks all this against the entry's declaration.

use std::any::Any;
use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;

use ort_sys::{OrtDeviceMemoryType, OrtErrorCode, OrtHardwareDeviceType, OrtStatusPtr};

use super::arg::{Arg, Passes};
use super::output::{Out, Output};
use crate::status::{Result, Status, status};

/// The name of an entry, as a type.
pub trait Name {
    const NAME: &str;
}

/// A function of `Args` that can serve as the entry `N`, whose declared type is `C`.
pub trait Entry<N, Args, C>: Copy {
    const POINTER: C;
}

pub const fn entry<N, F: Entry<N, Args, C>, Args, C>(_function: F) -> C {
    F::POINTER
}

/// What an entry returns to C.
pub trait Failure {
    /// The status itself, or a harmless value for an entry that cannot return one.
    fn failure(status: Status) -> Self;
}

impl Failure for OrtStatusPtr {
    fn failure(status: Status) -> Self {
        OrtStatusPtr(Box::into_raw(Box::new(status)).cast())
    }
}

macro_rules! harmless {
    ($($type:ty $(where $T:ident)? = $value:expr,)*) => {
        $(impl$(<$T>)? Failure for $type {
            fn failure(_: Status) -> Self {
                $value
            }
        })*
    };
}

harmless! {
    () = {},
    bool = false,
    u32 = 0,
    i64 = 0,
    usize = 0,
    *const T where T = ptr::null(),
    *mut T where T = ptr::null_mut(),
    OrtErrorCode = OrtErrorCode::ORT_FAIL,
    OrtDeviceMemoryType = OrtDeviceMemoryType::OrtDeviceMemoryType_DEFAULT,
    OrtHardwareDeviceType = OrtHardwareDeviceType::OrtHardwareDeviceType_CPU,
}

/// What a function returns, for an entry that returns `R` and has no out-parameter left over.
pub trait Reply<R> {
    fn reply(self) -> Result<R>;
}

impl<T: Output> Reply<T::Raw> for T {
    fn reply(self) -> Result<T::Raw> {
        self.into_raw()
    }
}

impl Reply<()> for () {
    fn reply(self) -> Result<()> {
        Ok(())
    }
}

impl Reply<OrtStatusPtr> for () {
    fn reply(self) -> Result<OrtStatusPtr> {
        Ok(OrtStatusPtr::default())
    }
}

impl<R> Reply<R> for Result<()>
where
    (): Reply<R>,
{
    fn reply(self) -> Result<R> {
        self?.reply()
    }
}

/// Runs `work`, and turns a panic into an error.
#[inline]
pub(super) fn guarded<R>(name: &str, work: impl FnOnce() -> Result<R>) -> Result<R> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| Err(panicked(name, &*panic)))
}

#[cold]
fn panicked(name: &str, panic: &dyn Any) -> Status {
    let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
    status!(ORT_RUNTIME_EXCEPTION, "{name} met a bug in Tegula: {}", message.unwrap_or("a panic"))
}

#[cold]
pub(super) fn bad_argument(name: &str, position: usize, fault: &str) -> Status {
    status!(ORT_INVALID_ARGUMENT, "{name}: argument {position} {fault}")
}

/// Reads the argument after the one at `position`.
///
/// # Safety
///
/// As for [`Arg::read`].
#[inline]
unsafe fn next<N: Name, A: Arg>(wire: A::Wire, position: &mut usize) -> Result<A> {
    *position += 1;
    // SAFETY: as the caller promises.
    unsafe { A::read(wire) }.map_err(|fault| bad_argument(N::NAME, *position, fault))
}

/// The one value of a function's own type, which is all that a C function has of it.
///
/// # Safety
///
/// A value of `F` must have been made, as it has for each call of [`entry`].
unsafe fn conjure<F: Copy>() -> F {
    const { assert!(size_of::<F>() == 0, "an entry must be a named function") };
    // SAFETY: the type has a value, and that has no bytes.
    unsafe { mem::zeroed() }
}

macro_rules! entries {
    ($($A:ident $C:ident $a:ident),*) => {
        impl<N: Name, F, T, R, $($A, $C),*> Entry<N, ($($A,)*), unsafe extern "system" fn($($C),*) -> R> for F
        where
            F: Fn($($A),*) -> T + Copy,
            T: Reply<R>,
            R: Failure,
            $($A: Arg<Wire: Passes<$C>>,)*
        {
            const POINTER: unsafe extern "system" fn($($C),*) -> R = {
                unsafe extern "system" fn call<N: Name, F, T, R, $($A: Arg),*>($($a: $A::Wire),*) -> R
                where
                    F: Fn($($A),*) -> T + Copy,
                    T: Reply<R>,
                    R: Failure,
                {
                    let _position = &mut 0;
                    // SAFETY: the arguments keep the contract, and `entry` was given an `F`.
                    let work = || unsafe { conjure::<F>()($(next::<N, $A>($a, _position)?),*) }.reply();
                    guarded(N::NAME, work).unwrap_or_else(R::failure)
                }
                // SAFETY: each argument's wire type is passed just as its declared type is.
                unsafe { mem::transmute(call::<N, F, T, R, $($A),*> as *const ()) }
            };
        }

        impl<N: Name, F, T, O, $($A, $C),*>
            Entry<N, ($($A,)*), unsafe extern "system" fn($($C,)* *mut O) -> OrtStatusPtr> for F
        where
            F: Fn($($A),*) -> T + Copy,
            T: Output<Raw: Passes<O>>,
            $($A: Arg<Wire: Passes<$C>>,)*
        {
            const POINTER: unsafe extern "system" fn($($C,)* *mut O) -> OrtStatusPtr = {
                unsafe extern "system" fn call<N: Name, F, T, $($A: Arg),*>(
                    $($a: $A::Wire,)*
                    out: *mut T::Raw,
                ) -> OrtStatusPtr
                where
                    F: Fn($($A),*) -> T + Copy,
                    T: Output,
                {
                    let position = &mut 0;
                    // SAFETY: as above.
                    let work = || unsafe {
                        $(let $a = next::<N, $A>($a, position)?;)*
                        next::<N, Out<T>>(out, position)?.set(conjure::<F>()($($a),*)).reply()
                    };
                    guarded(N::NAME, work).unwrap_or_else(OrtStatusPtr::failure)
                }
                // SAFETY: as above.
                unsafe { mem::transmute(call::<N, F, T, $($A),*> as *const ()) }
            };
        }
    };
}

/// Calls a macro for each number of arguments that an entry has, with three names for each argument.
macro_rules! for_each_arity {
    ($macro:ident) => {
        for_each_arity!($macro: A1 C1 a1, A2 C2 a2, A3 C3 a3, A4 C4 a4, A5 C5 a5, A6 C6 a6, A7 C7 a7, A8 C8 a8,
            A9 C9 a9, A10 C10 a10, A11 C11 a11, A12 C12 a12);
    };
    ($macro:ident:) => {
        $macro!();
    };
    ($macro:ident: $A:ident $C:ident $a:ident $(, $As:ident $Cs:ident $as:ident)*) => {
        $macro!($A $C $a $(, $As $Cs $as)*);
        for_each_arity!($macro: $($As $Cs $as),*);
    };
}
pub(super) use for_each_arity;

for_each_arity!(entries);
