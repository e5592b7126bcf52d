"""A plan: the optimized network for one set of input shapes, with each tensor's place in memory."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence

from ..backend.base import Backend
from ..graph import Graph, Tensor
from ..graph.copying import copied
from ..input_shapes import fixed_dimensions
from ..layers import LayerType
from ..optimizer.assignment import memory_of
from ..resources import preparing
from .memory_plan import Lifetime, plan_memory


class Plan:
    @preparing()
    def __init__(self, network: Graph, backends: Mapping[str, Backend], shapes: Mapping[str, Sequence[int]]):
        binding = fixed_dimensions({name: tensor.shape for name, tensor in network.inputs.items()}, shapes)
        fixed = all(tensor.info.is_fixed for tensor in network.inputs.values())
        self.network = network if fixed else copied(network, binding)
        self.offsets: dict[Tensor, int] = {}
        self.arena_sizes: dict[str, int] = {}
        for memory, blocks in _lifetimes(self.network, backends).items():
            offsets, self.arena_sizes[memory] = plan_memory(blocks)
            self.offsets |= offsets


def _lifetimes(network: Graph, backends: Mapping[str, Backend]) -> dict[str, dict[Tensor, Lifetime]]:
    """Inputs are written before the first step, and outputs are read after the last."""
    last_read: dict[Tensor, int] = {}
    for step, layer in enumerate(network.layers):
        for tensor in layer.inputs:
            until = len(network.layers) if layer.layer_type is LayerType.Output else step
            last_read[tensor] = max(until, last_read.get(tensor, 0))
    blocks: dict[str, dict[Tensor, Lifetime]] = defaultdict(dict)
    for step, layer in enumerate(network.layers):
        if layer.layer_type is not LayerType.Constant:
            first = -1 if layer.layer_type is LayerType.Input else step
            for tensor in layer.outputs:
                lifetime = Lifetime(tensor.info.num_bytes, first, last_read.get(tensor, first))
                blocks[memory_of(backends[layer.backend])][tensor] = lifetime
    return blocks
