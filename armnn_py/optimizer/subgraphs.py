"""Lets each backend replace runs of its layers by PreCompiled layers."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence

from ..backend.base import Backend
from ..errors import require
from ..graph import ENDS, Graph, Layer, Tensor, gives_size
from ..graph.copying import Copier
from ..layers import LayerType, PreCompiledDescriptor
from ..network import network_of


def substitute_subgraphs(graph: Graph, backends: Mapping[str, Backend]) -> None:
    # A run of consecutive layers is convex: no path leaves it and comes back.
    sources = [layer for layer in graph.layers if layer.layer_type in (LayerType.Input, LayerType.Constant)]
    computing = [layer for layer in graph.layers if layer.layer_type not in ENDS or gives_size(layer)]
    sinks = [layer for layer in graph.outputs.values() if not gives_size(layer)]
    uses = Counter(tensor for layer in graph.layers for tensor in layer.inputs)
    position = {layer: index for index, layer in enumerate(computing)}
    groups: dict[Layer, Sequence[Layer]] = {}
    for (backend_id, ends_stage), run in itertools.groupby(computing, lambda x: (x.backend, gives_size(x))):
        for group in () if ends_stage else backends[backend_id].optimize_subgraph(list(run)):
            start = position[group[0]]
            consecutive = list(group) == computing[start : start + len(group)]
            require(consecutive, f"{backend_id} chose layers that do not follow each other")
            groups.update(dict.fromkeys(group, group))
    graph.layers = sources
    for layer in computing:
        if layer not in groups:
            graph.layers.append(layer)
        elif layer is groups[layer][-1]:
            graph.layers.append(_pre_compile(graph, groups[layer], uses))
    graph.layers += sinks
    read = {tensor for layer in graph.layers for tensor in layer.inputs}
    graph.keep(lambda layer: layer.layer_type is not LayerType.Constant or layer.outputs[0] in read)


def _pre_compile(graph: Graph, group: Sequence[Layer], uses: Counter[Tensor]) -> Layer:
    copier = Copier()
    for layer in group:
        copier.with_sources(layer.inputs)
        copier.copy(layer)
    inner_uses = Counter(tensor for layer in group for tensor in layer.inputs)
    outputs = [tensor for layer in group for tensor in layer.outputs if uses[tensor] > inner_uses[tensor]]
    origins = tuple(origin for layer in group for origin in layer.origins)
    descriptor = PreCompiledDescriptor(network_of(copier.graph))
    whole = Layer(
        LayerType.PreCompiled, descriptor, group[0].name, tuple(copier.reads), tuple(outputs), origins,
        group[0].backend, graph,
    )  # fmt: skip
    for index, tensor in enumerate(outputs):
        copier.graph.add_output(str(index), copier.copies[tensor])
        tensor.producer = whole
    return whole
