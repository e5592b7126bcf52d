"""`INetwork` and its `Add...Layer` methods."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from .. import network as core
from ..armnn_format.conventions import from_old_depthwise, lstm_parameter_names
from ..graph import graph_of
from ..graph.copying import copied
from ..layers import LayerType
from ..layers.definition import definition_of
from ..network import network_of
from . import descriptors as d
from .fields import engine_errors, instance, signed, text
from .graph import Held, IConnectableLayer, translate
from .tensors import ConstTensor


def _held(tensor: ConstTensor) -> Held:
    with engine_errors():
        info = instance(ConstTensor, tensor).GetInfo()._to_core(is_constant=True)
        return Held(tensor._as_array(info).copy(), info)


def _lstm_parameters(params: Any, switches: d.LstmDescriptor) -> list[Held]:
    """In the order of the core's inputs."""
    names = lstm_parameter_names(
        vars(switches._to_core()).get, getattr(params, "m_ProjectionBias", None) is not None
    )
    names = [f"m_{name}" for name in names]
    if absent := [name for name in names if getattr(params, name) is None]:
        raise RuntimeError(f"the LSTM needs {', '.join(absent)}")
    return [_held(getattr(params, name)) for name in names]


class INetwork:
    """The methods that take only a descriptor and a name are added from the table below."""

    def __init__(self) -> None:
        self._layers: list[IConnectableLayer] = []
        self._parsed = core.Network()  # a parser's layers, whose inputs and outputs are named by binding id

    def _to_core(self, warnings: list[str]) -> core.Network:
        network = network_of(copied(graph_of(self._parsed)))
        translate(self._layers, network, warnings)
        return network

    def _add(
        self,
        layer_type: LayerType,
        name: str | None,
        slots: tuple[int, int],
        parameters: Any = None,
        held: Sequence[Held] = (),
    ) -> IConnectableLayer:
        if isinstance(parameters, d.Descriptor):  # its values are judged by Optimize, as they are now
            parameters = copy.deepcopy(parameters)._to_core
        self._layers.append(IConnectableLayer(layer_type, text(name or ""), *slots, parameters, held))
        return self._layers[-1]

    def _add_weighted(
        self,
        layer_type: LayerType,
        descriptor: Any,
        weights: Held,
        biases: ConstTensor | None,
        name: str | None,
    ) -> IConnectableLayer:
        instance(getattr(d, f"{layer_type.name}Descriptor"), descriptor)
        if isinstance(biases, str) and name is None:
            biases, name = None, biases
        if descriptor.m_BiasEnabled and biases is None:
            raise RuntimeError(f"the {layer_type.name} layer has m_BiasEnabled, but no biases")
        held = [weights, _held(biases)] if biases is not None and descriptor.m_BiasEnabled else [weights]
        return self._add(layer_type, name, (1, 1), descriptor, held)

    def AddInputLayer(self, id: int, name: str | None = None) -> IConnectableLayer:
        return self._add(LayerType.Input, name, (0, 1), signed(id))

    def AddOutputLayer(self, id: int, name: str | None = None) -> IConnectableLayer:
        return self._add(LayerType.Output, name, (1, 0), signed(id))

    def AddConstantLayer(self, input: ConstTensor, name: str | None = None) -> IConnectableLayer:
        return self._add(LayerType.Constant, name, (0, 1), held=[_held(input)])

    def AddConvolution2dLayer(
        self, convolution2dDescriptor: Any, weights: ConstTensor, biases: Any = None, name: str | None = None
    ) -> IConnectableLayer:
        return self._add_weighted(
            LayerType.Convolution2d, convolution2dDescriptor, _held(weights), biases, name
        )

    def AddDepthwiseConvolution2dLayer(
        self, convolution2dDescriptor: Any, weights: ConstTensor, biases: Any = None, name: str | None = None
    ) -> IConnectableLayer:
        value, info = _held(weights)
        value = from_old_depthwise(value) if value.ndim == 4 else value
        held = Held(value, info.with_shape(value.shape))
        return self._add_weighted(
            LayerType.DepthwiseConvolution2d, convolution2dDescriptor, held, biases, name
        )

    def AddTransposeConvolution2dLayer(
        self, descriptor: Any, weights: ConstTensor, biases: Any = None, name: str | None = None
    ) -> IConnectableLayer:
        return self._add_weighted(LayerType.TransposeConvolution2d, descriptor, _held(weights), biases, name)

    def AddFullyConnectedLayer(
        self, fullyConnectedDescriptor: Any, weights: ConstTensor, biases: Any = None, name: str | None = None
    ) -> IConnectableLayer:
        return self._add_weighted(
            LayerType.FullyConnected, fullyConnectedDescriptor, _held(weights), biases, name
        )

    def AddBatchNormalizationLayer(
        self, desc: Any, mean: Any, variance: Any, beta: Any, gamma: Any, name: str | None = None
    ) -> IConnectableLayer:
        held = [_held(tensor) for tensor in (mean, variance, beta, gamma)]
        descriptor = instance(d.BatchNormalizationDescriptor, desc)
        return self._add(LayerType.BatchNormalization, name, (1, 1), descriptor, held)

    def AddDetectionPostProcessLayer(
        self, descriptor: Any, anchors: ConstTensor, name: str | None = None
    ) -> IConnectableLayer:
        instance(d.DetectionPostProcessDescriptor, descriptor)
        return self._add(LayerType.DetectionPostProcess, name, (2, 4), descriptor, [_held(anchors)])

    def AddLstmLayer(self, descriptor: Any, params: Any, name: str | None = None) -> IConnectableLayer:
        held = _lstm_parameters(instance(d.LstmInputParams, params), instance(d.LstmDescriptor, descriptor))
        return self._add(LayerType.Lstm, name, (3, 4), descriptor, held)

    def AddQuantizedLstmLayer(self, params: Any, name: str | None = None) -> IConnectableLayer:
        switches = d.LstmDescriptor()
        switches.m_CifgEnabled = False
        held = _lstm_parameters(instance(d.QuantizedLstmInputParams, params), switches)
        return self._add(LayerType.QuantizedLstm, name, (3, 2), held=held)


