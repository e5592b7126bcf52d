"""Attention's products for queries, keys and values become one, and a Splitter.

Their results are only read through reshapes, so the pieces stay views and two launches are saved.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from ..graph import Layer, Tensor
from ..layers import LayerType, SplitterDescriptor
from ..layers.type_rules import NARROW_FLOAT
from ..layers.weighted import output_channel_axis
from .rewriting import Editor, rewrites

_PRODUCTS = (LayerType.FullyConnected, LayerType.BlockFullyConnected)


def _column_axis(layer: Layer) -> int:
    """Of the weights. Codes, scales and zero points all have their columns first."""
    return output_channel_axis(layer.descriptor) if layer.layer_type is LayerType.FullyConnected else 0


def _siblings(editor: Editor) -> dict[Layer, list[Layer]]:
    groups = defaultdict(list)
    for reader in editor.layers:
        layer = reader.layer_type is LayerType.Reshape and editor.feeder(reader.inputs[0], *_PRODUCTS)
        if layer and layer.outputs[0].info.data_type in NARROW_FLOAT:
            x, *parameters = layer.inputs
            if all(tensor.value is not None and editor.uses[tensor] == 1 for tensor in parameters):
                depth = parameters[0].shape[1 - _column_axis(layer)]
                types = tuple(tensor.info.element for tensor in (*parameters, *layer.outputs))
                groups[x, layer.descriptor, depth, types].append(layer)
    return {layer: group for group in groups.values() if len(group) > 1 for layer in group}


@rewrites(*_PRODUCTS, needs=[LayerType.BatchMatMul, LayerType.Attention])
def merge_projections(editor: Editor, layer: Layer) -> Tensor | None:
    if "siblings" not in editor.seen:
        editor.seen["siblings"] = _siblings(editor)
    group = editor.seen["siblings"].get(layer)
    if group and layer not in editor.seen:
        editor.seen.update(zip(group, _merged(editor, layer, group), strict=True))
    return editor.seen.get(layer)


def _merged(editor: Editor, first: Layer, group: list[Layer]) -> Sequence[Tensor]:
    axis = _column_axis(first)

    def joined(position: int) -> Tensor:
        parts = [np.asarray(layer.inputs[position].value) for layer in group]
        is_bias = first.layer_type is LayerType.FullyConnected and position == 2
        value = np.concatenate(parts, None if is_bias else axis)
        return editor.constant(value, first.inputs[position].info.element)

    (whole,) = editor.redo(first, [first.inputs[0], *map(joined, range(1, len(first.inputs)))])
    for layer in group:
        editor.successors[layer] = whole.producer
    d = SplitterDescriptor.along(whole.shape, -1, tuple(layer.inputs[1].shape[axis] for layer in group))
    return editor.add_layer(LayerType.Splitter, whole, d, [None] * len(group)).outputs
