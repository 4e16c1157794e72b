"""Making types, and asking about them."""

from collections.abc import Callable as _Callable
from typing import Any as _Any

from . import _annotations, _scalars
from ._array import array as _array
from ._composites import matrix, quaternion, transformation, vector

__all__ = ["matrix", "quaternion", "transformation", "vector"]


def _has_kind(*kinds: str) -> _Callable[[_Any], bool]:
    return lambda dtype: getattr(_scalars.canonical(dtype), "_kind_", None) in kinds


def _is_among(types: tuple[type, ...]) -> _Callable[[_Any], bool]:
    return lambda dtype: _scalars.canonical(dtype) in types


def _of_value(test: _Callable[[_Any], bool]) -> _Callable[[_Any], bool]:
    return lambda value: test(_scalars.type_of(value))


type_is_int, type_is_float = _is_among(_scalars.INTEGERS), _is_among(_scalars.FLOATS)
type_is_scalar, type_is_struct = _is_among(_scalars.NUMBERS), _has_kind("struct")
type_is_vector, type_is_matrix = _has_kind("vector"), _has_kind("matrix")
type_is_quaternion, type_is_transformation = _has_kind("quaternion"), _has_kind("transformation")
type_is_composite = _has_kind("vector", "matrix", "quaternion", "transformation")
type_is_value = _has_kind("scalar", "vector", "matrix", "quaternion", "transformation")

is_int, is_float, is_scalar = map(_of_value, (type_is_int, type_is_float, type_is_scalar))
is_vector, is_matrix, is_quaternion = map(_of_value, (type_is_vector, type_is_matrix, type_is_quaternion))
is_transformation, is_composite = map(_of_value, (type_is_transformation, type_is_composite))
is_value, is_struct = map(_of_value, (type_is_value, type_is_struct))


def is_array(value: _Any) -> bool:
    return isinstance(value, _array | _annotations.ArrayType)


def is_tile(value: _Any) -> bool:
    return isinstance(value, _annotations.TileType)


type_is_array, type_is_tile = is_array, is_tile


def type_size(dtype: _Any) -> int:
    """How many scalars a value has."""
    return len(_scalars.canonical(dtype)._leaves_)


def type_size_in_bytes(dtype: _Any) -> int:
    return int(_scalars.canonical(dtype)._size_)


def type_repr(dtype: _Any) -> str:
    return _annotations.name_of(_scalars.canonical(dtype))


def types_equal(a: _Any, b: _Any) -> bool:
    return bool(_scalars.canonical(a) == _scalars.canonical(b))
