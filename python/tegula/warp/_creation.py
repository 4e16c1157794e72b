"""New arrays, and copies between them."""

from typing import Any

import numpy as np

from ._array import array, element_type
from ._capture import capturing, replayable
from ._composites import composite
from ._devices import DeviceLike, ScopedStream, Stream
from ._memory import HostMemory
from ._scalars import Data, type_of
from ._taping import taping


def empty(
    shape: Any = 0,
    dtype: Any = float,
    device: DeviceLike = None,
    requires_grad: bool = False,
    pinned: bool = False,
    **options: Any,
) -> array:
    """It holds zeros, though Warp's does not. `n` is another name for `shape`."""
    shape = options.pop("n", shape)
    return array(None, dtype, shape, device=device, requires_grad=requires_grad, pinned=pinned, **options)


def zeros(
    shape: Any = 0,
    dtype: Any = float,
    device: DeviceLike = None,
    requires_grad: bool = False,
    pinned: bool = False,
    **options: Any,
) -> array:
    made = empty(shape, dtype, device, requires_grad, pinned, **options)
    if capturing.get() is not None:
        made.zero_()
    return made


def ones(
    shape: Any = 0,
    dtype: Any = float,
    device: DeviceLike = None,
    requires_grad: bool = False,
    pinned: bool = False,
    **options: Any,
) -> array:
    return full(shape, 1, dtype, device, requires_grad, pinned, **options)


def full(
    shape: Any = 0,
    value: Any = 0,
    dtype: Any = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
    pinned: bool = False,
    **options: Any,
) -> array:
    """Without a `dtype`, it has that of the value. A list is then a vector or a matrix."""
    if dtype is None and not isinstance(value, Data) and np.ndim(value) in (1, 2):
        scalar = type_of(value.flat[0] if isinstance(value, np.ndarray) else np.ravel(value)[0].item())
        dtype = composite("vector" if np.ndim(value) == 1 else "matrix", np.shape(value), scalar)
    made = empty(shape, element_type(dtype or type_of(value)), device, requires_grad, pinned, **options)
    made.fill_(value)
    return made


def _like(src: array, device: DeviceLike, requires_grad: bool | None, pinned: bool | None) -> tuple[Any, ...]:
    return src.dtype, device or src.device, src.requires_grad if requires_grad is None else requires_grad, bool(pinned)


def empty_like(
    src: array, device: DeviceLike = None, requires_grad: bool | None = None, pinned: bool | None = None
) -> array:
    return empty(src.shape, *_like(src, device, requires_grad, pinned))


def zeros_like(
    src: array, device: DeviceLike = None, requires_grad: bool | None = None, pinned: bool | None = None
) -> array:
    return zeros(src.shape, *_like(src, device, requires_grad, pinned))


def ones_like(
    src: array, device: DeviceLike = None, requires_grad: bool | None = None, pinned: bool | None = None
) -> array:
    return ones(src.shape, *_like(src, device, requires_grad, pinned))


def full_like(
    src: array, value: Any, device: DeviceLike = None, requires_grad: bool | None = None, pinned: bool | None = None
) -> array:
    return full(src.shape, value, *_like(src, device, requires_grad, pinned))


def clone(
    src: array, device: DeviceLike = None, requires_grad: bool | None = None, pinned: bool | None = None
) -> array:
    made = empty_like(src, device, requires_grad, pinned)
    copy(made, src)
    return made


def copy(
    dest: array, src: array, dest_offset: int = 0, src_offset: int = 0, count: int = 0, stream: Stream | None = None
) -> None:
    """Between any devices. Contiguous arrays are taken as flat, and a `count` of 0 means all of the source."""
    if dest.dtype._size_ != src.dtype._size_:
        src = src.view(dest.dtype)
    if dest_offset or src_offset or count not in (0, src.size) or dest.shape != src.shape:
        count = count or src.size
        if min(dest_offset, src_offset, count) < 0 or src_offset + count > src.size or dest_offset + count > dest.size:
            raise ValueError(
                f"cannot copy {count} elements from {src_offset} of {src.size} to {dest_offset} of {dest.size}"
            )
        dest, src = (x if x.ndim == 1 else x.flatten() for x in (dest, src))
        dest, src = dest[dest_offset : dest_offset + count], src[src_offset : src_offset + count]
    _copy(dest, src := src.view(dest.dtype), stream)
    if (tape := taping.get()) is not None:
        tape._record_copy(dest, src)


@replayable
def _copy(dest: array, src: array, stream: Stream | None) -> None:
    dest._memory.announce()
    with ScopedStream(stream):
        if isinstance(dest._memory, HostMemory):
            dest._memory.numpy(dest._layout)[...] = src._memory.numpy(src._layout)
        elif dest.size:
            dest._memory.write(dest._layout, src._memory.tensor(src._layout))
