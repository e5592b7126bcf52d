"""Chains of moves that one layer does: ChannelShuffle and DepthToSpace."""

from ..core.tensor_info import DataLayout
from ..graph import Layer, Tensor
from ..layers import ChannelShuffleDescriptor, DepthToSpaceDescriptor, LayerType
from .rewriting import Editor, rewrites
from .transposing import axes_of, moved_by


@rewrites(LayerType.Reshape, LayerType.BatchToSpaceNd, needs=[LayerType.Transpose])
def recognize_shuffles(editor: Editor, layer: Layer) -> Tensor | None:
    axes = axes_of(layer.inputs[0])
    if axes is None or layer.inputs[0].info.element != layer.outputs[0].info.element:
        return None
    recognize = _channel_shuffle if layer.layer_type is LayerType.Reshape else _depth_to_space
    return recognize(editor, layer, layer.inputs[0].producer.inputs[0], axes)


def _channel_shuffle(editor: Editor, layer: Layer, grouped: Tensor, axes: tuple[int, ...]) -> Tensor | None:
    """A Reshape splits one axis in two, a Transpose swaps them, and a Reshape joins them."""
    x = moved_by(grouped, LayerType.Reshape)
    swapped = [position for position, axis in enumerate(axes) if position != axis]
    if x is None or x.shape != layer.outputs[0].shape or len(swapped) != 2 or swapped[1] != swapped[0] + 1:
        return None
    axis, shape = swapped[0], grouped.shape
    joined = (*shape[:axis], shape[axis] * shape[axis + 1], *shape[axis + 2 :])
    if joined != x.shape or not isinstance(shape[axis], int) or shape[axis] == 0:
        return None
    return editor.add(
        LayerType.ChannelShuffle, x, ChannelShuffleDescriptor(shape[axis], axis), replaces=layer
    )


def _depth_to_space(editor: Editor, layer: Layer, x: Tensor, axes: tuple[int, ...]) -> Tensor | None:
    """One image's channels are made the batch, and BatchToSpaceNd lays all of them out as one image."""
    d = layer.descriptor
    if axes != (3, 1, 2, 0) or d.data_layout is not DataLayout.NHWC or any(map(any, d.crops)):
        return None
    block = d.block_shape[0]
    if d.block_shape != (block, block) or (x.shape[0], x.shape[3]) != (1, block * block):
        return None
    return editor.add(LayerType.DepthToSpace, x, DepthToSpaceDescriptor(block), replaces=layer)
