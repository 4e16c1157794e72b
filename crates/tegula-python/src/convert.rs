//! Reads the runtime's types from Python's values.

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyFloat, PyInt, PyList, PyString, PyTuple};
use tegula::bindings::{DTYPES, Operand, error};
use tegula::{DType, Device, Dim, Extents, Scalar, ScalarOrTensor, Target, Tensor};

use crate::call::exception;
use crate::devices::Stream;
use crate::dim::PyDim;
use crate::tensor::TensorBase;

/// As `FromPyObject`, which the orphan rule keeps us from giving to the runtime's types.
pub trait FromPython: Sized {
    fn from_python(object: &Bound<'_, PyAny>) -> PyResult<Self>;

    /// Reads one of a call's arguments, whose meaning may depend on the others.
    fn among(object: &Bound<'_, PyAny>, _arguments: &Bound<'_, PyTuple>) -> PyResult<Self> {
        Self::from_python(object)
    }
}

pub fn read<T: FromPython>(object: &Bound<'_, PyAny>) -> PyResult<T> {
    T::from_python(object)
}

/// Reads an element of a tuple.
pub fn item<T: FromPython>(tuple: &Bound<'_, PyAny>, index: usize) -> PyResult<T> {
    let tuple = tuple.cast::<PyTuple>()?;
    T::among(&*tuple.get_borrowed_item(index)?, tuple)
}

impl FromPython for Tensor {
    fn from_python(object: &Bound<'_, PyAny>) -> PyResult<Self> {
        match object.cast::<TensorBase>() {
            Ok(tensor) => Ok(tensor.get().tensor(object.py())),
            Err(_) => read(&arrays(object.py())?.call_method1("copy_of", (object,))?),
        }
    }

    fn among(object: &Bound<'_, PyAny>, arguments: &Bound<'_, PyTuple>) -> PyResult<Self> {
        list_beside_f64(object, arguments)?.map_or_else(|| read(object), Ok)
    }
}

impl FromPython for Operand {
    fn from_python(object: &Bound<'_, PyAny>) -> PyResult<Self> {
        operand(object)
    }

    fn among(object: &Bound<'_, PyAny>, arguments: &Bound<'_, PyTuple>) -> PyResult<Self> {
        list_beside_f64(object, arguments)?.map_or_else(|| operand(object), |tensor| Ok(tensor.into()))
    }
}

/// A list of floats is normally `f32`, but it becomes `f64` next to an `f64` tensor, as a single number does.
fn list_beside_f64(object: &Bound<'_, PyAny>, arguments: &Bound<'_, PyTuple>) -> PyResult<Option<Tensor>> {
    let is_list = object.is_instance_of::<PyList>() || object.is_instance_of::<PyTuple>();
    let is_f64 = |other: Bound<'_, PyAny>| {
        other.cast::<TensorBase>().is_ok_and(|tensor| tensor.get().tensor(object.py()).dtype() == DType::F64)
    };
    (is_list && arguments.iter().any(is_f64))
        .then(|| read(&arrays(object.py())?.call_method1("exact_copy", (object,))?))
        .transpose()
}

macro_rules! conversions {
    ($($($kind:ty),+ => |$object:ident| $body:expr;)*) => {$($(
        impl FromPython for $kind {
            fn from_python($object: &Bound<'_, PyAny>) -> PyResult<Self> {
                $body
            }
        }
    )+)*};
}

conversions! {
    bool, i64, u64, usize, f64, String => |object| object.extract();
    Device => |object| object.extract::<&str>()?.parse().map_err(exception);
    DType => |object| dtype(object);
    Dim => |object| dim(object);
    Scalar => |object| number(object)?
        .ok_or_else(|| PyTypeError::new_err(format!("expected a number, but got {object:?}")));
    Extents => |object| extents(object);
    Target => |object| match object.cast::<Stream>() {
        Ok(stream) => Ok((&stream.get().0).into()),
        Err(_) if object.is_none() => Ok(().into()),
        Err(_) => read::<Device>(object).map(Target::from),
    };
}

impl<T: FromPython> FromPython for Option<T> {
    fn from_python(object: &Bound<'_, PyAny>) -> PyResult<Self> {
        if object.is_none() { Ok(None) } else { read(object).map(Some) }
    }
}

