"""Exchanges data with NumPy, and with whatever speaks DLPack. The native module calls some of this by name."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from . import _native, _numpy
from ._dtypes import DType
from ._errors import Error, Status, invalid
from ._onnx_types import BY_NAME
from ._typing import Array, DTypeLike, Target

if TYPE_CHECKING:
    from ._tensor import Tensor

DLPACK_CPU = (1, 0)


def tensor(data: Any, dtype: DTypeLike | None = None, *, device: Target = None) -> Tensor:
    """A tensor with a copy of `data`: an array, a tensor of any library, a number, or nested lists of numbers.

    Python's floats become `float32` and its integers `int64`, unless `dtype` says otherwise.
    """
    if dtype is None:
        copy = copy_of(data)
    else:
        # Neither a float nor a large integer may lose digits on its way to the type that was asked for.
        is_exact = isinstance(data, list | tuple) and dtype_name(dtype) == "uint64"
        copy = _native.apply("cast", exact_copy(_unsigned(data) if is_exact else data), dtype)
    return _native.apply("to", copy, device)


def _unsigned(numbers: Any) -> Any:
    """Converts to `uint64` exactly. NumPy would turn a list with integers on both sides of 2**63 into floats."""
    objects = np.asarray(numbers, dtype=object)
    fits = all(isinstance(number, int) and 0 <= number < 2**64 for number in objects.flat)
    return objects.astype(np.uint64) if fits else numbers


def from_dlpack(x: Any, /, *, device: Target = None, copy: bool | None = None) -> Tensor:
    """A tensor from an array of NumPy, PyTorch or any other library that speaks DLPack, or from its capsule.

    It is a copy, unless `copy=False` asks to share the memory. Tegula never writes to shared memory, but the tensor
    and its views see the owner's writes. The owner must not write while an op or a stream is reading it.
    """
    is_ours = isinstance(x, _native.TensorBase)
    if copy is False and isinstance(device, str) and device != (x.device if is_ours else "cpu"):
        raise BufferError(f"the array cannot reach {device} without a copy")
    if copy is False:
        imported = _native.apply("cast", x, x._dtype_name) if is_ours else _import(x, copy=False)
    else:
        imported = exact_copy(x)
    return imported if device is None else _native.apply("to", imported, device)


def shared_array(x: Any) -> Array:
    """An array over the memory of a capsule or of its producer, which is writable unless that forbids it."""
    capsule = x if _is_capsule(x) else _capsule_of(x, may_copy=False)
    is_read_only = _native.is_read_only(capsule) or (isinstance(x, np.ndarray) and not x.flags.writeable)
    view = _import(capsule, copy=False).numpy(copy=False)
    return view if is_read_only else _numpy.as_writable(view)


def _is_capsule(x: Any) -> bool:
    return type(x).__name__ == "PyCapsule"


def copy_of(data: Any) -> Tensor:
    copy = exact_copy(data)
    is_plain = isinstance(data, list | tuple | float) and not isinstance(data, np.generic)
    return _native.apply("cast", copy, DType.float32) if is_plain and copy.dtype == DType.float64 else copy


def exact_copy(data: Any) -> Tensor:
    """Python's floats stay `float64`."""
    if isinstance(data, _native.TensorBase):
        return _native.detached(data)
    if (hasattr(data, "__dlpack__") and not isinstance(data, np.ndarray)) or _is_capsule(data):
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
    return _native.from_capsule(x if _is_capsule(x) else _capsule_of(x, copy), copy)


def _capsule_of(x: Any, may_copy: bool) -> object:
    """A producer on another device is asked for a copy on the CPU."""
    if isinstance(x, np.ndarray):
        x = _numpy.exportable(x)
    is_elsewhere = may_copy and hasattr(x, "__dlpack_device__") and x.__dlpack_device__()[0] != DLPACK_CPU[0]
    try:
        return x.__dlpack__(
            max_version=(1, 0), dl_device=DLPACK_CPU if is_elsewhere else None, copy=None if may_copy else False
        )
    except TypeError:  # A producer from before DLPack 1 does not take these keywords.
        return x.__dlpack__()


def number_or_tensor(operand: Any) -> float | Tensor:
    number = isinstance(operand, np.generic) and operand.dtype.name in DType.__members__
    return operand.item() if number else copy_of(operand)


def filling(value: Any, dtype: DTypeLike | None) -> tuple[Any, DTypeLike | None]:
    """A fill value that loses no digits on its way to `dtype`, and that type, which a NumPy scalar may supply."""
    if dtype is None:
        return value, value.dtype if isinstance(value, np.generic) else None
    if isinstance(value, list | tuple):
        return tensor(value, dtype), dtype
    # For an integer type, leave an integer beyond 64 bits as it is, so that it is refused and not wrapped.
    if not isinstance(value, int) or -(2**63) <= value < 2**64 or "int" in dtype_name(dtype):
        return value, dtype
    try:
        return float(value), dtype
    except OverflowError:
        return np.inf if value > 0 else -np.inf, dtype


def dtype_name(dtype: DTypeLike) -> str:
    return dtype if isinstance(dtype, str) else np.dtype(dtype).name


def from_bits(bits: Array, onnx_name: str) -> Array:
    return bits.view(BY_NAME[onnx_name].dtype)


def from_texts(texts: list[str], shape: list[int]) -> Array:
    return np.array(texts, object).reshape(shape)


def session_input(value: Any, name: str, onnx_name: str | None) -> Tensor | tuple[tuple[int, ...], list[object]]:
    """Lists take the declared type. 8-bit floats and sub-byte types become their raw bits, as `uint8`.

    Strings become a shape and a list of the elements.
    """
    if isinstance(value, dict):
        raise invalid(f'input "{name}": the model takes no dict here', "DTYPE_MISMATCH")
    if onnx_name == "string" and not isinstance(value, np.ndarray):
        value = np.asarray(value, object if isinstance(value, list | tuple) else None)
    if isinstance(value, np.ndarray) and value.dtype.kind in "OSTU":
        if value.dtype.kind == "O" and onnx_name and onnx_name != "string":
            # What pandas gives for columns of mixed types, which would be reported as strings.
            wanted = BY_NAME[onnx_name].numpy_name
            problem = f'the model takes {wanted}, but got objects: convert them, as with `.astype("{wanted}")`'
            raise invalid(f'input "{name}": {problem}', "DTYPE_MISMATCH")
        elements = np.asarray(value).ravel().tolist()
        return value.shape, [element.decode() for element in elements] if value.dtype.kind == "S" else elements
    if onnx_name is None or onnx_name == "string":
        return copy_of(value)
    element = BY_NAME[onnx_name]
    if isinstance(value, list | tuple | int | float) and not isinstance(value, np.generic):
        value = np.asarray(value, element.dtype)
    wanted, bits = element.numpy_name, element.bits
    if wanted in DType.__members__:
        return exact_copy(value)
    array = np.asarray(value)
    if array.dtype.name != wanted:
        raise invalid(f'input "{name}": the model takes ml_dtypes.{wanted}, but got {array.dtype}', "DTYPE_MISMATCH")
    return exact_copy(array.view(np.uint8) & np.uint8(2**bits - 1))
