//! Asynchronous streams, and the tensors and extents that they have yet to compute.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use tegula_core::{Bindings, Deferred, Dim, Result, Symbol, TensorType};
use tegula_device::counters::Count;
use tegula_device::{Array, Device, Promise, Queue};
use tegula_graph::{Backend, GpuDevice, GpuEvent, MAX_EXTENT_WEIGHT};

use crate::Tensor;
use crate::gpu::bounded::BoundedExtent;
use crate::gpu::ranges::Range;
use crate::gpu::{self, Offload};
use crate::settings::keeping_cpu_fallback;
use crate::tensor::Repr;

/// A queue of work that runs in order, alongside its caller and other streams. Clones are the same stream.
///
/// A tensor made [`on`](tegula_core::DType::on) a stream, or moved [`to`](Tensor::to) it, belongs to it, and so do the
/// results of ops on that tensor. Such ops return at once. Tensors may be mixed across streams, or dropped, at any time.
#[derive(Clone)]
pub struct Stream {
    pub(crate) queue: Arc<Queue>,
    pub(crate) gpu: Option<Arc<Offload>>,
}

/// A point in a stream's work.
#[derive(Clone)]
pub struct Event(Promise<Option<Box<dyn GpuEvent>>>);

impl Stream {
    /// Fails if the device is absent.
    pub fn new(device: Device) -> Result<Stream> {
        Stream::with_driver(device, gpu::open(device)?.map(|gpu| gpu.driver))
    }

    pub(crate) fn with_driver(device: Device, driver: Option<&dyn GpuDevice>) -> Result<Stream> {
        let gpu = driver.map(GpuDevice::new_stream).transpose()?.map(|stream| Arc::new(Offload { device, stream }));
        Ok(Stream { queue: Arc::new(Queue::new()?), gpu })
    }

    /// The device that does the work.
    pub fn device(&self) -> Device {
        self.gpu.as_ref().map_or(Device::Cpu, |gpu| gpu.device)
    }

    /// Waits for all work so far, and gives the first error since the last call. The stream stays usable.
    pub fn synchronize(&self) -> Result<()> {
        if let Some(gpu) = self.gpu.clone() {
            self.queue.submit(move || gpu.stream.synchronize());
        }
        self.queue.synchronize()
    }

    /// An event that completes when all work so far has.
    pub fn record_event(&self) -> Event {
        let gpu = self.gpu.clone();
        Event(self.queue.submit(move || gpu.map(|gpu| gpu.stream.record()).transpose()))
    }

    /// Holds back later work on this stream, but not the caller, until `event` completes.
    pub fn wait_event(&self, event: &Event) {
        let (event, gpu) = (event.clone(), self.gpu.clone());
        self.queue.submit(move || match (gpu, event.0.wait()?) {
            (Some(gpu), Some(event)) => gpu.stream.wait(&**event),
            _ => event.synchronize(),
        });
    }

    pub(crate) fn is(&self, other: &Stream) -> bool {
        Arc::ptr_eq(&self.queue, &other.queue) && self.device() == other.device()
    }

    /// A stream of the CPU whose work runs in order with this one's.
    pub(crate) fn host_side(self) -> Stream {
        Stream { gpu: None, ..self }
    }

    /// Queues the computing of several tensors at once.
    pub(crate) fn compute_all(
        &self,
        types: Vec<TensorType>,
        job: impl FnOnce() -> Result<Vec<Array>> + Send + 'static,
    ) -> Vec<Tensor> {
        let all = self.queue.submit(keeping_cpu_fallback(job));
        let result = |(index, ty): (usize, TensorType)| {
            let all = all.clone();
            self.compute(ty, move || Ok(all.wait()?[index].clone()))
        };
        types.into_iter().enumerate().map(result).collect()
    }

    /// Queues the computing of a tensor whose type is known, but for extents that only the work can tell.
    pub(crate) fn compute(&self, mut ty: TensorType, job: impl FnOnce() -> Result<Array> + Send + 'static) -> Tensor {
        let promise = self.queue.submit(keeping_cpu_fallback(job));
        for (axis, extent) in ty.shape.iter_mut().enumerate() {
            if *extent == Dim::UNDEFINED || extent.weight() > MAX_EXTENT_WEIGHT {
                let promise = promise.clone();
                *extent = self.extent(false, move || Ok(promise.wait()?.sizes()[axis] as i64));
            }
        }
        Tensor(Repr::Pending(Box::new(Pending {
            promise,
            ty,
            stream: self.clone(),
            is_padded: false,
            range: None,
            extent: None,
        })))
    }

    fn extent(&self, signed: bool, job: impl FnOnce() -> Result<i64> + Send + 'static) -> Dim {
        Symbol::deferred(PendingExtent { promise: self.queue.submit(job), stream: self.clone() }, signed).into()
    }

    /// The stream that is to compute some part of `extent`, if any.
    pub(crate) fn of_extent(extent: &Dim) -> Option<Stream> {
        let mut found = None;
        extent.visit_symbols(&mut |symbol| {
            let pending = symbol.source().and_then(|source| (source as &dyn Any).downcast_ref::<PendingExtent>());
            found = found.take().or_else(|| {
                Some(
                    pending
                        .map(|extent| &extent.stream)
                        .or(BoundedExtent::of(symbol).map(|extent| &extent.stream))?
                        .clone(),
                )
            });
        });
        found
    }
}

impl Event {
    /// Whether the work before the event is done. Never waits.
    pub fn is_complete(&self) -> bool {
        self.0.peek().is_some_and(|recorded| recorded.iter().flatten().all(|event| event.is_complete()))
    }

    /// Waits until the work before the event is done.
    pub fn synchronize(&self) -> Result<()> {
        self.0.wait()?.as_ref().map_or(Ok(()), |event| event.synchronize())
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Stream").field(&self.device()).finish()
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
    /// Whether the array is sized by the bounds of the extents in `ty`.
    pub is_padded: bool,
    pub range: Option<Range>,
    /// For a tensor that holds one size: that size, as a `Dim`.
    pub extent: Option<Dim>,
}

impl Pending {
    /// Waits for the array, and brings it to the host unless it is on `device`.
    pub fn take_on(self, device: Device) -> Result<Array> {
        let mut array = self.promise.take()?;
        if self.is_padded {
            let sizes = self.ty.shape.bind(&Bindings::new())?.sizes()?;
            array = array.view(tegula_core::Layout { sizes, ..array.layout().clone() });
        }
        match self.stream.gpu {
            Some(gpu) if gpu.device != device => gpu.download(&array),
            _ => Ok(array),
        }
    }

    /// The first `count` values as extents, which the stream reads in order.
    pub fn to_dims(&self, count: usize) -> Vec<Dim> {
        let (promise, gpu) = (self.promise.clone(), self.stream.gpu.clone());
        let values = self.stream.queue.submit(move || match gpu {
            Some(gpu) => gpu.read_back(promise.wait()?),
            None => promise.wait().cloned().inspect(|_| Count::ReadBack.record()),
        });
        let read = |index| {
            let values = values.clone();
            self.stream.extent(true, move || {
                let array = values.wait()?;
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
