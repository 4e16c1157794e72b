"""ONNX Runtime's `OrtValue`: an input or an output that stays on its device between runs."""

import operator
from collections.abc import Iterable, Sequence
from typing import Any, Self, TypeAlias

import numpy as np

from . import _numpy, ops
from ._arrays import from_dlpack, shared_array, tensor
from ._errors import invalid, unsupported
from ._onnx_types import STRING, ElementType, element_type_of
from ._ort_memory import OrtDevice, OrtMemoryInfo, device_name
from ._tensor import Tensor
from ._typing import Array

#: An array on the CPU, a tensor on a GPU, a sequence of arrays or of maps, a map, or nothing.
Contents: TypeAlias = Array | Tensor | list[Any] | dict[Any, Any] | None

_ITEM_TYPES = {str: "string", int: "int64", float: "float"}


class OrtValue:
    """A tensor, a sequence or a map. A tensor on the CPU shares memory with the array it came from, and `numpy()`."""

    def __init__(self, contents: "Contents | OrtValue", numpy_obj: object = None) -> None:
        # The native session reads this by name.
        self._contents: Contents = contents._contents if isinstance(contents, OrtValue) else contents

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, /, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> Self:
        """Shares a contiguous array on the CPU, and copies any other."""
        if not isinstance(numpy_obj, np.ndarray):
            raise invalid(f"an OrtValue is made from a NumPy array, not from {type(numpy_obj).__name__}")
        array = np.asarray(numpy_obj, element_type_of(numpy_obj.dtype).dtype, order="C")
        return cls(placed(array, device_name(device_type, device_id)))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Array, /, onnx_element_type: int) -> Self:
        """Reads an array's bits as another type of the same width, such as `uint16` as bfloat16."""
        element = element_type_of(onnx_element_type)
        if data.dtype != element.dtype and 8 * data.itemsize != element.bits:
            raise invalid(f"{data.dtype} cannot be read as {element.name}: give {element.dtype}", "DTYPE_MISMATCH")
        return cls(np.asarray(data, order="C").view(element.dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: Any,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
        memory_info: OrtMemoryInfo | None = None,
    ) -> Self:
        """Zeros, of one of NumPy's types or of the type with this number in ONNX."""
        device = memory_info._device if memory_info else device_name(device_type, device_id)
        sizes, dtype = [operator.index(size) for size in shape], element_type_of(element_type).dtype
        return cls(np.zeros(sizes, dtype) if device == "cpu" else ops.zeros(sizes, dtype, device=device))

    @classmethod
    def from_dlpack(cls, data: Any, /) -> Self:
        """Shares the memory of an array on the CPU, or of a DLPack capsule."""
        if isinstance(data, Tensor):
            return cls(data.numpy() if data.device == "cpu" else data.clone())
        if _numpy.HAS_DLPACK_1 and hasattr(data, "__dlpack__") and "bfloat16" not in str(getattr(data, "dtype", "")):
            array = np.from_dlpack(data)
        else:
            array = shared_array(data)
        if not array.flags.c_contiguous:
            raise invalid("an OrtValue can only share contiguous memory")
        return cls(array)

    def _tensor(self) -> Array | Tensor:
        if not isinstance(self._contents, np.ndarray | Tensor):
            raise invalid("this OrtValue holds no tensor")
        return self._contents

    def _element(self) -> ElementType:
        item = self._contents[0] if isinstance(self._contents, list) and self._contents else self._contents
        dtype = OrtValue(item)._tensor().dtype
        return STRING if isinstance(dtype, np.dtype) and dtype.hasobject else element_type_of(dtype)

    def _device(self) -> str:
        return self._contents.device if isinstance(self._contents, Tensor) else "cpu"

    def _get_c_value(self) -> Self:
        return self

    _ortvalue = property(_get_c_value)

    def has_value(self) -> bool:
        return self._contents is not None

    def is_tensor(self) -> bool:
        return isinstance(self._contents, np.ndarray | Tensor)

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._contents, list) and not any(isinstance(item, dict) for item in self._contents[:1])

    def is_sparse_tensor(self) -> bool:
        return False

    def shape(self) -> list[int]:
        return [int(size) for size in self._tensor().shape]

    def data_type(self) -> str:
        """Such as `tensor(float)`."""
        if isinstance(self._contents, list) and self._contents:
            return f"seq({OrtValue(self._contents[0]).data_type()})"
        if isinstance(self._contents, dict) and self._contents:
            key, value = (_ITEM_TYPES[type(item)] for item in next(iter(self._contents.items())))
            return f"map({key},tensor({value}))"
        return f"tensor({self._element().name})"

    def element_type(self) -> int:
        """The number of the elements' type in `onnx.TensorProto`."""
        return self._element().number

    def tensor_size_in_bytes(self) -> int:
        return (int(np.prod(self.shape())) * self._element().bits + 7) // 8

    def device_name(self) -> str:
        return self._device().partition(":")[0]

    def data_ptr(self) -> int:
        """The address of the first element, on the CPU."""
        if isinstance(array := self._tensor(), Tensor):
            raise unsupported("a GPU's memory has no address to give: bind the OrtValue itself")
        return array.ctypes.data

    def numpy(self) -> Array:
        """The same memory on the CPU, and a copy from a GPU."""
        array = self._tensor()
        return array.numpy() if isinstance(array, Tensor) else array.view()

    def update_inplace(self, data: "Array | OrtValue") -> None:
        """Overwrites the elements with as many others of the same type."""
        source = data if isinstance(data, OrtValue) else self.ortvalue_from_numpy(data)
        if (source._element(), source.tensor_size_in_bytes()) != (self._element(), self.tensor_size_in_bytes()):
            raise invalid(f"{source!r} does not fit in {self!r}", "SHAPE_MISMATCH")
        values = placed(source._tensor(), self._device()).reshape(self.shape())
        if isinstance(target := self._tensor(), Tensor):
            self._contents = values
        else:
            target[...] = values

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return _numpy.asarray(self.numpy(), dtype, copy)

    def __dlpack__(self, **options: Any) -> Any:
        """Shares memory on the CPU. A GPU's values leave as a copy, and so does bfloat16 before DLPack 1."""
        array = self._tensor()
        if isinstance(array, Tensor) or self._element().name != "bfloat16":
            return array.__dlpack__(**options)
        # NumPy cannot export this type through DLPack.
        shares = options.get("copy") is not True and (options.get("max_version") or (0,))[0] >= 1
        return from_dlpack(array, copy=False).__dlpack__(**(options | {"copy": False} if shares else options))

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._tensor().__dlpack_device__()

    def to_dlpack(self) -> Any:
        return self.__dlpack__()

    def __repr__(self) -> str:
        held = f"{self.data_type()}, {self.shape()}, {self._device()}" if self.is_tensor() else "no tensor"
        return f"OrtValue({held})"


