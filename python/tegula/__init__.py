"""A tensor runtime for inference.

`InferenceSession` runs ONNX models as ONNX Runtime's does. `Tensor` and the ops compute at once, or are recorded by
`trace` and compiled. `tegula.models` embeds, classifies and generates with Hugging Face models.
"""

import os as _os

from . import _native, models, ops
from ._arrays import from_dlpack, tensor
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
from ._providers import get_available_providers, get_device
from ._session import InferenceSession, ModelMetadata, NodeArg
from ._session_options import (
    ExecutionMode,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    set_default_logger_severity,
)
from ._tensor import Tensor
from ._trace import Graph, Model, TensorSpec, trace
from .ops import *  # noqa: F403

__version__ = _native.VERSION

bool = DType.bool
int8, int16, int32, int64 = DType.int8, DType.int16, DType.int32, DType.int64
uint8, uint16, uint32, uint64 = DType.uint8, DType.uint16, DType.uint32, DType.uint64
float16, bfloat16, float32, float64 = DType.float16, DType.bfloat16, DType.float32, DType.float64

__all__ = [
    "Counters", "DType", "DeviceInfo", "Dim", "Error", "Event", "ExecutionMode", "Graph", "GraphOptimizationLevel",
    "InferenceSession", "Model", "ModelMetadata", "NodeArg", "RunOptions", "SessionOptions", "Status", "Stream",
    "Tensor", "TensorSpec", "bfloat16", "bool", "counters", "default_device", "devices", "float16", "float32",
    "float64", "from_dlpack", "get_available_providers", "get_device", "int8", "int16", "int32", "int64", "models",
    "ops", "set_cpu_fallback", "set_default_device", "set_default_logger_severity", "set_memory_limit", "set_threads",
    "synchronize", "tensor", "threads", "trace", "trim", "uint8", "uint16", "uint32", "uint64",
]  # fmt: skip
__all__ += ops.__all__

if hasattr(_os, "register_at_fork"):
    _os.register_at_fork(after_in_child=_native.after_fork)
