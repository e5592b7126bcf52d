"""Group normalization, which exporters write as an InstanceNormalization between reshapes, without copies.

They merge a group's channels with its pixels, which no view of a channels-last image can do. With an axis for
each, the image is normalized where it lies.
"""

import math

import numpy as np

from ..core.sizes import dims
from ..graph import Layer, Tensor
from ..layers import BinaryOperation, LayerType
from .patterns import operation_of, with_constant
from .rewriting import Editor, rewrites
from .transposing import moved_by

_NEUTRAL = {BinaryOperation.Mul: 1, BinaryOperation.Add: 0}


@rewrites(LayerType.Reshape, needs=[LayerType.InstanceNormalization])
def keep_groups_apart(editor: Editor, layer: Layer) -> Tensor | None:
    (x,), shape = layer.inputs, layer.outputs[0].shape
    by_group: list[tuple[Layer, np.ndarray]] = []  # what scales or shifts each group afterwards
    while (
        editor.uses[x] == 1 and operation_of(x.producer) in _NEUTRAL and (pair := with_constant(x.producer))
    ):
        if x.info.rank != 3 or pair[0].shape != x.shape or pair[1].shape[-2:] != (x.shape[1], 1):
            return None
        if pair[1].info.num_elements != x.shape[1]:
            return None
        by_group.append((x.producer, np.asarray(pair[1].value)))
        x = pair[0]
    norm = editor.feeder(x, LayerType.InstanceNormalization)
    if not norm or norm.descriptor.data_layout.channels_last or x.info.rank != 3 or len(shape) < 3:
        return None
    image, (batch, channels, *pixels), groups = moved_by(norm.inputs[0], LayerType.Reshape), shape, x.shape[1]
    if not (image and image.shape == shape and x.shape[0] == batch and dims.is_fixed(channels, groups)):
        return None
    if not groups or channels % groups:
        return None
    grouped = editor.reshape(image, (batch, groups, channels // groups, math.prod(pixels)))
    y = editor.reshape(editor.redo(norm, [grouped])[0], shape)
    for step, values in reversed(by_group):
        if (values != _NEUTRAL[operation_of(step)]).any():
            by_channel = np.repeat(values, channels // groups).reshape(-1, *[1] * len(pixels))
            (y,) = editor.redo(step, [y, editor.constant(by_channel, y.info.element)])
    return y
