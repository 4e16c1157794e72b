"""What builtins share: checks of their arguments' types, and calls of the library that Rust's kernels have."""

from collections.abc import Collection
from typing import NoReturn, TypeAlias

from ..._native import Builder
from .._composites import composite
from .._errors import WarpCodegenTypeError
from .._language.values import Value, describe, join
from .._scalars import FLOATS, Data, Primitive, float32

DType: TypeAlias = type[Data]
ALL_KINDS = ("scalar", "vector", "matrix", "quaternion", "transformation")


def refuse(name: str, *given: object) -> NoReturn:
    raise WarpCodegenTypeError(f"there is no `{name}` for {describe(given)}")


def require(name: str, kinds: Collection[str], scalars: Collection[type], *values: Value) -> None:
    """The values must all have one type, of one of these kinds, made of one of these scalars."""
    first = values[0]
    if first.kind not in kinds or first.scalar not in scalars or any(value.type is not first.type for value in values):
        refuse(name, *values)


def vector_of(length: int, scalar: type[Primitive]) -> DType:
    return composite("vector", (length,), scalar)


def matrix_of(rows: int, columns: int, scalar: type[Primitive]) -> DType:
    return composite("matrix", (rows, columns), scalar)


def make_vector(*parts: Value) -> Value:
    return join(vector_of(len(parts), parts[0].scalar), parts)


def converted(value: Value, scalar: type[Primitive]) -> Value:
    """The same kind of value, of other scalars."""
    own = scalar if value.kind == "scalar" else composite(value.kind, value.type._shape_, scalar)
    return join(own, (part.cast(scalar) for part in value.parts))


def library(name: str, results: list[DType], *arguments: Value) -> list[Value]:
    """16-bit floats are computed in `float32`."""

    def widened(value: Value) -> Value:
        return converted(value, float32) if value.scalar in FLOATS and value.scalar._size_ == 2 else value

    if any(value.kind == "struct" for value in arguments):
        refuse(name, *arguments)
    wide = list(map(widened, arguments))
    types = [(value.kind, value.scalar._name_, value.type._shape_) for value in wide]
    if (given := Builder.call(name, types, [value.regs for value in wide])) is None:
        refuse(name, *arguments)
    return [
        join(
            own,
            (
                Value(float32, [reg]).cast(leaf) if leaf._size_ == 2 else Value(leaf, [reg])
                for reg, leaf in zip(regs, own._leaves_, strict=True)
            ),
        )
        for own, regs in zip(results, given, strict=True)
    ]
