"""ONNX Runtime's execution providers, as names for devices."""

import dataclasses
import enum
import itertools
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from . import _native
from ._devices import DeviceInfo, devices
from ._ort_memory import OrtDevice, OrtDeviceMemoryType, OrtMemoryInfo

Provider: TypeAlias = str | tuple[str, Mapping[str, Any]]
Providers: TypeAlias = list[tuple[str, dict[str, Any]]]

CPU = "CPUExecutionProvider"
_KINDS = {
    "CUDAExecutionProvider": "cuda",
    "VulkanExecutionProvider": "vulkan",
    "MetalExecutionProvider": "metal",
    CPU: "cpu",
}


def provider_of(device: str) -> str:
    return next(name for name, kind in _KINDS.items() if kind == device.partition(":")[0])


def _useful_devices() -> list[DeviceInfo]:
    """The real GPUs, then the CPU. A software GPU driver is hundreds of times slower, so it is used only by name."""
    return sorted((device for device in devices() if not device.is_software), key=lambda device: device.name == "cpu")


def get_all_providers() -> list[str]:
    """The providers that Tegula has, whether or not this machine has their devices."""
    return list(_KINDS)


def get_available_providers() -> list[str]:
    """The providers that have hardware on this machine, the CPU last."""
    return list(dict.fromkeys(provider_of(device.name) for device in _useful_devices()))


def get_device() -> str:
    """Gives "GPU" if CUDA is available, since callers take that word to mean CUDA, and otherwise "CPU"."""
    return "GPU" if "CUDAExecutionProvider" in get_available_providers() else "CPU"


class OrtHardwareDeviceType(enum.IntEnum):
    CPU = 0
    GPU = 1
    NPU = 2


@dataclasses.dataclass(frozen=True)
class OrtHardwareDevice:
    """A processor. Its `device_id` is the number that a provider's option of that name takes."""

    type: OrtHardwareDeviceType
    device_id: int
    vendor_id: int
    vendor: str
    metadata: dict[str, str]


@dataclasses.dataclass(frozen=True)
class OrtEpDevice:
    """A provider with one of its devices, for `SessionOptions.add_provider_for_devices`."""

    ep_name: str
    ep_vendor: str
    ep_metadata: dict[str, str]
    ep_options: dict[str, str]
    device: OrtHardwareDevice

    def memory_info(self, memory_type: OrtDeviceMemoryType) -> OrtMemoryInfo:
        is_own = memory_type == OrtDeviceMemoryType.DEFAULT
        return OrtMemoryInfo.of(_device_name(self.ep_name, self.ep_options) if is_own else "cpu")


def ep_device_of(name: str) -> OrtEpDevice:
    device = OrtDevice(name)
    vendor = device.device_vendor_id()
    kind = OrtHardwareDeviceType(device.device_type())
    hardware = OrtHardwareDevice(kind, device.device_id(), vendor, vendor.name if vendor else "", {})
    options = {"device_id": str(device.device_id())} if ":" in name else {}
    return OrtEpDevice(provider_of(name), "Tegula", {"version": _native.VERSION}, options, hardware)


def get_ep_devices() -> list[OrtEpDevice]:
    """Each device of the available providers, the CPU last."""
    return [ep_device_of(device.name) for device in _useful_devices()]


def pair_up(providers: Sequence[Provider] | None, options: Sequence[Mapping[str, Any]] | None) -> Providers:
    """Each provider with its options, however the two were given."""
    listed = [providers] if isinstance(providers, str) else providers or []
    pairs = [(it, {}) if isinstance(it, str) else (it[0], dict(it[1])) for it in listed]
    options = [options] if isinstance(options, Mapping) else options or []
    if pairs and options and len(options) != len(pairs):
        warnings.warn(f"there are {len(pairs)} providers, but provider_options for {len(options)}", stacklevel=3)
    padded = itertools.chain(options, itertools.repeat(None))
    return [(name, {**own, **(more or {})}) for (name, own), more in zip(pairs, padded, strict=False)]


def _device_name(provider: str, options: Mapping[str, Any]) -> str:
    kind, ordinal = _KINDS.get(provider), int(options.get("device_id") or 0)
    return kind if kind == "cpu" or (kind == "metal" and ordinal == 0) else f"{kind}:{ordinal}"


def choose_device(providers: Providers) -> str:
    """The first provider that is available, or else the CPU. With no list, the default device."""
    if not providers:
        return _native.default_device()
    skipped, device = [], "cpu"
    for name, options in itertools.takewhile(lambda provider: provider[0] != CPU, providers):
        if name in _KINDS and any(available.name == _device_name(name, options) for available in devices()):
            device = _device_name(name, options)
            break
        skipped.append(f"{name} (device {options['device_id']})" if options.get("device_id") else name)
    if skipped:
        warnings.warn(f"not available: {', '.join(skipped)}; falling back to {provider_of(device)}", stacklevel=4)
    return device


def choose_precision(providers: Providers, device: str) -> str:
    """What the options of the chosen device's provider ask for: our own `precision`, or ONNX Runtime's `use_tf32`."""
    options = next((options for name, options in providers if name == provider_of(device)), {})
    asks_for_tf32 = device != "cpu" and str(options.get("use_tf32")).lower() in ("1", "true")
    return str(options.get("precision", "tf32" if asks_for_tf32 else "f32"))
