"""Which free dimensions a graph uses, and where they can be read."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from .. import dims
from ..layers import LayerType
from ..layers.control import CONTROL, symbols_in
from ..layers.definition import Descriptor
from .nodes import Layer, Tensor, gives_size
from .structure import Graph, graph_of


def decides(layer: Layer) -> bool:
    """Whether what follows the layer can be planned only once it has run."""
    return gives_size(layer) or layer.layer_type in CONTROL


def bare_symbols(tensors: Iterable[Tensor]) -> dict[str, tuple[Tensor, int]]:
    """The first tensor and axis whose size each free dimension is."""
    found: dict[str, tuple[Tensor, int]] = {}
    for tensor in tensors:
        for axis, name in enumerate(map(dims.symbol_name, tensor.shape)):
            if name:
                found.setdefault(name, (tensor, axis))
    return found


def used_symbols(graph: Graph) -> set[str]:
    """Those in its shapes and descriptors, but for the ones that it measures itself."""
    return symbols_in(_sizes(graph)) - measured_symbols(graph.layers)


def _sizes(graph: Graph) -> Iterator[Any]:
    for layer in graph.layers:
        for tensor in layer.outputs:
            yield from tensor.shape
        if layer.layer_type is LayerType.PreCompiled:
            yield from _sizes(graph_of(layer.descriptor.network))
        else:
            yield from _numbers(layer.descriptor)


def _numbers(value: Any) -> Iterator[Any]:
    if isinstance(value, Descriptor | tuple):
        for item in value if isinstance(value, tuple) else vars(value).values():
            yield from _numbers(item)
    else:
        yield value


def measured_symbols(layers: Sequence[Layer]) -> set[str]:
    return {layer.name for layer in layers if gives_size(layer)} | {
        layer.descriptor._size_name(slot, axis)
        for layer in layers
        if layer.layer_type in CONTROL
        for slot, tensor in enumerate(layer.outputs)
        for axis in range(tensor.info.rank)
    }
