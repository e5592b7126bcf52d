"""The one way in which layers get from one graph into another. Copies share the constants' values."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ..core.input_shapes import fixed_dimensions
from ..core.sizes.dims import Binding
from ..core.tensor_info import TensorInfo
from ..layers import LayerType
from ..layers.control import CONTROL
from ..layers.definition import definition_of
from .nodes import Layer, Tensor
from .structure import Declared, Graph, graph_of


class Copier:
    """Fills a new graph. With a binding, free dimensions take its values and every layer is checked anew."""

    def __init__(self, binding: Binding | None = None) -> None:
        self.graph = Graph()
        self.copies: dict[Tensor, Tensor] = {}
        self.reads: list[Tensor] = []  # the originals of the inputs that `with_sources` has added
        self._binding = binding
        self._checked: dict[Any, tuple[Any, list[TensorInfo]]] = {}  # like layers are checked once

    def copy(self, layer: Layer) -> Layer:
        """Its inputs have copies already."""
        graph, inputs = self.graph, tuple([self.copies[tensor] for tensor in layer.inputs])
        descriptor, infos = layer.descriptor, [tensor.info for tensor in layer.outputs]
        if self._binding and layer.layer_type is LayerType.Input:
            infos = [info.with_shape(map(self._binding, info.shape)) for info in infos]
        elif self._binding and layer.layer_type not in (LayerType.Constant, LayerType.Output):
            descriptor, infos = self._bound(layer, inputs, infos)
        if layer.layer_type in CONTROL:  # the optimizer changes networks in place
            descriptor = descriptor._copied()
        copy = graph.append(layer.layer_type, descriptor, layer.name, inputs, infos)
        copy.origins, copy.backend = layer.origins, layer.backend
        if layer.layer_type is LayerType.Constant:
            copy.outputs[0].value = layer.outputs[0].value
        elif layer.layer_type is LayerType.Input:
            graph.inputs[layer.name] = copy.outputs[0]
        elif layer.layer_type is LayerType.Output:
            graph.outputs[layer.name] = copy
        self.copies.update(zip(layer.outputs, copy.outputs, strict=True))
        return copy

    def with_sources(self, tensors: Iterable[Tensor]) -> None:
        """Those that have no copy yet become constants, or inputs that are named by their number."""
        for tensor in tensors:
            if tensor in self.copies:
                continue
            if tensor.value is not None:
                self.copy(tensor.producer)
                self.graph.stored_bytes += tensor.value.nbytes
            else:
                self.copies[tensor] = self.graph.add_input(str(len(self.reads)), tensor.info)
                self.copies[tensor].producer.backend = tensor.producer.backend
                self.reads.append(tensor)

    def finish_like(self, source: Graph) -> Graph:
        """The new graph, with the source's order of ends and its state."""
        graph = self.graph
        graph.inputs = {name: graph.inputs[name] for name in source.inputs}
        graph.outputs = {name: graph.outputs[name] for name in source.outputs}
        graph.initial_state, graph.stored_bytes = dict(source.initial_state), source.stored_bytes
        graph.description = source.description
        return graph

    def _bound(
        self, layer: Layer, inputs: Sequence[Tensor], infos: Sequence[TensorInfo]
    ) -> tuple[Any, list[TensorInfo]]:
        key: Any = layer
        if not definition_of(layer.layer_type).known_inputs(layer.descriptor):
            shapes = tuple([x.info.shape for x in inputs]), tuple([info.shape for info in infos])
            key = layer.layer_type, layer.descriptor, shapes
        if key not in self._checked:
            descriptor = layer.descriptor and layer.descriptor._bind(self._binding)
            declared: list[Declared] = [info if info.is_fixed else info.element for info in infos]
            trial = self.graph.add_layer(
                layer.layer_type, inputs, descriptor, outputs=declared, name=layer.name
            )
            self.graph.layers.pop()
            changed = None if descriptor is layer.descriptor else descriptor
            self._checked[key] = changed, [y.info for y in trial.outputs]
        changed, bound = self._checked[key]
        pairs = zip(infos, bound, strict=True)
        return changed or layer.descriptor, [
            b if a.element == b.element else a.with_shape(b.shape) for a, b in pairs
        ]


def copied(graph: Graph, binding: Binding | None = None) -> Graph:
    copier = Copier(binding)
    for layer in graph.layers:
        copier.copy(layer)
    return copier.finish_like(graph)


def with_input_shapes(graph: Graph, shapes: Mapping[str, Sequence[int | None]] | None) -> Graph:
    """A copy in which the free dimensions that these shapes give are fixed."""
    return copied(graph, fixed_dimensions(graph.input_shapes, shapes) if shapes else None)


def portable(optimized: Graph, unpacked: bool = True) -> Graph:
    """An optimized graph without its backends, their subgraphs and the copies between them.

    Unless `unpacked`, its large constants stay `Weight`s, whose packed forms another graph can then share.
    """
    copier = Copier()
    copies = copier.copies

    def take(layers: Iterable[Layer]) -> None:
        for layer in layers:
            if layer.layer_type is LayerType.PreCompiled:
                inner = graph_of(layer.descriptor.network)
                copies.update(zip(inner.given.values(), [copies[x] for x in layer.inputs], strict=True))
                take(x for x in inner.layers if x.layer_type not in (LayerType.Input, LayerType.Output))
                copies.update(zip(layer.outputs, [copies[y] for y in inner.results.values()], strict=True))
            elif layer.layer_type is LayerType.MemCopy and layer.inputs[0].info == layer.outputs[0].info:
                copies[layer.outputs[0]] = copies[layer.inputs[0]]
            else:
                copy = copier.copy(layer)
                copy.backend = ""
                if unpacked and layer.layer_type is LayerType.Constant:
                    copy.outputs[0].value = np.asarray(layer.outputs[0].value)
                for network in copy.descriptor._networks().values() if layer.layer_type in CONTROL else ():
                    network._graph = portable(graph_of(network), unpacked)

    take(optimized.layers)
    return copier.finish_like(optimized)
