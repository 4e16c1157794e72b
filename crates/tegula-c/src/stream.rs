//! Streams and events.

use tegula::{Event, Result, Stream, Target};

use crate::boundary::{attempt, free, give, put, required};
use crate::device::TegulaDevice;
use crate::error::TegulaError;

/// A queue of work that runs in order, alongside its caller and other streams.
pub struct TegulaStream(Stream);

/// A point in a stream's work.
pub struct TegulaEvent(Event);

/// Where work goes: to `stream` or, if that is null, to the default stream of `device`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct TegulaTarget<'a> {
    pub device: TegulaDevice,
    pub stream: Option<&'a TegulaStream>,
}

impl TegulaTarget<'_> {
    pub fn read(self) -> Result<Target> {
        match self.stream {
            Some(stream) => Ok((&stream.0).into()),
            None => Ok(self.device.named()?.map_or(().into(), Target::from)),
        }
    }
}

/// Fails if the device is absent.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_stream_new(
    device: TegulaDevice,
    out: Option<&mut *mut TegulaStream>,
) -> Option<Box<TegulaError>> {
    give(out, || Stream::new(device.read()?).map(TegulaStream))
}

/// The device that does the work.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_stream_device(
    stream: Option<&TegulaStream>,
    out: Option<&mut TegulaDevice>,
) -> Option<Box<TegulaError>> {
    put(out, || Ok(required(stream, "stream")?.0.device().into()))
}

/// Waits for all work so far, and gives the first error since the last call. The stream stays usable.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_stream_synchronize(stream: Option<&TegulaStream>) -> Option<Box<TegulaError>> {
    attempt(|| required(stream, "stream")?.0.synchronize())
}

/// An event that completes when all work so far has.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_stream_record_event(
    stream: Option<&TegulaStream>,
    out: Option<&mut *mut TegulaEvent>,
) -> Option<Box<TegulaError>> {
    give(out, || Ok(TegulaEvent(required(stream, "stream")?.0.record_event())))
}

/// Holds back later work on the stream, but not the caller, until the event completes.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_stream_wait_event(
    stream: Option<&TegulaStream>,
    event: Option<&TegulaEvent>,
) -> Option<Box<TegulaError>> {
    attempt(|| {
        required(stream, "stream")?.0.wait_event(&required(event, "event")?.0);
        Ok(())
    })
}

/// Work that is queued still runs, and the stream's tensors stay valid.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_stream_free(stream: Option<Box<TegulaStream>>) {
    free(stream);
}

/// Whether the work before the event is done. Never waits.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_event_is_complete(
    event: Option<&TegulaEvent>,
    out: Option<&mut bool>,
) -> Option<Box<TegulaError>> {
    put(out, || Ok(required(event, "event")?.0.is_complete()))
}

/// Waits until the work before the event is done.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_event_synchronize(event: Option<&TegulaEvent>) -> Option<Box<TegulaError>> {
    attempt(|| required(event, "event")?.0.synchronize())
}

#[unsafe(no_mangle)]
pub extern "C" fn tegula_event_free(event: Option<Box<TegulaEvent>>) {
    free(event);
}

/// As `tegula_stream_synchronize`, for a device's default stream.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_synchronize(device: TegulaDevice) -> Option<Box<TegulaError>> {
    attempt(|| tegula::synchronize(device.read()?))
}
