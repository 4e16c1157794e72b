"""Tile kernels in Python, in the spelling of NVIDIA Warp: `import tegula.warp as wp`. See docs/python-kernels.md."""

# ruff: noqa: F401

import math as _math
from typing import Any as _Any

from . import _composites, _errors, _scalars, config, optim, types
from ._annotations import ArrayType as _ArrayType
from ._annotations import fixedarray
from ._array import array
from ._builtins import BUILTINS as _BUILTINS
from ._builtins.bvh import BvhQuery, BvhQueryTiled
from ._builtins.mesh import MeshQueryPoint, MeshQueryRay
from ._cache import clear_kernel_cache
from ._capture import Graph, ScopedCapture, capture_begin, capture_end, capture_launch
from ._creation import clone, copy, empty, empty_like, full, full_like, ones, ones_like, zeros, zeros_like
from ._devices import (
    Device,
    DeviceLike,
    Event,
    ScopedDevice,
    ScopedStream,
    Stream,
    get_cuda_device,
    get_cuda_device_count,
    get_cuda_devices,
    get_device,
    get_devices,
    get_preferred_device,
    get_stream,
    is_cpu_available,
    is_cuda_available,
    is_device_available,
    record_event,
    set_device,
    set_stream,
    synchronize,
    synchronize_device,
    synchronize_event,
    synchronize_stream,
    wait_event,
    wait_stream,
)  # fmt: skip
from ._errors import (
    WarpCodegenAttributeError,
    WarpCodegenError,
    WarpCodegenIndexError,
    WarpCodegenKeyError,
    WarpCodegenTypeError,
    WarpCodegenValueError,
)  # fmt: skip
from ._exchange import (
    device_from_torch,
    device_to_torch,
    dtype_from_numpy,
    dtype_from_torch,
    dtype_to_numpy,
    dtype_to_torch,
    from_dlpack,
    from_numpy,
    from_tegula,
    from_torch,
    to_dlpack,
    to_tegula,
    to_torch,
)  # fmt: skip
from ._kernel import Kernel, Module, constant, get_module, get_module_options, kernel, overload, set_module_options
from ._language.custom_gradients import func_grad
from ._language.expressions import adjoint, static
from ._language.functions import Function, func
from ._launch import Launch, launch, launch_tiled
from ._scalars import Float, Int, Scalar
from ._structs import struct
from ._tape import Tape
from ._timer import ScopedTimer
from ._trees import Bvh, BvhConstructor, Mesh
from .config import DeterministicMode

E = e = _math.e
PI = pi = _math.pi
HALF_PI = half_pi = _math.pi / 2
TAU = tau = _math.tau
PHI = phi = (1 + _math.sqrt(5)) / 2
LN2 = ln2 = _math.log(2)
LN10 = ln10 = _math.log(10)
LOG2E = log2e = _math.log2(_math.e)
LOG10E = log10e = _math.log10(_math.e)
INF = inf = _math.inf
NAN = nan = _math.nan
LOG_DEBUG, LOG_INFO, LOG_WARNING, LOG_ERROR = 10, 20, 30, 40
TIMING_KERNEL, TIMING_KERNEL_BUILTIN, TIMING_MEMCPY, TIMING_MEMSET, TIMING_GRAPH, TIMING_ALL = 1, 2, 4, 8, 16, 2**32 - 1
handle, MeshQuery, MeshQueryAABB, MeshQueryAABBTiled = _scalars.uint64, BvhQuery, BvhQuery, BvhQueryTiled


def init() -> None:
    """Nothing needs to be started."""


def load_module(*module: _Any, **hints: _Any) -> None:
    """Each kernel is compiled at its first launch, so there is nothing to load."""


force_load = load_module


_ABSENT = "HashGrid Volume fabricarray indexedarray indexedarray1d indexedarray2d indexedarray3d".split()
globals().update(_composites.NAMED_TYPES | _BUILTINS | {_name: _errors.Absent(_name, (), {}) for _name in _ABSENT})


globals().update({f"array{_ndim}d": _ArrayType(ndim=_ndim) for _ndim in (1, 2, 3, 4)})


def __getattr__(name: str) -> _Any:
    raise AttributeError(f"tegula.warp does not have `{name}`")
