mod display;
mod index;
mod methods;

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

pub use index::TensorIndex;
use tegula_core::{
    Bindings, DType, Dim, Element, Layout, Result, Scalar, Shape, Sizes, TensorType, bail, ensure, error,
};
use tegula_device::{Array, Device, Keep, SharedBytes, WatchedFile};
use tegula_graph::{Op, evaluate};

use crate::gpu::bounded;
use crate::settings::backend;
use crate::stream::Pending;
use crate::trace::Traced;
use crate::{Extents, Placement, Target, ops};

/// The most values that can be read as sizes before they are known.
const MAX_SYMBOLIC_VALUES: usize = 4096;

/// An n-dimensional array. It behaves as a value: cloning and views are cheap, and a write never shows through them.
///
/// Inside [`trace`](crate::trace) a tensor may stand for values and sizes that only a run will have.
#[derive(Clone)]
pub struct Tensor(pub(crate) Repr);

#[derive(Clone)]
pub(crate) enum Repr {
    Ready(Array),
    Pending(Box<Pending>),
    Traced(Arc<Traced>),
}

#[doc(hidden)]
impl From<Array> for Tensor {
    #[inline]
    fn from(array: Array) -> Self {
        Tensor(Repr::Ready(array))
    }
}

fn concrete(shape: impl Into<Extents>, op: &str) -> Result<Sizes> {
    shape.into().resolve(op)?.bind(&Bindings::new()).and_then(|shape| shape.sizes()).map_err(|error| error.context(op))
}

impl Tensor {
    /// Copies values, given in row-major order.
    pub fn from_slice<T: Element>(values: &[T], shape: impl Into<Extents>) -> Result<Tensor> {
        let array = Array::from_slice(values, &concrete(shape, "from_slice")?);
        array.map(Tensor::from).map_err(|error| error.context("from_slice"))
    }

    /// Copies elements, given in row-major order and this machine's byte order.
    pub fn from_bytes(bytes: &[u8], shape: impl Into<Extents>, dtype: DType) -> Result<Tensor> {
        let sizes = concrete(shape, "from_bytes")?;
        let wanted = sizes.iter().try_fold(dtype.size(), |count, &size| count.checked_mul(size));
        ensure!(
            wanted == Some(bytes.len()),
            ShapeMismatch,
            "from_bytes: {} bytes are not {dtype}{sizes:?}",
            bytes.len()
        );
        let write = |out: &mut [u8]| {
            out.copy_from_slice(bytes);
            Ok(())
        };
        Array::written(dtype, Layout::contiguous(&sizes), write).map(Tensor::from)
    }

    /// Has `write` give every element, laid out as for [`Tensor::from_bytes`]. A file can so be read with no copy.
    pub fn written(
        shape: impl Into<Extents>,
        dtype: DType,
        write: impl FnOnce(&mut [u8]) -> Result<()>,
    ) -> Result<Tensor> {
        Array::written(dtype, Layout::contiguous(&concrete(shape, "written")?), write).map(Tensor::from)
    }

    /// Borrows contiguous elements, which need not be aligned, from a shared buffer.
    #[doc(hidden)]
    pub fn from_shared_bytes(
        bytes: &SharedBytes,
        range: Range<usize>,
        dtype: DType,
        sizes: &[usize],
    ) -> Result<Tensor> {
        Array::borrowed(bytes, range, dtype, sizes).map(Tensor::from)
    }

    /// Contiguous elements of a file. If they are many, each use reads them anew, unless they are [kept](Tensor::keep).
    #[doc(hidden)]
    pub fn from_file(file: &WatchedFile, range: Range<usize>, dtype: DType, sizes: &[usize]) -> Result<Tensor> {
        Array::in_file(file, range, dtype, sizes).map(Tensor::from)
    }

    /// How many bytes of a file this is a view of.
    #[doc(hidden)]
    pub fn bytes_in_file(&self) -> usize {
        if let Repr::Ready(array) = &self.0 { array.file_part().map_or(0, |part| part.range.len()) } else { 0 }
    }

    /// Reads what lies in a file, so that neither this tensor nor any view of it depends on that.
    #[doc(hidden)]
    pub fn keep(&self, keep: Keep) -> Result<()> {
        let Repr::Ready(array) = &self.0 else { return Ok(()) };
        array.file_part().map_or(Ok(()), |part| backend().keep(part, keep))
    }

    /// A 0-D tensor of the value's own type.
    pub fn scalar<T: Element>(value: T) -> Tensor {
        Array::scalar(value.into(), T::DTYPE).into()
    }

