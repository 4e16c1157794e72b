"""ONNX Runtime's process-wide settings and queries."""

import dataclasses
import operator
import platform
from collections.abc import Callable
from typing import Any

from . import _native
from ._devices import devices

#: The release whose interface this package has. The stand-in's METADATA states it too.
ONNXRUNTIME_VERSION = "1.32.0"


@dataclasses.dataclass
class _Defaults:
    """The defaults for sessions that are created later."""

    threads: int = 0
    seed: int | None = None


defaults = _Defaults()


def set_global_thread_pool_sizes(intra_op_num_threads: int = 0, inter_op_num_threads: int = 0) -> None:
    """Sets the threads of later sessions that turn `use_per_session_threads` off."""
    defaults.threads = intra_op_num_threads


def set_seed(seed: int, /) -> None:
    """Makes the random values of later sessions repeatable. The ops `rand` and `randn` take a seed of their own."""
    defaults.seed = operator.index(seed) % 2**64


def get_version_string() -> str:
    """The release of ONNX Runtime that Tegula stands in for."""
    return ONNXRUNTIME_VERSION


def get_build_info() -> str:
    return f"Tegula {_native.VERSION}, with the interface of ONNX Runtime {ONNXRUNTIME_VERSION}"


def print_debug_info() -> None:
    print(get_build_info(), platform.platform(), *devices(), sep="\n")


def has_collective_ops() -> bool:
    return False


def preload_dlls(cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: str | None = None) -> None:
    """Has no effect: Tegula loads a GPU's libraries when it first needs them."""


def set_default_logger_severity(severity: int) -> None:
    """Has no effect: Tegula keeps no log."""


def set_default_logger_verbosity(verbosity: int) -> None:
    """Has no effect: Tegula keeps no log."""


def set_default_logger_callback(callback: Callable[..., Any] | None, *arguments: Any, **options: Any) -> None:
    """Has no effect: Tegula keeps no log."""


def disable_telemetry_events() -> None:
    """Has no effect: Tegula sends nothing."""


def enable_telemetry_events() -> None:
    """Has no effect: Tegula sends nothing."""
