"""The scalar types, and what all types of values have in common."""

import builtins
import importlib
import operator
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, Self, TypeAlias, TypeVar

import numpy as np

Number: TypeAlias = builtins.bool | int | float

# Annotations that admit any type of a class, as `Any` admits all.
Scalar, Float, Int = TypeVar("Scalar"), TypeVar("Float"), TypeVar("Int")


class Data:
    """A value that an array can hold. Its class is its type in kernels, and says how it lies in memory."""

    __slots__ = ()

    #: "scalar", "vector", "matrix", "quaternion", "transformation" or "struct".
    _kind_: ClassVar[str]
    #: The type of each scalar in it, and that scalar's offset in bytes.
    _leaves_: ClassVar[tuple[type["Primitive"], ...]]
    _offsets_: ClassVar[tuple[int, ...]]
    _size_: ClassVar[int]
    _align_: ClassVar[int]
    #: An array of these is a NumPy array of `_numpy_`, with these further axes.
    _numpy_: ClassVar[np.dtype[Any]]
    _shape_: ClassVar[tuple[int, ...]] = ()
    _wp_scalar_type_: ClassVar[type["Primitive"]]

    def _numbers_(self) -> list[Number]:
        """The value of each leaf."""
        raise NotImplementedError

    @classmethod
    def _from_numbers_(cls, numbers: Iterator[Any]) -> Any:
        raise NotImplementedError


class _BrainFloat:
    """NumPy's type for `bfloat16`, whose module is slow to import, and so waits until it is needed."""

    itemsize = 2

    def __get__(self, instance: object, owner: type) -> Any:
        return np.dtype(importlib.import_module("ml_dtypes").bfloat16)


class Primitive(Data):
    """A number that knows its type. Arithmetic with one keeps that type."""

    __slots__ = ()
    _kind_ = "scalar"
    #: The runtime's name for it.
    _name_: ClassVar[str]
    __numpy_dtype__: ClassVar[np.dtype[Any]]

    def __init_subclass__(cls) -> None:
        if cls.__module__ == __name__ and not cls.__name__.startswith("_"):
            cls._name_, cls._wp_scalar_type_, cls._leaves_, cls._offsets_ = cls.__name__, cls, (cls,), (0,)
            own: Any = _BrainFloat() if cls._name_ == "bfloat16" else np.dtype(cls._name_)
            cls._numpy_ = cls.__numpy_dtype__ = own
            cls._size_ = cls._align_ = own.itemsize
            cls.__module__ = "tegula.warp"

    @property
    def value(self) -> Number:
        """The same as one of Python's numbers."""
        raise NotImplementedError

    def _numbers_(self) -> list[Number]:
        return [self.value]

    @classmethod
    def _from_numbers_(cls, numbers: Iterator[Any]) -> Any:
        """The types that Python's numbers stand for are given as those."""
        typed = cls(next(numbers))  # type: ignore[call-arg]
        return typed.value if cls in (bool, int32, float32) else typed


class _Float(Primitive, float):
    __slots__ = ()

    def __new__(cls, x: Any = 0.0) -> Self:
        with np.errstate(over="ignore"):
            return float.__new__(cls, cls._numpy_.type(float(x)))

    @property
    def value(self) -> float:
        return float(self)


class _Integer(Primitive, int):
    __slots__ = ()

    def __new__(cls, x: Any = 0) -> Self:
        bits = 8 * cls._size_
        least = 0 if cls._numpy_.kind == "u" else -(1 << bits - 1)
        return int.__new__(cls, (int(x) - least) % (1 << bits) + least)

    @property
    def value(self) -> int:
        return int(self)


def _keep_type(base: type[Primitive], names: str) -> None:
    def method(function: Callable[..., Any], is_reflected: builtins.bool) -> Callable[..., Any]:
        def apply(self: Any, *others: Any) -> Any:
            if not all(isinstance(other, int | float) for other in others):
                return NotImplemented
            operands = [x.value if isinstance(x, Primitive) else x for x in (self, *others)]
            result = function(*reversed(operands) if is_reflected else operands)
            return type(self)(result) if isinstance(self, type(result)) else result

        return apply

    for name in names.split():
        function = getattr(operator, f"__{name}__")
        setattr(base, f"__{name}__", method(function, False))
        if name not in ("neg", "invert"):
            setattr(base, f"__r{name}__", method(function, True))


_keep_type(_Float, "add sub mul truediv neg")
_keep_type(_Integer, "add sub mul floordiv mod neg and or xor lshift rshift invert")


class bool(Primitive, int):
    def __new__(cls, x: Any = False) -> Self:
        return int.__new__(cls, builtins.bool(x))

    @property
    def value(self) -> builtins.bool:
        return self != 0


class int8(_Integer): ...


class int16(_Integer): ...


class int32(_Integer): ...


class int64(_Integer): ...


class uint8(_Integer): ...


class uint16(_Integer): ...


class uint32(_Integer): ...


class uint64(_Integer): ...


class float16(_Float): ...


class bfloat16(_Float): ...


class float32(_Float): ...


class float64(_Float): ...


SIGNED, UNSIGNED = (int8, int16, int32, int64), (uint8, uint16, uint32, uint64)
INTEGERS, FLOATS = SIGNED + UNSIGNED, (float16, bfloat16, float32, float64)
NUMBERS = INTEGERS + FLOATS
BY_NAME: dict[str, type[Primitive]] = {scalar._name_: scalar for scalar in (bool, *NUMBERS)}
_OF_PYTHON: dict[Any, type[Primitive]] = {builtins.bool: bool, int: int32, float: float32}


def canonical(dtype: Any) -> Any:
    """`bool`, `int` and `float` stand for types of ours."""
    return _OF_PYTHON.get(dtype, dtype) if isinstance(dtype, type) else dtype


def is_data_type(dtype: Any) -> builtins.bool:
    return isinstance(dtype, type) and issubclass(dtype, Data)


def type_of(value: Any) -> Any:
    """The type that a value of Python's has in a kernel."""
    return BY_NAME.get(value.dtype.name, type(value)) if isinstance(value, np.generic) else canonical(type(value))
