//! `OrtValue`, and how it becomes one of the runtime's values and back.

pub mod collections;
pub mod strings;
pub mod tensors;

use std::ffi::c_int;
use std::sync::Arc;

use ort_sys::{ONNXTensorElementDataType, ONNXType};
use parking_lot::Mutex;
use smallvec::SmallVec;
use tegula::onnx::{self, ElementType, ValueType};
use tegula::{Device, Tensor};

use self::collections::Collection;
use crate::element;
use crate::ffi::{Buffer, Out, Pointer};
use crate::memory::{self, MemoryInfo};
use crate::run::Few;
use crate::status::{Result, ensure, status};
use crate::types::{TensorInfo, TypeInfo};

pub enum Value {
    Tensor(Header, Elements),
    Collection(Mutex<Collection>),
}

/// All of a tensor but its elements.
pub struct Header {
    element: ElementType,
    dims: SmallVec<[i64; 4]>,
    memory: MemoryInfo,
}

pub enum Elements {
    /// Row-major, with types of under 8 bits packed.
    Host(Arc<Buffer>),
    /// Any bytes, until a run reads them as UTF-8.
    Strings(Mutex<Vec<Vec<u8>>>),
    /// An output that was bound to a GPU.
    Resident(Mutex<Tensor>),
}

impl Header {
    /// Fails unless the bytes of such a tensor can be addressed, so that no later product overflows.
    #[inline]
    fn new(element: ElementType, dims: Few<i64>, memory: MemoryInfo) -> Result<Self> {
        ensure!(dims.iter().all(|&dim| dim >= 0), "the shape {dims:?} has a negative extent");
        let bits = dims.iter().try_fold(element.bits().max(8) as i64, |bits, &dim| bits.checked_mul(dim.max(1)));
        ensure!(bits.is_some_and(|bits| isize::try_from(bits).is_ok()), "the size of {element}{dims:?} overflows");
        Ok(Self { element, dims, memory })
    }

    #[inline]
    fn sizes(&self) -> Few<usize> {
        self.dims.iter().map(|&dim| dim as usize).collect()
    }

    #[inline]
    fn count(&self) -> usize {
        self.dims.iter().product::<i64>() as usize
    }

    #[inline]
    fn bytes(&self) -> usize {
        (self.count() * self.element.bits()).div_ceil(8)
    }
}

impl Value {
    /// What stands for an output until a run has made it.
    pub fn absent() -> Self {
        Collection::value(onnx::Value::None, &ValueType::Unknown)
    }

    /// A run's output, in memory that the caller is free to write to.
    #[inline]
    pub fn from_output(value: onnx::Value, declared: &ValueType, device: Device) -> Result<Self> {
        match value {
            onnx::Value::Tensor(tensor) if device != Device::Cpu => tensors::resident(tensor, device),
            onnx::Value::Tensor(tensor) => tensors::from_storage(tensor.dtype().into(), tensor),
            onnx::Value::Codes(element, codes) => tensors::from_storage(element, codes),
            onnx::Value::Strings(texts) => strings::from_strings(&texts),
            other => Ok(Collection::value(collections::detached(&other)?, declared)),
        }
    }

    /// The value for a run to read. It may be over the caller's memory, so it must not outlive the call.
    #[inline]
    pub fn view(&self) -> Result<onnx::Value> {
        match self {
            Self::Tensor(header, Elements::Host(buffer)) => tensors::view(header, buffer),
            Self::Tensor(header, Elements::Strings(texts)) => strings::to_strings(header, &texts.lock()),
            Self::Tensor(_, Elements::Resident(tensor)) => Ok(tensor.lock().clone().into()),
            Self::Collection(collection) => collection.lock().view(),
        }
    }

    /// The value as it is now, to keep.
    pub fn snapshot(&self) -> Result<onnx::Value> {
        collections::detached(&self.view()?)
    }

    #[inline]
    pub fn header(&self) -> Result<&Header> {
        match self {
            Self::Tensor(header, _) => Ok(header),
            Self::Collection(_) => Err(status!(ORT_INVALID_ARGUMENT, "expected a tensor, but got {self}")),
        }
    }

