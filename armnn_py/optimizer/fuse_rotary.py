"""The half turn of a rotary embedding, `concat(-second half, first half)`, becomes a view times a sign.

Nothing is then copied, and the whole embedding is one formula.
"""

import numpy as np

from ..core.sizes import dims
from ..graph import Layer, Tensor
from ..layers import (
    BinaryOperation,
    ElementwiseBinaryDescriptor,
    LayerType,
    StridedSliceDescriptor,
    UnaryOperation,
)
from ..layers.slicing import strided_walks
from .patterns import operation_of, scalar_of, with_constant
from .rewriting import Editor, rewrites


@rewrites(LayerType.Concat, needs=(LayerType.Slice, LayerType.StridedSlice, LayerType.Splitter))
def fuse_rotary(editor: Editor, layer: Layer) -> Tensor | None:
    (y,), parts = layer.outputs, layer.inputs
    if len(parts) != 2 or (layer.descriptor.axis + 1) % y.info.rank or not (second := _negated(parts[0])):
        return None
    *leading, half = parts[1].shape
    if not (dims.is_fixed(half) and second.shape == parts[1].shape and parts[1].producer.inputs):
        return None
    x = parts[1].producer.inputs[0]
    if x.info != y.info or (_start(parts[1], x), _start(second, x)) != (0, half):
        return None
    halves, rank = editor.reshape(x, (*leading, 2, half)), len(leading) + 1
    whole = (1 << rank) - 1
    backwards = StridedSliceDescriptor((0,) * rank, (0,) * rank, (1,) * len(leading) + (-1,), whole, whole)
    swapped = editor.add(LayerType.StridedSlice, halves, backwards)
    signs = editor.constant(np.array([[-1], [1]]), y.info.element)
    times = ElementwiseBinaryDescriptor(BinaryOperation.Mul)
    return editor.reshape(
        editor.add(LayerType.ElementwiseBinary, [swapped, signs], times, replaces=layer), y.shape
    )


def _negated(y: Tensor) -> Tensor | None:
    layer, operation = y.producer, operation_of(y.producer)
    if operation is UnaryOperation.Neg:
        return layer.inputs[0]
    operands = operation is BinaryOperation.Mul and with_constant(layer)
    return operands[0] if operands and scalar_of(operands[1]) == -1 and operands[0].shape == y.shape else None


def _start(part: Tensor, x: Tensor) -> dims.Size | None:
    """Where a part, which has all of x's other axes, starts along the last."""
    layer, d = part.producer, part.producer.descriptor
    if layer.inputs != (x,):
        return None
    if layer.layer_type is LayerType.Slice:
        return d.begin[-1]
    if layer.layer_type is LayerType.Splitter:
        return d.view_origins[layer.outputs.index(part)][-1]
    if layer.layer_type is not LayerType.StridedSlice or d.shrink_axis_mask or d.new_axis_mask:
        return None
    walks = strided_walks(d, x.shape)[0]
    return walks[-1].start if all(walk.step == 1 for walk in walks) else None