/// A list or a tuple. A single item is accepted as a list of one.
impl<T: FromPython> FromPython for Vec<T> {
    fn from_python(object: &Bound<'_, PyAny>) -> PyResult<Self> {
        if is_list(object) { object.try_iter()?.map(|item| read(&item?)).collect() } else { Ok(vec![read(object)?]) }
    }
}

pub fn is_list(object: &Bound<'_, PyAny>) -> bool {
    object.is_instance_of::<PyTuple>() || object.is_instance_of::<PyList>()
}

/// The Python module that converts to and from NumPy.
pub fn arrays(py: Python<'_>) -> PyResult<Bound<'_, PyModule>> {
    py.import("tegula._arrays")
}

/// The option that a string names.
pub fn choose<T: Clone>(name: &Bound<'_, PyAny>, options: &[(&str, T)]) -> PyResult<T> {
    let name: &str = name.extract()?;
    options.iter().find(|(known, _)| *known == name).map(|(_, option)| option.clone()).ok_or_else(|| {
        let known: Vec<&str> = options.iter().map(|(known, _)| *known).collect();
        exception(error!(InvalidArgument, "{name:?} is not one of {}", known.join(", ")))
    })
}

pub fn dtype_name(dtype: DType) -> &'static str {
    DTYPES.iter().find(|(_, known)| *known == dtype).expect("every type has a name").0
}

fn dtype(object: &Bound<'_, PyAny>) -> PyResult<DType> {
    if object.is_instance_of::<PyString>() {
        return choose(object, &DTYPES);
    }
    choose(&arrays(object.py())?.call_method1("dtype_name", (object,))?, &DTYPES)
}

/// A number keeps its kind: a bool is not an integer, and an integer does not pass through a float.
fn number(object: &Bound<'_, PyAny>) -> PyResult<Option<Scalar>> {
    if let Ok(value) = object.cast::<PyBool>() {
        return Ok(Some(value.is_true().into()));
    }
    if object.is_instance_of::<PyInt>() {
        let integer = object.extract().map(Scalar::Int).or_else(|_| object.extract().map(Scalar::UInt));
        return integer
            .map(Some)
            .map_err(|_| exception(error!(InvalidArgument, "the integer {object} does not fit in 64 bits")));
    }
    Ok(object.cast::<PyFloat>().ok().map(|value| value.value().into()))
}

fn operand(object: &Bound<'_, PyAny>) -> PyResult<Operand> {
    Ok(if let Ok(tensor) = object.cast::<TensorBase>() {
        tensor.get().tensor(object.py()).into()
    } else if let Some(number) = number(object)? {
        number.into()
    } else if let Ok(dim) = object.cast::<PyDim>() {
        (&dim.get().0).into()
    } else if object.is_none() {
        ScalarOrTensor::Absent
    } else {
        operand(&arrays(object.py())?.call_method1("number_or_tensor", (object,))?)?
    })
}

fn dim(object: &Bound<'_, PyAny>) -> PyResult<Dim> {
    if let Ok(dim) = object.cast::<PyDim>() {
        return Ok(dim.get().0.clone());
    }
    let Ok(tensor) = object.cast::<TensorBase>() else { return object.extract::<i64>().map(Dim::from) };
    let tensor = tensor.get().tensor(object.py());
    if tensor.rank() > 0 || !tensor.dtype().is_integer() {
        return Err(PyTypeError::new_err(format!("expected an integer, but got {}", tensor.tensor_type())));
    }
    Ok(tensor.to_dims().map_err(exception)?.remove(0))
}

/// Reads a shape. Invalid sizes are passed on where possible, so that the error has the op's own name and code.
fn extents(object: &Bound<'_, PyAny>) -> PyResult<Extents> {
    let append = |extents: Extents, extent: &Bound<'_, PyAny>| {
        if let Ok(name) = extent.cast::<PyString>() {
            return Ok(extents.and(name.to_str()?));
        }
        if extent.is_instance_of::<PyInt>() && extent.extract::<i64>().is_err() {
            return Err(exception(match extent.lt(0)? {
                true => error!(NegativeExtent, "the extent {extent} is negative"),
                false => error!(SizeOverflow, "the extent {extent} is too large"),
            }));
        }
        Ok(extents.and(operand(extent)?))
    };
    if is_list(object) {
        object.try_iter()?.try_fold(Extents::default(), |extents, extent| append(extents, &extent?))
    } else {
        append(Extents::default(), object)
    }
}
