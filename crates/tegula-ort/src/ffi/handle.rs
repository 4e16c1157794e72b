//! The opaque types of the header, and the Rust types behind them.

use std::ptr;
use std::sync::Arc;

use ort_sys::*;

use super::arg::{Arg, Fault, NULL};
use super::output::Output;
use crate::status::{Result, Status};
use crate::{binding, devices, env, memory, metadata, pairs, providers, run_options};
use crate::{session, session_options, types, value};

/// A type that C knows as a pointer to `Raw`.
pub trait Handle: Sized {
    type Raw;
}

/// A handle that C owns as a `Box`.
pub trait Unique: Handle {}

/// A handle that C owns as one count of an `Arc`, so that others can keep it alive.
pub trait Shared: Handle + Send + Sync {}

macro_rules! handles {
    (Shared $type:ty) => {
        impl Shared for $type {}
    };
    (Unique $type:ty) => {
        impl Unique for $type {}

        impl Output for $type {
            type Raw = *mut <Self as Handle>::Raw;

            fn into_raw(self) -> Result<Self::Raw> {
                Ok(Box::into_raw(Box::new(self)).cast())
            }
        }
    };
    ($($type:ty = $raw:ty $(: $kind:ident)?,)*) => {$(
        impl Handle for $type {
            type Raw = $raw;
        }
        $(handles!($kind $type);)?
    )*};
}

handles! {
    Status = OrtStatus: Unique,
    binding::Binding = OrtIoBinding: Unique,
    devices::EpDevice = OrtEpDevice,
    devices::HardwareDevice = OrtHardwareDevice,
    env::Env = OrtEnv: Shared,
    env::ThreadingOptions = OrtThreadingOptions: Unique,
    memory::ArenaConfig = OrtArenaCfg: Unique,
    memory::MemoryInfo = OrtMemoryInfo: Unique,
    metadata::Metadata = OrtModelMetadata: Unique,
    pairs::Pairs = OrtKeyValuePairs: Unique,
    providers::CudaOptionsV2 = OrtCUDAProviderOptionsV2: Unique,
    run_options::RunOptions = OrtRunOptions: Unique,
    session::PrepackedWeights = OrtPrepackedWeightsContainer: Unique,
    session::Session = OrtSession: Shared,
    session_options::SessionOptions = OrtSessionOptions: Unique,
    types::MapInfo = OrtMapTypeInfo: Unique,
    types::OptionalInfo = OrtOptionalTypeInfo,
    types::SequenceInfo = OrtSequenceTypeInfo: Unique,
    types::TensorInfo = OrtTensorTypeAndShapeInfo: Unique,
    types::TypeInfo = OrtTypeInfo: Unique,
    value::Value = OrtValue: Shared,
}

impl<T: Handle> Arg for &T {
    type Wire = *const T::Raw;

    #[inline]
    unsafe fn read(wire: Self::Wire) -> Result<Self, Fault> {
        // SAFETY: by the contract, a handle is one that this library gave out, and is alive.
        unsafe { wire.cast::<T>().as_ref() }.ok_or(NULL)
    }
}

impl<T: Unique> Arg for &mut T {
    type Wire = *mut T::Raw;

    unsafe fn read(wire: Self::Wire) -> Result<Self, Fault> {
        // SAFETY: as for `&T`. Entries that may be called while another thread uses the handle take that instead.
        unsafe { wire.cast::<T>().as_mut() }.ok_or(NULL)
    }
}

/// One more count of the caller's handle.
impl<T: Shared> Arg for Arc<T> {
    type Wire = *const T::Raw;

    unsafe fn read(wire: Self::Wire) -> Result<Self, Fault> {
        if wire.is_null() {
            return Err(NULL);
        }
        // SAFETY: such a handle came from `Arc::into_raw`, and the caller's count keeps it alive.
        unsafe {
            Arc::increment_strong_count(wire.cast::<T>());
            Ok(Arc::from_raw(wire.cast()))
        }
    }
}

/// A handle that the caller gives up.
pub struct Owned<P>(pub P);

impl<T: Unique> Arg for Owned<Box<T>> {
    type Wire = *mut T::Raw;

    unsafe fn read(wire: Self::Wire) -> Result<Self, Fault> {
        // SAFETY: it came from `Box::into_raw`, and by the contract it is released once.
        if wire.is_null() { Err(NULL) } else { Ok(Self(unsafe { Box::from_raw(wire.cast()) })) }
    }
}

impl<T: Shared> Arg for Owned<Arc<T>> {
    type Wire = *mut T::Raw;

    unsafe fn read(wire: Self::Wire) -> Result<Self, Fault> {
        // SAFETY: it came from `Arc::into_raw`, and by the contract it is released once for each time.
        if wire.is_null() { Err(NULL) } else { Ok(Self(unsafe { Arc::from_raw(wire.cast()) })) }
    }
}

pub fn release<T: Unique>(_: Option<Owned<Box<T>>>) {}

pub fn release_shared<T: Shared>(_: Option<Owned<Arc<T>>>) {}

/// A loan, which lives as long as what it was got from.
impl<T: Handle> Output for &T {
    type Raw = *const T::Raw;

    fn into_raw(self) -> Result<Self::Raw> {
        Ok(ptr::from_ref(self).cast())
    }
}

impl<T: Handle> Output for &[&T] {
    type Raw = *const *const T::Raw;

    fn into_raw(self) -> Result<Self::Raw> {
        Ok(self.as_ptr().cast())
    }
}

impl<T: Shared> Output for Arc<T> {
    type Raw = *mut T::Raw;

    #[inline]
    fn into_raw(self) -> Result<Self::Raw> {
        Ok(Arc::into_raw(self).cast_mut().cast())
    }
}
