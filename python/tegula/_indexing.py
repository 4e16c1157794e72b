"""`x[key]` and `x[key] = value`, by PyTorch's rules."""

from __future__ import annotations

import math
import operator
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from . import ops
from ._arrays import tensor
from ._dtypes import DType
from ._errors import invalid
from ._native import Dim, TensorBase, apply, apply_in_place
from ._typing import Operand

if TYPE_CHECKING:
    from ._tensor import Tensor

_FAR = 2**62


def _part(index: Any) -> Any:
    if isinstance(index, bool | np.bool_):
        raise TypeError("a bool cannot be an index")
    if isinstance(index, list | tuple | range | np.ndarray):
        array = np.asarray(index)
        return tensor(array if array.size or array.dtype == bool else array.astype(np.int64))
    is_ready = index is None or index is Ellipsis or isinstance(index, slice | Dim | TensorBase)
    return index if is_ready else operator.index(index)


def _is_mask(part: Any) -> bool:
    return isinstance(part, TensorBase) and part._dtype_name == DType.bool


def _parts(x: Tensor, key: Any) -> list[Any]:
    """The parts of the key, with slices in place of `...`, so that they cover every axis."""
    parts = [_part(index) for index in (key if isinstance(key, tuple) else [key])]
    gaps = [position for position, part in enumerate(parts) if part is Ellipsis]
    covered = sum(part.ndim if _is_mask(part) else part is not None for part in parts) - len(gaps)
    if len(gaps) > 1:
        raise invalid("an index may have only one `...`")
    if covered > x.ndim:
        raise invalid(f"{covered} indices are too many for the shape {x.shape}", "AXIS_OUT_OF_RANGE")
    gap = gaps[0] if gaps else len(parts)
    return [*parts[:gap], *[slice(None)] * (x.ndim - covered), *parts[gap + 1 :]]


def _slice(x: Tensor, axis: int, part: slice) -> Tensor:
    def bound(value: Any, default: int) -> Any:
        return default if value is None else max(-_FAR, min(value, _FAR)) if isinstance(value, int) else value

    if part.start is None and part.stop is None and part.step is None:
        return x
    step = bound(part.step, 1)
    start, stop = (0, _FAR) if step > 0 else (-1, -_FAR)
    return apply("slice", x, axis, bound(part.start, start), bound(part.stop, stop), step)


def _select(x: Tensor, parts: list[Any]) -> Tensor:
    axis = 0
    picks: dict[int, Tensor] = {}
    for part in parts:
        if part is None:
            x, axis = ops.unsqueeze(x, axis), axis + 1
        elif isinstance(part, slice):
            x, axis = _slice(x, axis, part), axis + 1
        elif _is_mask(part):
            for mask_size, size in zip(part.shape, x.shape[axis:], strict=False):
                if isinstance(mask_size, int) and isinstance(size, int) and mask_size != size:
                    raise invalid(f"the mask {part.shape} does not fit the axes {x.shape[axis:]}", "SHAPE_MISMATCH")
            if part.ndim == 0:
                raise TypeError("a 0-D bool cannot be an index")
            found = ops.nonzero(part)
            picks |= {axis + column: ops.select(found, 1, column) for column in range(part.ndim)}
            axis += part.ndim
        elif isinstance(part, TensorBase):
            picks[axis], axis = cast("Tensor", part), axis + 1
        else:
            x = ops.select(x, axis, part)
    return _pick(x, picks) if picks else x._view()


def _pick(x: Tensor, picks: dict[int, Tensor]) -> Tensor:
    """Advanced indexing. The broadcast index axes replace the indexed axes if those are adjacent, or else go first."""
    axes, indices = list(picks), list(picks.values())
    if len(axes) == 1:
        return ops.index_select(x, axes[0], indices[0])
    picked = apply("index", ops.permute(x, axes + [axis for axis in range(x.ndim) if axis not in picks]), indices)
    if axes[-1] - axes[0] >= len(axes):
        return picked
    new, before = picked.ndim - (x.ndim - len(axes)), axes[0]
    return ops.permute(picked, [*range(new, new + before), *range(new), *range(new + before, picked.ndim)])


def get(x: Tensor, key: Any) -> Tensor:
    return _select(x, _parts(x, key))


def _box(parts: list[Any], shape: tuple[Any, ...]) -> list[range] | None:
    """The positions along each axis, if the key selects a rectangular region of known size."""
    if len(parts) != len(shape) or not all(isinstance(size, int) for size in shape):
        return None
    box = []
    for part, size in zip(parts, shape, strict=True):
        if isinstance(part, int) and -size <= part < size:
            part = slice(part, part + 1 or None)
        bounds = (part.start, part.stop) if isinstance(part, slice) and part.step is None else None
        if bounds is None or not all(bound is None or isinstance(bound, int) for bound in bounds):
            return None
        box.append(range(size)[part])
    return box


def put(x: Tensor, key: Any, value: Operand) -> None:
    parts, shape = _parts(x, key), x.shape
    if (box := _box(parts, shape)) is not None:
        kept = [len(span) for span, part in zip(box, parts, strict=True) if isinstance(part, slice)]
        values = ops.reshape(ops.full(kept, value, x.dtype, device=x.device), [len(span) for span in box])
        apply_in_place("slice_assign_", x, [span.start for span in box], values)
        return
    # For any other key, index a tensor of flat positions with it, to find where the values go.
    numbered = ops.arange(math.prod(shape), dtype=DType.int64, device=x.device)
    positions = _select(ops.reshape(numbered, shape), parts)
    flat = ops.flatten(x).clone()
    ops.index_put_(flat, [positions], ops.full(positions.shape, value, x.dtype, device=x.device))
    x._assign(ops.reshape(flat, shape))
