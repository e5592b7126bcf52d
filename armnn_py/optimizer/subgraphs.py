"""Lets each backend replace runs of its layers by PreCompiled layers."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence

from ..backend.base import Backend
from ..errors import require
from ..layers import LayerType, PreCompiledDescriptor
from ..network import Layer, Network, Tensor, gives_size
from .assignment import ENDS


def substitute_subgraphs(network: Network, backends: Mapping[str, Backend]) -> None:
    # A run of consecutive layers is convex: no path leaves it and comes back.
    sources = [
        layer for layer in network._layers if layer.layer_type in (LayerType.Input, LayerType.Constant)
    ]
    computing = [layer for layer in network._layers if layer.layer_type not in ENDS or gives_size(layer)]
    sinks = [layer for layer in network._outputs.values() if not gives_size(layer)]
    uses = Counter(tensor for layer in network._layers for tensor in layer.inputs)
    position = {layer: index for index, layer in enumerate(computing)}
    groups: dict[Layer, Sequence[Layer]] = {}
    for (backend_id, ends_stage), run in itertools.groupby(computing, lambda x: (x.backend, gives_size(x))):
        for group in () if ends_stage else backends[backend_id].optimize_subgraph(list(run)):
            start = position[group[0]]
            consecutive = list(group) == computing[start : start + len(group)]
            require(consecutive, f"{backend_id} chose layers that do not follow each other")
            groups.update(dict.fromkeys(group, group))
    network._layers = sources
    for layer in computing:
        if layer not in groups:
            network._layers.append(layer)
        elif layer is groups[layer][-1]:
            network._layers.append(_pre_compile(network, groups[layer], uses))
    network._layers += sinks
    read = {tensor for layer in network._layers for tensor in layer.inputs}
    network._keep(lambda layer: layer.layer_type is not LayerType.Constant or layer.outputs[0] in read)


def _pre_compile(network: Network, group: Sequence[Layer], uses: Counter[Tensor]) -> Layer:
    inner = Network()
    inside: dict[Tensor, Tensor] = {}
    inputs: list[Tensor] = []
    for layer in group:
        for tensor in layer.inputs:
            if tensor in inside:
                continue
            if tensor.value is not None:
                inside[tensor] = inner._add_frozen(tensor.value, tensor.info, tensor.producer.name)
            else:
                inside[tensor] = inner.add_input(str(len(inputs)), tensor.info)
                inputs.append(tensor)
        copy = inner._adopt(layer, [inside[tensor] for tensor in layer.inputs])
        inside.update(zip(layer.outputs, copy.outputs, strict=True))
    inner_uses = Counter(tensor for layer in group for tensor in layer.inputs)
    outputs = [tensor for layer in group for tensor in layer.outputs if uses[tensor] > inner_uses[tensor]]
    origins = tuple(origin for layer in group for origin in layer.origins)
    descriptor = PreCompiledDescriptor(inner)
    whole = Layer(
        LayerType.PreCompiled, descriptor, group[0].name, tuple(inputs), tuple(outputs), origins,
        group[0].backend, network,
    )  # fmt: skip
    for index, tensor in enumerate(outputs):
        inner.add_output(str(index), inside[tensor])
        tensor.producer = whole
    return whole
