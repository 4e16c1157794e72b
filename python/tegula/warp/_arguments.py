"""A launch's arguments, checked against the kernel's parameters."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import _arrays
from .._tensor import Tensor
from ._annotations import ArrayType, admits, is_concrete, name_of
from ._array import array
from ._errors import Absent, lacks
from ._exchange import shared
from ._kernel import Kernel
from ._scalars import BY_NAME, FLOATS, Number, float32, int32, type_of
from ._structs import convert

AnyArray = array | Tensor | ArrayType


class Arguments(NamedTuple):
    #: Those of the kernel's generic parameters.
    types: tuple[Any, ...]
    #: The scalars of each that is no array.
    values: list[list[Number]]
    #: The rest, and the arrays within structs. An array's type stands for one that is `None`.
    arrays: list[AnyArray]


def pack(kernel: Kernel, given: Sequence[Any]) -> Arguments:
    if len(given) != len(kernel.parameters):
        raise TypeError(f"the kernel `{kernel.key}` takes {len(kernel.parameters)} arguments, not {len(given)}")
    types, values = [], []
    arrays: list[AnyArray] = []
    for (name, wanted), is_known, argument in zip(kernel.parameters.items(), kernel.are_concrete, given, strict=True):
        try:
            own = wanted if is_known else _inferred(wanted, argument)
            if type(own) is ArrayType:
                arrays.append(_as_array(argument, own))
            elif (
                type(argument) is float
                and own is float32
                or type(argument) is int
                and own is int32
                and abs(argument) < 2**31
            ):
                values.append([argument])
            else:
                values.append(convert(argument, own)._numbers_())
                for path, inner in getattr(own, "_arrays_", {}).items():
                    arrays.append(_as_array(functools.reduce(getattr, path, argument), inner))
        except (TypeError, ValueError) as error:
            raise ArgumentError(f"argument `{name}` of the kernel `{kernel.key}`: {error}") from None
        if not is_known:
            types.append(own)
    return Arguments(tuple(types), values, arrays)


_FLOATS = frozenset(FLOATS)


def holds_floats(own: AnyArray) -> bool:
    return isinstance(own, array) and not _FLOATS.isdisjoint(own._layout.dtype._leaves_)


def gradient_of(own: AnyArray) -> array | None:
    return own._gradient if isinstance(own, array) and holds_floats(own) else None


def pack_gradients(kernel: Kernel, arguments: Arguments, given: Sequence[Any]) -> list[array | None]:
    """For each array, from an adjoint for each parameter. That of a struct holds those of its arrays."""
    if len(given) not in (0, len(kernel.parameters)):
        raise TypeError(f"the adjoint of `{kernel.key}` takes {len(kernel.parameters)} adjoints, not {len(given)}")
    types, arrays, gradients = iter(arguments.types), iter(arguments.arrays), list[array | None]()
    for (name, wanted), adjoint in itertools.zip_longest(kernel.parameters.items(), given):
        own = wanted if is_concrete(wanted) else next(types)
        for path, inner in ({(): own} if type(own) is ArrayType else getattr(own, "_arrays_", {})).items():
            primal, part = next(arrays), None if adjoint is None else functools.reduce(getattr, path, adjoint)
            try:
                if part is None or isinstance(primal, ArrayType):
                    gradients.append(gradient_of(primal))
                elif not isinstance(primal, array):
                    raise TypeError("a tensor has no gradient: make an array of it with wp.from_tegula")
                else:
                    gradients.append(primal._fitting(_as_array(part, inner)) if holds_floats(primal) else None)
            except (TypeError, ValueError) as error:
                raise ArgumentError(f"the adjoint of `{name}` of the kernel `{kernel.key}`: {error}") from None
    return gradients


class ArgumentError(RuntimeError, TypeError):
    """It is a `RuntimeError` as in Warp."""


def _inferred(wanted: Any, argument: Any) -> Any:
    if isinstance(wanted, Absent):
        raise lacks(f"`{wanted.__name__}`")
    own = type_of(argument)
    if isinstance(argument, array):
        own = ArrayType(argument.dtype, argument.ndim)
    elif hasattr(argument, "__dlpack__"):
        scalars = argument if isinstance(argument, Tensor | np.ndarray) else _arrays.shared_array(argument)
        own = ArrayType(BY_NAME.get(scalars.dtype.name), scalars.ndim)
    if not (admits(wanted, own) and is_concrete(own)):
        raise TypeError(f"expected {name_of(wanted)}, but got {name_of(own)}")
    return own


def _as_array(argument: Any, wanted: ArrayType) -> AnyArray:
    if type(argument) is not array:
        if argument is None:
            return wanted
        if isinstance(argument, Tensor):
            return argument
        if not hasattr(argument, "__dlpack__"):
            raise TypeError(f"expected {wanted}, but got {name_of(type_of(argument))}")
        argument = shared(
            argument if isinstance(argument, np.ndarray) else _arrays.shared_array(argument), wanted.dtype
        )
    layout = argument._layout
    if layout.dtype is not wanted.dtype or len(layout.shape) != wanted.ndim:
        raise TypeError(f"expected {wanted}, but got {ArrayType(layout.dtype, len(layout.shape))}")
    own: array = argument
    return own
