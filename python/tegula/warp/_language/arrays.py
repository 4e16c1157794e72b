"""Arrays inside a kernel: a parameter, or a row or a slice of one."""

from __future__ import annotations

import dataclasses
import functools
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from ..._native import Builder
from .._annotations import ArrayType
from .._errors import WarpCodegenIndexError, lacks
from .._memory import storage_of
from .._scalars import FLOATS, Data, Primitive, int32, uint32
from .threads import thread
from .values import Value, as_index, check_index, constant, define, effect, fail, from_end, join, when

#: The runtime ignores an access outside its array, and with so low a coordinate, no scalar is inside.
NOWHERE = -(2**31)


def element_of(dtype: type[Data]) -> tuple[Any, ...]:
    """The description that `Builder.parameter` takes."""
    fields = [(offset, leaf._name_) for offset, leaf in zip(dtype._offsets_, dtype._leaves_, strict=True)]
    return dtype._size_, dtype._align_, fields, (len(fields),) if dtype._kind_ == "struct" else dtype._shape_


def by_value(name: str, dtype: type[Data]) -> Value:
    """Adds a parameter that is a value."""
    parameter = Builder.parameter(name, element_of(dtype), None)
    return Value(dtype, [define(("Argument", parameter, field), (), leaf) for field, leaf in enumerate(dtype._leaves_)])


