"""ONNX Runtime's classes for devices, memory and allocators."""

import dataclasses
import enum
from collections.abc import Mapping
from typing import Self

from ._devices import devices
from ._errors import unsupported


class OrtDeviceVendorId(enum.IntEnum):
    """PCI vendor ids."""

    NONE = 0
    AMD = 0x1002
    NVIDIA = 0x10DE
    ARM = 0x13B5
    MICROSOFT = 0x1414
    HUAWEI = 0x19E5
    QUALCOMM = 0x5143
    INTEL = 0x8086


class OrtAllocatorType(enum.IntEnum):
    INVALID = -1
    ORT_DEVICE_ALLOCATOR = 0
    ORT_ARENA_ALLOCATOR = 1


class OrtMemType(enum.IntEnum):
    CPU_INPUT = -2
    CPU_OUTPUT = -1
    CPU = -1
    DEFAULT = 0


class OrtMemoryInfoDeviceType(enum.IntEnum):
    CPU = 0
    GPU = 1
    FPGA = 2
    NPU = 3


class OrtDeviceMemoryType(enum.IntEnum):
    DEFAULT = 0
    HOST_ACCESSIBLE = 5


def device_name(device_type: str, device_id: int | None = 0) -> str:
    """Tegula's name for a device. The type `gpu` stands for the first kind that this machine has."""
    kind = device_type.lower()
    if kind == "gpu":
        kind = next((device.name.partition(":")[0] for device in devices() if device.name != "cpu"), "cuda")
    if kind not in ("cpu", "cuda", "vulkan", "metal"):
        raise unsupported(f"the device type {device_type!r} is not one of cpu, gpu, cuda, vulkan and metal")
    return kind if kind in ("cpu", "metal") else f"{kind}:{device_id or 0}"


@dataclasses.dataclass(frozen=True)
class OrtDevice:
    """A device, as `OrtDevice.make("cuda", 0)` names it."""

    _name: str

    @classmethod
    def make(cls, ort_device_name: str, device_id: int, vendor_id: int = -1) -> Self:
        return cls(device_name(ort_device_name, device_id))

    def device_id(self) -> int:
        return int(self._name.partition(":")[2] or 0)

    def device_type(self) -> int:
        return int(self._name != "cpu")

    def device_vendor_id(self) -> OrtDeviceVendorId:
        return OrtDeviceVendorId.NVIDIA if self._name.startswith("cuda") else OrtDeviceVendorId.NONE

    def device_mem_type(self) -> int:
        return OrtDeviceMemoryType.DEFAULT


@dataclasses.dataclass(frozen=True)
class OrtMemoryInfo:
    """A device's memory, by a name such as `Cpu` or `Cuda`."""

    name: str
    allocator_type: OrtAllocatorType
    device_id: int
    mem_type: OrtMemType

    @classmethod
    def create_v2(
        cls,
        name: str,
        device_type: OrtMemoryInfoDeviceType,
        vendor_id: int,
        device_id: int,
        device_mem_type: OrtDeviceMemoryType,
        alignment: int,
        allocator_type: OrtAllocatorType,
    ) -> Self:
        on_host = device_type == OrtMemoryInfoDeviceType.CPU or device_mem_type != OrtDeviceMemoryType.DEFAULT
        return cls.of(device_name("cpu" if on_host else "gpu", device_id))

    @classmethod
    def of(cls, device: str) -> Self:
        kind, _, ordinal = device.partition(":")
        return cls(kind.title(), OrtAllocatorType.ORT_ARENA_ALLOCATOR, int(ordinal or 0), OrtMemType.DEFAULT)

    @property
    def device_mem_type(self) -> OrtDeviceMemoryType:
        return OrtDeviceMemoryType.HOST_ACCESSIBLE if self.name.endswith("Pinned") else OrtDeviceMemoryType.DEFAULT

    @property
    def device_vendor_id(self) -> OrtDeviceVendorId:
        return OrtDeviceVendorId.NVIDIA if self.name.startswith("Cuda") else OrtDeviceVendorId.NONE

    @property
    def _device(self) -> str:
        return "cpu" if self.name.endswith("Pinned") else device_name(self.name, self.device_id)


class OrtArenaCfg:
    """Has no effect: all sessions share one pool for each device, which `set_memory_limit` caps."""

    max_mem = 0
    arena_extend_strategy = initial_chunk_size_bytes = max_dead_bytes_per_chunk = -1
    initial_growth_chunk_size_bytes = max_power_of_two_extend_bytes = -1

    def __init__(self, settings: Mapping[str, int] | int, *more: int) -> None:
        in_order = ["max_mem", "arena_extend_strategy", "initial_chunk_size_bytes", "max_dead_bytes_per_chunk"]
        vars(self).update(settings if isinstance(settings, Mapping) else zip(in_order, (settings, *more), strict=True))


def create_and_register_allocator(mem_info: OrtMemoryInfo, arena_cfg: OrtArenaCfg | None, /) -> None:
    """Has no effect: sessions share their memory already."""


def create_and_register_allocator_v2(
    provider: str, mem_info: OrtMemoryInfo, options: Mapping[str, str], arena_cfg: OrtArenaCfg | None, /
) -> None:
    """Has no effect: sessions share their memory already."""
