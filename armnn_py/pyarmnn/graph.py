"""Layers and their slots, which may be connected in any order, and their translation to a core network."""

from __future__ import annotations

import graphlib
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from .. import network as core
from ..armnn_format.conventions import SOFTMAX_OUTPUT, concatenate_at
from ..core.errors import require
from ..core.tensor_info import DataType
from ..core.tensor_info import TensorInfo as CoreInfo
from ..graph import graph_of
from ..layers import LayerType
from .fields import instance, unsigned
from .tensors import TensorInfo

T = TypeVar("T")
_guids = itertools.count(1)


class Held(NamedTuple):
    """A layer's own copy of a constant."""

    value: np.ndarray
    info: CoreInfo


def _at(items: Sequence[T], index: int, what: str, error: type[Exception] = RuntimeError) -> T:
    if unsigned(index) >= len(items):
        raise error(f"there is no {what} {index} among {len(items)}")
    return items[index]


class IInputSlot:
    def __init__(self) -> None:
        self._source: IOutputSlot | None = None

    def GetConnection(self) -> IOutputSlot | None:
        return self._source


class IOutputSlot:
    def __init__(self, layer: IConnectableLayer, index: int) -> None:
        self._layer, self._index = layer, index
        self._info: TensorInfo | None = None
        self._targets: list[IInputSlot] = []

    def Connect(self, destination: IInputSlot) -> int:
        if instance(IInputSlot, destination)._source is not None:
            raise RuntimeError("the input slot is already connected")
        destination._source = self
        self._targets.append(destination)
        return len(self._targets) - 1

    def Disconnect(self, slot: IInputSlot) -> None:
        if instance(IInputSlot, slot)._source is self:
            slot._source = None
            self._targets.remove(slot)

    def SetTensorInfo(self, tensorInfo: TensorInfo) -> None:
        self._info = TensorInfo(instance(TensorInfo, tensorInfo))

    def GetTensorInfo(self) -> TensorInfo:
        return self._info or TensorInfo()

    def IsTensorInfoSet(self) -> bool:
        return self._info is not None

    def GetNumConnections(self) -> int:
        return len(self._targets)

    def GetConnection(self, index: int) -> IInputSlot:
        return _at(self._targets, index, "connection")

    def CalculateIndexOnOwner(self) -> int:
        return self._index

    def GetOwningLayerGuid(self) -> int:
        return self._layer.GetGuid()

    def __len__(self) -> int:
        return len(self._targets)

    def __getitem__(self, index: int) -> IInputSlot:
        return _at(self._targets, index, "connection", ValueError)


class IConnectableLayer:
    def __init__(
        self,
        layer_type: LayerType,
        name: str,
        inputs: int,
        outputs: int,
        parameters: Any,
        held: Sequence[Held],
    ) -> None:
        """`parameters` is a binding id, or a function that gives the core's descriptor."""
        self._type, self._name, self._guid = layer_type, name, next(_guids)
        self._parameters, self._held = parameters, held
        self._inputs = [IInputSlot() for _ in range(inputs)]
        self._outputs = [IOutputSlot(self, index) for index in range(outputs)]

    def GetName(self) -> str:
        return self._name

    def GetGuid(self) -> int:
        return self._guid

    def GetNumInputSlots(self) -> int:
        return len(self._inputs)

    def GetNumOutputSlots(self) -> int:
        return len(self._outputs)

    def GetInputSlot(self, index: int) -> IInputSlot:
        return _at(self._inputs, index, "input slot")

    def GetOutputSlot(self, index: int) -> IOutputSlot:
        return _at(self._outputs, index, "output slot")

    def __repr__(self) -> str:
        return f"{self._type.name} layer {self._name!r}"


def translate(layers: Sequence[IConnectableLayer], network: core.Network, warnings: list[str]) -> None:
    """Adds the layers to `network`. Inputs and outputs are named by their binding ids."""
    sources: dict[IConnectableLayer, list[IOutputSlot]] = {layer: [] for layer in layers}
    for layer in layers:
        for index, slot in enumerate(layer._inputs):
            if slot._source is None or slot._source._layer not in sources:
                raise RuntimeError(f"input slot {index} of {layer} is not connected within this network")
            sources[layer].append(slot._source)
        for index, output in enumerate(layer._outputs):
            require(output.IsTensorInfoSet(), f"output slot {index} of {layer} has no TensorInfo")
    try:
        order = list(
            graphlib.TopologicalSorter({k: [s._layer for s in v] for k, v in sources.items()}).static_order()
        )
    except graphlib.CycleError as error:
        raise RuntimeError(f"the graph has a cycle: {error.args[1]}") from None
    tensors: dict[IOutputSlot, core.Tensor] = {}
    for layer in order:
        outputs = _add(network, layer, [tensors[slot] for slot in sources[layer]], warnings)
        tensors.update(zip(layer._outputs, outputs, strict=True))


def _add(
    network: core.Network, layer: IConnectableLayer, inputs: list[core.Tensor], warnings: list[str]
) -> Sequence[core.Tensor]:
    infos, name = [slot.GetTensorInfo()._to_core() for slot in layer._outputs], layer._name
    match layer._type:
        case LayerType.Input:
            return [network.add_input(str(layer._parameters), infos[0])]
        case LayerType.Output:
            network.add_output(str(layer._parameters), inputs[0])
            return []
        case LayerType.Constant:
            (held,) = layer._held
            same = (held.info.shape, held.info.dtype) == (infos[0].shape, infos[0].dtype)
            require(same, f"{layer} holds {held.info}, but its output slot says {infos[0]}")
            return [graph_of(network).add_frozen(held.value, infos[0], name)]
        case LayerType.Concat:
            joined = concatenate_at(
                graph_of(network), list(zip(layer._parameters(), inputs, strict=True)), infos[0].element, name
            )
            require(joined.shape == infos[0].shape, f"{layer} gives {joined.shape}, not {infos[0].shape}")
            return [joined]
        case LayerType.Floor | LayerType.ElementwiseUnary:  # the core would compare only element counts
            require(
                inputs[0].shape == infos[0].shape, f"{layer} gives {inputs[0].shape}, not {infos[0].shape}"
            )
        case LayerType.Fill:  # the output slot has the shape already, whatever the input holds
            inputs = [network.add_constant(infos[0].shape, DataType.Signed32)]
        case LayerType.Softmax if (
            infos[0].data_type is DataType.QAsymmU8 and infos[0].element != SOFTMAX_OUTPUT
        ):
            warnings.append(f"the output of {layer} is changed from {infos[0].element} to {SOFTMAX_OUTPUT}")
            infos = [CoreInfo(infos[0].shape, SOFTMAX_OUTPUT)]
    inputs += [graph_of(network).add_frozen(*held) for held in layer._held]
    descriptor = layer._parameters and layer._parameters()
    return network.add_layer(layer._type, inputs, descriptor, outputs=infos, name=name).outputs
