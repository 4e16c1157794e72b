"""ONNX Runtime's execution providers, as names for devices."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from . import _native
from ._devices import devices
from ._errors import invalid

Provider: TypeAlias = str | tuple[str, Mapping[str, Any]]

CPU = "CPUExecutionProvider"
_KINDS = {
    "CUDAExecutionProvider": "cuda",
    "VulkanExecutionProvider": "vulkan",
    "MetalExecutionProvider": "metal",
    CPU: "cpu",
}


def _kind(device: str) -> str:
    return device.partition(":")[0]


def get_available_providers() -> list[str]:
    """The providers that have a device on this machine, the CPU last."""
    present = {_kind(device.name) for device in devices()}
    return [name for name, kind in _KINDS.items() if kind in present]


def get_device() -> str:
    """Gives "GPU" if one is available, and otherwise "CPU"."""
    return "CPU" if get_available_providers() == [CPU] else "GPU"


def provider_of(device: str) -> str:
    return next(name for name, kind in _KINDS.items() if kind == _kind(device))


def pair_up(
    providers: Sequence[Provider] | None, options: Sequence[Mapping[str, Any]] | None
) -> list[tuple[str, dict[str, Any]]]:
    """Each provider with its options, however the two were given."""
    if isinstance(providers, str):
        raise invalid(f"providers is a list: write [{providers!r}]")
    pairs = [(it, {}) if isinstance(it, str) else (it[0], dict(it[1])) for it in providers or []]
    if not options:
        return pairs
    if len(options) != len(pairs):
        raise invalid(f"there are {len(pairs)} providers, but provider_options for {len(options)}")
    return [(name, {**own, **more}) for (name, own), more in zip(pairs, options, strict=True)]


def choose_device(providers: list[tuple[str, dict[str, Any]]]) -> str:
    """The first provider that is available, or else the CPU. With no list, the default device and no other."""
    if not providers:
        return _native.default_device()
    skipped, device = [], "cpu"
    for name, options in providers:
        if name == CPU:
            break
        kind, ordinal = _KINDS.get(name), int(options.get("device_id", 0))
        candidate = "metal" if (kind, ordinal) == ("metal", 0) else f"{kind}:{ordinal}"
        if kind and any(available.name == candidate for available in devices()):
            device = candidate
            break
        skipped.append(f"{name} (device {ordinal})" if ordinal else name)
    if skipped:
        warnings.warn(f"not available: {', '.join(skipped)}; falling back to {provider_of(device)}", stacklevel=4)
    return device
