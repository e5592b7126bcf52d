"""Gives each layer its backend, and copies tensors between backends that share no memory."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from ..backend.base import Backend
from ..backend.descriptions import WorkloadInfo
from ..backend.memory import memory_of
from ..core.errors import UnsupportedError
from ..graph import ENDS, Graph, Layer, Tensor
from ..layers import LayerType
from ..layers.control import CONTROL

_MOST_LISTED = 20


class Placement(NamedTuple):
    """Where a layer runs. `declined` gives the reasons of each backend that was preferred."""

    name: str
    layer_type: LayerType
    backend: str
    declined: Mapping[str, tuple[str, ...]]


def workload_info(layer: Layer) -> WorkloadInfo:
    inputs, outputs = [tensor.info for tensor in layer.inputs], [tensor.info for tensor in layer.outputs]
    return WorkloadInfo(inputs, outputs, [tensor.value for tensor in layer.inputs], layer.name)


def assign_backends(graph: Graph, backends: Mapping[str, Backend]) -> list[Placement]:
    placements: list[Placement] = []
    refused = []
    for layer in graph.layers:
        if layer.layer_type in ENDS:
            continue
        info = workload_info(layer)
        declined: dict[str, tuple[str, ...]] = {}
        for backend in backends.values():
            if not (reasons := backend._refusals(layer.layer_type, layer.descriptor, info)):
                layer.backend = backend.id
                placements += [Placement(*origin, backend.id, declined) for origin in layer.origins]
                break
            declined[backend.id] = reasons
        else:
            refused.append(f"{layer}: " + " | ".join(f"{k}: {'; '.join(v)}" for k, v in declined.items()))
    if refused:
        more = [f"and {len(refused) - _MOST_LISTED} more"] if len(refused) > _MOST_LISTED else []
        raise UnsupportedError("\n  ".join(["no listed backend takes:", *refused[:_MOST_LISTED], *more]))
    _assign_ends(graph, next(iter(backends)))
    # Layers that cancelled each other right after an input have left their origins with it.
    ends = graph.inputs.values()
    return [
        Placement(*o, end.producer.backend, {}) for end in ends for o in end.producer.origins[1:]
    ] + placements


def _assign_ends(graph: Graph, default: str) -> None:
    """An input lives with its first reader and an output with its writer. Constants go wherever read."""
    for layer in graph.layers:
        for tensor in layer.inputs:
            tensor.producer.backend = tensor.producer.backend or layer.backend or default
        if layer.layer_type is LayerType.Output:
            layer.backend = layer.inputs[0].producer.backend
    for layer in graph.layers:
        layer.backend = layer.backend or default


def insert_copies(graph: Graph, backends: Mapping[str, Backend]) -> None:
    layers, graph.layers = graph.layers, []
    copies: dict[tuple[Tensor, str], Tensor] = {}

    def reachable(tensor: Tensor, backend: str) -> Tensor:
        memory = memory_of(backends[backend])
        if tensor.value is not None or memory_of(backends[tensor.producer.backend]) == memory:
            return tensor
        if (tensor, memory) not in copies:
            name = f"{tensor.producer.name}/to {backend}"
            copy = graph.append(LayerType.MemCopy, None, name, (tensor,), [tensor.info])
            copy.backend = backend
            copies[tensor, memory] = copy.outputs[0]
        return copies[tensor, memory]

    for layer in layers:
        if layer.layer_type not in CONTROL:  # which take their inputs from any memory
            layer.inputs = tuple(reachable(tensor, layer.backend) for tensor in layer.inputs)
        graph.layers.append(layer)
