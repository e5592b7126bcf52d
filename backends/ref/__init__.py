"""CpuRef: each layer's definition, written out in numpy."""

from typing import Any

from armnn_py import Backend, LayerType

from . import (  # noqa: F401
    converting,
    detection,
    elementwise,
    generating,
    indexing,
    language,
    moving,
    normalizing,
    pooling,
    recurrent,
    reducing,
    resampling,
    spectral,
    weighted,
)
from .table import KERNELS


class RefBackend(Backend):
    id = "CpuRef"
    kernels = KERNELS

    def event_name(self, layer_type: LayerType, descriptor: Any) -> str:
        return f"Ref{layer_type.name}Workload_Execute"
