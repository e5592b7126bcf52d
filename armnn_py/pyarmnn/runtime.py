"""`Optimize`, `IRuntime` and their options."""

from __future__ import annotations

import copy
import functools
import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .. import optimizer
from ..api.model import Model
from ..backend.registry import available_backends, backend_ids
from ..core.errors import require
from ..core.tensor_info import TensorInfo as CoreInfo
from ..reports.dot import to_dot
from ..reports.profile_formats import profiled
from .fields import Field, Record, engine_errors, flag, instance, signed, text, unsigned
from .network import INetwork
from .profiler import IProfiler
from .tensors import ConstTensor, Tensor, TensorInfo


class BackendId:
    def __init__(self, id: str) -> None:
        self._id = text(id)

    def Get(self) -> str:
        return self._id

    def IsCpuRef(self) -> bool:
        return self._id == "CpuRef"

    def __repr__(self) -> str:
        return self._id


class IDeviceSpec:
    def GetSupportedBackends(self) -> tuple[BackendId, ...]:
        return tuple(map(BackendId, sorted(available_backends())))

    def __repr__(self) -> str:
        return f"IDeviceSpec {{ supportedBackends: {list(self.GetSupportedBackends())}}}"


class OptimizerOptions(Record):
    _positional = ("m_ReduceFp32ToFp16", "m_Debug", "m_ReduceFp32ToBf16", "m_ImportEnabled")
    m_ReduceFp32ToFp16, m_Debug, m_ReduceFp32ToBf16, m_ImportEnabled = (Field(flag, False) for _ in range(4))


class INetworkProperties(Record):
    m_ImportEnabled, m_ExportEnabled = Field(flag, False), Field(flag, False)

    def __init__(self, importEnabled: bool = False, exportEnabled: bool = False) -> None:
        self.m_ImportEnabled, self.m_ExportEnabled = importEnabled, exportEnabled


class ExternalProfilingOptions(Record):
    m_EnableProfiling, m_FileOnly, m_TimelineEnabled = (Field(flag, False) for _ in range(3))
    m_OutgoingCaptureFile, m_IncomingCaptureFile = Field(text, ""), Field(text, "")
    m_CapturePeriod, m_FileFormat = Field(unsigned, 10000), Field(text, "binary")


class CreationOptions(Record):
    """Kept for programs that set them; none has an effect."""

    m_DynamicBackendsPath, m_EnableGpuProfiling = Field(text, ""), Field(flag, False)
    m_ProfilingOptions = Field(copy.copy, ExternalProfilingOptions())
    m_GpuAccTunedParameters = None


class IOptimizedNetwork:
    def __init__(self, optimized: optimizer.OptimizedNetwork) -> None:
        self._optimized = optimized

    def SerializeToDot(self, fileName: str) -> None:
        try:
            Path(fileName).write_text(to_dot(self._optimized._graph), "utf-8")
        except OSError as error:
            raise RuntimeError(f"the drawing cannot be written: {error}") from None


def Optimize(
    network: INetwork,
    backendPreferences: Sequence[BackendId],
    deviceSpec: IDeviceSpec,
    options: OptimizerOptions | None = None,
) -> tuple[IOptimizedNetwork, tuple[str, ...]]:
    """Backends that are absent are passed over. Each refusal by one that is present gives a warning."""
    wanted = [instance(BackendId, backend).Get() for backend in backendPreferences]
    instance(IDeviceSpec, deviceSpec)
    options = instance(OptimizerOptions, options or OptimizerOptions())
    if options.m_ReduceFp32ToFp16 and options.m_ReduceFp32ToBf16:
        raise RuntimeError("m_ReduceFp32ToFp16 and m_ReduceFp32ToBf16 exclude each other")
    installed = [backend for backend in wanted if backend in backend_ids()]
    if not installed:
        raise RuntimeError(f"none of the backends {wanted} is installed; there are {backend_ids()}")
    warnings: list[str] = []
    settings = optimizer.OptimizerOptions(
        reduce_fp32_to_fp16=options.m_ReduceFp32ToFp16, debug=options.m_Debug
    )
    with engine_errors():
        optimized = optimizer.optimize(instance(INetwork, network)._to_core(warnings), installed, settings)
    warnings += [
        f"{backend} declined {entry.layer_type.name} layer {entry.name!r}: {'; '.join(reasons)}"
        for entry in optimized.placement
        for backend, reasons in entry.declined.items()
        if backend in optimized._backends
    ]
    return IOptimizedNetwork(optimized), tuple(warnings)


