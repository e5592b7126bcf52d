"""How a backend serves many sizes with one compilation. Others get a new workload for each size."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from ..core.sizes import Trace
from ..core.sizes.dims import Size
from ..core.tensor_info import DataType, TensorInfo
from ..layers import LayerType
from .descriptions import WorkloadInfo
from .memory import Memory, TensorHandle
from .weights import WeightCache


class CompileRequest(NamedTuple):
    """A checked layer, whose sizes may be formulas of the trace."""

    layer_type: LayerType
    descriptor: Any
    info: WorkloadInfo
    trace: Trace
    weights: WeightCache


class Instance(Protocol):
    """An executable with its addresses, for one run at a time."""

    def bind(self, sizes: Sequence[int], ports: Sequence[TensorHandle]) -> None:
        """`sizes` has each symbol's value. The ports are the inputs, the outputs and then the workspace."""

    def __call__(self) -> None: ...


class Executable(Protocol):
    """What a backend makes of a layer, once for all contexts and all sizes that pass the trace's guards."""

    @property
    def workspace_bytes(self) -> Size:
        """Needed during a launch, and free for others between launches."""

    def held_bytes(self) -> Mapping[int, int]:
        """Of each object that it keeps alive, by id, since executables share their weights."""

    def instantiate(self, memory: Memory) -> Instance: ...


def workspace_info(size: Size) -> TensorInfo:
    return TensorInfo((size,), DataType.Boolean)
