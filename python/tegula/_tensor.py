from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import numpy as np

from . import _arrays, _indexing, _numpy, ops
from ._arrays import DLPACK_CPU
from ._dtypes import DType
from ._errors import invalid
from ._native import Dim, Stream, TensorBase, apply, detached, to_capsule
from ._typing import Array, DTypeLike, Extent, Operand, Shape

_OPERANDS = (TensorBase, int, float, Dim, np.ndarray, np.generic, list, tuple)


def _operator(name: str) -> Callable[[Tensor, Operand], Tensor]:
    return lambda self, other: apply(name, self, other) if isinstance(other, _OPERANDS) else NotImplemented


def _reflected(name: str) -> Callable[[Tensor, Operand], Tensor]:
    return lambda self, other: apply(name, other, self) if isinstance(other, _OPERANDS) else NotImplemented


class Tensor(TensorBase):
    """An n-dimensional array. It behaves as a value: views are cheap, and a write never shows through them.

    Writing to a view is an error while its source tensor is alive, since the write would not reach the source.

    Make one with `tegula.tensor`, `tegula.from_dlpack` or an op. Inside `trace`, a tensor may stand for values and
    sizes that only a run will have.
    """

    __module__ = "tegula"
    __slots__ = ()
    # Makes NumPy leave `array + tensor` to our reflected operator.
    __array_priority__ = 1000

    @property
    def dtype(self) -> DType:
        """The type of the elements."""
        return DType[self._dtype_name]

    @property
    def T(self) -> Tensor:
        """The axes in reverse order."""
        return ops.permute(self, list(reversed(range(self.ndim))))

    def numel(self) -> int | Dim:
        """The number of elements."""
        count: int | Dim = math.prod(self.shape)
        return count

    def to(self, device: str | Stream) -> Tensor:
        """The same values on a device or a stream. Taking them off a stream waits for them."""
        return apply("to", self, device)

    def clone(self) -> Tensor:
        """An independent copy. It is copy-on-write, unless the memory is shared with another library."""
        return detached(self)

    def reshape(self, *shape: Extent | Shape) -> Tensor:
        """See `tegula.reshape`. Takes a shape, or its sizes as separate arguments."""
        return apply("reshape", self, shape[0] if len(shape) == 1 else shape)

    def permute(self, *dims: int | Sequence[int]) -> Tensor:
        """See `tegula.permute`. Takes a list of axes, or the axes as separate arguments."""
        return apply("permute", self, dims[0] if len(dims) == 1 else dims)

    def fill_(self, value: Operand) -> Self:
        """See `tegula.fill_`."""
        ops.fill_(self, value)
        return self

    def numpy(self, *, copy: bool | None = None) -> Array:
        """A copy of the values or, with `copy=False`, a read-only view of them. Waits for a stream."""
        if self.dtype == DType.bfloat16:
            bits = ops.bitcast(self, DType.uint16).numpy(copy=copy)
            return _arrays.from_bits(bits, "bfloat16")
        return _numpy.from_dlpack(self, device="cpu", copy=copy)

    def _readable(self) -> Array:
        return self.numpy(copy=self.device != "cpu")

    def tolist(self) -> Any:
        """The values as nested lists of Python's numbers."""
        return self._readable().tolist()

    def item(self) -> Any:
        """The only value, as one of Python's numbers."""
        if self.numel() != 1:
            raise invalid(f"only a tensor of one element is a number, not one of shape {self.shape}", "SHAPE_MISMATCH")
        return self._readable().item()

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """Gives a copy on the CPU. With `copy=False` it lends its own memory, marked as read-only.

        Clones and compiled models share that memory, so a borrower that ignores the mark must not write to it.
        """
        if stream is not None:
            raise invalid("tensors are exchanged in the CPU's memory, which has no stream")
        if dl_device not in (None, DLPACK_CPU) or (copy is False and self.device != "cpu"):
            raise BufferError("tensors are exchanged in the CPU's memory only")
        return to_capsule(self, max_version is not None and max_version[0] >= 1, copy is not False)

    def __dlpack_device__(self) -> tuple[int, int]:
        return DLPACK_CPU

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return _numpy.asarray(self.numpy(copy=copy), dtype, copy=False if copy is False else None)

    def __reduce__(self) -> tuple[type[Tensor], tuple[Array]]:
        return Tensor, (self.numpy(),)

    def __len__(self) -> int:
        if self.ndim == 0:
            raise TypeError("a 0-D tensor has no length")
        return int(self.shape[0])

    def __iter__(self) -> Iterator[Tensor]:
        return (ops.select(self, 0, position) for position in range(len(self)))

    def __getitem__(self, key: Any) -> Tensor:
        return _indexing.get(self, key)

    def __setitem__(self, key: Any, value: Operand) -> None:
        _indexing.put(self, key, value)

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __index__(self) -> int:
        if self.ndim > 0 or "int" not in self.dtype:
            raise TypeError("only a 0-D integer tensor is an index")
        return int(self.item())

    __add__, __radd__ = _operator("add"), _reflected("add")
    __sub__, __rsub__ = _operator("sub"), _reflected("sub")
    __mul__, __rmul__ = _operator("mul"), _reflected("mul")
    __truediv__, __rtruediv__ = _operator("div"), _reflected("div")
    __floordiv__, __rfloordiv__ = _operator("floor_divide"), _reflected("floor_divide")
    __mod__, __rmod__ = _operator("remainder"), _reflected("remainder")
    __pow__, __rpow__ = _operator("pow"), _reflected("pow")
    __matmul__, __rmatmul__ = _operator("matmul"), _reflected("matmul")
    __and__, __rand__ = _operator("bitwise_and"), _reflected("bitwise_and")
    __or__, __ror__ = _operator("bitwise_or"), _reflected("bitwise_or")
    __xor__, __rxor__ = _operator("bitwise_xor"), _reflected("bitwise_xor")
    __lshift__, __rlshift__ = _operator("bitwise_left_shift"), _reflected("bitwise_left_shift")
    __rshift__, __rrshift__ = _operator("bitwise_right_shift"), _reflected("bitwise_right_shift")
    __lt__, __le__, __gt__, __ge__ = _operator("lt"), _operator("le"), _operator("gt"), _operator("ge")
    __eq__, __ne__ = _operator("eq"), _operator("ne")  # type: ignore[assignment]
    __hash__ = object.__hash__
    __neg__, __abs__, __invert__ = ops.neg, ops.abs, ops.bitwise_not

    abs = ops.abs
    all = ops.all
    amax = ops.amax
    amin = ops.amin
    any = ops.any
    argmax = ops.argmax
    argmin = ops.argmin
    broadcast_to = ops.broadcast_to
    cast = ops.cast
    chunk = ops.chunk
    clamp = ops.clamp
    contiguous = ops.contiguous
    cumsum = ops.cumsum
    exp = ops.exp
    flatten = ops.flatten
    flip = ops.flip
    gather = ops.gather
    gelu = ops.gelu
    log = ops.log
    masked_fill = ops.masked_fill
    matmul = ops.matmul
    mean = ops.mean
    prod = ops.prod
    relu = ops.relu
    sigmoid = ops.sigmoid
    silu = ops.silu
    softmax = ops.softmax
    sort = ops.sort
    split = ops.split
    sqrt = ops.sqrt
    squeeze = ops.squeeze
    sum = ops.sum
    tanh = ops.tanh
    topk = ops.topk
    transpose = ops.transpose
    unsqueeze = ops.unsqueeze
    var = ops.var