    /// As [`ops::full`], for a literal shape and value.
    pub fn full(
        shape: impl Into<Extents>,
        value: impl Into<Scalar>,
        placement: impl Into<Placement>,
    ) -> Result<Tensor> {
        let extents = shape.into();
        let (has_tensor, shape) = (extents.has_tensor, extents.resolve("Tensor::full")?);
        let is_literal =
            !has_tensor && shape.iter().all(|extent| extent.as_i64().is_some() || *extent == Dim::UNDEFINED);
        ensure!(is_literal, InvalidArgument, "Tensor::full: the shape {shape} is not made of literals: use ops::full");
        ops::full(shape, value.into(), placement)
    }

    /// The type of the elements.
    #[inline]
    pub fn dtype(&self) -> DType {
        match &self.0 {
            Repr::Ready(array) => array.dtype(),
            Repr::Pending(pending) => pending.ty.dtype,
            Repr::Traced(traced) => traced.ty.dtype,
        }
    }

    /// The element type and the shape. Never waits.
    #[inline]
    pub fn tensor_type(&self) -> TensorType {
        match &self.0 {
            Repr::Ready(array) => array.tensor_type(),
            Repr::Pending(pending) => match pending.promise.peek() {
                Some(Ok(array)) if !pending.is_padded => array.tensor_type(),
                _ => pending.ty.clone(),
            },
            Repr::Traced(traced) => traced.ty.clone(),
        }
    }

    /// The extents, as expressions where they are not known yet. Never waits, and stays right in a trace.
    #[inline]
    pub fn shape(&self) -> Shape {
        self.tensor_type().shape
    }

    /// The number of axes.
    #[inline]
    pub fn rank(&self) -> usize {
        if let Repr::Ready(array) = &self.0 { array.sizes().len() } else { self.shape().len() }
    }

    /// The extent of one axis. A negative axis counts from the end.
    pub fn dim(&self, axis: i64) -> Result<Dim> {
        let shape = self.shape();
        Ok(shape[shape.axis(axis)?].clone())
    }

    /// The extents of a tensor of rank `N`: `let [batch, len, width] = x.dims()?`.
    pub fn dims<const N: usize>(&self) -> Result<[Dim; N]> {
        let shape = self.shape();
        shape.to_vec().try_into().map_err(|_| error!(ShapeMismatch, "the shape {shape} does not have {N} axes"))
    }

    /// The extents as plain integers. Waits for any that a stream has yet to compute, and fails for symbolic ones.
    pub fn sizes(&self) -> Result<Vec<usize>> {
        self.borrowed_sizes().map(Cow::into_owned)
    }

