"""Choosing a kernel's tile sizes by timing them."""

import contextvars
import functools
import inspect
import itertools
import json
import marshal
import math
import platform
import time
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from . import _native
from ._errors import Error, invalid
from ._tensor import Tensor

#: Each candidate is timed at least this often, and for at least this long.
FEWEST_RUNS, SHORTEST_SECONDS = 3, 0.02


def autotune(**choices: Iterable[Any]) -> Callable[[Callable[..., Any]], "Autotuned"]:
    """Has a function, which launches kernels, called with the quickest of some settings.

    Each keyword names one of its parameters, and lists the values to try. The first call for some types, sizes and
    devices times every combination, on copies of its arrays. The choice is kept, on disk too. Sizes count by their
    nearest power of two.
    """
    listed = {name: list(values) for name, values in choices.items()}
    if not listed or not all(listed.values()):
        raise invalid("autotune needs at least one parameter, and at least one value for each")
    candidates = [dict(zip(listed, values, strict=True)) for values in itertools.product(*listed.values())]
    return lambda function: Autotuned(function, candidates)


class Autotuned:
    """What `autotune` makes. `choices` has the settings that it has used, by a description of the arguments."""

    def __init__(self, function: Callable[..., Any], candidates: list[dict[str, Any]]) -> None:
        self._function, self._candidates = function, candidates
        self.choices: dict[str, dict[str, Any]] = {}
        functools.update_wrapper(self, function)

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        if given := options.keys() & self._candidates[0].keys():
            raise invalid(f"autotune chooses `{given.pop()}`: to give it yourself, call `__wrapped__`")
        values = [*arguments, *(options[name] for name in sorted(options))]
        if any(map(_is_traced, values)):
            # A trace has nothing to time.
            return self._function(*arguments, **options, **next(reversed(self.choices.values()), self._candidates[0]))
        case = json.dumps([_native.threads(), sorted(options), *map(_describe, values)])
        if case not in self.choices:
            self.choices[case] = self._candidates[self._recall_or_measure(case, arguments, options)]
        return self._function(*arguments, **options, **self.choices[case])

    def _recall_or_measure(self, case: str, arguments: tuple[Any, ...], options: dict[str, Any]) -> int:
        from .warp import _cache, _jit

        code = inspect.unwrap(self._function).__code__
        machine = [_native.VERSION, platform.node(), platform.machine(), _jit.is_available()]
        key = repr([machine, code.co_filename, marshal.dumps(code, 2), self._candidates, case])
        if (stored := _cache.read(key)) is not None:
            return int(stored)
        times, failures = [], []
        for settings in self._candidates:
            try:
                times.append(contextvars.copy_context().run(self._seconds, arguments, options | settings))
            except Error as failure:  # Its tiles may be too large for the device.
                times.append(math.inf)
                failures.append(failure)
        if len(failures) == len(times):
            raise failures[0]
        _cache.write(key, b"%d" % (best := times.index(min(times))))
        return best

    def _seconds(self, arguments: tuple[Any, ...], options: dict[str, Any]) -> float:
        """The best of several runs, after one that compiles. It changes the context that it runs in."""
        from .warp import _capture, _dispatch, _taping, synchronize

        # Kernels may also write to arrays that are no arguments, or are inside objects. Those are put back.
        undo: list[Callable[[], None]] = []
        _capture.capturing.set(None)
        _taping.taping.set(None)
        _dispatch.before_write.set(lambda written: undo.append(_restorer(written)))
        times: list[float] = []
        while len(times) <= FEWEST_RUNS or sum(times[1:]) < SHORTEST_SECONDS:
            copies: dict[int, Any] = {}
            own, named = _copy(arguments, copies), _copy(options, copies)
            try:
                synchronize()
                start = time.perf_counter()
                self._function(*own, **named)
                synchronize()
                times.append(time.perf_counter() - start)
            finally:
                _dispatch.before_write.set(None)
                for restore in reversed(undo):
                    restore()
        return min(times[1:])


def _restorer(written: Any) -> Callable[[], None]:
    from .warp import array, clone, copy

    if isinstance(written, array):
        return functools.partial(copy, written, clone(written))
    saved = written.clone() if isinstance(written, Tensor) else None
    return lambda: None if saved is None else written._assign(saved.clone())


def _is_traced(value: Any) -> bool:
    return isinstance(value, _native.Dim) or isinstance(value, Tensor) and value._is_traced


def _describe(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_describe(item) for item in value]
    if hasattr(value, "shape") and hasattr(value, "dtype"):
        return [str(value.dtype), str(getattr(value, "device", "cpu")), _describe([int(size) for size in value.shape])]
    if type(value) is int:
        return round(math.log2(abs(value) + 1))
    return value if isinstance(value, bool | str) else type(value).__name__


def _copy(value: Any, copies: dict[int, Any]) -> Any:
    """A kernel writes in place, so a trial must leave the caller's arrays alone."""
    from .warp import array, clone
    from .warp._structs import Struct

    if type(value) in (list, tuple):
        return type(value)(_copy(item, copies) for item in value)
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make(_copy(item, copies) for item in value)
    if isinstance(value, dict):
        return {name: _copy(item, copies) for name, item in value.items()}
    if isinstance(value, Struct):
        vars(made := type(value)()).update(_copy(vars(value), copies))
        return made
    if id(value) not in copies:
        is_tensor = hasattr(value, "__dlpack__") and hasattr(value, "clone")
        copies[id(value)] = (
            clone(value)
            if isinstance(value, array)
            else value.copy()
            if isinstance(value, np.ndarray)
            else value.clone()
            if is_tensor
            else value
        )
    return copies[id(value)]
