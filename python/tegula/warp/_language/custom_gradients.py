"""`wp.func_grad`: a function's gradient, as its author gives it."""

import dataclasses
import sys
from collections.abc import Callable
from typing import Any

from .._annotations import name_of
from .._errors import WarpCodegenError, WarpCodegenTypeError
from .arrays import ArrayView
from .functions import Function
from .places import Held, Place
from .rules import is_differentiated, with_rule
from .source import Source
from .statements import inline
from .threads import thread
from .tiles import Tile
from .values import Value, as_value, constant, is_constant, zero
from .variables import Variable


def func_grad(forward_fn: Function) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Marks the gradient of a `wp.func`. It takes that function's parameters, and then the adjoint of each result.

    It adds to `wp.adjoint[x]`, for each parameter `x`.
    """
    if not isinstance(forward_fn, Function):
        raise TypeError(f"wp.func_grad takes a function that is marked with @wp.func, not {forward_fn!r}")

    def attach(function: Callable[..., Any]) -> Callable[..., Any]:
        gradient = Source(function, sys._getframe(1))
        taken = _parameter_types(gradient)
        fitting = [own for own in forward_fn.overloads if taken[: len(types := _parameter_types(own))] == types]
        if not fitting:
            raise WarpCodegenTypeError(
                f"{gradient.place()}: `{gradient.name}` takes {name_of(tuple(taken))}, which does not begin with the "
                f"parameters of `{forward_fn.key}`"
            )
        max(fitting, key=lambda own: len(own.signature.parameters)).gradient = gradient
        Function.gradients_given += 1
        return function

    return attach


def _parameter_types(source: Source) -> list[Any]:
    return [source.annotations[name] for name in source.signature.parameters]


def _gradient_view(view: ArrayView) -> ArrayView:
    """Where an array has no gradient, it reads as zero and ignores what is written."""
    gradients = thread().gradients or {}
    kept = [parameter for parameter in view.parameters if parameter in gradients]
    if view.is_local or 0 < len(kept) < len(view.parameters):
        raise WarpCodegenError("a custom gradient cannot take a local array, or a choice of which only some have one")
    chosen = constant(0)
    for parameter in kept:
        chosen = view.chosen.eq(parameter).choose(constant(gradients[parameter]), chosen)
    parameters = tuple(gradients[parameter] for parameter in kept)
    return dataclasses.replace(view, parameters=parameters, chosen=chosen, is_plain=view.is_plain and bool(kept))


class _Adjoint:
    """What `wp.adjoint[x]` stands for."""

    def __init__(self, name: str, x: Any) -> None:
        self.x, self.variable = x, Variable(f"`wp.adjoint[{name}]`")
        if isinstance(x, Value):
            self.variable = Variable.holding(self.variable.name, zero(x.type))
        self.tile = Tile.zeros(x.dtype, x.shape) if isinstance(x, Tile) else None

    def reach(self) -> Any:
        if isinstance(x := self.x, ArrayView):
            return _gradient_view(x)
        if self.tile is not None:
            return self.tile.view(self.tile.shape, self.tile.strides)
        if not isinstance(x, Value):
            raise WarpCodegenTypeError(f"{self.variable.name} is not the adjoint of a value, an array or a tile")
        arrays = {path: _gradient_view(view) for path, view in x.arrays.items()}
        own = Held(Value(x.type, self.total().regs, arrays), lambda new: self.variable.set(Value(x.type, new.regs)))
        return Place.of(own, x.type)

    def total(self) -> Value | Tile:
        return as_value(self.variable.get()) if self.tile is None else self.tile


def inline_with_gradient(source: Source, arguments: dict[str, Any]) -> Any:
    """As `inline`. If the kernel is to be differentiated, the function's own gradient is recorded beside it."""
    if (gradient := source.gradient) is None or not is_differentiated():
        return inline(source, arguments)
    given = {name: as_value(x) if is_constant(x) else x for name, x in arguments.items()}
    names, is_tuple = list(gradient.signature.parameters), False

    def copies() -> list[Any]:
        return [x.copy() if isinstance(x, Tile) else x for x in given.values()]

    def forward() -> list[Value | Tile]:
        nonlocal is_tuple
        own = copies()
        for tile in (x for x in own if isinstance(x, Tile)):
            tile.storage.is_detached = True
        result = inline(source, dict(zip(given, own, strict=True)))
        is_tuple = isinstance(result, tuple)
        items = result if is_tuple else () if result is None else (result,)
        return [item if isinstance(item, Tile) else as_value(item) for item in items]

    def backward(seeds: list[Any]) -> list[Value | Tile]:
        if len(names) != len(given) + len(seeds):
            raise WarpCodegenTypeError(
                f"{gradient.place()}: `{gradient.name}` must take the {len(given)} parameters of `{source.name}`, and "
                f"the adjoints of its {len(seeds)} results"
            )
        adjoints = {name: _Adjoint(name, x) for name, x in zip(names, given.values(), strict=False)}
        named = dict(zip(names, [*copies(), *seeds], strict=True))
        inline(gradient, named, {name: adjoint.reach for name, adjoint in adjoints.items()})
        return [adjoint.total() for adjoint in adjoints.values() if isinstance(adjoint.x, Value | Tile)]

    results = with_rule([x for x in given.values() if isinstance(x, Value | Tile)], forward, backward)
    return tuple(results) if is_tuple else next(iter(results), None)
