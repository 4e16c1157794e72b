"""Devices, streams and events."""

import contextlib
import contextvars
import dataclasses
import functools
import os
import weakref
from collections.abc import Iterator
from typing import Any, TypeAlias

from .. import _devices, _native
from .._errors import Error


@dataclasses.dataclass(frozen=True, eq=False)
class Device:
    """`cpu`, or a GPU such as `cuda:0`, `vulkan:0` or `metal:0`. It equals any name for itself."""

    alias: str

    @property
    def is_cpu(self) -> bool:
        return self.alias == "cpu"

    @property
    def is_cuda(self) -> bool:
        return self.alias.startswith("cuda")

    @property
    def ordinal(self) -> int:
        return int(self.alias.partition(":")[2] or -1)

    @property
    def name(self) -> str:
        return self.alias

    @property
    def stream(self) -> "Stream":
        return get_stream(self)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Device | str) and self.alias == _full_name(str(other))

    def __hash__(self) -> int:
        return hash(self.alias)

    def __str__(self) -> str:
        return self.alias

    def __repr__(self) -> str:
        return repr(self.alias)


DeviceLike: TypeAlias = Device | str | None
CPU = Device("cpu")

_scoped_device = contextvars.ContextVar[Device | None]("device", default=None)
_scoped_stream = contextvars.ContextVar["Stream | None"]("stream", default=None)
_chosen_device: Device | None = None
_streams: dict[Device, "Stream"] = {}
_live_streams: "weakref.WeakSet[Stream]" = weakref.WeakSet()


def _full_name(name: str) -> str:
    return name if name == "cpu" or ":" in name else f"{name}:0"


@functools.cache
def _open(name: str) -> Device:
    if name == "cpu":
        return CPU
    if name != _full_name(name):
        return _open(_full_name(name))
    _native.synchronize(name)
    return Device(name)


@functools.cache
def get_preferred_device() -> Device:
    """The one that `TEGULA_DEVICE` names, or else, as in Warp, the first CUDA device if there is one."""
    is_chosen = "TEGULA_DEVICE" in os.environ or _native.default_device() != "cpu"
    return _open(_native.default_device() if is_chosen or not is_cuda_available() else "cuda")


def get_device(ident: DeviceLike = None) -> Device:
    """The device of a name, or the current one. Fails, and says why, if it is absent."""
    if ident is None:
        return _scoped_device.get() or _chosen_device or get_preferred_device()
    return ident if isinstance(ident, Device) else _open(ident)


def set_device(ident: DeviceLike) -> None:
    global _chosen_device
    _chosen_device = get_device(ident)


def get_devices() -> list[Device]:
    return [_open(device.name) for device in _devices.devices()]


def get_cuda_devices() -> list[Device]:
    return [device for device in get_devices() if device.is_cuda]


def get_cuda_device_count() -> int:
    return len(get_cuda_devices())


def get_cuda_device(ordinal: int | None = None) -> Device:
    return get_device(f"cuda:{ordinal or 0}")


def is_device_available(device: DeviceLike) -> bool:
    try:
        get_device(device)
    except Error:
        return False
    return True


def is_cpu_available() -> bool:
    return True


def is_cuda_available() -> bool:
    return is_device_available("cuda")


@contextlib.contextmanager
def _setting(variable: contextvars.ContextVar[Any], value: Any) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


@contextlib.contextmanager
def ScopedDevice(device: DeviceLike) -> Iterator[Device]:
    """Makes a device the current one, for this thread."""
    with _setting(_scoped_device, get_device(device)):
        yield get_device()


class Event:
    """A point in a stream's work."""

    def __init__(self, device: DeviceLike = None, **hints: Any) -> None:
        self.device = get_device(device)
        self._native: _native.Event | None = None

    @property
    def is_complete(self) -> bool:
        return self._native is None or self._native.is_complete()


class Stream:
    """A queue of work on a GPU. On the CPU, each launch is done when it returns, whatever its stream."""

    def __init__(self, device: DeviceLike = None, priority: int = 0) -> None:
        self.device, self.priority = get_device(device), priority
        self._native = None if self.device.is_cpu else _native.Stream(self.device.alias)
        _live_streams.add(self)

    def record_event(self, event: Event | None = None) -> Event:
        event = event or Event(self.device)
        event._native = self._native and self._native.record_event()
        return event

    def wait_event(self, event: Event) -> None:
        if self._native is None:
            synchronize_event(event)
        elif event._native is not None:
            self._native.wait_event(event._native)

    def wait_stream(self, other: "Stream", event: Event | None = None) -> None:
        self.wait_event(other.record_event(event))


def get_stream(device: DeviceLike = None) -> Stream:
    """The stream that launches on a device join."""
    own, scoped = get_device(device), _scoped_stream.get()
    if scoped is not None and scoped.device is own:
        return scoped
    return _streams.get(own) or _streams.setdefault(own, Stream(own))


def set_stream(stream: Stream, device: DeviceLike = None, sync: bool = False) -> None:
    if sync:
        stream.wait_stream(get_stream(stream.device))
    _streams[stream.device] = stream


@contextlib.contextmanager
def ScopedStream(stream: Stream | None, sync_enter: bool = True, sync_exit: bool = False) -> Iterator[Stream | None]:
    """Makes a stream and its device the current ones, for this thread."""
    if stream is None:
        yield None
        return
    outer = get_stream(stream.device)
    if sync_enter:
        stream.wait_stream(outer)
    with ScopedDevice(stream.device), _setting(_scoped_stream, stream):
        yield stream
    if sync_exit:
        outer.wait_stream(stream)


def record_event(event: Event | None = None) -> Event:
    return get_stream().record_event(event)


def wait_event(event: Event) -> None:
    get_stream().wait_event(event)


def wait_stream(other_stream: Stream, event: Event | None = None) -> None:
    get_stream().wait_stream(other_stream, event)


def synchronize_event(event: Event) -> None:
    if event._native is not None:
        event._native.synchronize()


def synchronize_stream(stream_or_device: Stream | DeviceLike = None) -> None:
    """Waits for its work, and raises the first error in that."""
    stream = stream_or_device if isinstance(stream_or_device, Stream) else get_stream(stream_or_device)
    if stream._native is not None:
        stream._native.synchronize()


def synchronize_device(device: DeviceLike = None) -> None:
    for stream in list(_live_streams):
        if stream.device is get_device(device):
            synchronize_stream(stream)


def synchronize() -> None:
    for stream in list(_live_streams):
        synchronize_stream(stream)