def placed(contents: Any, device: str) -> Any:
    """The same values on a device, as an `OrtValue` holds them there. All but tensors of numbers stay on the CPU."""
    if isinstance(contents, Tensor):
        return contents.numpy() if device == "cpu" else contents.to(device)
    is_movable = isinstance(contents, np.ndarray) and not contents.dtype.hasobject
    return tensor(contents, device=device) if is_movable and device != "cpu" else contents


class OrtValueVector(list[OrtValue]):
    """A list, with the methods of ONNX Runtime's own."""

    def push_back(self, value: Any) -> None:
        self.append(value if isinstance(value, OrtValue) else OrtValue.from_dlpack(value))

    def reserve(self, count: int) -> None:
        """Has no effect."""

    def element_type_at(self, index: int) -> int:
        return self[index].element_type()

    def dlpack_at(self, index: int) -> Any:
        return self[index].to_dlpack()

    def _fill(self, contents: Iterable[Contents], devices: Iterable[OrtDevice]) -> None:
        self[:] = [OrtValue(placed(it, device._name)) for it, device in zip(contents, devices, strict=True)]


def copy_tensors(src: Sequence[OrtValue], dst: Sequence[OrtValue], stream: None = None) -> None:
    """Overwrites each of `dst` with its partner in `src`, on whichever devices they are."""
    for source, target in zip(src, dst, strict=True):
        target.update_inplace(source)
