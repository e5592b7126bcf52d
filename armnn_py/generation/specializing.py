"""Copying a graph for inputs that are known in part: sizes take formulas, and decided branches go inline."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ..core.sizes import dims
from ..core.sizes.dims import Binding, Size
from ..graph import Graph, Layer, Tensor, gives_size, graph_of
from ..graph.copying import Copier
from ..graph.folding import known_value
from ..layers import LayerType


class Specializer(Copier):
    """Adds one graph's layers to `graph`, which has the tensors that stand for its inputs."""

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.graph = graph
        self._sizes: dict[str, Size] = {}

    def inline(
        self, source: Graph, given: Sequence[Tensor | None], sizes: Mapping[str, Size]
    ) -> list[Tensor]:
        """Gives its results. `sizes` has free dimensions that the given tensors do not tell."""
        self._sizes = dict(sizes)
        self._take(
            [x for x, y in zip(source.inputs.values(), given, strict=True) if y], [*filter(None, given)]
        )
        for layer in source.layers:
            if gives_size(layer):
                self._learn({layer.name: self.graph.measure(self.copies[layer.inputs[0]])})
            elif branch := self._decided_branch(layer):
                operands = [self.copies[x] for x in layer.inputs[1:]]
                carriers = list(branch.inputs.values())[len(operands) :]
                names = [str(dims.symbol_name(x.shape[0])) for x in carriers]
                inner = dict(zip(names, map(Binding(self._sizes), layer.descriptor.sizes), strict=True))
                results = Specializer(self.graph).inline(branch, operands + [None] * len(names), inner)
                self._take(layer.outputs, results)
            elif layer.layer_type not in (LayerType.Input, LayerType.Output):
                self.copy(layer)
        return [self.copies[y] for y in source.results.values()]

    def _take(self, originals: Sequence[Tensor], copies: Sequence[Tensor]) -> None:
        self.copies.update(zip(originals, copies, strict=True))
        self._learn({
            name: size
            for old, new in zip(originals, copies, strict=True)
            for name, size in zip(map(dims.symbol_name, old.shape), new.shape, strict=False)
            if name
        })  # fmt: skip

    def _learn(self, sizes: dict[str, Size]) -> None:
        self._sizes = sizes | self._sizes
        self._binding = Binding(self._sizes)

    def _decided_branch(self, layer: Layer) -> Graph | None:
        if layer.layer_type is not LayerType.If:
            return None
        condition: Any = known_value(self.copies[layer.inputs[0]])
        if condition is None or condition.dtype == object:
            return None
        network = layer.descriptor.then_network if condition.item() else layer.descriptor.else_network
        return None if isinstance(network, str) else graph_of(network)