def _slots(layer_type: LayerType, descriptor: Any) -> tuple[int, int]:
    match layer_type:
        case LayerType.Concat:
            return descriptor.GetNumViews(), 1
        case LayerType.Splitter:
            return 1, descriptor.GetNumViews()
        case LayerType.Stack:
            return descriptor.m_NumInputs, 1
        case LayerType.StandIn:
            return descriptor.m_NumInputs, descriptor.m_NumOutputs
    definition = definition_of(layer_type)
    return definition.input_counts[0], definition.output_count or 1


def _adder(layer: str, argument: str | None) -> Callable[..., IConnectableLayer]:
    layer_type, parameter = LayerType[layer], inspect.Parameter
    required = [parameter(name, parameter.POSITIONAL_OR_KEYWORD) for name in ("self", argument) if name]
    signature = inspect.Signature(
        [*required, parameter("name", parameter.POSITIONAL_OR_KEYWORD, default=None)]
    )

    def add(*positional: Any, **named: Any) -> IConnectableLayer:
        given, descriptor = signature.bind(*positional, **named).arguments, None
        if argument:
            descriptor = instance(getattr(d, f"{layer.removeprefix('Log')}Descriptor"), given[argument])
        return given["self"]._add(layer_type, given.get("name"), _slots(layer_type, descriptor), descriptor)

    add.__name__ = add.__qualname__ = f"Add{layer}Layer"
    add.__signature__ = signature  # type: ignore[attr-defined]
    return add


def _own_name(layer: str) -> str:
    return f"{layer[0].lower()}{layer[1:]}Descriptor"


# Each layer with the keyword of its descriptor.
_PLAIN_LAYERS: dict[str, str | None] = {
    **dict.fromkeys((
        "Addition", "Subtraction", "Multiplication", "Division", "Maximum", "Minimum", "Floor", "Prelu",
        "Quantize", "Dequantize", "Rank", "Merge", "Switch",
    )),
    **dict.fromkeys(("ArgMinMax", "InstanceNormalization", "L2Normalization"), "desc"),
    **dict.fromkeys(("Gather", "Stack", "StandIn"), "descriptor"),
    **{layer: _own_name(layer) for layer in (
        "Activation", "BatchToSpaceNd", "Comparison", "Concat", "DepthToSpace", "ElementwiseUnary", "Fill",
        "LogSoftmax", "Mean", "Normalization", "Pad", "Permute", "Pooling2d", "Reshape", "Resize", "Slice",
        "Softmax", "SpaceToBatchNd", "SpaceToDepth", "Splitter", "StridedSlice",
    )},
}  # fmt: skip
for _layer, _argument in _PLAIN_LAYERS.items():
    setattr(INetwork, f"Add{_layer}Layer", _adder(_layer, _argument))
