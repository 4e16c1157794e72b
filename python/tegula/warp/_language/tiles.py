"""Tiles inside a kernel. A view is another arrangement of the same registers, so a write shows through all of them."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ..._native import Builder
from .._annotations import TileType
from .._errors import WarpCodegenError, WarpCodegenIndexError, WarpCodegenTypeError, WarpCodegenValueError
from .._memory import dense_strides
from .._scalars import Data, int32
from .threads import block
from .values import (
    Value,
    as_constant,
    as_index,
    as_value,
    binary,
    check_index,
    constant,
    define,
    describe,
    effect,
    for_range,
    from_end,
    join,
    unflatten,
)  # fmt: skip

Shape = tuple[int, ...]
MOST_AXES = 4
#: What the runtime allows one scalar field of a tile.
MOST_BYTES = 256 << 10


def as_shape(given: Any, owner: str = "a tile") -> Shape:
    shape = as_constant(given, f"{owner}'s shape")
    shape = shape if isinstance(shape, tuple) else (shape,)
    if not 1 <= len(shape) <= MOST_AXES or not all(isinstance(extent, int) and extent > 0 for extent in shape):
        raise WarpCodegenValueError(f"{owner}'s shape is 1 to {MOST_AXES} positive integers, not {shape}")
    return shape


def declare(dtype: type[Data], shape: Shape) -> list[int]:
    block()
    needed = math.prod(shape) * max((leaf._size_ for leaf in dtype._leaves_), default=0)
    if needed > MOST_BYTES:
        raise WarpCodegenValueError(
            f"a {TileType(dtype, shape)} takes {needed} bytes for each of its components, and the limit is {MOST_BYTES}"
        )
    return [Builder.declare(leaf._name_, shape) for leaf in dtype._leaves_]


@dataclasses.dataclass(eq=False)
class Storage:
    """What a tile shares with its views."""

    #: A tile of the IR for each scalar of an element, and the shape that those have.
    regs: Sequence[int]
    shape: Shape
    #: Whether a name has it already, so that another gets a copy.
    is_named: bool = False
    #: Whether it holds lanes' values along its last axis, and some lanes may be idle.
    is_ragged: bool = False
    #: Whether it is a copy that stands in for another tile, so that a write to it would be lost.
    is_detached: bool = False


@dataclasses.dataclass(frozen=True, eq=False)
class Tile:
    dtype: type[Data]
    shape: Shape
    storage: Storage
    #: In elements. A tile that is no view has none.
    offset: Value | None
    strides: Shape

    @staticmethod
    def over(dtype: type[Data], shape: Shape, regs: Sequence[int]) -> Tile:
        return Tile(dtype, shape, Storage(regs, shape), None, dense_strides(shape, 1))

    @staticmethod
    def made_by(op: tuple[Any, ...], operands: Iterable[Sequence[int]], dtype: type[Data], shape: Shape) -> Tile:
        """One instruction for each scalar of an element."""
        storage = declare(dtype, shape)
        for own, result in zip(operands, storage, strict=True):
            Builder.push(op, own, (), (result,))
        return Tile.over(dtype, shape, storage)

    @staticmethod
    def zeros(dtype: type[Data], shape: Shape) -> Tile:
        return Tile.made_by(("Zero",), [()] * len(dtype._leaves_), dtype, shape)

    @property
    def type(self) -> TileType:
        return TileType(self.dtype, self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def view(self, shape: Shape, strides: Sequence[int], skipped: Value | None = None) -> Tile:
        offset = constant(0) if self.offset is None else self.offset
        offset = offset if skipped is None else offset + skipped
        return Tile(self.dtype, shape, self.storage, offset, tuple(strides))

    @property
    def is_view(self) -> bool:
        return self.offset is not None

    @property
    def is_ragged(self) -> bool:
        """Whether element `e` is that of lane `e % block_dim`, and counts only while that lane is active."""
        keeps_rows = (self.shape[-1], self.strides[-1]) == (self.storage.shape[-1], 1)
        return self.storage.is_ragged and (keeps_rows or self.is_whole())

    def ragged_if(self, holds: bool) -> Tile:
        self.storage.is_ragged |= holds
        return self

    def owned(self) -> Tile:
        """What a name gets: `u = t` copies a tile, unless that is a view."""
        own = self.copy() if self.storage.is_named and not self.is_view else self
        own.storage.is_named |= not self.is_view
        return own

    def is_dense(self) -> bool:
        axes = zip(self.shape, self.strides, dense_strides(self.shape, 1), strict=True)
        return all(extent == 1 or stride == dense for extent, stride, dense in axes)

    def is_whole(self) -> bool:
        """Whether it is all of its storage, in the same order."""
        starts = self.offset is None or self.offset.known() == 0
        return starts and self.size == math.prod(self.storage.shape) and self.is_dense()

    def copy(self) -> Tile:
        if self.is_whole():
            op, steps = "Copy", []
        else:
            op, steps = "View", [self.position([]).reg, *(constant(stride).reg for stride in self.strides)]
        made = Tile.made_by((op,), ([reg, *steps] for reg in self.storage.regs), self.dtype, self.shape)
        return made.ragged_if(self.is_ragged)

    @property
    def regs(self) -> Sequence[int]:
        """Tiles of the IR that have its shape and its values."""
        return (self if self.shape == self.storage.shape and self.is_whole() else self.copy()).storage.regs

    def writable(self) -> Sequence[int]:
        if self.storage.is_detached:
            raise WarpCodegenError(
                "this view or argument is assigned to in a branch or a loop, so it can be read but not written through"
            )
        for reg in self.storage.regs:
            Builder.make_mutable(reg)
        return self.storage.regs

    def assign(self, source: Tile) -> None:
        """From a tile of the same type and size, which is read in full first."""
        if self.is_whole():
            shape = self.ragged_if(source.is_ragged).storage.shape
            reshaped = source if source.shape == shape else source.copy().view(shape, dense_strides(shape, 1))
            for pair in zip(self.writable(), reshaped.regs, strict=True):
                if pair[0] != pair[1]:
                    effect(("Assign",), pair)
        else:
            self.scatter(self._positions(source.shape), source.copy() if source.storage is self.storage else source)

    def repeats(self) -> bool:
        """Whether several of its positions are one place."""
        return any(extent > 1 and stride == 0 for extent, stride in zip(self.shape, self.strides, strict=True))

    def accumulate(self, terms: Tile) -> None:
        """Adds a tile of the same type. A place that it repeats gets each of its terms."""
        self.scatter(self._positions(terms.shape), terms.copy(), adds=True)

    def _positions(self, shape: Shape) -> Tile:
        return generate(shape, lambda number: self.position(unflatten(number, self.shape)))

    def scatter(self, positions: Tile, values: Tile, leaves: Iterable[int] | None = None, adds: bool = False) -> None:
        """To places in the storage. A negative position is skipped."""
        targets, at = self.writable(), positions.regs[0]
        for leaf, reg in zip(range(len(targets)) if leaves is None else leaves, values.regs, strict=True):
            effect(("Scatter", adds), (targets[leaf], at, reg))

    def position(self, index: Sequence[Value]) -> Value:
        """The place in the storage, for some of the first axes."""
        start = constant(0) if self.offset is None else self.offset
        return sum((at * stride for at, stride in zip(index, self.strides, strict=False) if stride), start)

    def at(self, position: Value) -> Value:
        leaves = zip(self.storage.regs, self.dtype._leaves_, strict=True)
        return Value(self.dtype, [define(("Get",), (reg, position.reg), leaf) for reg, leaf in leaves])

    def checked(self, key: Sequence[Any], wraps: bool = True) -> list[Value]:
        """The coordinates of an element. The launch fails if one is out of range."""
        index = [from_end(at, n) if wraps else at for at, n in zip(map(as_index, key), self.shape, strict=True)]
        check_index(index, self.shape)
        return index

    def element(self, key: Sequence[Any], wraps: bool = True) -> TileElement:
        return TileElement(self, self.position(self.checked(key, wraps)))

    def part(self, key: Sequence[Any]) -> Tile:
        """A view, in which each integer removes an axis and each slice keeps one."""
        if len(key) > len(self.shape):
            raise WarpCodegenIndexError(f"a tile of shape {self.shape} cannot take {len(key)} indices")
        skipped, axes = constant(0), []
        for part, extent, stride in zip([*key] + [slice(None)] * MOST_AXES, self.shape, self.strides, strict=False):
            if isinstance(part, slice):
                bounds = as_constant((part.start, part.stop, part.step), "the bounds of a tile's slice")
                if not all(isinstance(bound, int | None) for bound in bounds) or bounds[2] == 0:
                    raise WarpCodegenValueError(f"a slice cannot have the bounds {bounds}")
                if not (picked := range(extent)[slice(*bounds)]):
                    raise WarpCodegenValueError(f"this slice of a tile of shape {self.shape} is empty")
                skipped += picked.start * stride
                axes.append((len(picked), stride * picked.step))
            else:
                at = from_end(as_index(part), extent)
                if (known := at.known()) is not None and not 0 <= known < extent:
                    raise WarpCodegenIndexError(f"index {known} is out of range for a tile of shape {self.shape}")
                check_index([at], [extent])
                skipped += at * stride
        shape, strides = zip(*axes or [(1, 1)], strict=True)
        return self.view(shape, strides, skipped)


@dataclasses.dataclass
class TileElement:
    """Each lane's place in a tile. `leaves` choose among the scalars of its element."""

    tile: Tile
    position: Value

    def read(self) -> Value:
        return self.tile.at(self.position)

    def write(self, leaves: Iterable[int], value: Value, function: str | None = None) -> None:
        """With a function, each lane combines its value with the one that is there, and none is lost."""
        tile, targets, leaves = self.tile, self.tile.writable(), list(leaves)

        def put(position: Value, value: Value) -> None:
            for leaf, part in zip(leaves, value.parts, strict=True):
                new = part if function is None else binary(function, tile.at(position).parts[leaf], part)
                effect(("Set",), (targets[leaf], position.reg, new.reg))

        if function is None or block().block_dim == 1:
            return put(self.position, value)
        positions, values = of_lanes(self.position, -1), of_lanes(value)
        if function == "Add":
            return tile.scatter(positions, values, leaves, adds=True)
        for_range(constant(0), constant(len(positions)), lambda lane: put(positions.at(lane), values.at(lane)))


