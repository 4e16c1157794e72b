"""What a kernel can call: the builtins, and functions of the user's."""

from __future__ import annotations

import builtins
import functools
import inspect
import math
import sys
from collections.abc import Callable, Mapping, Sequence
from types import FrameType
from typing import Any, NamedTuple, TypeVar

from .._annotations import admits, is_concrete, name_of
from .._errors import WarpCodegenError, WarpCodegenTypeError
from .._scalars import canonical, is_data_type
from .arrays import ArrayView
from .source import Source
from .tiles import Tile, as_shape
from .values import as_constant, as_value, describe, type_in_kernel

F = TypeVar("F", bound=Callable[..., Any])


class Assigning(NamedTuple):
    """What a builtin gives if it changes some of its arguments: its result, and their new values by position."""

    result: Any
    arguments: Mapping[int, Any]


def _instance(kind: type, noun: str) -> Callable[[Any, str], Any]:
    def check(thing: Any, what: str) -> Any:
        if not isinstance(thing, kind):
            raise WarpCodegenTypeError(f"{what} must be {noun}, not {describe(thing)}")
        return thing

    return check


def _dtype(thing: Any, what: str) -> Any:
    if not (is_data_type(own := canonical(thing)) and is_concrete(own)):
        raise WarpCodegenTypeError(f"{what} must be a type such as float or wp.vec3, not {describe(thing)}")
    return own


def _known(kind: type, noun: str) -> Callable[[Any, str], Any]:
    return lambda thing, what: _instance(kind, noun)(as_constant(thing, what), what)


#: How a builtin's arguments are checked and converted, by their annotations. Any other is passed as it is.
_CONVERSIONS: dict[str, Callable[[Any, str], Any]] = {
    "Value": lambda thing, _: as_value(thing),
    "Tile": _instance(Tile, "a tile"),
    "ArrayView": _instance(ArrayView, "an array"),
    "Shape": lambda thing, _: as_shape(thing),
    "DType": _dtype,
    "int": _known(int, "an integer"),
    "bool": _known(int, "True or False"),
    "str": _known(str, "a string"),
}


