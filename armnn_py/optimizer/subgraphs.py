"""Lets each backend replace runs of its layers by PreCompiled layers."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ..backend.base import Backend
from ..backend.weights import as_weight
from ..core.errors import require
from ..graph import ENDS, Graph, Layer, Tensor, gives_size
from ..graph.copying import Copier
from ..graph.free_sizes import is_scripted
from ..graph.nodes import drop_values
from ..layers import LayerType, PreCompiledDescriptor
from ..network import network_of


def substitute_subgraphs(graphs: Iterable[Graph], backends: Mapping[str, Backend]) -> None:
    weights: dict[int, tuple[Any, Any]] = {}  # by the id of the array, which each keeps until the end
    for graph in graphs:
        _substitute(graph, backends, weights)


def _substitute(graph: Graph, backends: Mapping[str, Backend], weights: dict[int, tuple[Any, Any]]) -> None:
    # A run of consecutive layers is convex: no path leaves it and comes back.
    sources = [layer for layer in graph.layers if layer.layer_type in (LayerType.Input, LayerType.Constant)]
    computing = [layer for layer in graph.layers if layer.layer_type not in ENDS or gives_size(layer)]
    sinks = [layer for layer in graph.outputs.values() if not gives_size(layer)]
    uses = Counter(tensor for layer in graph.layers for tensor in layer.inputs)
    position = {layer: index for index, layer in enumerate(computing)}
    groups: dict[Layer, Sequence[Layer]] = {}
    for (backend_id, ends_stage), run in itertools.groupby(computing, lambda x: (x.backend, is_scripted(x))):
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
            graph.layers.append(_pre_compile(graph, groups[layer], uses, backends[layer.backend], weights))
    graph.layers += sinks
    read = {tensor for layer in graph.layers for tensor in layer.inputs}
    unread = {x for x in sources if x.layer_type is LayerType.Constant and x.outputs[0] not in read}
    graph.keep(lambda layer: layer not in unread)
    for layer in unread:
        drop_values(layer)


def _pre_compile(
    graph: Graph,
    group: Sequence[Layer],
    uses: Counter[Tensor],
    backend: Backend,
    weights: dict[int, tuple[Any, Any]],
) -> Layer:
    copier = Copier()
    for layer in group:
        copier.with_sources(layer.inputs)
        copier.copy(layer)
    inner_uses = Counter(tensor for layer in group for tensor in layer.inputs)
    outputs = [tensor for layer in group for tensor in layer.outputs if uses[tensor] > inner_uses[tensor]]
    origins = tuple(origin for layer in group for origin in layer.origins)
    descriptor = PreCompiledDescriptor(network_of(copier.graph))
    if backend.compiles(LayerType.PreCompiled, descriptor):
        for tensor in copier.copies.values():
            if (value := tensor.value) is not None:
                weights[id(value)] = weights.get(id(value)) or (as_weight(value), value)
                tensor.value = weights[id(value)][0]
    whole = Layer(
        LayerType.PreCompiled, descriptor, group[0].name, tuple(copier.reads), tuple(outputs), origins,
        group[0].backend, graph,
    )  # fmt: skip
    for index, tensor in enumerate(outputs):
        copier.graph.add_output(str(index), copier.copies[tensor])
        tensor.producer = whole
    return whole
