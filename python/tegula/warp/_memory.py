"""The memory behind arrays, which their views share: bytes that NumPy holds, or a tensor on any device."""

import math
import weakref
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple, Protocol

import numpy as np

from .. import _arrays, ops
from .._tensor import Tensor
from .._typing import Array
from ._devices import CPU, Device, get_stream
from ._errors import lacks
from ._scalars import BY_NAME, Data, Primitive, uint8

#: Memory of ours starts on a cache line, so that no vector of a row straddles two.
ALIGNMENT = 64


def storage_of(dtype: type[Data]) -> tuple[type[Primitive], tuple[int, ...]]:
    """The scalars and the last axes of a tensor that holds such elements. A struct of mixed types is its bytes."""
    if dtype._kind_ != "struct":
        return dtype._wp_scalar_type_, dtype._shape_
    leaves = dtype._leaves_
    is_plain = len(set(leaves)) == 1 and len(leaves) * leaves[0]._size_ == dtype._size_
    return (leaves[0], (len(leaves),)) if is_plain else (uint8, (dtype._size_,))


def dense_strides(shape: tuple[int, ...], size: int) -> tuple[int, ...]:
    return tuple(size * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


class Layout(NamedTuple):
    """Where an array's elements lie in its memory, in bytes."""

    dtype: type[Data]
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0

    @staticmethod
    def dense(dtype: type[Data], shape: tuple[int, ...], offset: int = 0) -> "Layout":
        return Layout(dtype, shape, dense_strides(shape, dtype._size_), offset)

    def is_dense(self) -> bool:
        axes = zip(self.shape, self.strides, dense_strides(self.shape, self.dtype._size_), strict=True)
        return 0 in self.shape or all(extent == 1 or stride == dense for extent, stride, dense in axes)

    def span(self) -> tuple[int, int]:
        """Its first byte, and the one after its last."""
        if 0 in self.shape:
            return 0, 0
        reaches = [(extent - 1) * stride for extent, stride in zip(self.shape, self.strides, strict=True)]
        below, above = sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches)
        return self.offset + below, self.offset + above + self.dtype._size_

    def of_scalars(self) -> "Layout":
        """The same bytes, as the scalars of `storage_of`."""
        scalar, axes = storage_of(self.dtype)
        return Layout(scalar, self.shape + axes, self.strides + dense_strides(axes, scalar._size_), self.offset)


def bytes_at(address: int, size: int, owner: Any, is_writable: bool = True) -> Array:
    """Memory that `owner` keeps alive."""
    if size == 0:
        return np.empty(0, np.uint8)
    interface = {"data": (address, not is_writable), "shape": (size,), "typestr": "|u1", "version": 3}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner))


class Reader(Protocol):
    def before_change(self, memory: "Watched", is_certain: bool) -> None: ...


class Watched:
    """Memory that tells the launches on a tape, whose gradients need what it holds, before that may change."""

    readers: "weakref.WeakSet[Reader] | None" = None

    @property
    def is_exposed(self) -> bool:
        """Whether other code can write to it, and so without notice."""
        return False

    def watch(self, reader: Reader) -> None:
        self.readers = self.readers or weakref.WeakSet()
        self.readers.add(reader)

    def announce(self, is_certain: bool = True) -> None:
        readers, self.readers = self.readers, None
        for reader in readers or ():
            reader.before_change(self, is_certain)