class Builtin:
    """A function of kernels. Outside one, a call with numbers and vectors runs it at once."""

    def __init__(self, name: str, body: Callable[..., Any], assigns: slice | None = None) -> None:
        self.__name__, self.__doc__, self.body, self.assigns = name, body.__doc__, body, assigns

    @functools.cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.body)

    def record(self, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        try:
            bound = self.signature.bind(*arguments, **keywords)
        except TypeError as error:
            raise WarpCodegenTypeError(f"wp.{self.__name__}: {error}") from None
        for name, given in bound.arguments.items():
            parameter, what = self.signature.parameters[name], f"`{name}` of wp.{self.__name__}"
            annotation = str(parameter.annotation)
            convert = _CONVERSIONS.get(annotation.removesuffix(" | None"))
            if given is None and parameter.default is not parameter.empty:
                bound.arguments[name] = parameter.default
            elif convert and parameter.kind is parameter.VAR_POSITIONAL:
                bound.arguments[name] = tuple(convert(item, what) for item in given)
            elif convert:
                bound.arguments[name] = convert(given, what)
        return self.body(*bound.args, **bound.kwargs)

    @property
    def type(self) -> Any:
        """A parameter with the annotation `wp.Function` takes builtins too."""
        return Function

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        from .host import evaluate

        return evaluate(self, arguments, keywords)

    def __repr__(self) -> str:
        return f"<builtin wp.{self.__name__}>"


BUILTINS: dict[str, Builtin] = {}


def register(name: str, body: Callable[..., Any], assigns: slice | None = None) -> None:
    BUILTINS[name] = Builtin(name, body, assigns)


def builtin(body: F) -> F:
    """Offers a function to kernels, under its name less any final underscore."""
    register(body.__name__.rstrip("_"), body)
    return body


#: Which of its arguments a builtin may change.
FIRST, AFTER_FIRST = slice(1), slice(1, None)


def assigning_builtin(assigns: slice) -> Callable[[F], F]:
    """As `builtin`, for one that may give an `Assigning`."""

    def offer(body: F) -> F:
        register(body.__name__, body, assigns)
        return body

    return offer


class Function:
    """What `@wp.func` makes. Functions of one name in one scope are its overloads. Python can call it too."""

    #: How often `wp.func_grad` has been used. Each use outdates the adjoints that were recorded before.
    gradients_given = 0

    def __init__(self, source: Source, earlier: Sequence[Source] = ()) -> None:
        self.key, self.func = source.name, source.function
        parameters = [source.annotations[name] for name in source.signature.parameters]
        kept = [old for old in earlier if [old.annotations[name] for name in old.signature.parameters] != parameters]
        self.overloads = [*kept, source]
        functools.update_wrapper(self, source.function, updated=())

    def fitting(
        self, arguments: Sequence[Any], keywords: Mapping[str, Any], find_type: Callable[[Any], Any]
    ) -> tuple[Source, dict[str, Any]] | None:
        """The overload for a call, and its arguments by name. One with exact types comes before a generic one."""
        found = []
        for source in self.overloads:
            try:
                bound = source.signature.bind(*arguments, **keywords)
            except TypeError:
                continue
            pairs = [(source.annotations[name], find_type(given)) for name, given in bound.arguments.items()]
            bound.apply_defaults()
            if all(admits(*pair) for pair in pairs):
                found.append((sum(wanted != given for wanted, given in pairs), source, bound.arguments))
        return min(found, key=lambda fit: fit[0])[1:] if found else None

    def choose(
        self, arguments: Sequence[Any], keywords: Mapping[str, Any], find_type: Callable[[Any], Any]
    ) -> tuple[Source, dict[str, Any]]:
        if found := self.fitting(arguments, keywords, find_type):
            return found
        taken = (name_of(tuple(own.annotations[name] for name in own.signature.parameters)) for own in self.overloads)
        given = name_of(tuple(map(find_type, (*arguments, *keywords.values()))))
        raise WarpCodegenTypeError(f"`{self.key}` takes {' or '.join(taken)}, not {given}")

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        only = self.overloads[0] if len(self.overloads) == 1 else self.choose(arguments, keywords, type_in_kernel)[0]
        return only.function(*arguments, **keywords)

    def __repr__(self) -> str:
        return f"<wp.func {self.key}>"


def func(f: Callable[..., Any] | None = None, **hints: Any) -> Any:
    """Lets kernels call a function. Its parameters need annotations, which may be generic. Options have no effect."""

    def make(function: Callable[..., Any], caller: FrameType) -> Function:
        earlier: Any = caller.f_locals.get(function.__name__)
        is_same = isinstance(earlier, Function) and earlier.func.__module__ == function.__module__
        return Function(Source(function, caller), earlier.overloads if is_same else ())

    return make(f, sys._getframe(1)) if f else lambda function: make(function, sys._getframe(1))


#: They are looked up at each call, since some libraries replace `print`.
_OF_PYTHON = [(builtins, name) for name in ("abs", "len", "max", "min", "pow", "print", "round")]
_OF_PYTHON += [(math, name) for name in ("sin", "cos", "tan", "exp", "log", "sqrt", "floor", "ceil")]


def call(callee: Any, arguments: Sequence[Any], keywords: Mapping[str, Any] | None = None) -> Any:
    """Records a call of anything that a kernel can call."""
    from .._builtins.construct import construct
    from .custom_gradients import inline_with_gradient

    if isinstance(callee, Builtin):
        return callee.record(arguments, keywords or {})
    if isinstance(callee, Function):
        return inline_with_gradient(*callee.choose(arguments, keywords or {}, type_in_kernel))
    if is_data_type(canonical(callee)):
        return construct(canonical(callee), arguments, keywords or {})
    for module, name in _OF_PYTHON:
        if callee is getattr(module, name):
            return BUILTINS[name].record(arguments, keywords or {})
    name = getattr(callee, "__name__", describe(callee))
    raise WarpCodegenError(
        f"a kernel cannot call `{name}`: mark a function with @wp.func, or put the call in wp.static()"
    )
