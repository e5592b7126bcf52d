"""Looking at a network one layer at a time: its work, its results, and how far results differ."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..core.accuracy import relative_error
from ..core.sizes.dims import Size, is_fixed
from ..graph import ENDS, Layer, Tensor, graph_of
from ..graph.copying import copied
from ..layers import LayerType
from ..layers.recurrent import LSTM_TYPES
from ..layers.weighted import WeightedDescriptor, matrix_axes_last, output_channel_axis
from ..network import Network, network_of

_RECURRENT = (*LSTM_TYPES, LayerType.Gru)


def computing(network: Network) -> list[Layer]:
    return [layer for layer in graph_of(network).layers if layer.layer_type not in ENDS]


def with_inner_layers(network: Network) -> list[Layer]:
    """The network's own, and then those of its branches and loop bodies."""
    return [layer for graph in graph_of(network).with_inner_graphs() for layer in graph.layers]


def layer_name(layer: Layer) -> str:
    return " + ".join(dict.fromkeys(origin.name for origin in layer.origins)) or layer.name


def _if_fixed(size: Size) -> int | None:
    return size if is_fixed(size) else None


def multiply_accumulates(layer: Layer) -> int | None:
    """Those of convolutions and matrix products. None if the count depends on a free dimension."""
    d, infos = layer.descriptor, [tensor.info for tensor in layer.inputs]
    if layer.layer_type is LayerType.TransposeConvolution2d:
        pixels = infos[0].num_elements // infos[0].shape[-1 if d.data_layout.channels_last else 1]
        return _if_fixed(pixels * infos[1].num_elements)
    if isinstance(d, WeightedDescriptor):
        filters = infos[1].shape[output_channel_axis(d)]
        return (
            _if_fixed(layer.outputs[0].info.num_elements * infos[1].num_elements // filters)
            if filters != 0
            else 0
        )
    if layer.layer_type is LayerType.BatchMatMul:
        inner = matrix_axes_last(infos[0].rank, d.data_layout_x, d.transpose_x or d.adjoint_x)[-1]
        return _if_fixed(layer.outputs[0].info.num_elements * infos[0].shape[inner])
    if layer.layer_type in _RECURRENT:  # every step multiplies by each matrix that follows the state
        first = 2 if layer.layer_type is LayerType.Gru else 3
        weights = sum(info.num_elements for info in infos[first:] if info.rank == 2)
        return _if_fixed(infos[0].num_elements // infos[0].shape[-1] * weights)
    return 0


def bytes_moved(layers: Sequence[Layer]) -> int:
    """What layers that run as one must read and write."""
    read = {tensor for layer in layers for tensor in layer.inputs}
    written = {tensor for layer in layers for tensor in layer.outputs}
    return sum(tensor.info.num_bytes for tensor in read ^ written if tensor.info.is_fixed)


def with_every_tensor(network: Network) -> tuple[Network, dict[Tensor, str]]:
    """A copy in which every tensor but the constants is an output, and those outputs' names."""
    graph = graph_of(network)
    copy = network_of(copied(graph))
    names: dict[Tensor, str] = {}
    prefix = "#" * (1 + max(map(len, graph.outputs), default=0))  # no name of the user's is as long
    for layer, twin in zip(graph.layers, copy.layers, strict=True):
        for tensor, tapped in zip(layer.outputs, twin.outputs, strict=True):
            if tensor.value is None:
                names[tensor] = f"{prefix}{len(names)}"
                copy.add_output(names[tensor], tapped)
    return copy, names


def difference(actual: np.ndarray, expected: np.ndarray) -> tuple[float, str]:
    """The relative L2 error of floats, or the largest distance of integers; and that unit."""
    if expected.dtype.kind == "f" or actual.shape != expected.shape:
        return relative_error(actual, expected), "relative"
    distances = np.abs(actual.astype(object if expected.itemsize == 8 else np.int64) - expected)
    return int(np.max(distances, initial=0)), "steps"


def difference_text(error: float, unit: str) -> str:
    return "identical" if error == 0 else f"{error:.1e}" if unit == "relative" else f"{error} step(s)"
