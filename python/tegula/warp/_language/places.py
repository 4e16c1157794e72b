"""Subscripts and attributes: reading the parts of values, arrays and tiles, and assigning to them."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._annotations import ArrayType, admits, name_of
from .._composites import composite
from .._errors import WarpCodegenAttributeError, WarpCodegenError, WarpCodegenIndexError, WarpCodegenTypeError
from .._scalars import FLOATS, Data, Primitive
from .._structs import Struct
from .arrays import ArrayView, Element
from .tiles import Tile, TileElement, generate
from .values import (
    Value,
    as_constant,
    as_index,
    as_value,
    check_index,
    describe,
    from_end,
    is_constant,
    join,
    unflatten,
    when,
)  # fmt: skip


class Held(NamedTuple):
    """A value that a name has, or that nothing has."""

    value: Value
    rebind: Callable[[Value], None] | None = None

    def read(self) -> Value:
        return self.value


#: What holds a whole value.
Root = Held | Element | TileElement


class Choice(NamedTuple):
    """Which of the root's scalars a place is, if a condition holds."""

    condition: Value | None
    leaves: Any


@dataclasses.dataclass
class Place:
    """A value, or a part of one. An index that is not a constant makes it one of several choices."""

    root: Root
    type: Any
    choices: list[Choice]
    #: The fields that lead to it.
    path: tuple[str, ...] = ()

    @staticmethod
    def of(root: Root, dtype: type[Data]) -> Place:
        return Place(root, dtype, [Choice(None, np.arange(len(dtype._leaves_)))])

    def read(self) -> Any:
        whole, depth = self.root.read(), len(self.path)
        if isinstance(self.type, ArrayType):
            if self.path not in whole.arrays:
                raise WarpCodegenError(f"`{self.path[-1]}` holds no array here: only a struct that is an argument does")
            return whole.arrays[self.path]
        arrays = {path[depth:]: view for path, view in whole.arrays.items() if path[:depth] == self.path}
        result = None
        for condition, leaves in self.choices:
            own = Value(self.type, [whole.regs[leaf] for leaf in leaves], arrays)
            result = own if condition is None or result is None else condition.choose(own, result)
        return result

    def write(self, thing: Any, function: str | None = None) -> None:
        """With a function, the scalars of an array or a tile are combined with the new ones, atomically."""
        value = thing if isinstance(thing, ArrayView) else as_value(thing)
        if not admits(self.type, value.type):
            raise WarpCodegenTypeError(f"cannot assign {describe(value)} to {name_of(self.type)}")
        if isinstance(root := self.root, Held):
            if root.rebind is None:
                raise WarpCodegenError("only a variable, an array or a tile can be assigned to")
            return root.rebind(self._changed(root.value, value))
        if isinstance(value, ArrayView) or value.arrays:
            raise WarpCodegenError("the elements of arrays and tiles cannot hold arrays")
        for condition, leaves in self.choices:
            when(
                as_value(True) if condition is None else condition,
                functools.partial(root.write, leaves.tolist(), value, function),
            )

    def _changed(self, whole: Value, new: Value | ArrayView) -> Value:
        parts, depth = whole.parts, len(self.path)
        for condition, leaves in self.choices:
            for leaf, part in zip(leaves, new.parts if isinstance(new, Value) else (), strict=True):
                parts[leaf] = part if condition is None else condition.choose(part, parts[leaf])
        arrays = {path: view for path, view in whole.arrays.items() if path[:depth] != self.path}
        arrays |= {
            self.path + path: view for path, view in (new.arrays if isinstance(new, Value) else {(): new}).items()
        }
        return Value(whole.type, join(whole.type, parts).regs, arrays)

    def attribute(self, name: str) -> Place:
        own = self.type
        if isinstance(own, type) and issubclass(own, Struct) and name in own._fields_:
            field = own._fields_[name]
            choices = [
                Choice(condition, leaves[field.leaves.start : field.leaves.stop]) for condition, leaves in self.choices
            ]
            return Place(self.root, field.type, choices, (*self.path, name))
        if own._kind_ in ("vector", "quaternion") and name in list("xyzw"[: own._length_]):
            return self.subscript(["xyzw".index(name)])
        if own._kind_ == "transformation" and name in ("p", "q"):
            part = self.subscript([slice(3) if name == "p" else slice(3, 7)])
            return part if name == "p" else dataclasses.replace(part, type=composite("quaternion", (4,), own.dtype))
        raise WarpCodegenAttributeError(f"a {name_of(own)} has no attribute `{name}`")

    def subscript(self, key: Sequence[Any]) -> Place:
        shape = self.type._shape_
        if len(key) > len(shape):
            raise WarpCodegenIndexError(f"a {name_of(self.type)} takes {len(shape)} indices at most, not {len(key)}")
        picks: list[tuple[Value | None, tuple[Any, ...]]] = [(None, ())]
        for part, extent in zip(key, shape, strict=False):
            picks = [
                (_both(outer, inner), (*before, at)) for inner, at in _picks(part, extent) for outer, before in picks
            ]
        choices = [
            (_both(outer, inner), leaves.reshape(shape)[at]) for outer, leaves in self.choices for inner, at in picks
        ]
        left = choices[0][1].shape
        if 0 in left:
            raise WarpCodegenIndexError(f"this slice of a {name_of(self.type)} is empty")
        dtype = composite("vector" if len(left) == 1 else "matrix", left, self.type.dtype) if left else self.type.dtype
        return Place(
            self.root, dtype, [Choice(condition, leaves.ravel()) for condition, leaves in choices], (*self.path, "")
        )


