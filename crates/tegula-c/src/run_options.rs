//! What stops a run, and what times it.

use std::ffi::c_void;
use std::time::{Duration, Instant};

use tegula::{Cancellation, Profile, RunOptions, StepTime};

use crate::boundary::{attempt, free, required};
use crate::error::TegulaError;
use crate::string::TegulaString;

/// A token with which any thread can cancel the runs that use it.
pub struct TegulaCancellation(pub Cancellation);

/// Collects the time of each op in the runs that use it.
pub struct TegulaProfile(Profile);

/// Settings for one run of a model. A run stops between ops, never within one.
#[repr(C)]
pub struct TegulaRunOptions<'a> {
    /// Fails the run if it is still going this many nanoseconds after the call. 0 sets no limit.
    pub timeout_ns: u64,
    /// Fails the run once this is cancelled.
    pub cancellation: Option<&'a TegulaCancellation>,
    /// Is given the time of each op.
    pub profile: Option<&'a TegulaProfile>,
}

pub fn read_run_options(given: Option<&TegulaRunOptions>) -> RunOptions {
    let Some(given) = given else { return RunOptions::default() };
    let timeout = (given.timeout_ns > 0).then(|| Duration::from_nanos(given.timeout_ns));
    let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
    let options = deadline.into_iter().fold(RunOptions::default(), RunOptions::deadline);
    let options = given.cancellation.iter().fold(options, |options, it| options.cancellation(&it.0));
    given.profile.iter().fold(options, |options, it| options.profile(&it.0))
}

#[unsafe(no_mangle)]
pub extern "C" fn tegula_cancellation_new() -> Box<TegulaCancellation> {
    Box::new(TegulaCancellation(Cancellation::default()))
}

/// Stops the runs that use the token, present and future.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_cancellation_cancel(cancellation: Option<&TegulaCancellation>) -> Option<Box<TegulaError>> {
    attempt(|| required(cancellation, "cancellation").map(|it| it.0.cancel()))
}

#[unsafe(no_mangle)]
pub extern "C" fn tegula_cancellation_free(cancellation: Option<Box<TegulaCancellation>>) {
    free(cancellation);
}

/// One op of one run.
#[repr(C)]
pub struct TegulaStepTime<'a> {
    /// The op after fusion, such as `matmul`.
    pub op: &'a TegulaString,
    /// The types of its inputs, such as `f32[16, 384], f32[384, 384]`.
    pub inputs: &'a TegulaString,
    /// The node of the model's file that it came from. It is empty if there is none.
    pub origin: &'a TegulaString,
    pub duration_ns: u64,
    /// The FLOPs of a GEMM, a direct convolution or attention, at two for each multiply-add. It is 0 for other ops.
    pub flops: u64,
}

#[unsafe(no_mangle)]
pub extern "C" fn tegula_profile_new() -> Box<TegulaProfile> {
    Box::new(TegulaProfile(Profile::default()))
}

/// Removes what has been collected, and calls `visit` with each step. What it is given lasts until it returns.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_profile_take(
    profile: Option<&TegulaProfile>,
    visit: Option<extern "C" fn(context: *mut c_void, step: &TegulaStepTime)>,
    context: *mut c_void,
) -> Option<Box<TegulaError>> {
    attempt(|| {
        let visit = required(visit, "visit")?;
        for StepTime { op, inputs, origin, duration, flops, .. } in required(profile, "profile")?.0.take() {
            let (op, inputs, origin) = (&op.into(), &inputs.into(), &origin.unwrap_or_default().into());
            visit(context, &TegulaStepTime { op, inputs, origin, duration_ns: duration.as_nanos() as u64, flops });
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn tegula_profile_free(profile: Option<Box<TegulaProfile>>) {
    free(profile);
}
