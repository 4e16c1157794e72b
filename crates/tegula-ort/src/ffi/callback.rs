//! The caller's functions that we call.

use std::ffi::CStr;
use std::ptr;

use ort_sys::{
    EpSelectionDelegate, OrtCustomCreateThreadFn, OrtLoggingFunction, OrtLoggingLevel, OrtStatusPtr, RunAsyncCallbackFn,
};

use super::arg::{Address, Arg, Fault, NULL};
use super::array::Outputs;
use super::entry::{Failure, guarded};
use super::handle::Owned;
use super::output::Output;
use crate::devices::EpDevice;
use crate::pairs::Pairs;
use crate::status::{Result, Status, ensure};

/// The error that one of the caller's functions returned, if any.
///
/// # Safety
///
/// The status must be null, or ours to release.
pub(super) unsafe fn check(status: OrtStatusPtr) -> Result<()> {
    // SAFETY: as the caller promises.
    unsafe { Owned::<Box<Status>>::read(status.0) }.map_or(Ok(()), |status| Err(*status.0))
}

macro_rules! callbacks {
    ($($name:ident = $wire:ty;)*) => {$(
        /// It is never `None`.
        #[derive(Clone, Copy)]
        pub struct $name(#[allow(dead_code, reason = "not all are called")] $wire);

        impl Arg for $name {
            type Wire = $wire;

            unsafe fn read(wire: $wire) -> Result<Self, Fault> {
                wire.map(|_| Self(wire)).ok_or(NULL)
            }
        }
    )*};
}

callbacks! {
    LogFunction = Option<OrtLoggingFunction>;
    RunCallback = RunAsyncCallbackFn;
    DeviceChooser = EpSelectionDelegate;
    ThreadFunction = OrtCustomCreateThreadFn;
}

impl LogFunction {
    pub fn call(self, state: Address, level: OrtLoggingLevel, id: &CStr, message: &CStr) {
        let Some(function) = self.0 else { return };
        // SAFETY: it gets its own state, and texts that outlive the call.
        unsafe { function(state.0, level, c"onnxruntime".as_ptr(), id.as_ptr(), c"tegula".as_ptr(), message.as_ptr()) }
    }
}

impl RunCallback {
    /// Has `run` fill the outputs, and then reports how it went. All that `run` holds is dropped before that, since the
    /// caller is then free to release it.
    pub fn after(self, state: Address, mut outputs: Outputs, run: impl FnOnce(&mut Outputs) -> Result<()>) {
        let (count, status) = match guarded("RunAsync", || run(&mut outputs)) {
            Ok(()) => (outputs.len, OrtStatusPtr::default()),
            Err(status) => (0, OrtStatusPtr::failure(status)),
        };
        let Some(function) = self.0 else { return };
        // SAFETY: it gets its own state and array, and the status to release.
        unsafe { function(state.0, outputs.start, count, status) }
    }
}

impl DeviceChooser {
    /// The devices that it chooses, the most preferred first.
    pub fn call<'a>(self, state: Address, devices: &[&'a EpDevice], metadata: &Pairs) -> Result<Vec<&'a EpDevice>> {
        /// As many as ONNX Runtime has room for.
        const MAX_CHOSEN: usize = 8;
        let Some(function) = self.0 else { return Ok(vec![]) };
        let (mut chosen, mut count) = ([ptr::null(); MAX_CHOSEN], 0);
        let (all, metadata) = (devices.into_raw()?, metadata.into_raw()?);
        // SAFETY: it gets its own state, and arrays of the stated lengths. It gives up its status.
        unsafe {
            check(function(
                all,
                devices.len(),
                metadata,
                metadata,
                chosen.as_mut_ptr(),
                MAX_CHOSEN,
                &mut count,
                state.0,
            ))?;
        }
        let known = |chosen: &*const _| devices.iter().copied().find(|&device| ptr::addr_eq(device, *chosen));
        let chosen = Vec::from_iter(chosen.iter().take(count).filter_map(known));
        ensure!(count > 0 && chosen.len() == count, "the delegate must choose some of the devices that it is given");
        Ok(chosen)
    }
}
