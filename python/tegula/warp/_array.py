"""`wp.array`: a view of memory that launches change in place."""

from __future__ import annotations

import functools
import math
import operator
import typing
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, Self

import numpy as np

from .. import _native, _numpy
from .._typing import Array
from ._annotations import ArrayType, constant_in, is_concrete, name_of
from ._capture import capturing, replayable
from ._devices import Device, DeviceLike, get_device
from ._errors import lacks
from ._memory import HostMemory, Layout, Memory, TensorMemory, bytes_at, storage_of
from ._scalars import BY_NAME, Data, bfloat16, canonical
from ._structs import Struct, convert, from_record, to_record
from ._taping import taping

MOST_AXES = 4
Method = typing.TypeVar("Method", bound=Callable[..., Any])


def shape_of(shape: Any) -> tuple[int, ...]:
    extents = tuple(map(operator.index, shape if np.iterable(shape) else [shape]))
    if not 1 <= len(extents) <= MOST_AXES or not all(0 <= extent < 2**31 for extent in extents):
        raise ValueError(f"an array has 1 to {MOST_AXES} axes, each of 0 to 2**31 - 1 elements, and not {extents}")
    return extents


def element_type(dtype: Any) -> type[Data]:
    own: type[Data] = canonical(dtype)
    if not is_concrete(own) or isinstance(own, ArrayType):
        raise TypeError(f"an array cannot hold {name_of(dtype)}: use a type such as wp.float32, wp.vec3 or a struct")
    return own


def _first_item(data: Any) -> Any:
    return _first_item(data[0]) if isinstance(data, list | tuple) and data else data


def _contents(data: Any, dtype: Any) -> tuple[Array, type[Data]]:
    """Any data as NumPy's array for its elements, with their components as the last axes. It is a view if it can be."""
    if isinstance(data, array):
        data, dtype = data.numpy(), data.dtype if dtype is Any else dtype
    first = _first_item(data)
    if dtype is Any and not isinstance(first, Data):
        data = np.asarray(data)
        dtype = BY_NAME.get(data.dtype.name, data.dtype)
    own = element_type(type(first) if dtype is Any else dtype)
    if isinstance(first, Struct):
        items = np.array(data, dtype=object)
        data = np.array([to_record(convert(item, own)) for item in items.flat], own._numpy_).reshape(items.shape)
    if own._kind_ == "struct" and isinstance(data, np.ndarray) and data.dtype.names != own._numpy_.names:
        raise TypeError(f"an array of {own.__name__} needs data of the type {own.__name__}.numpy_dtype()")
    if getattr(own, "_wp_scalar_type_", None) is bfloat16 and getattr(data, "dtype", None) == np.uint16:
        data = data.view(own._numpy_)  # As in Warp, these are its bits.
    values, axes = np.asarray(data, own._numpy_), own._shape_
    if len(axes) == 1 and axes != (1,) and values.shape[-2:] == (*axes, 1):
        values = values[..., 0]  # They are column vectors.
    if values.shape[values.ndim - len(axes) :] != axes:
        count, rest = divmod(values.shape[-1] if values.ndim else 1, math.prod(axes))
        if rest:
            raise ValueError(f"data of shape {values.shape} does not divide into elements of {own.__name__}")
        values = values.reshape(*values.shape[:-1], *[count] * (count != 1), *axes)
    return values[None] if values.ndim == len(axes) else values, own


def _with_gradient(make: Method) -> Method:
    """For a method that makes a view, which then has the same view of the gradient."""

    @functools.wraps(make)
    def both(self: array, *arguments: Any, **options: Any) -> Any:
        made = make(self, *arguments, **options)
        if self._gradient is not None:
            made._gradient, made.retain_grad = make(self._gradient, *arguments, **options), self.retain_grad
        return made

    return typing.cast(Method, both)


if TYPE_CHECKING:
    from typing_extensions import TypeVar

    _Element = TypeVar("_Element", default=Any)
else:
    _Element = typing.TypeVar("_Element")


