"""Arrays from and to NumPy, PyTorch, DLPack and Tegula's tensors."""

import importlib
from typing import Any

import numpy as np

from .. import _arrays
from .._tensor import Tensor
from .._typing import Array
from ._annotations import name_of
from ._array import array, element_type, share
from ._composites import composite
from ._devices import Device, DeviceLike, get_device
from ._errors import lacks
from ._memory import HostMemory, Layout, TensorMemory, storage_of
from ._scalars import BY_NAME, Primitive, canonical


def dtype_from_numpy(numpy_dtype: Any) -> type[Primitive]:
    if (name := np.dtype(numpy_dtype).name) not in BY_NAME:
        raise TypeError(f"kernels have no type for NumPy's {name}")
    return BY_NAME[name]


def dtype_to_numpy(warp_dtype: Any) -> Any:
    if canonical(warp_dtype) not in BY_NAME.values():
        raise TypeError(f"NumPy has no type for {name_of(warp_dtype)}")
    return canonical(warp_dtype)._numpy_.type


def from_numpy(
    arr: Array, dtype: Any = None, shape: Any = None, device: DeviceLike = None, requires_grad: bool = False
) -> array:
    """A copy, as in Warp. Without a `dtype`, further axes make vectors or matrices."""
    if dtype is None and arr.ndim in (2, 3):
        dtype = composite("vector" if arr.ndim == 2 else "matrix", arr.shape[1:], dtype_from_numpy(arr.dtype))
    return array(arr, dtype or Any, shape, device=device, requires_grad=requires_grad)


def _axes_for(shape: tuple[int, ...], scalar: type[Primitive], dtype: Any) -> tuple[Any, tuple[int, ...]]:
    """The type of the elements of a tensor of scalars, and the axes that are left."""
    own = element_type(dtype or scalar)
    stored, axes = storage_of(own)
    rank = len(shape) - len(axes)
    is_same = (
        stored is scalar or stored._size_ == scalar._size_ and {stored._numpy_.kind, scalar._numpy_.kind} <= {*"iu"}
    )
    if not is_same or shape[rank:] != axes:
        raise TypeError(f"{scalar._name_} data of shape {shape} cannot be seen as {own.__name__}")
    return own, shape[:rank] or (1,)


def shared(values: Array, dtype: Any = None) -> array:
    """An array over NumPy's memory. It fails if that would need a copy."""
    own, given = element_type(dtype or dtype_from_numpy(values.dtype)), values
    if values.dtype != own._numpy_ or values.shape[values.ndim - len(own._shape_) :] != own._shape_:
        own, shape = _axes_for(values.shape, dtype_from_numpy(values.dtype), dtype)
        values = values.view(own._numpy_).reshape(shape + own._shape_)
    is_copy = values is not given and values.size > 0 and not np.may_share_memory(values, given)
    view = share(values[None] if values.ndim == len(own._shape_) else values, own)
    if view is None or is_copy or not values.dtype.isnative:
        raise ValueError(
            f"the data's elements are misaligned or in pieces, so an array of {own.__name__} cannot share it"
        )
    return view


def from_dlpack(source: Any, dtype: Any = None) -> array:
    """Shares the memory of an array of any library, on the CPU."""
    return from_tegula(source, dtype) if isinstance(source, Tensor) else shared(_arrays.shared_array(source), dtype)


def to_dlpack(wp_array: array) -> Any:
    return wp_array.__dlpack__()


def from_tegula(tensor: Tensor, dtype: Any = None) -> array:
    """An array with a tensor's values, on its device. They share memory until one of them is written."""
    own, shape = _axes_for(tuple(map(int, tensor.shape)), BY_NAME[tensor.dtype], dtype)
    return array._over(TensorMemory(tensor.contiguous().clone(), get_device(tensor.device)), Layout.dense(own, shape))


def to_tegula(a: array) -> Tensor:
    """A tensor that shares the array's memory until the tensor is written, or on a GPU until either is."""
    return a._memory.tensor(a._layout)


def from_torch(
    t: Any, dtype: Any = None, requires_grad: bool | None = None, grad: Any = None, retain_grad: bool = False
) -> array:
    """Shares the memory of a tensor on the CPU, and that of `grad` or else of the tensor's own gradient."""
    if t.device.type != "cpu":
        raise lacks("arrays over the memory of PyTorch's GPU tensors")
    view = from_dlpack(t.detach(), dtype)
    view.retain_grad = retain_grad
    if grad is not None:
        view.grad = grad if isinstance(grad, array) else from_torch(grad, dtype, False)
    elif t.requires_grad if requires_grad is None else requires_grad:
        # PyTorch keeps gradients only for leaves, and warns if another tensor is asked.
        if (t.is_leaf or t.retains_grad) and t.grad is not None:
            view.grad = from_torch(t.grad, dtype, False)
        else:
            t.grad = zeros = importlib.import_module("torch").zeros_like(t)
            view.grad = from_torch(zeros, dtype, False)
    return view


def _torch_over(a: array) -> Any:
    if not isinstance(a._memory, HostMemory):
        raise lacks("PyTorch tensors over the memory of a GPU's arrays, or of Tegula's tensors")
    torch, values = importlib.import_module("torch"), a.numpy()
    if values.dtype.name == "bfloat16":
        return torch.from_numpy(values.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(values)


def to_torch(a: array, requires_grad: bool | None = None) -> Any:
    """Shares the memory of an array on the CPU, and that of its gradient."""
    tensor = _torch_over(a)
    if tensor.is_floating_point() and (a.requires_grad if requires_grad is None else requires_grad):
        tensor.requires_grad, tensor.grad = True, None if a.grad is None else _torch_over(a.grad)
    return tensor


def dtype_from_torch(torch_dtype: Any) -> type[Primitive]:
    return dtype_from_numpy(str(torch_dtype).removeprefix("torch."))


def dtype_to_torch(warp_dtype: Any) -> Any:
    return getattr(importlib.import_module("torch"), np.dtype(dtype_to_numpy(warp_dtype)).name)


def device_from_torch(torch_device: Any) -> Device:
    return get_device(str(torch_device))


def device_to_torch(warp_device: DeviceLike) -> str:
    return str(get_device(warp_device))
