"""Which free dimensions a graph uses, and where they can be read."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ..core.sizes import dims
from ..layers import LayerType
from ..layers.control import CONTROL, symbols_in
from ..layers.definition import Descriptor
from .nodes import Layer, Tensor, gives_size
from .structure import Graph, graph_of


def decides(layer: Layer) -> bool:
    """Whether what follows the layer can be planned only once it has run."""
    return gives_size(layer) or layer.layer_type in CONTROL


def padded_axis(layer: Layer) -> int | None:
    """If the optimizer has added the layer to cut an output to its measured count of rows, their axis."""
    if layer.layer_type is not LayerType.Slice or layer.origins or not layer.inputs[0].info.is_fixed:
        return None
    pairs = enumerate(zip(layer.inputs[0].shape, layer.outputs[0].shape, strict=True))
    match [(axis, dims.symbol_name(size) or "") for axis, (room, size) in pairs if size != room]:
        case [(axis, name)] if name.startswith(dims.MEASURED) and not any(layer.descriptor.begin):
            return axis
    return None


def is_scripted(layer: Layer) -> bool:
    """Whether the layer is an action between stages."""
    return decides(layer) or padded_axis(layer) is not None


def bare_symbols(tensors: Iterable[Tensor]) -> dict[str, tuple[Tensor, int]]:
    """The first tensor and axis whose size each free dimension is."""
    found: dict[str, tuple[Tensor, int]] = {}
    for tensor in tensors:
        for axis, name in enumerate(map(dims.symbol_name, tensor.shape)):
            if name:
                found.setdefault(name, (tensor, axis))
    return found


def symbols_of(graph: Graph) -> list[tuple[str, int, int]]:
    """Each free dimension of its inputs, with the first input's number and the axis that has it."""
    slots = {tensor: slot for slot, tensor in enumerate(graph.inputs.values())}
    return [(name, slots[tensor], axis) for name, (tensor, axis) in bare_symbols(slots).items()]


def used_symbols(graph: Graph) -> set[str]:
    """Those in its shapes and descriptors, but for the ones that it measures itself."""
    sizes = (size for layer in graph.layers for size in _sizes(layer))
    return symbols_in(sizes) - measured_symbols(graph.layers)


def symbols_of_layer(layer: Layer) -> set[str]:
    return symbols_in([*_sizes(layer), *(size for tensor in layer.inputs for size in tensor.shape)])


def _sizes(layer: Layer) -> Iterator[Any]:
    for tensor in layer.outputs:
        yield from tensor.shape
    if layer.layer_type is LayerType.PreCompiled:
        for inner in graph_of(layer.descriptor.network).layers:
            yield from _sizes(inner)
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