def per_element(
    op: tuple[Any, ...], tiles: Sequence[Tile], taken: Sequence[type[Data]], shape: Shape, body: Callable[..., Any]
) -> Any:
    """Records an operation whose region takes values of these types. It gives a tile, unless `body` gives nothing."""
    thread, operands = block(), [reg for tile in tiles for reg in tile.regs]
    arguments = [Value(dtype, [Builder.declare(leaf._name_, ()) for leaf in dtype._leaves_]) for dtype in taken]
    given: list[Value] = []

    def record() -> list[int]:
        outer, thread.is_per_element = thread.is_per_element, True
        result = body(*arguments)
        thread.is_per_element = outer
        given.extend([] if result is None else [as_value(result)])
        return [reg for value in given for reg in value.regs]

    inner = Builder.region(record, [reg for argument in arguments for reg in argument.regs])
    made = Tile.over(given[0].type, shape, declare(given[0].type, shape)) if given else None
    Builder.push(op, operands, (inner,), () if made is None else made.regs)
    return made


def generate(shape: Shape, element: Callable[..., Any], *tiles: Tile) -> Tile:
    """`element` takes an element's place in row-major order, and then that element of each tile.

    Where it uses a value that differs between lanes, element `e` gets that of lane `e % block_dim`.
    """
    taken: list[type[Data]] = [int32, *(tile.dtype for tile in tiles)]
    made: Tile = per_element(("Map", math.prod(shape)), tiles, taken, shape, lambda e, *own: element(e.natural(), *own))
    return made