    pub fn device(&self) -> Device {
        if let Self::Tensor(_, Elements::Resident(tensor)) = self { tensor.lock().device() } else { Device::Cpu }
    }

    /// Whether both are tensors of one type and shape, or both are something else.
    pub fn takes(&self, source: &Self) -> bool {
        match (self, source) {
            (Self::Tensor(a, _), Self::Tensor(b, _)) => a.element == b.element && a.dims == b.dims,
            (Self::Collection(_), Self::Collection(_)) => true,
            _ => false,
        }
    }

    pub fn check_takes(&self, result: &Self, name: &str) -> Result<()> {
        ensure!(self.takes(result), "the output {name:?} is {result}, but the value given for it is {self}");
        Ok(())
    }

    /// Writes the contents of a value that this one [takes](Self::takes).
    pub fn assign(&self, source: &Self) -> Result<()> {
        /// The source is unlocked before the target is locked, since the two may be one.
        fn copy<T: Clone>(target: &Mutex<T>, source: &Mutex<T>) {
            let contents = source.lock().clone();
            *target.lock() = contents;
        }
        use Elements::{Host, Resident, Strings};
        ensure!(self.takes(source), "{source} cannot be copied to {self}");
        match (self, source) {
            (Self::Tensor(_, Host(target)), Self::Tensor(_, Host(buffer))) => target.copy_from(buffer),
            (Self::Tensor(_, Host(target)), _) => target.copy_from(&Buffer::of(source.view()?.tensor()?.clone())?),
            (Self::Tensor(_, Resident(target)), _) => {
                let tensor = source.snapshot()?.tensor()?.to(self.device())?;
                *target.lock() = tensor;
            }
            (Self::Tensor(_, Strings(target)), Self::Tensor(_, Strings(texts))) => copy(target, texts),
            (Self::Collection(target), Self::Collection(contents)) => copy(target, contents),
            _ => unreachable!("a value takes only its own kind"),
        }
        Ok(())
    }
}

/// The entries that take any value, or any tensor.
impl Value {
    pub fn onnx_type(&self) -> ONNXType {
        match self {
            Self::Tensor(..) => ONNXType::ONNX_TYPE_TENSOR,
            Self::Collection(collection) => collection.lock().type_info().onnx_type(),
        }
    }

    pub fn is_tensor(&self) -> c_int {
        (self.onnx_type() == ONNXType::ONNX_TYPE_TENSOR).into()
    }

    pub fn is_sparse_tensor(&self) -> c_int {
        false.into()
    }

    pub fn has_value(&self) -> c_int {
        match self {
            Self::Tensor(..) => true.into(),
            Self::Collection(collection) => collection.lock().has_value().into(),
        }
    }

    pub fn type_info(&self) -> Result<TypeInfo> {
        match self {
            Self::Tensor(..) => self.tensor_info().map(TypeInfo::from),
            Self::Collection(collection) => Ok(collection.lock().type_info()),
        }
    }

    pub fn tensor_info(&self) -> Result<TensorInfo> {
        self.header().map(|header| TensorInfo::new(header.element, &header.dims))
    }

    /// Lends the extents, and gives their number.
    pub fn type_and_dims(
        &self,
        element: Out<ONNXTensorElementDataType>,
        dims: Out<Option<Pointer<i64>>>,
    ) -> Result<usize> {
        let header = self.header()?;
        element.set(element::code(header.element))?;
        dims.set((!header.dims.is_empty()).then(|| Pointer(header.dims.as_ptr())))?;
        Ok(header.dims.len())
    }

    pub fn memory_info(&self) -> Result<&MemoryInfo> {
        self.header().map(|header| &header.memory)
    }
}

fn cpu_header(element: ElementType, sizes: &[usize]) -> Result<Header> {
    Header::new(element, sizes.iter().map(|&size| size as i64).collect(), memory::CPU.clone())
}

/// Shows the type, not the contents.
impl std::fmt::Display for Value {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Tensor(Header { element, dims, .. }, _) => write!(f, "{element}{dims:?}"),
            Self::Collection(collection) => collection.lock().fmt(f),
        }
    }
}