class array(Generic[_Element]):
    """Up to four axes of elements, on a device. Without data or a shape, it is an annotation: `wp.array(dtype=float)`.

    Slices and other views share its memory.
    """

    __module__ = "tegula.warp"
    _memory: Memory
    _layout: Layout
    _gradient: array | None = None
    #: With `retain_grad`, a tape gives back in the end what writes to the array took out of its gradient.
    pinned = retain_grad = False

    def __new__(cls, data: Any = None, dtype: Any = Any, shape: Any = None, *more: Any, **options: Any) -> Any:
        if data is None and shape is None and options.get("ptr") is None:
            return ArrayType(canonical(dtype), options.get("ndim") or 1)
        return super().__new__(cls)

    def __class_getitem__(cls, parameters: Any) -> ArrayType:
        dtype, ndim = parameters if isinstance(parameters, tuple) else (parameters, 1)
        return ArrayType(canonical(dtype), constant_in(ndim))

    def __init__(
        self, data: Any = None, dtype: Any = Any, shape: Any = None, strides: Any = None, ptr: int | None = None,
        capacity: int | None = None, device: DeviceLike = None, pinned: bool = False, copy: bool = True,
        deleter: Any = None, ndim: int | None = None, grad: Any = None, requires_grad: bool = False,
        retain_grad: bool = False,
    ) -> None:  # fmt: skip
        if deleter is not None:
            raise lacks("an array's `deleter`")
        self.pinned, self.retain_grad = pinned, retain_grad
        self._make(data, dtype, shape, strides, ptr, get_device(device), copy)
        if grad is not None:
            self.grad = grad
        elif requires_grad:
            self.requires_grad = True

    def _make(
        self, data: Any, dtype: Any, shape: Any, strides: Any, ptr: int | None, place: Device, copy: bool
    ) -> None:
        if data is None:
            self._layout = Layout.dense(element_type(dtype), shape_of(shape))
            self._layout = self._layout._replace(
                strides=self.strides if strides is None else tuple(map(operator.index, strides))
            )
            if len(self.strides) != self.ndim or any(stride % self.dtype._align_ for stride in self.strides):
                raise ValueError(
                    f"an array of {self.dtype.__name__} of shape {self.shape} cannot have the strides {strides}"
                )
            self._allocate(place, ptr)
            return
        values, own = _contents(data, dtype)
        if shape is not None:
            values = values.reshape(*shape if np.iterable(shape) else [shape], *own._shape_)
        if not copy and place.is_cpu and (shared := share(values, own)) is not None:
            self._memory, self._layout = shared._memory, shared._layout
            return
        self._layout = Layout.dense(own, shape_of(values.shape[: values.ndim - len(own._shape_)]))
        self._allocate(place, None)
        self._write(values)

    def _allocate(self, device: Device, address: int | None) -> None:
        start, end = self._layout.span()
        self._layout = self._layout._replace(offset=-start)
        if address is not None and not device.is_cpu:
            raise lacks("arrays over a GPU's pointers")
        if address is not None:
            self._memory = HostMemory(bytes_at(address + start, end - start, None))
        elif device.is_cpu:
            self._memory = HostMemory.zeros(end - start)
        else:
            self._memory = TensorMemory.zeros(end - start, storage_of(self.dtype)[0], device)

    @classmethod
    def _over(cls, memory: Memory, layout: Layout) -> Self:
        view = object.__new__(cls)
        view._memory, view._layout = memory, layout._replace(shape=shape_of(layout.shape))
        return view

    def _write(self, values: Array) -> None:
        """`values` are one element, or all."""
        self._memory.announce()
        if isinstance(self._memory, HostMemory):
            self._memory.numpy(self._layout)[...] = values
        elif self.size:
            whole = share(np.ascontiguousarray(values).reshape(-1, *self.dtype._shape_), self.dtype)
            assert whole is not None
            scalars = whole._memory.tensor(whole._layout)
            self._memory.write(
                self._layout, scalars[0] if whole.size == 1 else scalars.reshape(self._layout.of_scalars().shape)
            )

    @functools.cached_property
    def _host_array(self) -> _native.HostArray | None:
        """What the CPU's kernels take, unless it is elsewhere or an axis runs backwards."""
        scalar, shape, strides, _ = self._layout.of_scalars()
        if not isinstance(self._memory, HostMemory) or min(strides) < 0 and self.size:
            return None
        data = self._memory.data[slice(*self._layout.span())]
        return _native.HostArray(data, scalar.__name__, shape, [abs(step) // scalar._size_ for step in strides])

    @property
    def dtype(self) -> type[Data]:
        return self._layout.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self._layout.shape

    @property
    def strides(self) -> tuple[int, ...]:
        """In bytes."""
        return self._layout.strides

    @property
    def ndim(self) -> int:
        return len(self._layout.shape)

    @property
    def size(self) -> int:
        return math.prod(self._layout.shape)

    @property
    def capacity(self) -> int:
        start, end = self._layout.span()
        return end - start

    @property
    def device(self) -> Device:
        return self._memory.device

    @property
    def is_contiguous(self) -> bool:
        return self._layout.is_dense()

    @property
    def ptr(self) -> int:
        if not isinstance(self._memory, HostMemory):
            raise lacks("pointers into a GPU's arrays")
        self._memory.announce(False)
        self._memory.is_foreign = True
        return self._memory.address + self._layout.offset

    @property
    def grad(self) -> array | None:
        return self._gradient

    @grad.setter
    def grad(self, gradient: array | None) -> None:
        self._gradient = None if gradient is None else self._fitting(gradient)

    def _fitting(self, gradient: Any) -> array:
        """What can be its gradient."""
        form = self.dtype, self.shape, self.device
        if not isinstance(gradient, array) or (gradient.dtype, gradient.shape, gradient.device) != form:
            raise ValueError(f"the gradient of {self!r} must have its type, shape and device, and not be {gradient!r}")
        return gradient

    @property
    def requires_grad(self) -> bool:
        return self._gradient is not None

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        if not wanted:
            self._gradient = None
        elif self._gradient is None:
            # With the same strides it has the same views. A kernel also addresses both by the same coordinates, in
            # which an axis that runs backwards shows. Gaps are not worth their memory otherwise.
            has_gaps = self.capacity != self.size * self.dtype._size_
            strides = None if 0 in self.strides or has_gaps and min(self.strides) > 0 else self.strides
            self._gradient = array(None, self.dtype, self.shape, strides, device=self.device)
            if capturing.get() is not None:
                self._gradient.zero_()

    def numpy(self) -> Array:
        """A view on the CPU, and a copy of what is on a GPU. Components are the last axes."""
        memory = self._memory
        return memory.lend(self._layout) if isinstance(memory, HostMemory) else memory.numpy(self._layout)

    def list(self) -> Any:
        """All elements, in one flat list."""
        return [from_record(record, self.dtype) for record in self.numpy().reshape(-1, *self.dtype._shape_)]

    def to(self, device: DeviceLike, requires_grad: bool | None = None) -> array:
        """Itself if it is there already, and otherwise a copy."""
        from ._creation import clone

        return self if self.device is get_device(device) else clone(self, device, requires_grad)

    def fill_(self, value: Any) -> None:
        self._fill(value)
        if (tape := taping.get()) is not None:
            tape._record_copy(self, None)

    @replayable
    def _fill(self, value: Any) -> None:
        is_zero = isinstance(value, int) and value == 0
        scalar = self.dtype(value) if self.dtype._kind_ == "scalar" else value  # type: ignore[call-arg]
        self._write(
            to_record(self.dtype() if is_zero and self.dtype._kind_ == "struct" else convert(scalar, self.dtype))
        )

    def zero_(self) -> None:
        self.fill_(0)

    def assign(self, src: Any) -> None:
        """Copies from an array, or from any data that could make one."""
        from ._creation import copy

        copy(self, src if isinstance(src, array) else array(src, self.dtype, device="cpu", copy=False))

    @_with_gradient
    def __getitem__(self, key: Any) -> Any:
        parts = key if isinstance(key, tuple) else (key,)
        if len(parts) > self.ndim:
            raise IndexError(f"an array of shape {self.shape} cannot take {len(parts)} indices")
        offset, axes = self._layout.offset, []
        for part, extent, stride in zip(parts + (slice(None),) * self.ndim, self.shape, self.strides, strict=False):
            if not isinstance(part, slice) and not -extent <= operator.index(part) < extent:
                raise IndexError(f"index {part} is out of range for size {extent}")
            picked = range(extent)[part]
            offset += stride * (picked.start if isinstance(picked, range) else picked)
            axes += [(len(picked), stride * picked.step)] if isinstance(picked, range) else []
        if not axes:
            raise IndexError("an array gives no single elements outside a kernel: read them from `numpy()` or `list()`")
        return self._over(self._memory, Layout(self.dtype, *zip(*axes, strict=True), offset))  # type: ignore[arg-type, call-arg]

    def __setitem__(self, key: Any, value: Any) -> None:
        raise TypeError("outside a kernel, write to an array with `assign` or `fill_`, or to a slice of it")

    @_with_gradient
    def reshape(self, shape: Any) -> array:
        """A view of a contiguous array. One extent may be -1."""
        if not self.is_contiguous:
            raise ValueError("only a contiguous array can be reshaped: call `contiguous()` first")
        shape = np.broadcast_to(False, self.shape).reshape(shape).shape
        return self._over(self._memory, Layout.dense(self.dtype, shape, self._layout.offset))

    def flatten(self) -> array:
        return self.reshape(-1)

    @_with_gradient
    def transpose(self, axes: Any = None) -> array:
        order = np.arange(self.ndim)[slice(None, None, -1) if axes is None else [*axes]].tolist()
        if sorted(order) != [*range(self.ndim)]:
            raise ValueError(f"{axes} is no order of the axes of an array of shape {self.shape}")
        shape, strides = (tuple(sizes[axis] for axis in order) for sizes in (self.shape, self.strides))
        return self._over(self._memory, self._layout._replace(shape=shape, strides=strides))

    @_with_gradient
    def view(self, dtype: Any) -> array:
        """The same bytes as another type: one of the same size, or scalars for components, or the reverse."""
        own = element_type(dtype)
        if own._size_ == self.dtype._size_:
            return self._over(self._memory, self._layout._replace(dtype=own))
        scalars = self._layout.of_scalars()
        rank = len(scalars.shape) - len(own._shape_)
        layout = Layout(own, scalars.shape[:rank], scalars.strides[:rank], scalars.offset)
        if layout.of_scalars() != scalars:
            raise TypeError(f"an array of {self.dtype.__name__} of shape {self.shape} has no view as {own.__name__}")
        return self._over(self._memory, layout)

    def contiguous(self) -> array:
        from ._creation import clone

        return self if self.is_contiguous else clone(self)

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return _numpy.asarray(self.numpy(), dtype, copy)

    @property
    def __array_interface__(self) -> dict[str, Any]:
        if not isinstance(self._memory, HostMemory) or self.dtype._numpy_.kind == "V":
            raise AttributeError("__array_interface__")
        self._memory.is_foreign = True
        return dict(self.numpy().__array_interface__)

    def __dlpack__(self, **options: Any) -> Any:
        """Shares memory on the CPU, and copies from a GPU."""
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return np.empty(0).__dlpack_device__()

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("an array cannot be pickled or copied this way: use `numpy()` or `wp.clone`")

    def __str__(self) -> str:
        return str(self.numpy())

    def __repr__(self) -> str:
        return f"array(shape={self.shape}, dtype={self.dtype.__name__}, device={self.device!r})"


def share(values: Array, dtype: type[Data]) -> array | None:
    """An array over NumPy's memory, unless its elements are misaligned or in pieces."""
    rank = values.ndim - len(dtype._shape_)
    layout = Layout(dtype, shape_of(values.shape[:rank]), values.strides[:rank])
    layout = layout._replace(strides=tuple(s if n > 1 else dtype._size_ for n, s in zip(*layout[1:3], strict=True)))
    is_aligned = all(bytes_ % dtype._align_ == 0 for bytes_ in (values.ctypes.data, *layout.strides))
    if values.size and not (is_aligned and values[(0,) * rank + (...,)].flags.c_contiguous):
        return None
    start, end = layout.span()
    memory = HostMemory(bytes_at(values.ctypes.data + start, end - start, values, values.flags.writeable))
    return array._over(memory, layout._replace(offset=-start))