def flat_element(dtype: type[Data]) -> type[Data]:
    """What a flat parameter holds, for an array of such elements: their scalars, unless those are of several types."""
    scalar, _ = storage_of(dtype)
    return scalar if dtype._leaves_ == (scalar,) * (dtype._size_ // scalar._size_) else dtype


class Axis(NamedTuple):
    extent: Value
    #: The parameter's axis along which it runs, and how far each position takes it.
    along: int
    step: Value


@dataclasses.dataclass(frozen=True)
class ArrayView:
    dtype: type[Data]
    #: The parameters of which it may be a part, and the one that it is. With none, it reads as zero.
    parameters: tuple[int, ...]
    chosen: Value
    #: The parameter's coordinates of the first element.
    origin: tuple[Value, ...]
    axes: tuple[Axis, ...]
    #: Whether it is all of the parameter's last axes, so that tiles can be loaded from it and stored as they are.
    is_plain: bool
    #: Whether an element is a run of the parameter's scalars.
    is_scattered: bool = False

    @staticmethod
    def whole(name: str, dtype: type[Data], rank: int) -> ArrayView:
        """Adds a parameter."""
        parameter = Builder.parameter(name, element_of(dtype), rank)
        extents = [Value(int32, [define(("ArrayExtent", parameter, axis), (), int32)]) for axis in range(rank)]
        axes = tuple(Axis(extent.natural(), axis, constant(1)) for axis, extent in enumerate(extents))
        return ArrayView(dtype, (parameter,), constant(parameter), (constant(0),) * rank, axes, True)

    def strided(self, name: str, dtype: type[Data], rank: int) -> ArrayView:
        """A view of this flat parameter. Further parameters give its offset, and then each extent and stride."""
        offset, *sizes = (by_value(name, int32) for _ in range(1 + 2 * rank))
        axes = tuple(Axis(extent.natural(), 0, stride) for extent, stride in zip(sizes[::2], sizes[1::2], strict=True))
        return ArrayView(dtype, self.parameters, self.chosen, (offset,), axes, False, self.dtype._kind_ == "scalar")

    @property
    def type(self) -> ArrayType:
        return ArrayType(self.dtype, self.ndim)

    @property
    def is_local(self) -> bool:
        return False

    @property
    def ndim(self) -> int:
        return len(self.axes)

    @property
    def shape(self) -> tuple[Value, ...]:
        return tuple(axis.extent for axis in self.axes)

    def owned(self) -> ArrayView:
        """What a name is bound to. A parameter's elements stay shared."""
        return self

    def locate(self, index: Sequence[Value]) -> list[Value]:
        """The parameter's coordinates, for some of the first axes."""
        coordinates = list(self.origin)
        for at, axis in zip(index, self.axes, strict=False):
            coordinates[axis.along] += at * axis.step
        return coordinates

    def contains(self, index: Sequence[Value]) -> Value:
        inside = [at.cast(uint32).lt(extent.cast(uint32)) for at, extent in zip(index, self.shape, strict=True)]
        return functools.reduce(operator.and_, inside)

    def element(self, key: Sequence[Any]) -> Element:
        """Negative indices count from the end, and the launch fails if one is out of range."""
        index = [from_end(as_index(at), extent) for at, extent in zip(key, self.shape, strict=True)]
        check_index(index, self.shape)
        return Element(self, self.locate(index))

    def part(self, key: Sequence[Any]) -> ArrayView:
        """For a key with slices, or too few indices for an element."""
        if len(key) > self.ndim:
            raise WarpCodegenIndexError(f"an array with {self.ndim} axes cannot take {len(key)} indices")
        starts, axes = [], []
        for part, axis in zip(key, self.axes, strict=False):
            if isinstance(part, slice):
                start, extent, step = _clip(part, axis.extent)
                axes.append(Axis(extent, axis.along, axis.step * step))
            else:
                check_index([start := from_end(as_index(part), axis.extent)], [axis.extent])
            starts.append(start)
        origin, is_plain = tuple(self.locate(starts)), self.is_plain and not axes
        return dataclasses.replace(self, origin=origin, axes=(*axes, *self.axes[len(key) :]), is_plain=is_plain)


def _clip(part: slice, extent: Value) -> tuple[Value, Value, Value]:
    """The first position of a slice, its length and its step, by Python's rules."""
    step = as_index(1 if part.step is None else part.step)
    when(step.eq(0), lambda: fail("the step of a slice cannot be 0"))
    rises = step.gt(0)
    low, high = rises.choose(constant(0), -1), rises.choose(extent, extent - 1)

    def bound(given: Any, default: Value) -> Value:
        return default if given is None else from_end(as_index(given), extent).max(low).min(high)

    start, end = bound(part.start, rises.choose(low, high)), bound(part.stop, rises.choose(high, low))
    distance = rises.choose(end - start, start - end)
    return start, distance.gt(0).choose((distance - 1) / step.unary("Abs") + 1, 0).natural(), step


def _check_order(function: str | None, value: Value) -> None:
    if function == "Add" and set(value.type._leaves_) & set(FLOATS) and thread().options["deterministic"]:
        raise lacks("atomic sums of floats in a fixed order, which the option `deterministic` asks for")


class Element(NamedTuple):
    """A place in an array. `leaves` choose among the scalars of its element."""

    view: ArrayView
    coordinates: list[Value]

    def _scalars(self, leaf: int) -> Iterator[tuple[tuple[int, int], list[int]]]:
        """The field and the coordinates in each of the view's parameters. All but the chosen one's are outside."""
        *row, last = self.coordinates
        field, last = (0, last + leaf) if self.view.is_scattered else (leaf, last)
        for parameter in self.view.parameters:
            at = last if len(self.view.parameters) == 1 else self.view.chosen.eq(parameter).choose(last, NOWHERE)
            yield (parameter, field), [coordinate.reg for coordinate in (*row, at)]

    def _chosen(self, of: type[Primitive], regs: Sequence[int]) -> Value:
        result = Value(of, regs[:1]) if regs else constant(0, of)
        for parameter, reg in zip(self.view.parameters[1:], regs[1:], strict=True):
            result = self.view.chosen.eq(parameter).choose(Value(of, [reg]), result)
        return result

    def read(self) -> Value:
        scalars = (
            self._chosen(of, [define(("Read", *field), index, of) for field, index in self._scalars(leaf)])
            for leaf, of in enumerate(self.view.dtype._leaves_)
        )
        return join(self.view.dtype, scalars)

    def write(self, leaves: Iterable[int], value: Value, function: str | None = None) -> None:
        """With a function, each scalar is combined with the one that is there, atomically."""
        _check_order(function, value)
        for leaf, reg in zip(leaves, value.regs, strict=True):
            for field, index in self._scalars(leaf):
                effect(("Write", *field) if function is None else ("Update", function, *field), [reg, *index])

    def atomic(self, kind: str, leaf: int, value: Value, expected: Value | None = None) -> Value:
        """Gives what the scalar was."""
        _check_order(kind, value)
        given, of = [value.reg, value.reg if expected is None else expected.reg], value.scalar
        return self._chosen(of, [define(("Atomic", kind, *field), given + at, of) for field, at in self._scalars(leaf)])
