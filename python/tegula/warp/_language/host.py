"""Builtins that Python calls, such as `wp.length(v)`. Each runs as a kernel of one thread."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ..._native import Builder, Kernel
from .._array import array
from .._composites import Composite
from .._scalars import type_of
from .._structs import convert
from .arrays import ArrayView, Element, by_value
from .functions import Assigning, Builtin
from .values import as_value, constant, is_constant

#: Arguments of these names choose a type, so they are constants.
_SETTINGS = ("n", "length", "shape", "dtype")


class Recording(NamedTuple):
    kernel: Kernel
    #: The type of each output. The new values of the `changed` parameters come first, and then the results.
    types: list[Any]
    changed: list[str]
    has_several_results: bool


@functools.lru_cache(maxsize=1024)
def _record(builtin: Builtin, types: tuple[Any, ...], names: tuple[str, ...], settings: tuple[Any, ...]) -> Recording:
    results: list[Any] = []
    changed: list[str] = []
    is_tuple = False

    def body() -> None:
        nonlocal is_tuple
        Builder.locate("<called from Python>", 1, 0)
        given = [by_value("x", own) for own in types]
        count = len(given) - len(names)
        result = builtin.record(given[:count], dict(zip(names, given[count:], strict=True)) | dict(settings))
        result, assigned = result if isinstance(result, Assigning) else (result, {})
        changed.extend(list(builtin.signature.parameters)[position] for position in assigned)
        is_tuple = isinstance(result, tuple)
        for value in map(as_value, [*assigned.values(), *(result if is_tuple else [] if result is None else [result])]):
            Element(ArrayView.whole("result", value.type, 1), [constant(0)]).write(range(len(value.regs)), value)
            results.append(value.type)

    return Recording(Builder.record(builtin.__name__, body, None), results, changed, is_tuple)


def evaluate(builtin: Builtin, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    parameters = list(builtin.signature.parameters)
    given = dict(zip(parameters, arguments, strict=False)) | dict(keywords)
    if any(name in _SETTINGS for name in parameters):
        arguments, keywords = (
            arguments if parameters[0] == "args" else (),
            keywords if parameters[0] == "args" else given,
        )
    settings = tuple((name, value) for name, value in keywords.items() if name in _SETTINGS)
    named = {name: value for name, value in keywords.items() if name not in _SETTINGS}
    values = [*arguments, *named.values()]
    if not all(map(is_constant, values)):
        raise TypeError(f"outside a kernel, wp.{builtin.__name__} takes only numbers, vectors and matrices")
    kernel, types, changed, is_tuple = _record(builtin, tuple(map(type_of, values)), tuple(named), settings)
    outputs = [array(None, own, 1, device="cpu") for own in types]
    kernel.run([1], [convert(value, type_of(value))._numbers_() for value in values], [x._host_array for x in outputs])
    results = tuple(output.list()[0] for output in outputs)
    for name, value in zip(changed, results, strict=False):
        # Python's numbers cannot change, so the state of a generator stays as it was.
        if isinstance(given[name], Composite):
            given[name][:] = value
    results = results[len(changed) :]
    return results if is_tuple else next(iter(results), None)
