"""What NumPy 2.3 can do, on every NumPy that the package accepts."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from . import _native
from ._typing import Array

VERSION = np.lib.NumpyVersion(np.__version__)
#: Older ones import every array as read-only, and before 2.1 cannot export one that is.
HAS_DLPACK_1 = VERSION >= "2.3.0"

byte_bounds: Callable[[Array], tuple[int, int]] = (np.lib.array_utils if VERSION.major >= 2 else np).byte_bounds


def asarray(values: Array, dtype: Any, copy: bool | None) -> Array:
    """Before NumPy 2, `copy=None` is an error."""
    return np.asarray(values, dtype) if copy is None else np.array(values, dtype, copy=copy)


def as_writable(array: Array) -> Array:
    """A view that has lost its read-only mark."""
    interface = array.__array_interface__ | {"data": (array.ctypes.data, False)}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=array)).view(array.dtype)


def exportable(array: Array) -> Array:
    """The array in a form that NumPy can put in a capsule, for a consumer that will not write to it."""
    return array if HAS_DLPACK_1 or array.flags.writeable else as_writable(array)


def _from_dlpack(x: Any, /, *, device: str | None = None, copy: bool | None = None) -> Array:
    """Only for our own producers, which always give memory on the CPU."""
    capsule = x.__dlpack__(max_version=(1, 0), copy=copy)
    is_read_only = _native.is_read_only(capsule)
    owner = _native.from_capsule(capsule, False)
    dtype, (address, strides) = np.dtype(owner.dtype.value), _native.location(owner)
    interface = {
        "data": (address, is_read_only),
        "shape": tuple(owner.shape),
        "strides": tuple(strides),
        "typestr": dtype.str,
        "version": 3,
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner))


#: The native module calls this by name.
from_dlpack: Callable[..., Array] = np.from_dlpack if HAS_DLPACK_1 else _from_dlpack
