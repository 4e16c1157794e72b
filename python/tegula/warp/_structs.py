"""`@wp.struct`. Fields are laid out as C would."""

import functools
import inspect
import sys
from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ._annotations import ArrayType, is_concrete, name_of
from ._errors import Absent, lacks
from ._scalars import Data, Number, canonical

#: Warp's description of an array. A struct leaves room for one, so that NumPy sees the layout that it does in Warp.
_DESCRIPTION = np.dtype(
    [("data", "u8"), ("grad", "u8"), ("shape", "i4", 4), ("strides", "i4", 4), ("ndim", "i4")], align=True
)


class Field(NamedTuple):
    type: Any
    #: Its scalars among the struct's. An array has none.
    leaves: range


class Struct(Data):
    _kind_ = "struct"
    _fields_: ClassVar[dict[str, Field]]
    #: The names that lead to each array in it, at any depth, and that array's type.
    _arrays_: ClassVar[dict[tuple[str, ...], ArrayType]]

    def __init__(self) -> None:
        for name, field in self._fields_.items():
            setattr(self, name, None if isinstance(field.type, ArrayType) else field.type())

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in self._fields_:
            raise AttributeError(f"the struct {type(self).__name__} has no field `{name}`")
        wanted = self._fields_[name].type
        if not isinstance(wanted, ArrayType):
            converted = convert(value, wanted)
            value = converted if wanted._kind_ == "struct" else wanted._from_numbers_(iter(converted._numbers_()))
        vars(self)[name] = value

    def _numbers_(self) -> list[Number]:
        values = (convert(getattr(self, name), field.type) for name, field in self._fields_.items() if field.leaves)
        return [number for value in values for number in value._numbers_()]

    @classmethod
    def _from_numbers_(cls, numbers: Iterator[Any]) -> Any:
        made = cls()
        for name, field in cls._fields_.items():
            if field.leaves:
                setattr(made, name, field.type._from_numbers_(numbers))
        return made

    @classmethod
    def numpy_dtype(cls) -> np.dtype[Any]:
        """The structured type of an array of these."""
        return cls._numpy_

    def numpy_value(self) -> tuple[Any, ...]:
        """The value of an element of such an array."""
        return tuple(to_record(self).item())

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in vars(self).items())})"


def convert(value: Any, dtype: Any) -> Any:
    """A value of exactly this type. Numbers and lists convert, but a float does not become an integer."""
    if type(value) is dtype:
        return value
    is_lossy = isinstance(value, float | np.floating) and dtype._numpy_.kind in "iu"
    if dtype._kind_ == "struct" or is_lossy or isinstance(value, str | Struct | None):
        raise TypeError(f"expected {name_of(dtype)}, but got {name_of(type(value))}")
    return dtype(value)


def to_record(value: Data) -> Any:
    """A NumPy array of one element, with no axes but the value's own."""
    if any(functools.reduce(getattr, path, value) is not None for path in getattr(value, "_arrays_", ())):
        raise lacks("arrays whose elements hold arrays")
    memory = np.zeros(value._size_, np.uint8)
    for leaf, offset, number in zip(value._leaves_, value._offsets_, value._numbers_(), strict=True):
        memory[offset : offset + leaf._size_].view(leaf._numpy_)[0] = number
    return memory.view(value._numpy_).reshape(value._shape_)


def from_record(record: Any, dtype: type[Data]) -> Any:
    memory = np.asarray(record).tobytes()
    leaves = zip(dtype._leaves_, dtype._offsets_, strict=True)
    return dtype._from_numbers_(np.frombuffer(memory, leaf._numpy_, 1, offset)[0] for leaf, offset in leaves)


def struct(definition: type) -> Any:
    """Makes a type for kernels and arrays of a class whose fields are annotated."""
    fields: dict[str, Field] = {}
    arrays: dict[tuple[str, ...], ArrayType] = {}
    leaves: list[Any] = []
    offsets: list[int] = []
    formats, starts, size, align = [], [], 0, 1
    scope = sys._getframe(1)
    for name, annotation in inspect.get_annotations(
        definition, globals=scope.f_globals, locals=scope.f_locals, eval_str=True
    ).items():
        own: Any = ArrayType(annotation) if isinstance(annotation, Absent) else canonical(annotation)
        if not (is_concrete(own) or isinstance(annotation, Absent)):
            raise TypeError(f"the field `{name}` of {definition.__name__} cannot have the type {name_of(own)}")
        is_array = isinstance(own, ArrayType)
        own_size, own_align = (_DESCRIPTION.itemsize, _DESCRIPTION.alignment) if is_array else (own._size_, own._align_)
        starts.append(size + -size % own_align)
        size, align = starts[-1] + own_size, max(align, own_align)
        formats.append(_DESCRIPTION if is_array else np.dtype((own._numpy_, own._shape_)))
        fields[name] = Field(own, range(len(leaves), len(leaves) + (0 if is_array else len(own._leaves_))))
        inner = {(): own} if is_array else getattr(own, "_arrays_", {})
        arrays |= {(name, *path): array for path, array in inner.items()}
        if not is_array:
            leaves += own._leaves_
            offsets += [starts[-1] + offset for offset in own._offsets_]
    size = max(size + -size % align, 1)
    members = {
        name: value for name, value in vars(definition).items() if name not in (*fields, "__dict__", "__weakref__")
    }
    members |= {"_fields_": fields, "_arrays_": arrays, "_leaves_": tuple(leaves), "_offsets_": tuple(offsets)}
    layout = np.dtype({"names": list(fields), "formats": formats, "offsets": starts, "itemsize": size})
    members |= {"_size_": size, "_align_": align, "_numpy_": layout, "__qualname__": definition.__qualname__}
    return type(definition.__name__, (Struct,), members)
