"""Warp's graphs: launches and copies that are recorded once, and run many times."""

import contextvars
import functools
from collections.abc import Callable
from typing import Any, ParamSpec, Self

P = ParamSpec("P")


class Graph:
    """The calls that were captured. Replaying them does what the calls would, and is no quicker."""

    def __init__(self) -> None:
        self.steps: list[Callable[[], None]] = []


capturing = contextvars.ContextVar[Graph | None]("capturing", default=None)


def replayable(function: Callable[P, None]) -> Callable[P, None]:
    """During a capture, a call is recorded instead of made."""

    @functools.wraps(function)
    def call(*arguments: P.args, **options: P.kwargs) -> None:
        if (graph := capturing.get()) is None:
            function(*arguments, **options)
        else:
            graph.steps.append(functools.partial(function, *arguments, **options))

    return call


def capture_begin(*where: Any, **hints: Any) -> None:
    if capturing.get() is not None:
        raise RuntimeError("a capture has begun already")
    capturing.set(Graph())


def capture_end(*where: Any, **hints: Any) -> Graph:
    if (graph := capturing.get()) is None:
        raise RuntimeError("no capture has begun")
    capturing.set(None)
    return graph


@replayable
def capture_launch(graph: Graph, stream: Any = None) -> None:
    for step in graph.steps:
        step()


class ScopedCapture:
    def __init__(self, *where: Any, **hints: Any) -> None:
        self.graph: Graph | None = None

    def __enter__(self) -> Self:
        capture_begin()
        return self

    def __exit__(self, *raised: Any) -> None:
        self.graph = capture_end()
