"""GpuAcc as the core sees it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import Any

from armnn_py import BackendOptions, LayerType, WorkloadInfo
from armnn_py.backend.base import Room
from armnn_py.backend.executable import CompileRequest
from armnn_py.backend.weights import WeightCache
from armnn_py.layers.definition import Descriptor

from ..lowering.backend import LoweringBackend
from ..lowering.primitives import Attend, AttendToHalves, BlockProduct, Fourier
from ..lowering.program import Offered, Program
from ..lowering.workloads import needs_int64
from .arrays import ClArrays, is_device_array
from .checking import check_device
from .compiler import Compiler
from .device import driver_errors, open_device
from .launch import ClExecutable
from .memory import ClMemory
from .spectral import longest_passes
from .tuner import Tuner


class ClBackend(LoweringBackend):
    id = "GpuAcc"
    event_prefix = "Cl"
    host_memory = False
    _room_for_counts = Room(rows=1 << 22, elements=1 << 22)
    _offered: Offered = MappingProxyType(dict.fromkeys((Attend, AttendToHalves, BlockProduct), math.inf))

    def __init__(self, options: BackendOptions) -> None:
        super().__init__(options)
        self._device = open_device(options.device)
        self._offered = {**self._offered, Fourier: longest_passes(self._device.traits)}
        self._has_float64 = "cl_khr_fp64" in self._device.handle.extensions.split()
        self._tuner = Tuner(self._device.identity, options.tune, options.tuning_file)
        self._twin: ClBackend | None = None

    def _refusals(
        self, layer_type: LayerType, descriptor: Descriptor | None, info: WorkloadInfo
    ) -> tuple[str, ...]:
        reasons = super()._refusals(layer_type, descriptor, info)
        if (
            reasons
            or self._device.traits.int64
            or not needs_int64(layer_type, descriptor, info, self._offered)
        ):
            return reasons
        return ("the device has no 64-bit integers",)

    def _check_device(self) -> dict[str, Any]:
        return check_device(self.options.device)

    def create_memory(self, weights: WeightCache) -> ClMemory:
        return ClMemory(self._device, self.options.thread_count)

    def compile(self, program: Program, request: CompileRequest) -> ClExecutable:
        with driver_errors():
            compiler = Compiler(program, self._device, self._tuner, self.options)
            executable = compiler.executable(alone=request.layer_type is not LayerType.PreCompiled)
        labelled = (
            launch._replace(layers=tuple(layers and self._label(layers) for layers in launch.layers))
            for launch in executable.launches
        )
        return executable._replace(launches=tuple(labelled))

    def _device_arrays(self, values: Sequence[Any]) -> ClArrays | None:
        """Buffers cannot leave their context, so arrays of another one get a twin of this backend there."""
        array = next(filter(is_device_array, values), None)
        if array is None:
            return None
        backend: ClBackend | None = self
        if array.context != self._device.context:
            backend = self._twin
        if backend is None or array.context != backend._device.context:
            backend = self._twin = ClBackend(replace(self.options, device=array.queue or array.context))
        return ClArrays(backend, backend._device, array.queue)
