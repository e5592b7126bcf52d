"""Devices, memories and allocators. Tensors are always in host memory, so these only describe it."""

from __future__ import annotations

import enum
from dataclasses import dataclass, field
from typing import Any, Self

from .providers import CPU

_DEVICE_TYPES = {"cpu": 0, "cuda": 1, "gpu": 1, "dml": 1, "webgpu": 1, "cann": 3, "npu": 3}


class OrtAllocatorType(enum.IntEnum):
    INVALID = -1
    ORT_DEVICE_ALLOCATOR = 0
    ORT_ARENA_ALLOCATOR = 1


class OrtMemType(enum.IntEnum):
    CPU_INPUT = -2
    CPU_OUTPUT = CPU = -1
    DEFAULT = 0


class OrtDeviceMemoryType(enum.IntEnum):
    DEFAULT = 0
    HOST_ACCESSIBLE = 5


class OrtMemoryInfoDeviceType(enum.IntEnum):
    CPU, GPU, FPGA, NPU = range(4)


class OrtHardwareDeviceType(enum.IntEnum):
    CPU, GPU, NPU = range(3)


class OrtDeviceVendorId(enum.IntEnum):
    """These are PCI's numbers."""

    NONE, AMD, NVIDIA, ARM = 0, 0x1002, 0x10DE, 0x13B5
    MICROSOFT, HUAWEI, QUALCOMM, INTEL = 0x1414, 0x19E5, 0x5143, 0x8086


class OrtDevice:
    """Stands for ONNX Runtime's Python class of this name, and for the native one that it wraps."""

    def __init__(self, device_type: int, memory_type: int, device_id: int, vendor_id: int = 0) -> None:
        self._type, self._memory, self._id, self._vendor = device_type, memory_type, device_id, vendor_id

    @classmethod
    def make(cls, ort_device_name: str, device_id: int, vendor_id: int = -1) -> Self:
        if ort_device_name not in _DEVICE_TYPES:
            raise ValueError(f"Unsupported device type: {ort_device_name}")
        usual = OrtDeviceVendorId.NVIDIA if ort_device_name == "cuda" else OrtDeviceVendorId.NONE
        return cls(_DEVICE_TYPES[ort_device_name], 0, device_id, usual if vendor_id < 0 else vendor_id)

    @staticmethod
    def cpu() -> int:
        return _DEVICE_TYPES["cpu"]

    @staticmethod
    def default_memory() -> int:
        return OrtDeviceMemoryType.DEFAULT

    def device_type(self) -> int:
        return self._type

    def device_mem_type(self) -> int:
        return self._memory

    def device_id(self) -> int:
        return self._id

    def device_vendor_id(self) -> int:
        return self._vendor

    def _get_c_device(self) -> Self:
        return self


def require_cpu(device: str | OrtDevice) -> None:
    if device != "cpu" and not (isinstance(device, OrtDevice) and device.device_type() == OrtDevice.cpu()):
        raise RuntimeError(f"tensors are in host memory: the device must be 'cpu', not {device!r}")


@dataclass(frozen=True)
class OrtMemoryInfo:
    name: str
    allocator_type: OrtAllocatorType
    device_id: int
    mem_type: OrtMemType
    device_mem_type: OrtDeviceMemoryType = OrtDeviceMemoryType.DEFAULT
    device_vendor_id: int = 0

    @classmethod
    def create_v2(
        cls, name: str, kind: int, vendor: int, number: int, memory: Any, alignment: int, allocator: Any, /
    ) -> Self:
        return cls(name, allocator, number, OrtMemType.DEFAULT, memory, vendor)


HOST_MEMORY = OrtMemoryInfo("Cpu", OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, OrtMemType.DEFAULT)


@dataclass(frozen=True)
class OrtHardwareDevice:
    type: OrtHardwareDeviceType = OrtHardwareDeviceType.CPU
    vendor: str = ""
    vendor_id: int = 0
    device_id: int = 0
    metadata: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class OrtEpDevice:
    ep_name: str = CPU
    ep_vendor: str = "armnn_py"
    ep_metadata: dict[str, str] = field(default_factory=dict)
    ep_options: dict[str, str] = field(default_factory=dict)
    device: OrtHardwareDevice = field(default_factory=OrtHardwareDevice)


def get_ep_devices() -> list[OrtEpDevice]:
    return [OrtEpDevice()]


class OrtArenaCfg:
    def __init__(self, *settings: Any) -> None:
        """Arenas are sized by the plans, so the settings have no effect."""


def create_and_register_allocator(memory_info: OrtMemoryInfo, arena: OrtArenaCfg | None, /) -> None:
    """Each model has its own arenas."""


def create_and_register_allocator_v2(provider: str, memory_info: OrtMemoryInfo, *settings: Any) -> None:
    """Each model has its own arenas."""
