"""Computing the logits of the last position alone: the slice moves up through all that works row by row."""

from __future__ import annotations

from collections import defaultdict

from ..core.sizes.dims import Size
from ..graph import Graph, Layer, Tensor
from ..layers import LayerType, ReshapeDescriptor, SliceDescriptor
from ..layers.reducing import reduced_axes
from ..layers.shapes import replaced
from ..optimizer.patterns import ELEMENTWISE
from ..optimizer.rewriting import meaning

BY_ELEMENT = (
    *ELEMENTWISE, LayerType.Activation, LayerType.Cast, LayerType.ConvertFp16ToFp32,
    LayerType.ConvertFp32ToFp16, LayerType.Dequantize, LayerType.ElementwiseUnary, LayerType.Quantize,
)  # fmt: skip


def last_position(graph: Graph, logits: Tensor) -> Tensor:
    """Adds the layers for the last position. All else that is wanted is an output already."""
    count = logits.shape[-2]
    readers: dict[Tensor, list[Layer]] = defaultdict(list)
    narrowed: dict[Layer, None] = {}  # those that nothing needs at other positions, the last first
    for layer in reversed(graph.layers):
        alive = layer is logits.producer or any(readers[y] for y in layer.outputs)
        if alive or layer.layer_type is LayerType.Output:
            if _works_by_rows(layer, count) and all(x in narrowed for x in readers[layer.outputs[0]]):
                narrowed[layer] = None
            for tensor in layer.inputs:
                readers[tensor].append(layer)
    rows: dict[Tensor, Tensor] = {}

    def row(x: Tensor) -> Tensor:
        if x not in rows and _has_rows(x, count):
            box = replaced((0,) * x.info.rank, x.info.rank - 2, count - 1), (*x.shape[:-2], 1, x.shape[-1])
            rows[x] = graph.add_layer(LayerType.Slice, x, SliceDescriptor(*box)).outputs[0]
        return rows.get(x, x)

    for layer in reversed(narrowed):
        (y,), d = layer.outputs, layer.descriptor
        if layer.layer_type is LayerType.Reshape:
            d = ReshapeDescriptor((*y.shape[:-2], 1, y.shape[-1]))
        inputs = list(map(row, layer.inputs))
        copy = graph.add_layer(layer.layer_type, inputs, d, outputs=[y.info.element], name=layer.name)
        copy.origins, rows[y] = layer.origins, copy.outputs[0]
    return row(logits)


def _has_rows(x: Tensor, count: Size) -> bool:
    return count != 1 and x.shape[-2:-1] == (count,) and set(x.shape[:-2]) <= {1}


def _works_by_rows(layer: Layer, count: Size) -> bool:
    if len(layer.outputs) != 1 or not layer.inputs or not _has_rows(layer.outputs[0], count):
        return False
    (kind, d), x = meaning(layer), layer.inputs[0]
    last = x.info.rank - 1
    if kind in BY_ELEMENT:
        return all(_has_rows(x, count) or set(x.shape[:-1]) <= {1} for x in layer.inputs)
    if not _has_rows(x, count) or not all(other.info.is_fixed for other in layer.inputs[1:]):
        return False
    if kind is LayerType.Reduce:
        return reduced_axes(d, x.info.rank) == (last,)
    if kind in (LayerType.LayerNormalization, LayerType.Softmax, LayerType.LogSoftmax):
        return d.axis % x.info.rank == last
    if kind is LayerType.BatchMatMul:
        return not (d.transpose_x or d.adjoint_x or d.data_layout_x.channels_last)
    return kind in (LayerType.FullyConnected, LayerType.BlockFullyConnected, LayerType.Reshape)
