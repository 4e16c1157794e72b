"""How the threads of a launch lie on the runtime's grid, and what the thread that is being recorded knows of itself."""

import contextvars
import enum
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from ..._native import Builder
from .._errors import WarpCodegenError
from .._scalars import int32
from .values import Value, constant, define


class Form(enum.IntEnum):
    #: The kernel has no tiles, and each point of the grid is a thread.
    THREADS = enum.auto()
    #: Each point of the grid is a block. If that has several lanes, they are the launch's last axis.
    BLOCKS = enum.auto()
    #: The grid has one axis, of blocks. They take the launch's threads in row-major order, and all are full.
    RUNS = enum.auto()
    #: As `RUNS`, but the last block may lack some lanes.
    RAGGED_RUNS = enum.auto()


_IN_RUNS = Form.RUNS, Form.RAGGED_RUNS


class Plan(NamedTuple):
    """What a kernel's program depends on, of a launch's sizes."""

    form: Form
    rank: int
    block_dim: int
    #: Whether there are so few threads that the CPU is quicker without vectors.
    is_serial: bool = False
    #: The launch's last extents, if they are too short to fill a vector. The grid has them within the axis before.
    folded: tuple[int, ...] = ()

    @property
    def is_in_runs(self) -> bool:
        return self.form in _IN_RUNS

    def lanes(self) -> tuple[int, int] | None:
        """The axis whose position is the lane, and its extent."""
        if self.form is Form.THREADS or self.block_dim == 1:
            return None
        return 1 if self.is_in_runs else self.rank - 1, self.block_dim


class NeedsBlocks(Exception):
    """A kernel that was being recorded for plain threads has turned out to use tiles."""


def _position(axis: int) -> Value:
    return Value(int32, [define(("Position", axis), (), int32)]).natural()


def _split(number: Value, extents: list[Value]) -> list[Value]:
    """The coordinates of a place in row-major order, given the extents of all axes but the first."""
    if not extents:
        return [number]
    return [*_split(number / extents[-1], extents[:-1]), number % extents[-1]]


class Thread:
    def __init__(self, plan: Plan, options: Mapping[str, Any]) -> None:
        self.plan, self.block_dim, self.options = plan, plan.block_dim, options
        lanes = plan.lanes()
        self.lane = constant(0) if lanes is None else _position(lanes[0])
        #: How many lanes its block has, if that may be fewer than `block_dim`.
        self.present: Value | None = None
        self.coordinates = self._in_runs() if plan.is_in_runs else self._on_grid()
        #: Whether some lanes may be missing, have returned, or be in another branch.
        self.may_be_partial = self.present is not None
        #: Whether the code at hand runs for each element of a tile, and not for each lane.
        self.is_per_element = False
        #: If the kernel is to be differentiated, the parameter that holds the gradient of each array that has one.
        self.gradients: dict[int, int] | None = None
        #: The trees that the launch has added to the arguments, and the kernel's `TreeNeeds`.
        self.trees: list[Value] = []
        self.tree_needs: Any = None

    def _on_grid(self) -> list[Value]:
        *outer, last = map(_position, range(self.plan.rank - len(self.plan.folded)))
        return outer + _split(last, [*map(constant, self.plan.folded)])

    def _in_runs(self) -> list[Value]:
        """The launch's extents are those of a first parameter, so that a trace can leave them symbolic."""
        shape = Builder.parameter("dim", (1, 1, [(0, "uint8")], ()), self.plan.rank)
        extents = [Value(int32, [define(("ArrayExtent", shape, axis), (), int32)]) for axis in range(self.plan.rank)]
        first = _position(0) * self.block_dim
        if self.plan.form is Form.RAGGED_RUNS:
            self.present = (math.prod(extents, start=constant(1)) - first).min(self.block_dim)
        return _split((first + self.lane).natural(), [extent.natural() for extent in extents[1:]])


recording = contextvars.ContextVar[Thread | None]("recording", default=None)


def thread() -> Thread:
    if (own := recording.get()) is None:
        raise WarpCodegenError("this can be used only inside a kernel")
    return own


def block() -> Thread:
    """The thread, for code that needs it to be one lane of a block."""
    if thread().plan.form is Form.THREADS:
        raise NeedsBlocks
    return thread()
