"""Attention's constant scale goes into the weights that make its queries or keys, or into Softmax's beta.

Transposes stay where they are: the accelerated backends read them as views.
"""

import math
from dataclasses import replace

import numpy as np

from ..core.tensor_info import DataType
from ..graph import Layer, Tensor
from ..layers import BinaryOperation, LayerType
from .fold_into_weights import AFFINE, is_foldable, scale_and_shift
from .patterns import operation_of, scalar_of, with_constant
from .rewriting import Editor, meaning, rewrites

_LINEAR = (LayerType.Reshape, LayerType.Transpose, LayerType.BatchMatMul)  # in their first input
_LONGEST_PATH = 6


def scaling(layer: Layer) -> tuple[Tensor, float] | None:
    """What a layer multiplies by a positive constant, and by which."""
    operation = operation_of(layer)
    operands = operation in (BinaryOperation.Mul, BinaryOperation.Div) and with_constant(layer)
    if not operands or operands[0].shape != layer.outputs[0].shape:
        return None
    constant = scalar_of(operands[1])
    return (operands[0], AFFINE[operation](constant)[0]) if constant and 1e-6 < constant < 1e6 else None


def _of_unscaled_operands(editor: Editor, scores: Tensor) -> tuple[Tensor, float] | None:
    """The product without scales that no weights could take, as where one layer makes queries and keys."""
    product = scores.producer
    alone = product.layer_type is LayerType.BatchMatMul and editor.uses[scores] == 1
    if not alone or any(x.info.data_type is not DataType.Float32 for x in (scores, *product.inputs)):
        return None
    (a, a_scale), (b, b_scale) = (_unscaled(editor, x) for x in product.inputs)
    return None if (a, b) == product.inputs else (editor.redo(product, [a, b])[0], a_scale * b_scale)


def _unscaled(editor: Editor, x: Tensor) -> tuple[Tensor, float]:
    moved = x.producer.layer_type is LayerType.Transpose
    scaled = scaling(x.producer.inputs[0].producer if moved else x.producer)
    if scaled is None or scaled[0].info.element != x.info.element:
        return x, 1.0
    return editor.redo(x.producer, scaled[:1])[0] if moved else scaled[0], scaled[1]


@rewrites(LayerType.ElementwiseBinary, LayerType.Softmax, needs=[LayerType.BatchMatMul])
@np.errstate(all="ignore")
def fold_attention_scale(editor: Editor, layer: Layer) -> Tensor | None:
    if layer.layer_type is LayerType.Softmax:
        scaled = scaling(layer.inputs[0].producer) or _of_unscaled_operands(editor, layer.inputs[0])
        if scaled is None or not math.isfinite(beta := layer.descriptor.beta * scaled[1]):
            return None
        return editor.redo(layer, scaled[:1], replace(layer.descriptor, beta=beta))[0]
    if (scaled := scaling(layer)) is None:
        return None
    (x, factor), path = scaled, list[Layer]()
    while len(path) < _LONGEST_PATH and editor.uses[x] == 1 and meaning(x.producer)[0] in _LINEAR:
        path.append(x.producer)
        x = x.producer.inputs[0]
    floats = all(step.outputs[0].info.element == x.info.element for step in path)
    result = scale_and_shift(editor, x.producer, factor, 0.0) if floats and is_foldable(editor, x) else None
    if result is not None:
        for step in reversed(path):
            (result,) = editor.redo(step, [result, *step.inputs[1:]])
    return result
