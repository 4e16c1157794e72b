"""A tensor runtime for inference.

`InferenceSession` runs ONNX models as ONNX Runtime's does. `Tensor` and the ops compute at once, or are recorded by
`trace` and compiled. `tegula.models` embeds, classifies and generates with Hugging Face models.
`tegula.warp` has tile kernels.
"""

import importlib as _importlib
import os as _os
import sys as _sys
from typing import TYPE_CHECKING

from . import _native, _onnxruntime, _switch, models, ops
from ._arrays import from_dlpack, tensor
from ._autotune import autotune
from ._devices import Counters, DeviceInfo, counters, devices
from ._dtypes import DType
from ._errors import Error, Status
from ._native import (
    Dim,
    Event,
    Stream,
    default_device,
    set_cpu_fallback,
    set_default_device,
    set_memory_limit,
    set_threads,
    synchronize,
    threads,
    trim,
)
from ._onnxruntime import *  # noqa: F403
from ._switch import replace_onnxruntime
from ._tensor import Tensor
from ._trace import Graph, Model, TensorSpec, trace
from .ops import *  # noqa: F403

bool = DType.bool
int8, int16, int32, int64 = DType.int8, DType.int16, DType.int32, DType.int64
uint8, uint16, uint32, uint64 = DType.uint8, DType.uint16, DType.uint32, DType.uint64
float16, bfloat16, float32, float64 = DType.float16, DType.bfloat16, DType.float32, DType.float64

__all__ = [
    "Counters", "DType", "DeviceInfo", "Dim", "Error", "Event", "Graph", "Model", "Status", "Stream", "Tensor",
    "TensorSpec", "autotune", "bfloat16", "bool", "counters", "default_device", "devices", "float16", "float32",
    "float64", "from_dlpack", "int8", "int16", "int32", "int64", "models", "ops", "replace_onnxruntime",
    "set_cpu_fallback", "set_default_device", "set_memory_limit", "set_threads", "synchronize", "tensor", "threads",
    "trace", "trim", "uint8", "uint16", "uint32", "uint64",
]  # fmt: skip
__all__ += _onnxruntime.__all__
__all__ += ops.__all__

# ONNX Runtime's submodules are ours too, for `import tegula as ort` and `sys.modules["onnxruntime"] = tegula`.
__path__.append(str(_switch.STAND_IN / "onnxruntime"))  # noqa: F405

if TYPE_CHECKING:
    __version__: str
else:

    def __getattr__(name: str) -> object:
        if name == "capi":
            return _importlib.import_module("tegula.capi")
        if name == "__version__":
            # A library that imported us as `onnxruntime` compares this with ONNX Runtime's version numbers.
            stands_in = _sys.modules.get("onnxruntime") is _sys.modules[__name__]
            return _onnxruntime.get_version_string() if stands_in else _native.VERSION
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


if hasattr(_os, "register_at_fork"):
    _os.register_at_fork(after_in_child=_native.after_fork)
