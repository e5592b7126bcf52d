"""The workload factory that all backends share."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..core.errors import InvalidArgumentError, UnsupportedError, require
from ..core.resources import preparing
from ..core.sizes import Trace
from ..core.tensor_info import TensorInfo, check_size
from ..layers import LayerType
from ..layers.definition import Descriptor, definition_of
from .descriptions import QueueDescriptor, WorkloadInfo
from .executable import CompileRequest, Executable, workspace_info
from .memory import Memory, TensorHandle
from .weights import WeightCache
from .workload import TimedLaunch, Workload

if TYPE_CHECKING:
    from .base import Backend


@dataclass(frozen=True)
class WorkloadRequest:
    """All that a builder needs. It has passed the layer's checks and the backend's support rule."""

    layer_type: LayerType
    descriptor: Any
    inputs: Sequence[Any]  # the backend's own tensor handles
    outputs: Sequence[Any]
    info: WorkloadInfo
    factory: WorkloadFactory


class Kernel(NamedTuple):
    """A backend's entry for a layer type.

    `build` gives the function that launches the layer. `refusals` gives the reasons, beyond the layer's
    own rules, why the backend cannot take it. With `compile`, one executable serves a range of sizes.
    """

    build: Callable[[WorkloadRequest], Callable[[], None]]
    refusals: Callable[[Any, WorkloadInfo], Iterable[str]] = lambda descriptor, info: ()
    compile: Callable[[CompileRequest], Executable] | None = None

    @classmethod
    def compiled(cls, compile: Callable[[CompileRequest], Executable], **others: Any) -> Kernel:
        """Its `build` runs an executable that is compiled for fixed shapes."""
        return cls(functools.partial(_Alone, compile), compile=compile, **others)


class _Alone:
    """An executable as a workload on its own, with a workspace to itself. It keeps its ports alive."""

    def __init__(self, compile: Callable[[CompileRequest], Executable], request: WorkloadRequest) -> None:
        memory, weights = request.factory.memory, request.factory.weights
        executable = compile(
            CompileRequest(request.layer_type, request.descriptor, request.info, Trace(), weights)
        )
        size = executable.workspace_bytes
        self._ports = [
            *request.inputs,
            *request.outputs,
            memory.handle(workspace_info(size), memory.allocate(size), 0),
        ]
        self._instance = executable.instantiate(memory)
        self._instance.bind((), self._ports)
        if isinstance(self._instance, TimedLaunch):
            self.timed = self._instance.timed

    def __call__(self) -> None:
        self._instance()


class WorkloadFactory:
    """Makes tensor handles and workloads. Those of one factory are for one thread at a time."""

    def __init__(self, backend: Backend, memory: Memory, weights: WeightCache) -> None:
        self.backend = backend
        self.memory = memory
        self.weights = weights

    def create_tensor_handle(
        self, info: TensorInfo, value: np.typing.ArrayLike | None = None
    ) -> TensorHandle:
        require(isinstance(info, TensorInfo) and info.is_fixed, f"a handle needs a fixed shape, not {info}")
        check_size(info, "the tensor")
        handle = self.memory.handle(info, self.memory.allocate(info.num_bytes), 0)
        if value is not None:
            handle.write(value)
        return handle

    @preparing()
    def create_workload(
        self, layer_type: LayerType, descriptor: QueueDescriptor, info: WorkloadInfo | None = None
    ) -> Workload:
        """Validates, packs and compiles one layer. `info` defaults to what the handles say."""
        require(isinstance(descriptor, QueueDescriptor), "create_workload takes a QueueDescriptor")
        inputs, outputs = list(descriptor.inputs), list(descriptor.outputs)
        require(all(isinstance(h, TensorHandle) for h in inputs + outputs), "tensors must be TensorHandles")
        require(
            len({*inputs, *outputs}) == len({*inputs}) + len(outputs), "an output needs a handle of its own"
        )
        held = WorkloadInfo([h.info for h in inputs], [h.info for h in outputs])
        info = info or held
        definition = definition_of(layer_type)
        what = f"{layer_type.name} workload {info.name!r}" if info.name else f"{layer_type.name} workload"
        if errors := definition.count_errors(len(inputs), len(outputs)):
            raise InvalidArgumentError(f"{what}: {'; '.join(errors)}")
        if (list(info.inputs), list(info.outputs)) != (held.inputs, held.outputs):
            raise InvalidArgumentError(f"{what}: the handles do not hold the tensors that the info describes")
        for tensor, value in zip(info.inputs, info.constants, strict=False):
            if value is not None and (value.shape, value.dtype) != (tensor.shape, tensor.dtype):
                raise InvalidArgumentError(f"{what}: a constant does not have the shape and type of {tensor}")
        support = self.backend.is_layer_supported(layer_type, descriptor.parameters, info)
        if not support:
            raise UnsupportedError(f"{what} on {self.backend.id}: {'; '.join(support.reasons)}")
        parameters = definition.checked_descriptor(descriptor.parameters)
        return self._build(layer_type, parameters, inputs, outputs, info, (info.name or layer_type.name,))

    def create_executable(
        self, layer_type: LayerType, descriptor: Descriptor | None, info: WorkloadInfo, trace: Trace
    ) -> Executable:
        """Takes a valid layer that the backend `compiles`, for all sizes that pass the trace's guards."""
        layer_type, descriptor = self.backend._spelling(layer_type, descriptor)
        compile = self.backend.kernels[layer_type].compile
        assert compile
        return compile(CompileRequest(layer_type, descriptor, info, trace, self.weights))

    def _build(
        self,
        layer_type: LayerType,
        parameters: Descriptor | None,
        inputs: Sequence[TensorHandle],
        outputs: Sequence[TensorHandle],
        info: WorkloadInfo,
        layer_names: tuple[str, ...],
    ) -> Workload:
        """`create_workload` for a layer that has been validated."""
        event_name = self.backend.event_name(layer_type, parameters)
        layer_type, parameters = self.backend._spelling(layer_type, parameters)
        request = WorkloadRequest(layer_type, parameters, inputs, outputs, info, self)
        return Workload(
            self.backend.kernels[layer_type].build(request), event_name, layer_names, self.backend
        )
