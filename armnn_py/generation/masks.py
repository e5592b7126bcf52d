"""One sequence has no padding. Masks that then hide nothing, or only later positions, need no table."""

from __future__ import annotations

import enum
import math
from dataclasses import replace

from ..core.sizes.dims import Size
from ..graph import Layer, Tensor
from ..graph.folding import known_value
from ..layers import (
    ComparisonOperation,
    LayerType,
    LogicalBinaryOperation,
    RangeDescriptor,
    ReduceOperation,
)
from ..optimizer.patterns import scalar_of
from ..optimizer.rewriting import Editor, meaning, rewrites

_SAME_VALUES = (LayerType.BroadcastTo, LayerType.Reshape, LayerType.Gather, LayerType.Cast)


class _Hides(enum.IntEnum):
    NOTHING = 0
    LATER = 1  # the keys after each query, whose positions are the last
    UNKNOWN = 2


@rewrites(LayerType.Reduce)
def count_ones(editor: Editor, layer: Layer) -> Tensor | None:
    """The sum of the attention mask becomes a formula, and so do the lengths that follow from it."""
    (x,), (y,) = layer.inputs, layer.outputs
    counts = meaning(layer)[1].reduce_operation is ReduceOperation.Sum and y.info.num_elements == 1
    if not (counts and y.info.dtype.kind == "i" and y.info.dtype.itemsize >= 4 and _is_ones(x)):
        return None
    count = editor.add(LayerType.Range, [], RangeDescriptor(1, x.info.num_elements, 1), output=y.info.element)
    return editor.reshape(count, y.shape)


@rewrites(LayerType.Reduce)
def highest_position(editor: Editor, layer: Layer) -> Tensor | None:
    """The highest of the positions becomes a formula, and so does what a model decides by it."""
    (x,), (y,) = layer.inputs, layer.outputs
    if meaning(layer)[1].reduce_operation is not ReduceOperation.Max or y.info.num_elements != 1:
        return None
    while x.producer.layer_type in (LayerType.BroadcastTo, LayerType.Reshape):
        x = x.producer.inputs[0]
    if not (counting := _counting(x, -1)) or y.info.element != x.info.element:
        return None
    last = editor.add(LayerType.Range, [], RangeDescriptor(1, sum(counting) - 1, 1), output=y.info.element)
    return editor.reshape(last, y.shape)


@rewrites(LayerType.Attention)
def drop_masks(editor: Editor, layer: Layer) -> Tensor | None:
    d, (query, key, *others) = layer.descriptor, layer.inputs
    if not d.mask_enabled:
        return None
    heads = [_in_place(x) for x in layer.inputs[:-1]]
    offset = key.shape[2] + (others[1].shape[2] if d.past_enabled else 0) - query.shape[2]
    hides = _added(others[-1], query.shape[2], offset)
    if hides is _Hides.LATER and not (d.causal or d.window):
        d = replace(d, causal=True, query_offset=offset)
    elif hides is not _Hides.NOTHING:
        return editor.redo(layer, [*heads, others[-1]])[0]
    return editor.redo(layer, heads, replace(d, mask_enabled=False))[0]


@rewrites(LayerType.Select)
def drop_clearing(editor: Editor, layer: Layer) -> Tensor | None:
    """Keys and values are cleared at unused positions, of which there are none."""
    flags, x, _ = layer.inputs
    while flags.producer.layer_type in (LayerType.Reshape, LayerType.Transpose):
        flags = flags.producer.inputs[0]
    return x if x.shape == layer.outputs[0].shape and _visible(flags, 0, -1) is _Hides.NOTHING else None


def _in_place(x: Tensor) -> Tensor:
    """The past itself, if x is its part of a Concat."""
    layer = x.producer
    if layer.layer_type is LayerType.Slice and set(layer.descriptor.begin) == {0}:
        joined = layer.inputs[0].producer
        if joined.layer_type is LayerType.Concat and joined.inputs[0].shape == x.shape:
            return joined.inputs[0]
    return x


def _is_ones(x: Tensor) -> bool:
    while x.producer.layer_type in _SAME_VALUES:
        x = x.producer.inputs[0]
    return x.value is not None and x.value.size == 1 and x.value.item() == 1


def _added(mask: Tensor, queries: Size, offset: Size) -> _Hides:
    layer = mask.producer
    padded = layer.layer_type is LayerType.Pad and layer.descriptor.pad_value == 0
    if padded or layer.layer_type is LayerType.Concat:
        return _Hides.UNKNOWN if any(_added(x, queries, offset) for x in layer.inputs) else _Hides.NOTHING
    if layer.layer_type is not LayerType.Select or scalar_of(layer.inputs[1]) != 0:
        return _Hides.UNKNOWN
    hides, filler = _visible(layer.inputs[0], queries, offset), scalar_of(layer.inputs[2])
    return hides if not hides or (filler or 0) < -math.ldexp(1, 100) else _Hides.UNKNOWN


def _visible(flags: Tensor, queries: Size, offset: Size) -> _Hides:
    (kind, d), operands = meaning(flags.producer), flags.producer.inputs
    if _is_ones(flags):
        return _Hides.NOTHING
    if kind is LayerType.LogicalBinary and d.operation is LogicalBinaryOperation.LogicalAnd:
        return max(_visible(x, queries, offset) for x in operands)
    if kind is not LayerType.Comparison or (keys := _counting(operands[0], -1)) is None or keys[0] != 0:
        return _Hides.UNKNOWN
    if d.operation is ComparisonOperation.Less and (bound := known_value(operands[1])) is not None:
        if bound.size == 1 and bound.item() == keys[1]:
            return _Hides.NOTHING
    elif d.operation is ComparisonOperation.LessOrEqual and _counting(operands[1], -2) == (offset, queries):
        return _Hides.LATER if keys[1] == offset + queries else _Hides.UNKNOWN
    return _Hides.UNKNOWN


def _counting(x: Tensor, axis: int) -> tuple[Size, Size] | None:
    """The start and the length, if x counts up along this axis and has no other."""
    shape = x.shape
    while x.producer.layer_type is LayerType.Reshape:
        x = x.producer.inputs[0]
    d = x.producer.descriptor
    counts = x.producer.layer_type is LayerType.Range and d.delta == 1 and x.info.dtype.kind == "i"
    return (d.start, d.length) if counts and len(shape) >= -axis and shape[axis] == d.length else None