class HostMemory(Watched):
    device = CPU
    #: A weak reference to the base of the views that other code has.
    _lent: Callable[[], Array | None] = staticmethod(lambda: None)

    def __init__(self, data: Array, is_foreign: bool = True) -> None:
        """It `is_foreign` if other code has its address."""
        self.data, self.is_foreign = data, is_foreign
        self.address: int = data.ctypes.data

    @staticmethod
    def zeros(size: int) -> "HostMemory":
        padded = np.zeros(size + ALIGNMENT, np.uint8)
        return HostMemory(padded[-padded.ctypes.data % ALIGNMENT :][:size], False)

    def zeros_like(self) -> "HostMemory":
        return HostMemory.zeros(self.data.size)

    @property
    def is_exposed(self) -> bool:
        return self.is_foreign or self._lent() is not None

    def lend(self, layout: Layout) -> Array:
        """A view for other code. All such have one base, which lives as long as any of them."""
        self.announce(False)
        if (base := self.data if self.is_foreign else self._lent()) is None:
            self._lent = weakref.ref(base := bytes_at(self.address, self.data.size, self.data))
        return self.numpy(layout, base)

    def numpy(self, layout: Layout, base: Array | None = None) -> Array:
        """A view, which must not outlive its use."""
        dtype, shape, strides, offset = layout
        strides += dense_strides(dtype._shape_, dtype._numpy_.itemsize)
        if 0 in shape:
            return np.empty(shape + dtype._shape_, dtype._numpy_)
        return np.ndarray(shape + dtype._shape_, dtype._numpy_, self.data if base is None else base, offset, strides)

    def tensor(self, layout: Layout) -> Tensor:
        """A view, unless an axis runs backwards."""
        values = self.numpy(layout.of_scalars())
        return _arrays.from_dlpack(values, copy=min(layout.strides) < 0)

    def write(self, layout: Layout, values: Tensor) -> None:
        self.numpy(layout.of_scalars())[...] = values.numpy()


class TensorMemory(Watched):
    """It holds the only handle to its tensor, so that a kernel can write to that in place."""

    def __init__(self, held: Tensor, device: Device) -> None:
        self.held, self.device = held, device
        self.size = int(held.numel()) * BY_NAME[held.dtype]._size_

    @staticmethod
    def zeros(size: int, scalar: type[Primitive], device: Device) -> "TensorMemory":
        return TensorMemory(
            ops.zeros([size // scalar._size_], scalar._name_, device=get_stream(device)._native), device
        )

    def zeros_like(self) -> "TensorMemory":
        return TensorMemory.zeros(self.size, BY_NAME[self.held.dtype], self.device)

    def shaped(self, scalar: type[Primitive], shape: tuple[int, ...] = (-1,)) -> Tensor:
        """The tensor, which takes on this type and shape."""
        if self.held.dtype != scalar._name_:
            if BY_NAME[self.held.dtype]._size_ != scalar._size_:
                raise lacks(f"views of {self.held.dtype} as {scalar._name_} on a GPU")
            self.held = ops.bitcast(self.held, scalar._name_)
        if self.held.shape != shape:
            self.held = self.held.reshape(shape if shape != (-1,) else [self.size // scalar._size_])
        return self.held

    def is_whole(self, layout: Layout) -> bool:
        return layout.is_dense() and layout.span() == (0, self.size)

    def _positions(self, scalars: Layout) -> Tensor:
        steps = [np.arange(extent) * stride for extent, stride in zip(scalars.shape, scalars.strides, strict=True)]
        positions = (sum(np.ix_(*steps)) + scalars.offset) // scalars.dtype._size_
        return _arrays.tensor(positions, device=self.device.alias)

    def tensor(self, layout: Layout) -> Tensor:
        """The values, in a tensor that later writes do not change."""
        scalars, (scalar, _) = layout.of_scalars(), storage_of(layout.dtype)
        if self.is_whole(layout):
            return self.shaped(scalar, scalars.shape).clone()
        if layout.is_dense():
            start, end = (byte // scalar._size_ for byte in layout.span())
            return ops.narrow(self.shaped(scalar), 0, start, end - start).reshape(scalars.shape).clone()
        return ops.index_select(self.shaped(scalar), 0, self._positions(scalars))

    def numpy(self, layout: Layout) -> Array:
        """A copy. On the CPU, where a view is expected, it is read-only so that no write is lost."""
        scalars = np.ascontiguousarray(self.tensor(layout).numpy())
        if self.device is CPU:
            scalars.flags.writeable = False
        return HostMemory(scalars.reshape(-1).view(np.uint8)).numpy(Layout.dense(layout.dtype, layout.shape))

    def write(self, layout: Layout, values: Tensor) -> None:
        scalars, (scalar, _) = layout.of_scalars(), storage_of(layout.dtype)
        values = values.clone().to(get_stream(self.device)._native or "cpu").broadcast_to(scalars.shape)
        if self.is_whole(layout):
            self.held = values.contiguous().clone()
        elif layout.is_dense():
            start, end = (byte // scalar._size_ for byte in layout.span())
            self.shaped(scalar)[start:end] = values.flatten()
        else:
            ops.index_put_(self.shaped(scalar), [self._positions(scalars)], values)


Memory = HostMemory | TensorMemory
