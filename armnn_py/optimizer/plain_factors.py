"""A product of two activations, as in attention, reads them where they lie.

A scale of a factor becomes one of the result. Keys or values that are repeated for a group of heads are
broadcast by the product instead.
"""

from typing import NamedTuple

import numpy as np

from ..core.tensor_info import DataType
from ..graph import Layer, Tensor
from ..layers import BatchMatMulDescriptor, BinaryOperation, ElementwiseBinaryDescriptor, LayerType
from .fold_attention_scale import scaling
from .rewriting import Editor, meaning, rewrites
from .transposing import axes_of, moved_by


class _Repeated(NamedTuple):
    single: Tensor  # [batch, groups, 1, rows, columns]
    times: int
    transposed: bool
    scale: float


@rewrites(LayerType.BatchMatMul)
def plain_factors(editor: Editor, layer: Layer) -> Tensor | None:
    (a, b), (y,) = layer.inputs, layer.outputs
    plain = layer.descriptor == BatchMatMulDescriptor() and a.value is None and b.value is None
    if not (plain and all(x.info.data_type.is_float and x.info.element == y.info.element for x in (a, b))):
        return None
    repeated = _repeated(b) if a.info.rank == 4 and a.shape[:-2] == b.shape[:-2] else None
    if not (repeated or _scale_of(a) or _scale_of(b)):
        return None
    a, scale = _unscaled(editor, a)
    if repeated:
        b, other_scale = repeated.single, repeated.scale
        a = editor.reshape(a, (*b.shape[:2], repeated.times, *a.shape[2:]))
        d = BatchMatMulDescriptor(transpose_y=repeated.transposed)
        product = editor.reshape(editor.redo(layer, [a, b], d)[0], y.shape)
    else:
        b, other_scale = _unscaled(editor, b)
        (product,) = editor.redo(layer, [a, b])
    if scale * other_scale == 1:
        return product
    factor = editor.constant(np.array(scale * other_scale), y.info.element)
    return editor.add(
        LayerType.ElementwiseBinary, [product, factor], ElementwiseBinaryDescriptor(BinaryOperation.Mul)
    )


def _scaling(x: Tensor) -> tuple[Tensor, float] | None:
    """Only in float32: without the scale, a sum could pass a half's range."""
    return scaling(x.producer) if x.info.data_type is DataType.Float32 else None


def _scale_of(x: Tensor) -> tuple[Tensor, float] | None:
    return _scaling(moved_by(x, LayerType.Transpose) or x)


def _unscaled(editor: Editor, x: Tensor) -> tuple[Tensor, float]:
    if (scaled := _scale_of(x)) is None:
        return x, 1.0
    return (editor.redo(x.producer, scaled[:1])[0], scaled[1]) if moved_by(x, LayerType.Transpose) else scaled


def _repeated(factor: Tensor) -> _Repeated | None:
    """Looks through scales, and through moves that keep the matrices whole and in their order."""
    x, transposed, scale = factor, False, 1.0
    while True:
        rank = x.info.rank
        if scaled := _scaling(x):
            x, scale = scaled[0], scale * scaled[1]
        elif axes_of(x) == (*range(rank - 2), rank - 1, rank - 2):
            x, transposed = x.producer.inputs[0], not transposed
        elif (source := moved_by(x, LayerType.Reshape)) and source.shape[-2:] == x.shape[-2:]:
            x = source
        else:
            break
    single = meaning(x.producer)[0] in (LayerType.BroadcastTo, LayerType.Tile) and x.producer.inputs[0]
    if not single or x.info.rank != 5 or single.info.element != x.info.element:
        return None
    batch, groups, times, *matrix = x.shape
    fits = single.shape == (batch, groups, 1, *matrix) and factor.shape[:2] == (batch, groups * times)
    return _Repeated(single, times, transposed, scale) if fits else None