def apply(function: Callable[..., Any], *operands: Any) -> Tile:
    """Applies a function of values to tiles of one shape. Any other operand goes with every element."""
    tiles = [operand for operand in operands if isinstance(operand, Tile)]
    if len({tile.shape for tile in tiles}) > 1:
        raise WarpCodegenTypeError(f"tiles must have one shape, and these are {describe(tuple(tiles))}")

    def element(_: Value, *own: Value) -> Value:
        elements = iter(own)
        return as_value(function(*(next(elements) if isinstance(operand, Tile) else operand for operand in operands)))

    return generate(tiles[0].shape, element, *tiles).ragged_if(any(tile.is_ragged for tile in tiles))


def of_lanes(value: Value, idle: int = 0) -> Tile:
    """Each lane's value. Those that have returned, or are in another branch, give `idle`."""
    thread = block()
    filling = join(value.type, (constant(idle, leaf) for leaf in value.type._leaves_))
    return generate((thread.block_dim,), lambda lane: thread.lane.eq(lane).choose(value, filling))


def presence(tile: Tile | None) -> Callable[[Value], Value]:
    """Says, of an element's place in row-major order, whether it counts. One of an idle lane does not."""
    if tile is None or not tile.is_ragged:
        return lambda _: as_value(True)
    active = of_lanes(as_value(True))
    return lambda number: active.at(number % len(active))
