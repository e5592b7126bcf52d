"""A step, restated for exactly one token, with as few free sizes and layers as that allows."""

from __future__ import annotations

import functools

from .. import layers
from ..core.sizes import dims
from ..core.sizes.dims import Atom, Binding, Size
from ..graph import Graph, Layer, Tensor
from ..graph.copying import Copier
from ..graph.free_sizes import bare_symbols
from ..layers import BinaryOperation, LayerType
from ..layers.type_rules import NARROW_FLOAT
from ..optimizer.patterns import operation_of
from ..optimizer.rewriting import Editor, remove_dead_layers, rewrite, rewrites
from ..optimizer.transposing import axes_of
from .shelves import NEW_TOKENS, PAST_TOKENS


class _WithinTheContext(Binding):
    """A slice of a table of positions is not cut short, if the table has a row for each."""

    def __init__(self, step: Graph, capacity: int) -> None:
        sizes = {name: dims.symbol(name) for name in bare_symbols(step.inputs.values())}
        super().__init__(sizes | {NEW_TOKENS: 1})
        self._capacity, self._positions = capacity, {sizes[PAST_TOKENS], sizes[PAST_TOKENS] + 1}

    def _atom(self, atom: Atom) -> Size:
        if atom.function == "minimum":
            position, end = sorted(map(self, atom.arguments), key=dims.is_fixed)
            if position in self._positions and dims.is_fixed(end) and end >= self._capacity:
                return position
        return super()._atom(atom)


def for_one_token(step: Graph, capacity: int) -> Graph:
    copier = Copier(binding := _WithinTheContext(step, capacity))
    for layer in step.layers:
        for y, copy in zip(layer.outputs, copier.copy(layer).outputs, strict=True):
            if dims.is_fixed(*(shape := tuple(map(binding, y.shape)))) and not copy.info.is_fixed:
                fixed = copier.graph.add_layer(LayerType.Reshape, copy, layers.ReshapeDescriptor(shape))
                copier.copies[y] = fixed.outputs[0]
    graph = copier.finish_like(step)
    rewrite(graph, _fuse_cross_attention)
    remove_dead_layers(graph)
    return graph


@rewrites(LayerType.BatchMatMul)
def _fuse_cross_attention(editor: Editor, layer: Layer) -> Tensor | None:
    """As an Attention layer, it reads an encoder's keys and values once for all beams."""
    (weights, values), (y,), masks = layer.inputs, layer.outputs, list[Tensor]()
    softmax, rank = weights.producer, y.info.rank
    if (
        not _is_plain(layer)
        or softmax.layer_type is not LayerType.Softmax
        or (softmax.descriptor.axis + 1) % rank
    ):
        return None
    scores = softmax.inputs[0]
    while operation_of(scores.producer) is BinaryOperation.Add and softmax.descriptor.beta == 1:
        scores, mask = scores.producer.inputs
        masks.append(mask)
    if not _is_plain(scores.producer) or scores.shape != weights.shape:
        return None
    query, transposed = scores.producer.inputs
    if axes_of(transposed) != (*range(rank - 2), rank - 1, rank - 2):
        return None
    heads = [
        editor.reshape(x, (1,) * (4 - rank) + x.shape) for x in (query, transposed.producer.inputs[0], values)
    ]

    def added(a: Tensor, b: Tensor) -> Tensor:
        return editor.add(
            LayerType.ElementwiseBinary, [a, b], layers.ElementwiseBinaryDescriptor(BinaryOperation.Add)
        )

    d = layers.AttentionDescriptor(scale=softmax.descriptor.beta, mask_enabled=bool(masks))
    operands = [*heads, functools.reduce(added, masks)] if masks else heads
    return editor.reshape(editor.add(LayerType.Attention, operands, d), y.shape)


def _is_plain(product: Layer) -> bool:
    """Of floats, with nothing transposed or broadcast."""
    ends = (*product.inputs, *product.outputs)
    return (
        product.layer_type is LayerType.BatchMatMul
        and product.descriptor == layers.BatchMatMulDescriptor()
        and all(x.info.data_type in NARROW_FLOAT and x.info.rank in (3, 4) for x in ends)
        and len({x.shape[:-2] for x in ends}) == 1
    )