def _both(a: Value | None, b: Value | None) -> Value | None:
    return b if a is None else a if b is None else a & b


def _picks(part: Any, extent: int) -> list[tuple[Value | None, Any]]:
    """The constant indices that one index may be."""
    if isinstance(part, slice):
        return [(None, slice(*as_constant((part.start, part.stop, part.step), "the bounds of a slice")))]
    index = from_end(as_index(part), extent)
    check_index([index], [extent])
    if (known := index.known()) is None:
        return [(index.eq(at), at) for at in range(extent)]
    # The code may be in a branch that never runs, so a constant that is out of range fails only the launch.
    return [(None, int(known) if 0 <= known < extent else 0)]


def _as_place(thing: Any) -> Place:
    return thing if isinstance(thing, Place) else Place.of(Held(value := as_value(thing)), value.type)


def _read_arrays(thing: Any) -> Any:
    return thing.read() if isinstance(thing, Place) and isinstance(thing.type, ArrayType) else thing


def gather(tile: Tile, key: Sequence[Any]) -> Tile:
    """`t[indices, :]`, a copy."""
    axes = [axis for axis, part in enumerate(key) if part != slice(None)]
    if len(axes) != 1 or len(key) > len(tile.shape) or len((indices := key[axes[0]]).shape) != 1:
        raise WarpCodegenIndexError("a tile of indices must have one axis, and the tile's other axes are taken whole")
    axis = axes[0]
    shape = (*tile.shape[:axis], len(indices), *tile.shape[axis + 1 :])

    def element(number: Value) -> Value:
        index = unflatten(number, shape)
        index[axis] = from_end(as_index(indices.at(indices.position([index[axis]]))), tile.shape[axis])
        check_index([index[axis]], [tile.shape[axis]])
        return tile.at(tile.position(index))

    return generate(shape, element)


def subscript(thing: Any, key: tuple[Any, ...]) -> Any:
    """A `Place`, a view, or an item of something constant."""
    thing = _read_arrays(thing)
    if isinstance(thing, Tile) and any(isinstance(part, Tile) for part in key):
        return gather(thing, key)
    if isinstance(thing, ArrayView | Tile):
        rank = len(thing.shape)
        if len(key) < rank or any(isinstance(part, slice) for part in key[:rank]):
            return thing.part(key)
        place = Place.of(thing.element(key[:rank]), thing.dtype)
        return place.subscript(key[rank:]) if key[rank:] else place
    if isinstance(thing, Place | Value) or is_constant(thing):
        return _as_place(thing).subscript(key)
    if isinstance(thing, tuple) and len(key) == 1 and isinstance(key[0], Value) and key[0].known() is None:
        items = [as_value(item) for item in thing]
        if len({item.type for item in items}) == 1 and items[0].kind == "scalar":
            return subscript(join(composite("vector", (len(items),), items[0].type), items), key)
    known = [
        slice(*as_constant((k.start, k.stop, k.step), "a slice"))
        if isinstance(k, slice)
        else as_constant(k, "this index")
        for k in key
    ]
    try:
        return thing[known[0] if len(known) == 1 else tuple(known)]
    except (TypeError, LookupError) as error:
        raise WarpCodegenIndexError(f"cannot take this item of {describe(thing)}: {error}") from None


class ArrayShape(tuple[Any, ...]):
    """As in Warp, an axis that the array lacks, up to the fourth, has the extent 0."""

    def __getitem__(self, key: Any) -> Any:
        return 0 if isinstance(key, int) and len(self) <= key < 4 else super().__getitem__(key)


def attribute(thing: Any, name: str) -> Any:
    """A `Place`, or anything else."""
    thing = _read_arrays(thing)
    if isinstance(thing, Place | Value) and thing.type._shape_ and name in ("dtype", "length", "shape"):
        return getattr(thing.type, name if name == "dtype" else f"_{name}_")
    if isinstance(thing, ArrayView) and name == "shape":
        return ArrayShape(thing.shape)
    if isinstance(thing, Place | Value):
        return _as_place(thing).attribute(name)
    if isinstance(thing, ArrayView) and name == "size":
        return math.prod(thing.shape[1:], start=thing.shape[0])
    if isinstance(thing, ArrayView | Tile) and name not in ("shape", "dtype", "ndim"):
        raise WarpCodegenAttributeError(f"{describe(thing)} has no attribute `{name}` in a kernel")
    try:
        return getattr(thing, name)
    except AttributeError as error:
        raise WarpCodegenAttributeError(str(error)) from None


def is_summed(leaf: type[Primitive], within: type[Data]) -> bool:
    """Whether addition applies to a scalar of a value. A struct's bools and short integers are carried along."""
    return within._kind_ != "struct" or leaf in FLOATS or leaf._size_ >= 4
