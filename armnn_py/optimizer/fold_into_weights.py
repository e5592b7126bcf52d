"""BatchNormalization and arithmetic with a constant a channel go into the weights and bias before them."""

from dataclasses import replace

import numpy as np

from ..core.tensor_info import DataLayout, DataType
from ..graph import Layer, Tensor
from ..layers import BinaryOperation, LayerType
from ..layers.normalizing import channel_axis
from ..layers.weighted import WeightedDescriptor, output_channel_axis
from .patterns import operation_of, with_constant
from .rewriting import WEIGHTED, Editor, rewrites

_MOST_CANCELLED = 2**12
_LEAST_WEIGHT = 1e-30  # if all are smaller, underflow has taken digits that count

# The factor and the shift that an operation with a constant amounts to.
AFFINE = {
    BinaryOperation.Add: lambda c: (1.0, c),
    BinaryOperation.Sub: lambda c: (1.0, -c),
    BinaryOperation.Mul: lambda c: (c, 0.0),
    BinaryOperation.Div: lambda c: (1 / c, 0.0),
}


@rewrites(LayerType.BatchNormalization, LayerType.ElementwiseBinary, needs=WEIGHTED)
@np.errstate(all="ignore")
def fold_into_weights(editor: Editor, layer: Layer) -> Tensor | None:
    normalizes = layer.layer_type is LayerType.BatchNormalization
    operands = layer.inputs if normalizes else operation_of(layer) in AFFINE and with_constant(layer)
    if not operands or not is_foldable(editor, x := operands[0]) or x.info != layer.outputs[0].info:
        return None
    values = [t.value.astype(np.float64) for t in operands[1:] if t.value is not None and _is_float32(t)]
    if len(values) != len(operands) - 1:
        return None
    axis = channel_axis(getattr(x.producer.descriptor, "data_layout", DataLayout.NHWC), x.info.rank)
    if normalizes:
        if axis != channel_axis(layer.descriptor.data_layout, x.info.rank):
            return None
        mean, variance, beta, gamma = values
        factor = gamma / np.sqrt(variance + np.float32(layer.descriptor.eps))
        return scale_and_shift(editor, x.producer, factor, beta - mean * factor)
    sizes = (1,) * (x.info.rank - values[0].ndim) + values[0].shape
    if not values[0].size == sizes[axis] > 0:
        return None
    return scale_and_shift(editor, x.producer, *AFFINE[operation_of(layer)](values[0].ravel()))


def _is_float32(tensor: Tensor) -> bool:
    return tensor.info.data_type is DataType.Float32


def is_foldable(editor: Editor, x: Tensor) -> bool:
    """True for the unclamped result of constant float32 weights, if it has one reader."""
    layer = x.producer
    if not isinstance(layer.descriptor, WeightedDescriptor) or layer.descriptor.clamp or editor.uses[x] != 1:
        return False
    return all(t.value is not None for t in layer.inputs[1:]) and all(map(_is_float32, (x, *layer.inputs)))


def scale_and_shift(
    editor: Editor, layer: Layer, factor: np.ndarray | float, shift: np.ndarray | float
) -> Tensor | None:
    """The layer giving `result * factor + shift`, unless that loses digits or copies shared weights."""
    x, weights, *bias = layer.inputs
    d, element, matrix = layer.descriptor, weights.info.element, np.asarray(weights.value)
    axis, scales = output_channel_axis(d), bool(np.any(factor != 1))
    old_bias = (np.ravel(np.asarray(bias[0].value)) if bias else np.zeros(matrix.shape[axis])) * factor
    new_bias = old_bias + shift
    # Adding and taking away a large number rounds the result, which some models do on purpose.
    cancels = (np.abs(old_bias) > _MOST_CANCELLED * (np.abs(new_bias) + 1)).any()
    if (
        cancels
        or not np.isfinite(new_bias.astype(np.float32)).all()
        or (scales and editor.uses[weights] != 1)
    ):
        return None
    if scales:
        matrix = matrix * np.asarray(factor, np.float32).reshape(-1, *[1] * (matrix.ndim - 1 - axis))
        if not _LEAST_WEIGHT < np.abs(matrix).max(initial=0) < np.inf:
            return None
        weights = editor.constant(matrix, element)
    inputs = x, weights, editor.constant(new_bias, element)
    return editor.redo(layer, inputs, replace(d, bias_enabled=True))[0]
