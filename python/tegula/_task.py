"""What the classes of `tegula.models` share: pickling, and how they take their inputs."""

import inspect
import os
import warnings
from collections.abc import Iterable
from typing import Any, Self, TypeVar

_Item = TypeVar("_Item")


class Task:
    """A loaded model. Its pickle holds the arguments that it was made with, and unpickling loads it again."""

    _arguments: tuple[tuple[Any, ...], dict[str, Any]]

    def __new__(cls, *arguments: Any, **options: Any) -> Self:
        task = super().__new__(cls)
        task._arguments = _with_absolute_model(cls, arguments, options)
        return task

    def __reduce__(self) -> tuple[Any, ...]:
        added = {name: value for name, value in vars(self).items() if name not in ("_arguments", "_native")}
        return load, (type(self), *self._arguments), added

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin


def load(kind: type[_Item], arguments: tuple[Any, ...], options: dict[str, Any]) -> _Item:
    """Pickles name this function, so it keeps its name and its module."""
    return kind(*arguments, **options)


def _with_absolute_model(
    kind: type[Task], arguments: tuple[Any, ...], options: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The process that unpickles may have another working directory."""
    try:
        bound = inspect.signature(kind.__init__).bind(None, *arguments, **options)
    except TypeError:
        return arguments, options  # The constructor says what is wrong.
    model = bound.arguments.get("model")
    if isinstance(model, str | os.PathLike) and os.path.exists(model):
        bound.arguments["model"] = os.path.join(os.getcwd(), model)
    return bound.args[1:], bound.kwargs


def listed(items: Iterable[_Item]) -> list[_Item]:
    if isinstance(items, str | bytes | os.PathLike):
        raise TypeError("give a list, even of one input")
    return list(items)


def warn_of_cuts(count: int) -> None:
    if count:
        warnings.warn(f"{count} of the texts were cut to the model's length", stacklevel=3)
