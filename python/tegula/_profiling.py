"""The file that `SessionOptions.enable_profiling` asks for: a trace for Chrome or Perfetto."""

import datetime
import json
import os
import threading
import time
from typing import Any

from . import _native

#: Bounds the memory of a session that is profiled for good.
_MAX_EVENTS = 1_000_000


class Profiler:
    def __init__(self, prefix: str) -> None:
        stamp = datetime.datetime.now().strftime("%Y-%m-%d_%H-%M-%S_%f")
        self._path = f"{prefix}_{stamp}.json"
        self._absolute_path = os.path.abspath(self._path)
        self._events: list[dict[str, Any]] = []
        self.start_time_ns = time.time_ns()
        self.native = _native.Profile()

    def _add(self, category: str, name: str, start: int, duration: int, details: dict[str, str]) -> None:
        if len(self._events) < _MAX_EVENTS:
            place = {"pid": os.getpid(), "tid": threading.get_native_id()}
            times = {"dur": duration, "ts": start, "ph": "X"}
            self._events.append({"cat": category, **place, **times, "name": name, "args": details})

    def record(self, name: str, start: int, provider: str) -> None:
        """Adds a call of the session that ends now, and the ops that it ran."""
        end = self.native.now()
        for op, origin, inputs, began, duration in self.native.take():
            details = {"op_name": op, "provider": provider, "inputs": inputs}
            self._add("Node", f"{origin or op}_kernel_time", began, duration, details)
        self._add("Session", name, start, end - start, {})

    def write(self) -> str:
        with open(self._absolute_path, "w", encoding="utf-8") as file:
            json.dump(self._events, file)
        return self._path
