"""A Pad of height and width with a neutral value becomes the padding of the layer that reads it."""

from dataclasses import replace

import numpy as np

from ..core.tensor_info import TensorInfo
from ..graph import Layer, Tensor
from ..layers import (
    LayerType,
    OutputShapeRounding,
    PaddingMethod,
    PaddingMode,
    Pooling2dDescriptor,
    PoolingAlgorithm,
)
from ..layers.quantized import stored_value
from ..layers.shapes import to_channels_last
from ..layers.window import window_fields, window_of
from .rewriting import Editor, rewrites


@rewrites(
    LayerType.Convolution2d, LayerType.DepthwiseConvolution2d, LayerType.Pooling2d, needs=[LayerType.Pad]
)
def fold_pad(editor: Editor, layer: Layer) -> Tensor | None:
    pad = editor.feeder(layer.inputs[0], LayerType.Pad)
    if pad is None or pad.descriptor.padding_mode is not PaddingMode.Constant:
        return None
    d, (x,) = layer.descriptor, pad.inputs
    batch, *spatial, channels = (pad.descriptor.pad_list[axis] for axis in to_channels_last(d.data_layout, 4))
    if (
        batch != (0, 0)
        or channels != (0, 0)
        or x.info.element != layer.inputs[0].info.element
        or 0 in x.shape
    ):
        return None
    window = window_of(d, (1, 1))
    pads = tuple((a[0] + b[0], a[1] + b[1]) for a, b in zip(window.pads, spatial, strict=True))
    fields: dict = window_fields(window._replace(pads=pads))
    value = stored_value(pad.descriptor.pad_value, x.info.data_type)
    if isinstance(d, Pooling2dDescriptor):
        if not _pooling_takes(d, window.pads, pads, value, x.info):
            return None
        fields["padding_method"] = PaddingMethod.IgnoreValue
    elif value != x.info.offset:
        return None
    return editor.redo(layer, (x, *layer.inputs[1:]), replace(d, **fields))[0]


def _pooling_takes(d: Pooling2dDescriptor, own: tuple, pads: tuple, value: np.ndarray, x: TensorInfo) -> bool:
    if d.output_shape_rounding is OutputShapeRounding.Ceiling:  # padding decides the number of windows
        return False
    if d.pool_type is not PoolingAlgorithm.Max:
        counts_padding = d.padding_method is PaddingMethod.IgnoreValue or own == ((0, 0), (0, 0))
        return counts_padding and bool(value == x.offset)
    # A window wholly in padding would give 0 instead of the pad value.
    sizes = (d.pool_height, d.pool_width)
    touches_data = (d.dilation_x, d.dilation_y) == (1, 1) and all(
        isinstance(amount, int) and isinstance(size, int) and amount < size
        for pair, size in zip(pads, sizes, strict=True)
        for amount in pair
    )
    return touches_data and bool(value == stored_value(-np.inf, x.data_type))
