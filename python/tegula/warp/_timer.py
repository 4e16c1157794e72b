"""`wp.ScopedTimer`."""

import builtins
import time
from collections.abc import MutableMapping
from typing import Any, Self

from . import _devices


class ScopedTimer:
    """Prints how long its block took, and keeps the milliseconds in `elapsed`, and under its name in `dict`."""

    def __init__(
        self, name: str, active: bool = True, print: bool = True, detailed: bool = False,
        dict: MutableMapping[str, list[float]] | None = None, *, synchronize: bool = False, **hints: Any,
    ) -> None:  # fmt: skip
        self.name, self.active, self.print, self.dict, self.synchronize = name, active, print, dict, synchronize
        self.start = self.elapsed = 0.0

    def _now(self) -> float:
        if self.active and self.synchronize:
            _devices.synchronize()
        return time.perf_counter() * 1e3

    def __enter__(self) -> Self:
        self.start = self._now()
        return self

    def __exit__(self, *raised: Any) -> None:
        if not self.active:
            return
        self.elapsed = self._now() - self.start
        if self.dict is not None:
            self.dict.setdefault(self.name, []).append(self.elapsed)
        if self.print:
            builtins.print(f"{self.name} took {self.elapsed:.2f} ms")