class _Loaded(NamedTuple):
    model: Model
    inputs: Mapping[str, CoreInfo]  # by binding id, as text
    outputs: Mapping[str, CoreInfo]
    profiler: IProfiler


def _info(infos: Mapping[str, CoreInfo], binding: int) -> CoreInfo:
    if str(signed(binding)) not in infos:
        raise RuntimeError(f"there is no binding id {binding}; there are: {', '.join(infos)}")
    return infos[str(signed(binding))]


def _arrays(infos: Mapping[str, CoreInfo], tensors: Sequence[Any], kinds: Any) -> dict[str, np.ndarray]:
    arrays = {}
    for binding, tensor in tensors:
        if not isinstance(tensor, kinds):
            raise TypeError(f"binding {binding} cannot take a {type(tensor).__name__}")
        arrays[str(signed(binding))] = tensor._as_array(_info(infos, binding))
    if not len(tensors) == len(arrays) == len(infos):
        raise RuntimeError(f"one tensor is needed for each of the binding ids {', '.join(infos)}")
    return arrays


class IRuntime:
    def __init__(self, options: CreationOptions) -> None:
        instance(CreationOptions, options)
        self._networks: dict[int, _Loaded] = {}
        self._ids = itertools.count()

    def _loaded(self, network_id: int) -> _Loaded:
        if signed(network_id) not in self._networks:
            raise RuntimeError(f"no network is loaded with id {network_id}")
        return self._networks[network_id]

    def GetDeviceSpec(self) -> IDeviceSpec:
        return IDeviceSpec()

    def LoadNetwork(
        self, network: IOptimizedNetwork | Model, networkProperties: INetworkProperties | None = None
    ) -> tuple[int, str]:
        """A `Model`, as from `load_compiled`, has the places of its inputs and outputs as binding ids."""
        instance(INetworkProperties, networkProperties or INetworkProperties())
        with engine_errors():
            model = (
                network
                if isinstance(network, Model)
                else Model(instance(IOptimizedNetwork, network)._optimized)
            )
            require(not model.picture, "a model that takes frames has no TensorInfo: call it, or its `run`")
        outline = model._package.network.outline
        inputs, outputs = (
            {str(k) if model is network else name: info for k, (name, info) in enumerate(ends.items())}
            for ends in (outline.given, outline.results)
        )
        network_id = next(self._ids)
        self._networks[network_id] = _Loaded(model, inputs, outputs, IProfiler())
        return network_id, ""

    def UnloadNetwork(self, networkId: int) -> None:
        self._loaded(networkId)
        del self._networks[networkId]

    def GetInputTensorInfo(self, networkId: int, layerId: int) -> TensorInfo:
        return TensorInfo._from_core(_info(self._loaded(networkId).inputs, layerId))

    def GetOutputTensorInfo(self, networkId: int, layerId: int) -> TensorInfo:
        return TensorInfo._from_core(_info(self._loaded(networkId).outputs, layerId))

    def GetProfiler(self, networkId: int) -> IProfiler:
        return self._loaded(networkId).profiler

    def EnqueueWorkload(
        self, networkId: int, inputTensors: Sequence[Any], outputTensors: Sequence[Any]
    ) -> None:
        loaded = self._loaded(networkId)
        inputs = _arrays(loaded.inputs, inputTensors, ConstTensor | Tensor)
        inputs |= {name: x.view(np.uint8) != 0 for name, x in inputs.items() if x.dtype == bool}
        outputs = _arrays(loaded.outputs, outputTensors, Tensor)
        run = functools.partial(
            loaded.model,
            *map(inputs.__getitem__, loaded.inputs),
            out=list(map(outputs.__getitem__, loaded.outputs)),
        )
        with engine_errors():
            if loaded.profiler.IsProfilingEnabled():
                loaded.profiler._runs.append(profiled(run)[1])
            else:
                run()
