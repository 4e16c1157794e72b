"""New tiles, and the exchange between tiles and lanes.

`storage` is accepted and has no effect: each back end decides where a tile lies, from how it is used.
"""

from __future__ import annotations

import itertools
import math
from fractions import Fraction
from typing import Any

from .._annotations import TileType, constant_in, name_of
from .._composites import composite
from .._errors import WarpCodegenTypeError, WarpCodegenValueError
from .._language.functions import BUILTINS, Builtin, builtin, call
from .._language.threads import block
from .._language.tiles import Shape, Tile, apply, as_shape, generate, of_lanes
from .._language.values import Value, as_constant, as_index, check_index, constant, describe, join
from .._scalars import FLOATS, NUMBERS, canonical, float16, float32
from .checks import DType, refuse


def _check_storage(storage: str) -> None:
    if storage not in ("register", "shared"):
        raise WarpCodegenValueError(f'`storage` is "register" or "shared", not {storage!r}')


@builtin
def tile_zeros(shape: Shape, dtype: DType = float32, storage: str = "register") -> Tile:
    _check_storage(storage)
    return Tile.zeros(dtype, shape)


@builtin
def tile_empty(shape: Shape, dtype: DType = float32, storage: str = "register") -> Tile:
    """It holds zeros, though Warp's does not."""
    return tile_zeros(shape, dtype, storage)


@builtin
def tile_ones(shape: Shape, dtype: DType = float32, storage: str = "register") -> Tile:
    return tile_full(shape, constant(1), dtype, storage)


@builtin
def tile_full(shape: Shape, value: Value, dtype: DType | None = None, storage: str = "register") -> Tile:
    """A scalar is cast. It fills each component of a vector or a matrix, but only x of a quaternion."""
    _check_storage(storage)
    if dtype is not None and dtype is not value.type:
        if value.kind != "scalar" or dtype._kind_ == "struct":
            raise WarpCodegenTypeError(f"a tile of {name_of(dtype)} cannot be filled with {describe(value)}")
        cast, count = value.cast(dtype._wp_scalar_type_), len(dtype._leaves_)
        value = join(dtype, [cast, *[cast.like(0)] * 3] if dtype._kind_ == "quaternion" else [cast] * count)
    return generate(shape, lambda _: value)


@builtin
def tile_arange(*args: Any, dtype: DType | None = None, storage: str = "register") -> Tile:
    own: Any = dtype or float32
    if own not in NUMBERS or not 1 <= len(args) <= 3:
        refuse("tile_arange", *args, own)
    given = as_constant(args, "the bounds of wp.tile_arange")
    if not all(isinstance(x, int | float) and math.isfinite(x) and (own in FLOATS or x == int(x)) for x in given):
        raise WarpCodegenValueError(f"wp.tile_arange of {name_of(own)} cannot have the arguments {given}")
    given = (0, *given, 1) if len(given) == 1 else (*given, 1)[:3]
    start, stop, step = (as_constant(constant(x, own), "it") if own in FLOATS else int(x) for x in given)
    if step == 0 or not all(map(math.isfinite, (start, stop, step))):
        raise WarpCodegenValueError(f"wp.tile_arange of {name_of(own)} cannot go from {start} to {stop} by {step}")
    if (steps := (Fraction(stop) - Fraction(start)) / Fraction(step)) <= 0:
        raise WarpCodegenValueError(f"wp.tile_arange from {start} to {stop} by {step} is empty")
    # A float's steps are counted in its own precision, in which 0.3 is three times 0.1.
    rounded = own(min(steps, 2**15 if own is float16 else 2**31)).value if own in FLOATS else steps
    length = max(math.ceil(rounded), 1)
    # Where the range is wider than the type, so that a product would overflow, halves of it do not.
    scale = 2 if own in FLOATS and not math.isfinite(own(step * (length - 1))) else 1
    first, gap = (constant(x if scale == 1 else x / scale, own) for x in (start, step))
    return generate((length,), lambda i: (first + i.cast(own) * gap) * scale)


@builtin
def tile_from_thread(shape: Shape, value: Value, thread_idx: Any, storage: str = "register") -> Tile:
    lane, thread = as_index(thread_idx), block()
    # Without `enable_cpu_blocks`, the one lane stands for all.
    lane = lane if thread.block_dim > 1 else constant(0)
    check_index([lane], [thread.block_dim if thread.present is None else thread.present])
    return tile_full(shape, of_lanes(value).at(lane), None, storage)


def tile(x: Value, preserve_type: bool = False) -> Tile:
    """Each lane's value. The components of a vector or a matrix become axes, before that of the lanes."""
    lanes = block().block_dim
    if preserve_type or x.kind not in ("vector", "matrix"):
        made = of_lanes(x)
    else:
        made = Tile.zeros(x.scalar, as_shape((*x.type._shape_, lanes)))
        for row, part in enumerate(x.parts):
            made.view((lanes,), (1,), constant(row * lanes)).assign(of_lanes(part))
    return made.ragged_if(block().may_be_partial and lanes > 1)


class _TileBuiltin(Builtin):
    """`wp.tile` is an annotation too."""

    def __getitem__(self, parameters: Any) -> TileType:
        dtype, *extents = parameters if isinstance(parameters, tuple) else (parameters,)
        shape = extents[0] if len(extents) == 1 and isinstance(extents[0], tuple) else extents
        return self(dtype, shape or Any)

    def __call__(self, dtype: Any = Any, shape: Any = Any, storage: str = "register") -> TileType:
        extents = (shape,) if isinstance(shape, int) else shape
        return TileType(canonical(dtype), Any if shape is Any else tuple(map(constant_in, extents)))


BUILTINS["tile"] = _TileBuiltin("tile", tile)


@builtin
def untile(a: Tile) -> Value:
    thread = block()
    if a.shape[-1] != thread.block_dim or len(a.shape) > (3 if a.dtype._kind_ == "scalar" else 1):
        raise WarpCodegenTypeError(
            f"wp.untile needs a last extent of block_dim, {thread.block_dim}, and got {describe(a)}"
        )
    axes = a.shape[:-1]
    own = composite("vector" if len(axes) == 1 else "matrix", axes, a.dtype) if axes else a.dtype
    return join(
        own, (a.at(a.position([*map(constant, index), thread.lane])) for index in itertools.product(*map(range, axes)))
    )


@builtin
def tile_astype(t: Tile, dtype: DType) -> Tile:
    if t.dtype._kind_ != "scalar" or dtype._kind_ != "scalar":
        refuse("tile_astype", t, dtype)
    return apply(lambda x: x.cast(dtype), t)


@builtin
def tile_map(op: Any, a: Tile, *args: Any, b: Any = None) -> Tile:
    """Any further argument is a tile of the same shape, or one value for all elements."""
    return apply(lambda *elements: call(op, elements), a, *args, *([] if b is None else [b]))
