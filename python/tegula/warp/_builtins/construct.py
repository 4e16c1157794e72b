"""Calls of types, such as `float(i)`, `wp.vec3(x, y, z)` and `Particle(mass=1.0)`."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from .._annotations import is_concrete, name_of
from .._composites import composite
from .._errors import WarpCodegenTypeError
from .._language.functions import builtin, register
from .._language.places import Held, Place
from .._language.values import Value, as_constant, as_value, constant, describe, join, zero
from .._scalars import Primitive, float32
from .._structs import Struct
from .checks import DType, converted, matrix_of, refuse, require, vector_of
from .forms import QUAT, VEC6

#: The keywords of the types that can be made of two parts.
_HALVES: dict[Any, tuple[str, ...]] = {QUAT: ("ijk", "real"), VEC6: ("w", "v")}


def _component(thing: Any, scalar: type[Primitive]) -> Value:
    """A literal takes the type that is wanted, with all its digits."""
    return constant(thing, scalar) if type(thing) in (int, float, bool) else as_value(thing)


def construct(own: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Value:
    if not is_concrete(own):
        raise WarpCodegenTypeError(f"{name_of(own)} is generic, so it can only annotate a parameter")
    if issubclass(own, Struct):
        return _struct(own, arguments, keywords)
    halves = _HALVES.get((own._kind_, own._shape_), ())[len(arguments) :]
    if keywords.keys() == {*halves}:
        arguments, keywords = [*arguments, *(keywords[name] for name in halves)], {}
    if "shape" in keywords and as_constant(keywords["shape"], "a matrix's shape") == own._shape_:
        keywords = {name: given for name, given in keywords.items() if name != "shape"}
    scalar, names = own._wp_scalar_type_, {"transformation": "pq", "quaternion": "xyzw"}.get(own._kind_, "")
    if not keywords.keys() <= {*names[len(arguments) :]}:
        raise WarpCodegenTypeError(f"{name_of(own)} has no parameter `{next(iter(keywords))}`")
    parts = [_component(part, scalar) for part in arguments]
    if own._kind_ == "transformation" and (keywords or [part.kind for part in parts] == ["vector"]):
        unturned = join(composite("quaternion", (4,), scalar), (constant(x, scalar) for x in (0, 0, 0, 1)))
        parts = [
            parts[0] if parts else as_value(keywords.get("p", zero(vector_of(3, scalar)))),
            as_value(keywords.get("q", unturned)),
        ]
    elif keywords:
        parts += [_component(keywords.get(name, 0), scalar) for name in names[len(parts) :]]
    match parts:
        case []:
            return zero(own)
        case [only] if (only.kind, only.type._shape_) == (own._kind_, own._shape_):
            return only.cast(own) if own._kind_ == "scalar" else converted(only, scalar)
        case [only] if only.type is scalar:
            return join(own, [only] * own._length_)
    is_grouped = own._kind_ in ("quaternion", "transformation") or own._shape_ == (6,)
    fits = all(part.type is scalar or is_grouped and part.kind != "struct" and part.scalar is scalar for part in parts)
    if not fits or sum(len(part.regs) for part in parts) != len(own._leaves_):
        raise WarpCodegenTypeError(f"cannot make a {name_of(own)} of {describe(tuple(parts))}")
    return join(own, parts)


def _struct(own: type[Struct], arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Value:
    fields = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in own._fields_]
    try:
        given = inspect.Signature(fields).bind_partial(*arguments, **keywords).arguments
    except TypeError as error:
        raise WarpCodegenTypeError(f"{own.__name__}: {error}") from None
    versions = [zero(own)]
    for name, value in given.items():
        Place.of(Held(versions[-1], versions.append), own).attribute(name).write(value)
    return versions[-1]


def _scalar_among(arguments: Sequence[Any], dtype: DType | None) -> Any:
    values = [x for x in arguments if isinstance(x, Value)] or [as_value(x) for x in arguments]
    return dtype or (values[0].type._leaves_[0] if values else float32)


@builtin
def vector(*args: Any, length: int | None = None, dtype: DType | None = None) -> Value:
    is_conversion = len(args) == 1 and as_value(args[0]).kind == "vector"
    if not (length := length or (len(args[0]) if is_conversion else len(args))):
        raise WarpCodegenTypeError("a vector needs components or a `length`")
    return construct(vector_of(length, _scalar_among(args, dtype)), args, {})


@builtin
def matrix(*args: Any, shape: Any = None, dtype: DType | None = None) -> Value:
    extents = as_constant(shape, "a matrix's shape") or (as_value(args[0]).type._shape_ if len(args) == 1 else ())
    if not isinstance(extents, tuple) or len(extents) != 2:
        raise WarpCodegenTypeError("a matrix needs a `shape` of two integers")
    return construct(matrix_of(extents[0], extents[1], _scalar_among(args, dtype)), args, {})


def _of_kind(kind: str, length: int, *args: Any, dtype: DType | None = None, **parts: Any) -> Value:
    return construct(composite(kind, (length,), _scalar_among([*args, *parts.values()], dtype)), args, parts)


register("quaternion", functools.partial(_of_kind, "quaternion", 4))
register("transformation", functools.partial(_of_kind, "transformation", 7))


@builtin
def identity(n: int, dtype: DType) -> Value:
    scalar = dtype._wp_scalar_type_
    return join(matrix_of(n, n, scalar), (constant(row == column, scalar) for row in range(n) for column in range(n)))


@builtin
def matrix_from_rows(*args: Value) -> Value:
    if not args:
        refuse("matrix_from_rows")
    require("matrix_from_rows", ["vector"], args[0].type._leaves_, *args)
    return join(matrix_of(len(args), len(args[0]), args[0].scalar), args)
