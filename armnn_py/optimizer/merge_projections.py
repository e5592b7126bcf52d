"""Attention's FullyConnected layers for queries, keys and values become one, and a Splitter.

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


def _siblings(editor: Editor) -> dict[Layer, list[Layer]]:
    groups = defaultdict(list)
    for reader in editor.layers:
        layer = reader.layer_type is LayerType.Reshape and editor.feeder(
            reader.inputs[0], LayerType.FullyConnected
        )
        if layer and layer.outputs[0].info.data_type in NARROW_FLOAT:
            x, *parameters = layer.inputs
            if all(tensor.value is not None and editor.uses[tensor] == 1 for tensor in parameters):
                depth = parameters[0].shape[1 - output_channel_axis(layer.descriptor)]
                types = tuple(tensor.info.element for tensor in (*parameters, *layer.outputs))
                groups[x, layer.descriptor, depth, types].append(layer)
    return {layer: group for group in groups.values() if len(group) > 1 for layer in group}


@rewrites(LayerType.FullyConnected, needs=[LayerType.BatchMatMul])
def merge_projections(editor: Editor, layer: Layer) -> Tensor | None:
    if "siblings" not in editor.seen:
        editor.seen["siblings"] = _siblings(editor)
    group = editor.seen["siblings"].get(layer)
    if group and layer not in editor.seen:
        editor.seen.update(zip(group, _merged(editor, layer, group), strict=True))
    return editor.seen.get(layer)


def _merged(editor: Editor, first: Layer, group: list[Layer]) -> Sequence[Tensor]:
    axis, (x, *parameters) = output_channel_axis(first.descriptor), first.inputs
    weights = [np.asarray(layer.inputs[1].value) for layer in group]
    joined = [np.concatenate(weights, axis)]
    if parameters[1:]:
        joined.append(np.concatenate([np.asarray(layer.inputs[2].value) for layer in group], axis=None))
    constants = (
        editor.constant(value, old.info.element) for value, old in zip(joined, parameters, strict=True)
    )
    (whole,) = editor.redo(first, [x, *constants])
    for layer in group:
        editor.successors[layer] = whole.producer
    d = SplitterDescriptor.along(whole.shape, -1, tuple(matrix.shape[axis] for matrix in weights))
    return editor.add_layer(LayerType.Splitter, whole, d, [None] * len(group)).outputs
