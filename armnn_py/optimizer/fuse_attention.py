"""A decoder's attention, spelt out in products and a Softmax, becomes one layer that reads the past in place.

Attention without a past stays as it is written.
"""

from __future__ import annotations

import math

import numpy as np

from ..core.sizes import dims
from ..graph import Layer, Tensor
from ..layers import (
    ActivationFunction,
    AttentionDescriptor,
    BatchMatMulDescriptor,
    BinaryOperation,
    ComparisonDescriptor,
    ComparisonOperation,
    LayerType,
    ReduceDescriptor,
    ReduceOperation,
)
from ..layers.type_rules import NARROW_FLOAT
from . import patterns as p
from .fold_attention_scale import scaling
from .rewriting import Editor, meaning, rewrites
from .transposing import axes_of

_SWAPPED = (0, 1, 3, 2), (0, 2, 1)


@rewrites(LayerType.BatchMatMul, needs=[LayerType.Concat])
def fuse_attention(editor: Editor, layer: Layer) -> Tensor | None:
    if not _is_plain_product(layer) or (values := _with_past(_regrouped(layer.inputs[1]))) is None:
        return None
    weights, guarded = _unguarded(_regrouped(layer.inputs[0]))
    softmax = weights.producer
    if softmax.layer_type is not LayerType.Softmax or (softmax.descriptor.axis + 1) % weights.info.rank:
        return None
    beta, scores = softmax.descriptor.beta, _regrouped(softmax.inputs[0])
    forms: list[tuple[Tensor, Tensor | None]] = [(scores, None)]
    if p.operation_of(scores.producer) is BinaryOperation.Add and beta == 1:
        a, b = scores.producer.inputs
        forms = [(a, b), (b, a)]
    for products, mask in forms:
        products, cap = _uncapped(products) if beta == 1 else (products, 0.0)
        products, scale = _unscaled(_regrouped(products))
        if not _is_plain_product(products.producer):
            continue
        query, query_scale = _unscaled(_regrouped(products.producer.inputs[0]))
        transposed, outer_scale = _unscaled(products.producer.inputs[1])
        if axes_of(transposed) not in _SWAPPED:
            continue
        all_keys, key_scale = _unscaled(_regrouped(transposed.producer.inputs[0]))
        keys = _with_past(all_keys)
        if keys is None or not _fit(query, all_keys, keys, values, layer.outputs[0]):
            continue
        by_heads = scores.info.rank == 4 and dims.shapes_may_equal(scores.shape[:2], query.shape[:2])
        if mask and not by_heads and not set(mask.shape[:-2]) <= {1}:
            continue
        d = AttentionDescriptor(
            scale=beta * scale * query_scale * outer_scale * key_scale * (cap or 1),
            soft_cap=cap,
            past_enabled=True,
            mask_enabled=mask is not None,
        )
        operands = [query, keys[1], values[1], keys[0], values[0], *([mask] if mask else [])]
        y = editor.add(LayerType.Attention, operands, d, replaces=layer)
        y = _zero_where_blind(editor, y, mask) if guarded and mask else y
        return y if layer.outputs[0].info.rank == 4 else editor.reshape(y, layer.outputs[0].shape)
    return None


def _is_plain_product(layer: Layer) -> bool:
    return (
        layer.layer_type is LayerType.BatchMatMul
        and layer.descriptor == BatchMatMulDescriptor()
        and all(
            x.info.rank in (3, 4) and x.info.data_type in NARROW_FLOAT for x in layer.inputs + layer.outputs
        )
    )


def _regrouped(x: Tensor) -> Tensor:
    """Before the reshapes with which older exports merge the heads into the batch, and part them again."""
    while x.producer.layer_type is LayerType.Reshape:
        source = x.producer.inputs[0]
        if not ({x.info.rank, source.info.rank} <= {3, 4} and x.shape[-2:] == source.shape[-2:]):
            break
        x = source
    return x


def _fit(query: Tensor, all_keys: Tensor, keys: list[Tensor], values: list[Tensor], y: Tensor) -> bool:
    """Whether no product broadcasts, which the layer does not."""
    if any(x.info.rank != 4 for x in (query, *keys, *values)) or all_keys.shape[:2] != query.shape[:2]:
        return False
    alike = [x.shape[:2] for x in keys + values] == [(query.shape[0], keys[0].shape[1])] * 4
    leading = query.shape[:2] if y.info.rank == 4 else (math.prod(query.shape[:2]),)
    return alike and dims.shapes_may_equal(y.shape[:-1], (*leading, query.shape[2]))


def _unscaled(x: Tensor) -> tuple[Tensor, float]:
    factor = 1.0
    while found := scaling(x.producer):
        x, factor = found[0], factor * found[1]
    return x, factor


def _uncapped(scores: Tensor) -> tuple[Tensor, float]:
    """What is inside `cap * tanh(...)`, and the cap; or else the scores and 0."""
    inner, cap = _unscaled(scores)
    is_tanh = inner is not scores and p.operation_of(inner.producer) is ActivationFunction.TanH
    return (inner.producer.inputs[0], cap) if is_tanh else (scores, 0.0)


def _unguarded(weights: Tensor) -> tuple[Tensor, bool]:
    """Without PyTorch's `where(isnan(w), 0, w)`, which is there for queries that see no key."""
    if weights.producer.layer_type is LayerType.Select:
        condition, zero, inner = weights.producer.inputs
        kind, d = meaning(condition.producer)
        is_nan = kind is LayerType.Comparison and d.operation is ComparisonOperation.NotEqual
        if is_nan and condition.producer.inputs == (inner, inner) and p.scalar_of(zero) == 0:
            return inner, True
    return weights, False


def _zero_where_blind(editor: Editor, y: Tensor, mask: Tensor) -> Tensor:
    def blind() -> Tensor:
        most = editor.add(LayerType.Reduce, mask, ReduceDescriptor((-1,), True, ReduceOperation.Max))
        lowest = editor.constant(np.array(-math.inf), mask.info.element)
        return editor.add(
            LayerType.Comparison, [most, lowest], ComparisonDescriptor(ComparisonOperation.Equal)
        )

    zero = editor.constant(np.zeros(()), y.info.element)
    return editor.add(LayerType.Select, [editor.once(mask, blind), zero, y]) if mask.info.rank else y


def _with_past(x: Tensor) -> list[Tensor] | None:
    """The past, which is an input, and the new part, if x joins them and perhaps repeats each head."""
    if x.producer.layer_type is LayerType.Reshape:
        repeated = x.producer.inputs[0]
        if repeated.producer.layer_type is not LayerType.BroadcastTo or repeated.info.rank != 5:
            return None
        single = repeated.producer.inputs[0]
        if single.producer.layer_type is not LayerType.Reshape:
            return None
        (batch, heads, times, *rest), joined = repeated.shape, single.producer.inputs[0]
        shapes = (batch, heads, *rest), (batch, heads, 1, *rest), (batch, heads * times, *rest)
        if (joined.shape, single.shape, x.shape) != shapes:
            return None
        x = joined
    layer = x.producer
    joins = layer.layer_type is LayerType.Concat and layer.descriptor.axis % 4 == 2 and len(layer.inputs) == 2
    return list(layer.inputs) if joins and layer.inputs[0].producer.layer_type is LayerType.Input else None
