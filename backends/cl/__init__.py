"""GpuAcc: OpenCL kernels for the lowered primitives."""

from __future__ import annotations

from collections.abc import Callable

from armnn_py import BackendOptions, LayerType, WorkloadRequest
from armnn_py.backend.factory import WeightCache

from ..lowering import LoweringBackend
from ..lowering.program import Program
from .device import DeviceInfo, list_devices, open_device
from .launch import Launch
from .memory import ClMemory
from .tuner import Tuner

__all__ = ["ClBackend", "DeviceInfo", "list_devices"]


class ClBackend(LoweringBackend):
    id = "GpuAcc"
    event_prefix = "Cl"
    host_memory = False

    def __init__(self, options: BackendOptions) -> None:
        super().__init__(options)
        self._device = open_device(options.device)
        self._tuner = Tuner(self._device.identity, options.tune, options.tuning_file)

    def create_memory(self, weights: WeightCache) -> ClMemory:
        return ClMemory(self._device)

    def compile(self, program: Program, request: WorkloadRequest) -> Callable[[], None]:
        memory = request.factory.memory
        assert isinstance(memory, ClMemory)
        return Launch(program, memory, self._tuner, alone=request.layer_type is not LayerType.PreCompiled)
