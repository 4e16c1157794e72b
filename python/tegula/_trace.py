"""Records tensor code once, with symbolic sizes, and compiles it."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from . import _native
from ._loading import _Precision
from ._tensor import Tensor
from ._typing import Array, DTypeLike


@dataclasses.dataclass(frozen=True)
class TensorSpec:
    """One input of a traced function. A named dimension is dynamic, and all with one name must have one size."""

    name: str
    dtype: DTypeLike
    shape: Sequence[int | str]


class Graph:
    """What `trace` recorded. It prints as a list of ops."""

    def __init__(self, native: _native.Graph, gives_one: bool) -> None:
        self._native, self._gives_one = native, gives_one

    def compile(
        self, device: str | None = None, *, threads: int = 0, optimize: bool = True, precision: _Precision = "f32"
    ) -> "Model":
        """Fuses ops, folds constants, packs weights and plans memory, once for all sizes. A GPU can compute faster in
        a lower `precision`."""
        return Model(self._native.compile(device, threads, optimize, precision), self._gives_one)

    def op_counts(self) -> dict[str, int]:
        """How many there are of each op."""
        return self._native.op_counts()

    def to_dot(self) -> str:
        """A drawing in Graphviz's DOT language."""
        return self._native.to_dot()

    def __str__(self) -> str:
        return str(self._native)


class Model:
    """A compiled graph. It runs at any size, and from any number of threads at once."""

    def __init__(self, native: _native.Model, gives_one: bool) -> None:
        self._native, self._gives_one = native, gives_one

    def __call__(self, *inputs: Tensor | Array) -> Any:
        """One tensor if the traced function gave one, and otherwise a tuple."""
        outputs = self._native.run(inputs)
        return outputs[0] if self._gives_one else tuple(outputs)

    @property
    def graph(self) -> Graph:
        """The graph after fusion, to look at."""
        return Graph(self._native.graph(), self._gives_one)


def trace(inputs: Sequence[TensorSpec], function: Callable[..., Tensor | Sequence[Tensor]]) -> Graph:
    """Calls `function` once, with a tensor that stands for each input, and records what it does.

    Ops on tensors whose values are known run at once, and their results become constants of the graph.
    """
    gives_one = False

    def record(tensors: list[Tensor]) -> list[Tensor]:
        nonlocal gives_one
        result = function(*tensors)
        gives_one = isinstance(result, Tensor)
        outputs: list[Any] = list(result) if isinstance(result, list | tuple) else [result]
        if not all(isinstance(output, Tensor) for output in outputs):
            raise TypeError(f"a traced function must return a tensor, or a tuple of them, not {result!r}")
        return outputs

    native = _native.trace([(spec.name, spec.dtype, spec.shape) for spec in inputs], record)
    return Graph(native, gives_one)
