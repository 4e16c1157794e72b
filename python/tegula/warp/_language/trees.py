"""Trees inside a kernel. An id is only a number: the launch adds a parameter for each tree that one names."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from ..._native import Builder, Tree
from .._annotations import ArrayType
from .._composites import composite
from .._errors import WarpCodegenTypeError, lacks
from .._scalars import Data, float32, int32, uint32, uint64
from .._structs import struct
from .arrays import ArrayView
from .threads import thread
from .values import Value, describe, fail, region, when
from .variables import Variable

T = TypeVar("T")
NODE, VEC3 = composite("vector", (8,), uint32), composite("vector", (3,), float32)


def record_type(name: str, **fields: Any) -> Any:
    return struct(type(name, (), {"__annotations__": fields, "__module__": "tegula.warp"}))


#: The types of those parameters.
BVH = record_type("Bvh", id=uint64, nodes=ArrayType(NODE))
MESH = record_type(
    "Mesh", id=uint64, nodes=ArrayType(NODE), points=ArrayType(VEC3), indices=ArrayType(int32),
    velocities=ArrayType(VEC3),
)  # fmt: skip


@dataclasses.dataclass
class TreeNeeds:
    """What a kernel's recordings have found out so far."""

    #: `MESH` if it needs a mesh, and `BVH` if any tree will do.
    kinds: set[Any] = dataclasses.field(default_factory=set)
    #: The ids that are among its constants.
    constants: set[int] = dataclasses.field(default_factory=set)


class NeedsTrees(Exception):
    """A kernel's `TreeNeeds` have grown as it was being recorded, so it must be launched again."""


def _candidates(id: Value, kind: Any) -> list[Value]:
    if id.type is not uint64:
        raise WarpCodegenTypeError(f"the id of a {kind.__name__} is a uint64, not {describe(id)}")
    needs, known = thread().tree_needs, id.known()
    constants = set() if known is None else {int(known)}
    if kind not in needs.kinds or not constants <= needs.constants:
        needs.kinds.add(kind)
        needs.constants |= constants
        raise NeedsTrees
    return [tree for tree in thread().trees if kind in (BVH, tree.type)]


def with_tree(id: Value, kind: Any, body: Callable[[Value], T]) -> T:
    """What `body` gives for the tree that has this id. It is recorded for each that the launch has."""
    *others, last = _candidates(id, kind)

    def with_last() -> T:
        message = f"{{}} is not the id of a wp.{kind.__name__} that is still alive, and that the launch was given"
        when(id.ne(last.parts[0]), lambda: fail(message, id))
        return body(last)

    if not others:
        return with_last()
    result = Variable("the result of a query")

    def choose(trees: Sequence[Value]) -> None:
        if not trees:
            return result.set(with_last())
        when(id.eq(trees[0].parts[0]), lambda: result.set(body(trees[0])), functools.partial(choose, trees[1:]))

    choice = region(lambda: choose(others))
    result.define()
    Builder.extend(choice)
    chosen: T = result.get()
    return chosen


def array_of(tree: Value, name: str) -> ArrayView:
    return tree.arrays[name,]


def library_query(name: str, tree: Value, result: type[Data], *arguments: Value) -> Value:
    """Calls the method of this name that Rust's kernels have. The scalars of `result` are those of its result."""
    views = [view for path, view in tree.arrays.items() if path != ("velocities",)]
    if not all(view.is_plain for view in views):
        raise lacks("launches that query a mesh, and write to a slice of its points or its indices")
    scalars = [reg for argument in arguments for reg in argument.regs]
    return Value(result, Tree.record(name, [view.parameters[0] for view in views], scalars))


def field(record: Any, name: str) -> Value:
    own = record.type._fields_[name]
    return Value(own.type, [record.regs[leaf] for leaf in own.leaves])


def with_fields(record: Any, **fields: Value) -> Value:
    regs = (fields[name].regs if name in fields else field(record, name).regs for name in record.type._fields_)
    return Value(record.type, [reg for own in regs for reg in own])
