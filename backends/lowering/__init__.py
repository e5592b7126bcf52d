"""What CpuAcc and GpuAcc share: each layer restated as a few primitives over strided views."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from armnn_py import Backend, BackendOptions, Kernel, Layer, LayerType, PreCompiledDescriptor, WorkloadRequest
from armnn_py.backend.plumbing import PLUMBING_KERNELS
from armnn_py.backend.workload import WorkloadInfo
from armnn_py.graph import ENDS
from armnn_py.layers.definition import canonical
from armnn_py.optimizer.assignment import workload_info

from .layers.recurrent_steps import sequence_refusals
from .program import LOWERINGS, Program
from .schedule import lower_request
from .support import float64_refusals


class LoweringBackend(Backend):
    """A backend that compiles primitives, and so has every layer. Consecutive layers become one workload."""

    _has_float64 = True

    def __init__(self, options: BackendOptions) -> None:
        super().__init__(options)
        self.kernels = PLUMBING_KERNELS | dict.fromkeys(LOWERINGS, Kernel(self._build))
        for recurrent in (LayerType.UnidirectionalSequenceLstm, LayerType.Gru):
            self.kernels[recurrent] = Kernel(self._build, sequence_refusals)
        self.kernels[LayerType.PreCompiled] = Kernel(self._build, self._inner_refusals)

    def compile(self, program: Program, request: WorkloadRequest) -> Callable[[], None]:
        raise NotImplementedError

    def optimize_subgraph(self, layers: Sequence[Layer]) -> list[list[Layer]]:
        return [list(run) for lowered, run in itertools.groupby(layers, _is_lowered) if lowered]

    def _build(self, request: WorkloadRequest) -> Callable[[], None]:
        return self.compile(lower_request(request), request)

    def _refusals(self, layer_type: LayerType, descriptor: Any, info: WorkloadInfo) -> tuple[str, ...]:
        reasons = super()._refusals(layer_type, descriptor, info)
        if layer_type in PLUMBING_KERNELS:
            return reasons
        return (*reasons, *float64_refusals(layer_type, info, self._has_float64))

    def _inner_refusals(self, d: PreCompiledDescriptor, info: object) -> Iterator[str]:
        for layer in d.network.layers:
            if _is_lowered(layer):
                yield from self._refusals(layer.layer_type, layer.descriptor, workload_info(layer))
            elif layer.layer_type not in ENDS:
                yield f"{layer} cannot be part of a PreCompiled layer"


def _is_lowered(layer: Layer) -> bool:
    return canonical(layer.layer_type, layer.descriptor)[0] in LOWERINGS
