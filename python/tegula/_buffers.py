"""The caller's own memory, given to `IOBinding` as a raw pointer."""

import contextlib
import ctypes
import functools
import math
import operator
import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ._errors import DeviceError, Status, invalid, unsupported
from ._onnx_types import element_type_of
from ._typing import Array


class Buffer:
    """A row-major array at an address, which its owner keeps alive. `array` is that memory, or a copy from CUDA's."""

    def __init__(self, device: str, element_type: Any, shape: Sequence[int], address: int) -> None:
        element, sizes = element_type_of(element_type), [operator.index(size) for size in shape]
        if element.bits < 8:
            raise unsupported(f"{element.name} cannot be bound by address: bind an array of ml_dtypes")
        if min(sizes, default=0) < 0:
            raise invalid(f"the shape {sizes} has a negative size", "NEGATIVE_EXTENT")
        byte_count = math.prod(sizes) * element.bits // 8
        if byte_count and not address:
            raise invalid("the buffer's address is null")
        kind, _, ordinal = device.partition(":")
        if kind not in ("cpu", "cuda"):
            raise unsupported(f"memory of {device} has no address to bind: bind an OrtValue")
        self._address, self._gpu = operator.index(address), int(ordinal) if kind == "cuda" and byte_count else None
        if kind == "cpu" and byte_count:
            memory = memoryview((ctypes.c_char * byte_count).from_address(self._address))
            self.array: Array = np.frombuffer(memory, element.dtype).reshape(sizes)
        else:
            self.array = np.empty(sizes, element.dtype)

    def fetch(self) -> None:
        """Brings `array` up to date with the owner's memory."""
        self._copy(self.array.ctypes.data, self._address)

    def store(self) -> None:
        """Brings the owner's memory up to date with `array`."""
        self._copy(self._address, self.array.ctypes.data)

    def _copy(self, target: int, source: int) -> None:
        if self._gpu is None:
            return
        with _cuda_context(self._gpu):
            # The owner's streams are unknown, so all of them finish before the copy, and see it afterwards.
            _cuda("cuCtxSynchronize")
            _cuda("cuMemcpy", ctypes.c_uint64(target), ctypes.c_uint64(source), ctypes.c_size_t(self.array.nbytes))
            _cuda("cuCtxSynchronize")


@functools.cache
def _driver() -> ctypes.CDLL:
    try:
        return ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError as error:
        raise DeviceError(f"CUDA's driver cannot be loaded: {error}", Status.UNAVAILABLE, "UNAVAILABLE") from None


def _cuda(function: str, *arguments: Any) -> None:
    if status := getattr(_driver(), function)(*arguments):
        raise DeviceError(f"{function} failed with CUDA's error {status}", Status.UNAVAILABLE, "UNAVAILABLE")


@contextlib.contextmanager
def _cuda_context(ordinal: int) -> Iterator[None]:
    """Makes current the primary context, in which PyTorch and CuPy allocate."""
    device, context = ctypes.c_int(), ctypes.c_void_p()
    with contextlib.ExitStack() as undo:
        _cuda("cuInit", 0)
        _cuda("cuDeviceGet", ctypes.byref(device), ordinal)
        _cuda("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
        undo.callback(_cuda, "cuDevicePrimaryCtxRelease_v2", device)
        _cuda("cuCtxPushCurrent_v2", context)
        undo.callback(_cuda, "cuCtxPopCurrent_v2", ctypes.byref(context))
        yield