    /// As [`Tensor::sizes`], with no allocation if the tensor has been computed.
    #[doc(hidden)]
    #[inline]
    pub fn borrowed_sizes(&self) -> Result<Cow<'_, [usize]>> {
        let shape = match &self.0 {
            Repr::Ready(array) => return Ok(Cow::Borrowed(array.sizes())),
            Repr::Pending(_) => self.shape().bind(&Bindings::new())?,
            Repr::Traced(_) => self.shape(),
        };
        Ok(Cow::Owned(shape.sizes()?.to_vec()))
    }

    /// The device that holds the elements.
    pub fn device(&self) -> Device {
        if let Repr::Pending(pending) = &self.0 { pending.stream.device() } else { Device::Cpu }
    }

    /// Whether the values will only exist when a traced graph runs.
    pub fn is_traced(&self) -> bool {
        matches!(self.0, Repr::Traced(_))
    }

    /// The GPU for which the tensor's memory is [pinned](DType::pinned_for), if any. Waits for a stream.
    pub fn pinned_for(&self) -> Result<Option<Device>> {
        Ok(self.clone().into_array_on(self.device())?.pinning().map(|pinned| pinned.peer()))
    }

    /// The same values on a stream, or on a device's default stream. Only `Device::Cpu` waits for them.
    /// In a trace it does nothing.
    pub fn to(&self, stream_or_device: impl Into<Target>) -> Result<Tensor> {
        let (target, this) = (stream_or_device.into(), self.clone());
        match target.open()? {
            _ if self.is_traced() => Ok(this),
            Some(stream) if matches!(&self.0, Repr::Pending(pending) if pending.stream.is(stream)) => Ok(this),
            Some(stream) => {
                let (device, gpu) = (stream.device(), stream.gpu.clone());
                Ok(stream.compute(self.tensor_type(), move || {
                    let array = this.into_array_on(device)?;
                    gpu.map_or(Ok(array.clone()), |gpu| gpu.upload(&array))
                }))
            }
            None => this.into_array().map(Tensor::from),
        }
    }

    /// The values in row-major order. `T` must be the tensor's own type. Waits for a stream.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        ensure!(self.dtype() == T::DTYPE, DTypeMismatch, "{} cannot be read as {}", self.tensor_type(), T::DTYPE);
        self.read(|bytes| {
            let mut values = reserve(bytes.len() / T::DTYPE.size())?;
            values
                .extend(bytes.chunks_exact(T::DTYPE.size()).map(|bytes| T::load(bytemuck::pod_read_unaligned(bytes))));
            Ok(values)
        })
    }

    /// The elements in row-major order and this machine's byte order, a bool as 0 or 1. Waits for a stream.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        if self.dtype() == DType::Bool {
            return ops::cast(&self.to(Device::Cpu)?, DType::U8)?.to_bytes();
        }
        self.read(|bytes| {
            let mut copy = reserve(bytes.len())?;
            copy.extend_from_slice(bytes);
            Ok(copy)
        })
    }

    /// The only value, cast to `T`. Waits for a stream.
    pub fn item<T: Element>(&self) -> Result<T> {
        let array = self.array()?;
        ensure!(array.numel() == 1, ShapeMismatch, "item needs one element, and {array:?} has {}", array.numel());
        Ok(array.scalar_at(array.layout().offset).to())
    }

    /// The values of a small integer tensor as extents. Never waits, and stays right in a trace.
    pub fn to_dims(&self) -> Result<Vec<Dim>> {
        let ty = self.tensor_type();
        ensure!(!ty.dtype.is_float(), DTypeMismatch, "sizes must be integers, not {ty}");
        let count = ty.shape.numel().as_i64().and_then(|count| usize::try_from(count).ok());
        match (&self.0, count.filter(|&count| count <= MAX_SYMBOLIC_VALUES)) {
            (Repr::Ready(_), _) => {
                let array = self.array()?;
                let mut dims = reserve(array.numel())?;
                dims.extend(array.scalars().map(|value| Dim::from(value.to_extent())));
                Ok(dims)
            }
            (Repr::Pending(pending), Some(count)) => {
                let bounded = (count == 1).then(|| bounded::as_extent(self, pending)).flatten();
                Ok(bounded.map_or_else(|| pending.to_dims(count), |extent| vec![extent]))
            }
            (Repr::Traced(traced), Some(count)) => traced.to_dims(count),
            _ => bail!(NotConcrete, "{ty} is not a short list of sizes"),
        }
    }

    fn read<R>(&self, f: impl FnOnce(&[u8]) -> Result<R>) -> Result<R> {
        let array = evaluate(backend(), &Op::Contiguous, &[&*self.array()?])?;
        let (start, width) = (if array.numel() == 0 { 0 } else { array.layout().offset }, array.dtype().size());
        f(&array.bytes()[start * width..][..array.numel() * width])
    }

    /// The values on the host.
    #[inline]
    pub(crate) fn array(&self) -> Result<Cow<'_, Array>> {
        match &self.0 {
            Repr::Ready(array) if array.file_part().is_none() => Ok(Cow::Borrowed(array)),
            _ => self.clone().into_array().map(Cow::Owned),
        }
    }

    /// The array, unless it belongs to a stream or a trace.
    #[doc(hidden)]
    pub fn array_mut(&mut self) -> Option<&mut Array> {
        if let Repr::Ready(array) = &mut self.0 { Some(array) } else { None }
    }

    /// The array on the host. It consumes the handle, so the array is unshared if the tensor was.
    #[doc(hidden)]
    #[inline]
    pub fn into_array(self) -> Result<Array> {
        self.into_array_on(Device::Cpu)
    }

    /// As [`Tensor::into_array`], but an array on `device` stays there.
    #[inline]
    pub(crate) fn into_array_on(self, device: Device) -> Result<Array> {
        match self.0 {
            Repr::Ready(array) if array.file_part().is_some() => backend().fetch(&array).map(Cow::into_owned),
            Repr::Ready(array) => Ok(array),
            Repr::Pending(pending) => pending.take_on(device),
            Repr::Traced(traced) => {
                bail!(NotConcrete, "the values of a traced {} are not known until run time", traced.ty)
            }
        }
    }
}

fn reserve<T>(count: usize) -> Result<Vec<T>> {
    let mut values = Vec::new();
    values
        .try_reserve_exact(count)
        .map_err(|_| error!(OutOfMemory, "there is no memory to read {count} values into"))?;
    Ok(values)
}
