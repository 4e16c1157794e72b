"""The arguments of geometric builtins: their shapes, their other names, and those that receive results."""

from __future__ import annotations

from collections.abc import Sequence

from .._errors import WarpCodegenTypeError
from .._language.functions import Assigning
from .._language.values import Value
from .._scalars import FLOATS
from .checks import refuse

VEC3, VEC6, QUAT, TRANSFORM = ("vector", (3,)), ("vector", (6,)), ("quaternion", (4,)), ("transformation", (7,))
MAT22, MAT33, MAT44 = (("matrix", (n, n)) for n in (2, 3, 4))


def require_forms(name: str, forms: Sequence[tuple[str, tuple[int, ...]]], *values: Value) -> None:
    """Each value must have its kind and shape, and all must be made of one type of float."""
    for value, (kind, shape) in zip(values, forms, strict=True):
        if value.kind != kind or value.type._shape_ != shape or value.scalar not in {values[0].scalar} & {*FLOATS}:
            refuse(name, *values)


def one_of(name: str, **spellings: Value | None) -> Value:
    """An argument whose keyword depends on its type."""
    given = [value for value in spellings.values() if value is not None]
    if len(given) != 1:
        raise WarpCodegenTypeError(f"wp.{name} needs one argument for `{'` or `'.join(spellings)}`")
    return given[0]


def deliver(name: str, source: Value, results: Sequence[Value], *outputs: Value | None) -> object:
    """Returns the results, or assigns them to the arguments after `source` if there are any."""
    given = [output for output in outputs if output is not None]
    if given and [output.type for output in given] != [result.type for result in results]:
        refuse(name, source, *given)
    return Assigning(None, dict(enumerate(results, 1))) if given else tuple(results)
