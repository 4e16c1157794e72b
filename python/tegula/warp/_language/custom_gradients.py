"""`wp.func_grad`: a function's gradient, as its author gives it."""

import contextvars
import dataclasses
import sys
from collections.abc import Callable, Iterable
from typing import Any

from ..._native import Builder
from .._annotations import name_of
from .._errors import WarpCodegenError, WarpCodegenTypeError
from .arrays import ArrayView
from .functions import Function
from .places import Held, Place
from .source import Source
from .statements import inline
from .threads import thread
from .tiles import Tile, declare, of_lanes
from .values import Value, as_value, constant, is_constant, zero
from .variables import Variable

#: Whether the code at hand is a function that has a gradient of its own, or that gradient. Neither is differentiated.
_is_replaced = contextvars.ContextVar("is_replaced", default=False)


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


def _to_block(thing: Value | Tile) -> Value | Tile:
    """Only tiles pass in and out of an instruction that a whole block runs."""
    if isinstance(thing, Tile):
        return thing.copy()
    return thing if thread().plan.lanes() is None or thread().is_per_element else of_lanes(thing)


def _from_block(passed: Value | Tile, like: Value | Tile) -> Value | Tile:
    return passed.at(thread().lane) if isinstance(passed, Tile) and isinstance(like, Value) else passed


def _declare_like(thing: Value | Tile) -> Value | Tile:
    if isinstance(thing, Tile):
        return Tile.over(thing.dtype, thing.shape, declare(thing.dtype, thing.shape))
    return Value(thing.type, [Builder.declare(leaf._name_, ()) for leaf in thing.type._leaves_], thing.arrays)


def _registers(things: Iterable[Value | Tile]) -> list[int]:
    return [reg for thing in things for reg in thing.regs]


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
    if source.gradient is None or thread().gradients is None or _is_replaced.get():
        return inline(source, arguments)
    token = _is_replaced.set(True)
    try:
        return _inline_both(source, source.gradient, arguments)
    finally:
        _is_replaced.reset(token)


def _inline_both(source: Source, gradient: Source, arguments: dict[str, Any]) -> Any:
    given = {name: as_value(x) if is_constant(x) else x for name, x in arguments.items()}
    inputs = {name: _to_block(x) for name, x in given.items() if isinstance(x, Value | Tile)}
    results: list[Value | Tile] = []
    outputs: list[Value | Tile] = []
    is_tuple = False

    def forward() -> list[int]:
        nonlocal is_tuple
        own = {name: x.copy() if isinstance(x, Tile) else x for name, x in given.items()}
        for tile in (x for x in own.values() if isinstance(x, Tile)):
            tile.storage.is_detached = True
        result = inline(source, own)
        is_tuple = isinstance(result, tuple)
        items = result if is_tuple else () if result is None else (result,)
        results.extend(item if isinstance(item, Tile) else as_value(item) for item in items)
        outputs.extend(map(_to_block, results))
        return _registers(outputs)

    first = Builder.region(forward, ())
    seeds, made = ([*map(_declare_like, outputs)] for _ in range(2))
    names = list(gradient.signature.parameters)
    if len(names) != len(given) + len(seeds):
        raise WarpCodegenTypeError(
            f"{gradient.place()}: `{gradient.name}` must take the {len(given)} parameters of `{source.name}`, and the "
            f"adjoints of its {len(seeds)} results"
        )

    def backward() -> list[int]:
        own = [x.copy() if isinstance(x, Tile) else x for x in given.values()]
        adjoints = {name: _Adjoint(name, x) for name, x in zip(names, given.values(), strict=False)}
        named = dict(zip(names, [*own, *map(_from_block, seeds, results)], strict=True))
        inline(gradient, named, {name: adjoint.reach for name, adjoint in adjoints.items()})
        wanted = (adjoint for name, adjoint in zip(given, adjoints.values(), strict=True) if name in inputs)
        return _registers(_to_block(adjoint.total()) for adjoint in wanted)

    second = Builder.region(backward, _registers(seeds))
    Builder.push(("CustomGradient",), _registers(inputs.values()), (first, second), _registers(made))
    returned = tuple(map(_from_block, made, results))
    return returned if is_tuple else next(iter(returned), None)
