"""Code that has a rule of its own for its gradient."""

import contextvars
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ..._native import Builder
from .threads import recording, thread
from .tiles import Tile, of_lanes
from .values import Value
from .variables import declare_like

_has_rule = contextvars.ContextVar("has_rule", default=False)


def is_differentiated() -> bool:
    """Of the code at hand. Neither a rule is, nor the code that it is for."""
    return (own := recording.get()) is not None and own.gradients is not None and not _has_rule.get()


def with_rule(
    inputs: Sequence[Value | Tile], forward: Callable[[], Sequence[Any]], backward: Callable[[list[Any]], Sequence[Any]]
) -> list[Any]:
    """What `forward` gives. `backward` takes the adjoints of that, and gives those of the inputs."""
    if not is_differentiated():
        return list(forward())
    passed, results, outputs = [*map(_to_block, inputs)], list[Value | Tile](), list[Value | Tile]()

    def compute() -> list[int]:
        results.extend(forward())
        outputs.extend(map(_to_block, results))
        return _registers(outputs)

    def go_back() -> list[int]:
        return _registers(map(_to_block, backward([*map(_from_block, seeds, results)])))

    token = _has_rule.set(True)
    try:
        first = Builder.region(compute, ())
        seeds, made = ([*map(declare_like, outputs)] for _ in range(2))
        second = Builder.region(go_back, _registers(seeds))
    finally:
        _has_rule.reset(token)
    Builder.push(("CustomGradient",), _registers(passed), (first, second), _registers(made))
    return [*map(_from_block, made, results)]


def _to_block(thing: Value | Tile) -> Value | Tile:
    """Only tiles pass in and out of an instruction that a whole block runs."""
    if isinstance(thing, Tile):
        return thing.copy()
    return thing if thread().plan.lanes() is None or thread().is_per_element else of_lanes(thing)


def _from_block(passed: Value | Tile, like: Value | Tile) -> Value | Tile:
    return passed.at(thread().lane) if isinstance(passed, Tile) and isinstance(like, Value) else passed


def _registers(things: Iterable[Value | Tile]) -> list[int]:
    return [reg for thing in things for reg in thing.regs]
