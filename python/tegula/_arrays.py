"""Exchanges data with NumPy, and with whatever speaks DLPack. The native module calls some of this by name."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from . import _native
from ._dtypes import DType
from ._errors import Error, Status, invalid
from ._typing import Array, DTypeLike, Target

if TYPE_CHECKING:
    from ._tensor import Tensor

#: The types that NumPy lacks, by ONNX's name: their name in `ml_dtypes`, and their width in bits.
_EXTRA_TYPES = {
    "bfloat16": ("bfloat16", 16),
    "float8e4m3fn": ("float8_e4m3fn", 8),
    "float8e4m3fnuz": ("float8_e4m3fnuz", 8),
    "float8e5m2": ("float8_e5m2", 8),
    "float8e5m2fnuz": ("float8_e5m2fnuz", 8),
    "float8e8m0": ("float8_e8m0fnu", 8),
    "float6e2m3": ("float6_e2m3fn", 6),
    "float6e3m2": ("float6_e3m2fn", 6),
    "float4e2m1": ("float4_e2m1fn", 4),
    "int4": ("int4", 4),
    "uint4": ("uint4", 4),
    "int2": ("int2", 2),
    "uint2": ("uint2", 2),
}


def tensor(data: Any, dtype: DTypeLike | None = None, *, device: Target = None) -> Tensor:
    """A tensor with a copy of `data`: an array, a tensor of any library, a number, or nested lists of numbers.

    Python's floats become `float32` and its integers `int64`, unless `dtype` says otherwise.
    """
    if dtype is None:
        copy = copy_of(data)
    else:
        # Neither a float nor a large integer may lose digits on its way to the type that was asked for.
        is_exact = isinstance(data, list | tuple) and dtype_name(dtype) == "uint64"
        copy = _native.apply("cast", _copy(_unsigned(data) if is_exact else data), dtype)
    return _native.apply("to", copy, device)


def _unsigned(numbers: Any) -> Any:
    """NumPy would make floats of a list that has integers on both sides of 2**63."""
    objects = np.asarray(numbers, dtype=object)
    fits = all(isinstance(number, int) and 0 <= number < 2**64 for number in objects.flat)
    return objects.astype(np.uint64) if fits else numbers


def from_dlpack(x: Any, /, *, copy: bool | None = None) -> Tensor:
    """A tensor from an array of NumPy, PyTorch or any other library that speaks DLPack.

    It is a copy, unless `copy=False` asks to share the memory. Tegula never writes to shared memory, but the tensor
    and its views show what its owner writes, which must not happen while an op or a stream reads it.
    """
    if copy is not False:
        return _copy(x)
    return x if isinstance(x, _native.TensorBase) else _import(x, copy=False)  # type: ignore[return-value]


def copy_of(data: Any) -> Tensor:
    copy = _copy(data)
    is_plain = isinstance(data, list | tuple | float) and not isinstance(data, np.generic)
    return _native.apply("cast", copy, DType.float32) if is_plain and copy.dtype == DType.float64 else copy


def _copy(data: Any) -> Tensor:
    if isinstance(data, _native.TensorBase):
        return _native.apply("cast", data, data._dtype_name)
    if hasattr(data, "__dlpack__") and not isinstance(data, np.ndarray):
        return _import(data, copy=True)
    array = np.asarray(data)
    if array.dtype.name not in DType.__members__:
        raise Error(f"a tensor cannot hold {array.dtype} elements", Status.UNSUPPORTED, "UNSUPPORTED")
    if not array.dtype.isnative or any(stride < 0 or stride % array.itemsize for stride in array.strides):
        array = array.astype(array.dtype.newbyteorder("="), order="C")
    return _import(array, copy=True)


def _import(x: Any, copy: bool) -> Tensor:
    if isinstance(x, np.ndarray) and x.dtype.name == "bfloat16":
        return _native.apply("bitcast", _import(x.view(np.uint16), copy), DType.bfloat16)
    try:
        capsule = x.__dlpack__(max_version=(1, 0))
    except TypeError:  # The protocol's way of saying that it predates versions.
        capsule = x.__dlpack__()
    return _native.from_capsule(capsule, copy)


def number_or_tensor(operand: Any) -> float | Tensor:
    number = isinstance(operand, np.generic) and operand.dtype.name in DType.__members__
    return operand.item() if number else copy_of(operand)


def dtype_name(dtype: DTypeLike) -> str:
    return dtype if isinstance(dtype, str) else np.dtype(dtype).name


def _numpy_dtype(onnx_name: str) -> np.dtype[Any]:
    if onnx_name not in _EXTRA_TYPES:
        return np.dtype("float32" if onnx_name == "float" else onnx_name)
    import ml_dtypes  # Slow to import, and seldom needed.

    scalar_type: type[np.generic] = getattr(ml_dtypes, _EXTRA_TYPES[onnx_name][0])
    return np.dtype(scalar_type)


def from_bits(bits: Array, onnx_name: str) -> Array:
    return bits.view(_numpy_dtype(onnx_name))


def session_input(value: Any, name: str, onnx_name: str | None) -> Tensor:
    """Lists take the declared type. A type of up to 8 bits that no tensor has becomes its codes."""
    if onnx_name is None:
        return copy_of(value)
    if isinstance(value, list | tuple | int | float) and not isinstance(value, np.generic):
        value = np.asarray(value, _numpy_dtype(onnx_name))
    wanted, bits = _EXTRA_TYPES.get(onnx_name, (onnx_name, None))
    if bits is None or bits > 8:
        return _copy(value)
    array = np.asarray(value)
    if array.dtype.name != wanted:
        raise invalid(f'input "{name}": the model takes ml_dtypes.{wanted}, but got {array.dtype}', "DTYPE_MISMATCH")
    return _copy(array.view(np.uint8) & np.uint8(2**bits - 1))
