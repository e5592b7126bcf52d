"""The base of the backends that compile primitives."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from types import MappingProxyType
from typing import Any

from armnn_py import Backend, BackendOptions, Kernel, Layer, LayerType, PreCompiledDescriptor
from armnn_py.backend.descriptions import WorkloadInfo
from armnn_py.backend.executable import CompileRequest, Executable
from armnn_py.backend.plumbing import PLUMBING_KERNELS
from armnn_py.graph import ENDS
from armnn_py.layers.definition import canonical
from armnn_py.optimizer.assignment import workload_info

from .layers import LOWERINGS
from .program import Offered, Program
from .support import float64_refusals
from .workloads import lower_request


class LoweringBackend(Backend):
    """A backend that compiles primitives, and so has every layer. Consecutive layers become one workload."""

    _has_float64 = True
    _offered: Offered = MappingProxyType({})

    def __init__(self, options: BackendOptions) -> None:
        super().__init__(options)
        kernel = Kernel.compiled(self._lower_and_compile)
        self.kernels = PLUMBING_KERNELS | dict.fromkeys(LOWERINGS, kernel)
        self.kernels[LayerType.PreCompiled] = kernel._replace(refusals=self._inner_refusals)

    def compile(self, program: Program, request: CompileRequest) -> Executable:
        raise NotImplementedError

    def optimize_subgraph(self, layers: Sequence[Layer]) -> list[list[Layer]]:
        return [list(run) for lowered, run in itertools.groupby(layers, _is_lowered) if lowered]

    def _lower_and_compile(self, request: CompileRequest) -> Executable:
        return self.compile(lower_request(request, self._offered), request)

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
