"""The types that only parameters and fields have, and which arguments an annotation admits."""

import dataclasses
import typing
from typing import Any

from ._scalars import FLOATS, INTEGERS, NUMBERS, Float, Int, Scalar, canonical, is_data_type


@dataclasses.dataclass(frozen=True)
class ArrayType:
    """`wp.array2d[float]`, or `wp.array(dtype=float, ndim=2)`."""

    dtype: Any = Any
    ndim: Any = 1

    def __getitem__(self, dtype: Any) -> "ArrayType":
        return ArrayType(canonical(dtype), self.ndim)

    def __call__(self, data: Any = None, dtype: Any = Any, **options: Any) -> Any:
        """`wp.array2d(dtype=float)` is an annotation too. With contents, it is an array."""
        from ._array import array

        return array(data, dtype, ndim=self.ndim, **options)

    def __repr__(self) -> str:
        return f"array{f'{self.ndim}d' * (self.ndim in (2, 3, 4))}[{name_of(self.dtype)}]"


def fixedarray(dtype: Any = Any, shape: Any = 1) -> ArrayType:
    """The annotation of a local array. It admits any array with as many axes."""
    return ArrayType(canonical(dtype), len(shape) if isinstance(shape, tuple) else 1)


@dataclasses.dataclass(frozen=True)
class TileType:
    """`wp.tile[float, 4, 8]`."""

    dtype: Any = Any
    shape: Any = Any

    def __repr__(self) -> str:
        return f"tile[{name_of(self.dtype)}, {self.shape}]"


@dataclasses.dataclass(frozen=True)
class StackType:
    """`wp.tile_stack(capacity=64, dtype=int)`."""

    dtype: Any
    capacity: Any

    def __repr__(self) -> str:
        return f"tile_stack[{name_of(self.dtype)}, {self.capacity}]"


def constant_in(annotation: Any) -> Any:
    """The number in a `Literal`."""
    return typing.get_args(annotation)[0] if typing.get_origin(annotation) is typing.Literal else annotation


def name_of(dtype: Any) -> str:
    if isinstance(dtype, tuple):
        return f"({', '.join(map(name_of, dtype))})"
    return str(getattr(dtype, "__name__", dtype))


_CLASSES: dict[Any, tuple[type, ...]] = {Scalar: NUMBERS, Float: FLOATS, Int: INTEGERS}


def admits(annotation: Any, given: Any) -> bool:
    """Whether a value of the type `given` may go where this annotation stands. A tuple's type is a tuple."""
    annotation = canonical(annotation)
    if annotation is given or annotation is Any or annotation is tuple and isinstance(given, tuple):
        return True
    if isinstance(annotation, typing.TypeVar):
        return given in _CLASSES.get(annotation, (given,))
    if isinstance(annotation, ArrayType | TileType | StackType):
        pairs = (
            zip(vars(annotation).values(), vars(given).values(), strict=True)
            if type(given) is type(annotation)
            else None
        )
        return pairs is not None and all(admits(*pair) for pair in pairs)
    if typing.get_origin(annotation) is tuple:
        annotation = typing.get_args(annotation)
        if annotation[1:] == (...,) and isinstance(given, tuple):
            annotation = annotation[:1] * len(given)
    if isinstance(annotation, tuple) and isinstance(given, tuple):
        return len(annotation) == len(given) and all(map(admits, annotation, given))
    if is_data_type(annotation) and is_data_type(given) and annotation._shape_ and annotation._kind_ == given._kind_:
        fits = all(wanted in (0, extent) for wanted, extent in zip(annotation._shape_, given._shape_, strict=True))
        return fits and admits(annotation._wp_scalar_type_, given._wp_scalar_type_)
    return bool(annotation == given)


def is_concrete(annotation: Any) -> bool:
    """Whether it is one type that a kernel's parameter can have."""
    if isinstance(annotation, ArrayType):
        return annotation.ndim is not Any and is_concrete(annotation.dtype)
    return is_data_type(annotation) and (annotation._kind_ == "struct" or bool(getattr(annotation, "_leaves_", ())))
