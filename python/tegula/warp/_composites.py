"""Vectors, matrices, quaternions and transforms, as Python holds them. Their maths is that of kernels."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

import numpy as np

from .. import _numpy
from .._typing import Array
from ._scalars import BY_NAME, FLOATS, Data, Number, Primitive, canonical, float32, is_data_type


def _operator(name: str, is_reflected: bool = False) -> Callable[..., Any]:
    def apply(self: "Composite", *others: Any) -> Any:
        from ._builtins import BUILTINS

        if not all(isinstance(other, Data | int | float | np.generic) for other in others):
            return NotImplemented
        operands = [self, *(x if isinstance(x, Data) else self._wp_scalar_type_(x) for x in others)]  # type: ignore[call-arg]
        return BUILTINS[name](*reversed(operands) if is_reflected else operands)

    return apply


def _component(index: int | slice) -> property:
    return property(lambda self: self[index], lambda self, value: self.__setitem__(index, value))


class Composite(Data):
    __slots__ = ("_values",)
    _length_: ClassVar[int]
    dtype: ClassVar[type[Primitive]]
    # Makes NumPy's scalars leave `scalar * vector` to us.
    __array_priority__ = 100

    def __init__(self, *parts: Any, **named: Any) -> None:
        """Takes nothing, one number for all components, or all of them in any grouping."""
        if (
            self._kind_ == "transformation"
            and (named or len(parts) < 2)
            and not (parts and np.size(parts[0]) in (1, 7))
        ):
            parts = (parts[0] if parts else named.pop("p", (0, 0, 0)), named.pop("q", (0, 0, 0, 1)))
        elif self._kind_ == "quaternion" and named:
            parts += tuple(named.pop(name, 0) for name in "xyzw"[len(parts) :])
        numbers = [number for part in parts for number in np.asarray(part, dtype=object).flat]
        if named or len(numbers) not in (0, 1, self._length_):
            raise ValueError(f"a {type(self).__name__} has {self._length_} components, and cannot be made of {parts}")
        scalars = [self.dtype(number).value for number in numbers or [0]]  # type: ignore[call-arg]
        self._values: Array = np.resize(np.array(scalars, self._numpy_), self._shape_)

    def _numbers_(self) -> list[Number]:
        numbers: list[Number] = self._values.ravel().tolist()
        return numbers

    @classmethod
    def _from_numbers_(cls, numbers: Iterator[Any]) -> Any:
        return cls([next(numbers) for _ in cls._leaves_])

    def __getitem__(self, key: Any) -> Any:
        part = self._values[key]
        if part.ndim == 0:
            return self.dtype._from_numbers_(iter([part]))
        return composite("vector" if part.ndim == 1 else "matrix", part.shape, self.dtype)(part)

    def __setitem__(self, key: Any, value: Any) -> None:
        self._values[key] = value

    def __len__(self) -> int:
        return self._shape_[0]

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return _numpy.asarray(self._values, dtype, copy)

    def __bytes__(self) -> bytes:
        return self._values.tobytes()

    def __eq__(self, other: object) -> bool:
        return np.array_equal(self._values, np.asarray(other))

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self._kind_, self._shape_, self.dtype, self._numbers_())

    def __str__(self) -> str:
        return str(self._values.tolist()).replace("], ", "],\n ")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._values.tolist()})"

    x, y, z, w = map(_component, range(4))
    __add__, __sub__, __neg__, __pos__ = _operator("add"), _operator("sub"), _operator("neg"), _operator("pos")
    __mul__, __rmul__, __matmul__ = _operator("mul"), _operator("mul", True), _operator("mul")
    __truediv__, __rtruediv__, __mod__ = _operator("div"), _operator("div", True), _operator("mod")


class _Matrix(Composite):
    __slots__ = ()
    get_row, set_row = Composite.__getitem__, Composite.__setitem__

    def get_col(self, c: int) -> Any:
        return self[:, c]

    def set_col(self, c: int, v: Any) -> None:
        self[:, c] = v


class _Transformation(Composite):
    __slots__ = ()
    p = _component(slice(3))
    q = property(lambda self: quaternion(self.dtype)(self[3:]), _component(slice(3, 7)).fset)


def _restore(kind: str, shape: tuple[int, ...], dtype: Any, numbers: list[Number]) -> Composite:
    return composite(kind, shape, dtype)(numbers)


SUFFIXES = {
    "float16": "h", "float32": "f", "float64": "d", "int8": "b", "int16": "s", "int32": "i", "int64": "l",
    "uint8": "ub", "uint16": "us", "uint32": "ui", "uint64": "ul",
}  # fmt: skip
_STEMS = {"vector": "vec", "matrix": "mat", "quaternion": "quat", "transformation": "transform"}


def composite(kind: str, shape: tuple[int, ...], dtype: Any) -> type[Composite]:
    """The one class of that description. With an extent of 0 or a generic `dtype`, it serves only as an annotation."""
    return _composite(kind, shape, dtype)


@functools.cache
def _composite(kind: str, shape: tuple[int, ...], dtype: Any) -> type[Composite]:
    scalar, length = getattr(dtype, "_name_", "Any"), math.prod(shape)
    sizes = "".join(map(str, shape)) if kind in ("vector", "matrix") else ""
    name = _STEMS[kind] + sizes + SUFFIXES.get(scalar, f"_{scalar}")
    members = {"_kind_": kind, "_shape_": shape, "_length_": length, "_wp_scalar_type_": dtype, "dtype": dtype}
    if is_data_type(dtype):
        if dtype._kind_ != "scalar":
            raise TypeError(f"a {kind} holds scalars, not {dtype.__name__}")
        members |= {"_leaves_": (dtype,) * length, "_offsets_": tuple(range(0, length * dtype._size_, dtype._size_))}
        members |= {"_size_": length * dtype._size_, "_align_": dtype._size_, "_numpy_": dtype._numpy_}
    base = {"matrix": _Matrix, "transformation": _Transformation}.get(kind, Composite)
    return type(name, (base,), members | {"__slots__": (), "__module__": "tegula.warp"})


def _extent(size: Any) -> int:
    if size is not Any and size < 0:
        raise ValueError(f"a vector or a matrix cannot have {size} components")
    return 0 if size is Any else int(size)


def vector(length: Any, dtype: Any) -> type[Composite]:
    """The type of vectors of this length."""
    return composite("vector", (_extent(length),), canonical(dtype))


def matrix(shape: tuple[Any, Any], dtype: Any) -> type[Composite]:
    """The type of row-major matrices of this shape."""
    rows, columns = shape
    return composite("matrix", (_extent(rows), _extent(columns)), canonical(dtype))


def quaternion(dtype: Any = float32) -> type[Composite]:
    """The type of quaternions, which are stored as x, y, z and w."""
    return composite("quaternion", (4,), canonical(dtype))


def transformation(dtype: Any = float32) -> type[Composite]:
    """The type of rigid transforms: a position `p`, and then a rotation `q`."""
    return composite("transformation", (7,), canonical(dtype))


def _named_types() -> dict[str, Any]:
    """Such as `float32`, `vec3`, `vec2i` and `mat33d`."""
    named: dict[str, Any] = BY_NAME | {"float": float32, "int": BY_NAME["int32"], "handle": BY_NAME["uint64"]}
    for scalar, suffix in [("float32", ""), *SUFFIXES.items()]:
        dtype = named[scalar]
        named |= {f"vec{n}{suffix}": vector(n, dtype) for n in (2, 3, 4)}
        if dtype in FLOATS:
            named |= {f"mat{n}{n}{suffix}": matrix((n, n), dtype) for n in (2, 3, 4)}
            named |= {f"quat{suffix}": quaternion(dtype), f"transform{suffix}": transformation(dtype)}
            named |= {
                f"spatial_vector{suffix}": vector(6, dtype),
                f"spatial_matrix{suffix}": matrix((6, 6), dtype),
            }
    return named


NAMED_TYPES = _named_types()
