"""Operators that a user supplies for the nodes of an ONNX model."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

from . import _native
from ._trace import TensorSpec, trace


@dataclasses.dataclass(frozen=True)
class CustomOp:
    inputs: Sequence[TensorSpec]
    function: Callable[..., Any]

    def __call__(self, device: str, threads: int, attributes: dict[str, Any]) -> _native.Model:
        """The loader calls this for each node."""
        graph = trace(self.inputs, functools.partial(self.function, **attributes))
        return graph.compile(device, threads=threads)._native
