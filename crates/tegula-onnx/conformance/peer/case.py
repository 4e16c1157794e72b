"""A model of one node, with its inputs."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from compare import Array, Feed
from onnx import helper, numpy_helper

RANDOM = np.random.default_rng(5)
MICROSOFT = "com.microsoft"
ML = "ai.onnx.ml"


def normal(*shape: int) -> Array:
    return RANDOM.standard_normal(shape, np.float32)


def uniform(low: float, high: float, *shape: int) -> Array:
    return RANDOM.uniform(low, high, shape).astype(np.float32)


def codes(*shape: int, dtype: Any = np.uint8) -> Array:
    return RANDOM.integers(0, 256, shape).astype(dtype)


def floats(*values: Any) -> Array:
    return np.array(values, np.float32)


def ints(*values: Any, dtype: Any = np.int64) -> Array:
    return np.array(values, dtype)


@dataclass(frozen=True)
class Free:
    """An input whose sizes the model leaves open. Any other is an initializer."""

    value: Any

    def declared_shape(self) -> list[int | None]:
        return [None] * np.ndim(self.value)


class Sizes(Free):
    """A list of a fixed length, whose values only a run knows."""

    def declared_shape(self) -> list[int | None]:
        return [len(self.value)]


@dataclass(frozen=True)
class Case:
    operator: str
    inputs: list[Any]
    attributes: dict[str, Any] = field(default_factory=dict)
    opset: int = 21
    domain: str = ""
    outputs: int = 1
    unnamed_outputs: tuple[int, ...] = ()
    tolerance: float = 1e-5

    def __str__(self) -> str:
        shapes = [None if x is None else np.shape(x.value if isinstance(x, Free) else x) for x in self.inputs]
        return f"{self.domain or self.opset} {self.operator} {shapes} {self.attributes}"

    def feed(self) -> Feed:
        return {f"x{index}": np.asarray(x.value) for index, x in enumerate(self.inputs) if isinstance(x, Free)}

    def model(self) -> onnx.ModelProto:
        inputs = ["" if x is None else f"x{index}" for index, x in enumerate(self.inputs)]
        outputs = ["" if index in self.unnamed_outputs else f"y{index}" for index in range(self.outputs)]
        feed = self.feed()
        graph = helper.make_graph(
            [helper.make_node(self.operator, inputs, outputs, domain=self.domain, **self.attributes)],
            self.operator,
            [
                helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.value.dtype), x.declared_shape())
                for name, x in zip(inputs, self.inputs, strict=True)
                if isinstance(x, Free)
            ],
            [helper.make_empty_tensor_value_info(name) for name in outputs if name],
            [
                numpy_helper.from_array(np.asarray(x), name)
                for name, x in zip(inputs, self.inputs, strict=True)
                if name and name not in feed
            ],
        )
        if self.operator == "MultiHeadAttention":
            # The type of its scores cannot be inferred.
            graph.output[-1].type.tensor_type.elem_type = graph.input[0].type.tensor_type.elem_type
        versions = {"": 21, ML: self.opset} if self.domain == ML else {"": self.opset, MICROSOFT: 1}
        opsets = [helper.make_opsetid(*pair) for pair in versions.items()]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)
