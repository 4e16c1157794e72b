//! Asynchronous streams, and the tensors and extents that they have yet to compute.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use tegula_core::{Deferred, Dim, Result, Symbol, TensorType};
use tegula_device::counters::Count;
use tegula_device::{Array, Device, Promise, Queue};
use tegula_graph::MAX_EXTENT_WEIGHT;

use crate::Tensor;
use crate::tensor::Repr;

/// A queue of work that runs in order, alongside its caller and other streams. Clones are the same stream.
///
/// A tensor made [`on`](tegula_core::DType::on) a stream, or moved [`to`](Tensor::to) it, belongs to it, and so do the
/// results of ops on that tensor. Such ops return at once. Tensors may be mixed across streams, or dropped, at any time.
#[derive(Clone)]
pub struct Stream {
    device: Device,
    pub(crate) queue: Arc<Queue>,
}

/// A point in a stream's work.
#[derive(Clone)]
pub struct Event(Promise<()>);

impl Stream {
    /// Fails if the device is absent.
    pub fn new(device: Device) -> Result<Stream> {
        device.check()?;
        Ok(Stream { device, queue: Arc::new(Queue::new()?) })
    }

    /// The device that does the work.
    pub fn device(&self) -> Device {
        self.device
    }

    /// Waits for all work so far, and gives the first error since the last call. The stream stays usable.
    pub fn synchronize(&self) -> Result<()> {
        self.queue.synchronize()
    }

    /// An event that completes when all work so far has.
    pub fn record_event(&self) -> Event {
        Event(self.queue.submit(|| Ok(())))
    }

    /// Holds back later work on this stream, but not the caller, until `event` completes.
    pub fn wait_event(&self, event: &Event) {
        let event = event.clone();
        self.queue.submit(move || event.synchronize());
    }

    /// Queues the computing of a tensor whose type is known, but for extents that only the work can tell.
    pub(crate) fn compute(&self, mut ty: TensorType, job: impl FnOnce() -> Result<Array> + Send + 'static) -> Tensor {
        let promise = self.queue.submit(job);
        for (axis, extent) in ty.shape.iter_mut().enumerate() {
            if *extent == Dim::UNDEFINED || extent.weight() > MAX_EXTENT_WEIGHT {
                let promise = promise.clone();
                *extent = self.extent(false, move || Ok(promise.wait()?.sizes()[axis] as i64));
            }
        }
        Tensor(Repr::Pending(Box::new(Pending { promise, ty, stream: self.clone() })))
    }

    fn extent(&self, signed: bool, job: impl FnOnce() -> Result<i64> + Send + 'static) -> Dim {
        Symbol::deferred(PendingExtent { promise: self.queue.submit(job), stream: self.clone() }, signed).into()
    }

    /// The stream that is to compute some part of `extent`, if any.
    pub(crate) fn of_extent(extent: &Dim) -> Option<Stream> {
        let mut found = None;
        extent.visit_symbols(&mut |symbol| {
            let pending = symbol.source().and_then(|source| (source as &dyn Any).downcast_ref::<PendingExtent>());
            found = found.take().or_else(|| Some(pending?.stream.clone()));
        });
        found
    }
}

impl Event {
    /// Whether the work before the event is done. Never waits.
    pub fn is_complete(&self) -> bool {
        self.0.peek().is_some()
    }

    /// Waits until the work before the event is done.
    pub fn synchronize(&self) -> Result<()> {
        self.0.wait().copied()
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Stream").field(&self.device).finish()
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Event").field("is_complete", &self.is_complete()).finish()
    }
}

/// A tensor that belongs to a stream.
#[derive(Clone)]
pub(crate) struct Pending {
    pub promise: Promise<Array>,
    pub ty: TensorType,
    pub stream: Stream,
}

impl Pending {
    /// The first `count` values as extents, which the stream reads in order.
    pub fn to_dims(&self, count: usize) -> Vec<Dim> {
        let read = |index| {
            let promise = self.promise.clone();
            self.stream.extent(true, move || {
                let array = promise.wait()?;
                Count::ReadBack.record();
                Ok(array.scalar_at(array.layout().offset_of(index)).to_extent())
            })
        };
        (0..count).map(read).collect()
    }
}

struct PendingExtent {
    promise: Promise<i64>,
    stream: Stream,
}

impl Deferred for PendingExtent {
    fn wait(&self) -> Result<i64> {
        self.promise.wait().copied()
    }
}
