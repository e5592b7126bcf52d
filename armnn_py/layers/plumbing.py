"""Layers that connect, observe or stand in for others."""

from __future__ import annotations

import abc
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from ..core.errors import require
from ..core.sizes.dims import Binding
from ..core.tensor_info import TensorInfo
from .definition import MANY, Descriptor, Infos, TypeRule, define
from .layer_type import LayerType
from .moving import MOVES
from .shapes import require_shape


class Subnetwork(abc.ABC):
    """What a layer that holds a `Network` needs of it. Networks are made of layers, and so come later."""

    _graph: Any

    @abc.abstractmethod
    def _bind(self, binding: Binding | None) -> Subnetwork:
        """A copy, with values for the free dimensions if there is a binding."""


@dataclass(frozen=True, eq=False, repr=False)
class DebugDescriptor(Descriptor):
    """What the printed line calls the tensor. With `output_file` the line is appended to that file."""

    layer_guid: int = 0
    layer_name: str = ""
    output_slot: int = 0
    output_file: str | None = None


@dataclass(frozen=True, eq=False, repr=False)
class StandInDescriptor(Descriptor):
    """Holds the place of an operator that only a third-party backend can run. Its outputs are declared."""

    num_inputs: int = 0
    num_outputs: int = 0


@dataclass(frozen=True, eq=False, repr=False)
class PreCompiledDescriptor(Descriptor):
    """A network that one backend runs as a single workload."""

    network: Any  # a Network

    def _bind(self, binding: Binding) -> Self:
        return replace(self, network=self.network._bind(binding))


def _any_types(d: Any, inputs: Infos, outputs: Infos) -> Iterator[str]:
    yield from ()


def _refused(reason: str) -> TypeRule:
    return lambda d, inputs, outputs: [reason]


@define(LayerType.MemCopy, types=MOVES)
@define(LayerType.MemImport, types=MOVES)
@define(LayerType.Debug, DebugDescriptor, types=MOVES)
def _pass_through(d: Any, x: TensorInfo) -> TensorInfo:
    return x


@define(LayerType.Map, outputs=0, types=_any_types)
@define(LayerType.Unmap, outputs=0, types=_any_types)
def _host_access(d: None, x: TensorInfo) -> Infos:
    return []


@define(LayerType.StandIn, StandInDescriptor, inputs=(0, MANY), outputs=None, types=_any_types)
def _stand_in(d: StandInDescriptor, *inputs: TensorInfo) -> Infos:
    require(d.num_inputs == len(inputs), f"num_inputs is {d.num_inputs}, found {len(inputs)}")
    require(0 <= d.num_outputs <= MANY, f"num_outputs is {d.num_outputs}")
    return [TensorInfo(())] * d.num_outputs


def _inner_types(d: PreCompiledDescriptor, inputs: Infos, outputs: Infos) -> Iterator[str]:
    if isinstance(inner := getattr(d.network, "outputs", None), Mapping):  # else the shape rule refuses it
        for info, (name, tensor) in zip(outputs, inner.items(), strict=False):
            if info.element != tensor.info.element:
                yield f"output {name!r} must be {tensor.info.element}"


@define(
    LayerType.PreCompiled,
    PreCompiledDescriptor,
    inputs=(0, MANY),
    outputs=None,
    types=_inner_types,
    per_axis_inputs=range(MANY),
    per_axis_output=True,
)
def _pre_compiled(d: PreCompiledDescriptor, *inputs: TensorInfo) -> Infos:
    require(isinstance(d.network, Subnetwork), f"it needs a Network, not {d.network!r}")
    plain = len(d.network.outputs) == len(d.network._graph.outputs)
    require(plain, "its network cannot have state, or sizes that follow from a run's data")
    deciding = any(layer.layer_type in (LayerType.If, LayerType.Loop) for layer in d.network._graph.layers)
    require(not deciding, "its network cannot have an If or a Loop")
    wanted = d.network.inputs
    require(len(inputs) == len(wanted), f"its network takes {len(wanted)} inputs, found {len(inputs)}")
    for info, (name, tensor) in zip(inputs, wanted.items(), strict=True):
        require_shape(f"input {name!r}", info, tensor.shape)
        require(info.element == tensor.info.element, f"input {name!r} must be {tensor.info.element}")
    return [tensor.info for tensor in d.network.outputs.values()]


_CONTROL_FLOW = _refused("control flow by Merge and Switch is not supported: use If or Select")


@define(LayerType.Merge, inputs=2, types=_CONTROL_FLOW)
def _merge(d: None, a: TensorInfo, b: TensorInfo) -> TensorInfo:
    return a


@define(LayerType.Switch, inputs=2, outputs=2, types=_CONTROL_FLOW)
def _switch(d: None, x: TensorInfo, predicate: TensorInfo) -> Infos:
    return x, x
