"""The attention operators, as the Attention layer. Its operands are [batch, heads, positions, size]."""

from __future__ import annotations

import functools
import math
from typing import Any

from .... import dims, layers
from ....dims import Size
from ....errors import UnsupportedError, require
from ....layers import LayerType, ReduceOperation
from ...builder import Builder
from ...values import BOOL, F16, F32, I64, Value, concat, stack
from ..table import UseBody, operator
from .normalizing import rms_normalization
from .rotary import rotated


def _heads(x: Value, count: int) -> Value:
    """From [batch, positions, hidden] to [batch, positions, heads, size]."""
    fits = x.rank == 3 and count > 0 and dims.may_equal(x.shape[2] % count, 0)
    require(fits, f"shape {x.shape} does not have {count} heads")
    return x.reshape((*x.shape[:2], count, x.shape[2] // count))


def _merged(y: Value) -> Value:
    """From the layer's output to [batch, positions, hidden]."""
    batch, heads, length, size = y.shape
    return y.move_axis(1, 2).reshape((batch, length, heads * size))


def _attend(
    q: Value, k: Value, v: Value, past: list[Value], masks: list[Value | None], scale: float, **fields: Any
) -> Value:
    """The masks are added up. A scale of 0 stands for the usual one."""
    given = [mask.cast(q.dtype) for mask in masks if mask]
    mask = [functools.reduce(Value.__add__, given)] if given else []
    descriptor = layers.AttentionDescriptor(
        scale=scale or 1 / math.sqrt(int(q.shape[3])),
        past_enabled=bool(past),
        mask_enabled=bool(mask),
        **fields,
    )
    return q.then(LayerType.Attention, descriptor, k, v, *past, *mask)


def _hiding(visible: Value, filler: float = -math.inf) -> Value:
    return visible.where(visible.builder.constant(0), filler)


def _refuse(**given: Any) -> None:
    if names := [name for name, value in given.items() if value]:
        raise UnsupportedError(f"{' and '.join(names)} cannot be used")


@operator("Attention")
def _attention(
    g: Builder,
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    lengths: Value | None = None,
    *,
    is_causal: int = 0,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    scale: float | None = None,
    softcap: float = 0.0,
    qk_matmul_output_mode: int = 0,
    **others: Any,
) -> list[Value]:
    """Nodes that give their scores, or have options that the layer lacks, are expanded instead."""
    plain = {q.dtype, v.dtype} in ({F32}, {F16}) and dims.is_fixed(q.shape[-1]) and scale != 0
    if not plain or lengths or others or any(g.node.wanted[3:]):
        raise UseBody
    if flat := q.rank == 3:
        q, k, v = (
            _heads(x, n).move_axis(2, 1) for x, n in ((q, q_num_heads), (k, kv_num_heads), (v, kv_num_heads))
        )
    past = [past_key, past_value] if past_key and past_value else []
    held = past[0].shape[2] if past else 0
    total = held + k.shape[2]
    if mask:
        mask = _hiding(mask) if mask.dtype == BOOL else mask.cast(F32)
        mask = mask.pad([(0, 0)] * (mask.rank - 1) + [(0, total - mask.shape[-1])], -math.inf)
    y = _attend(
        q, k, v, past, [mask], scale or 0, causal=bool(is_causal), query_offset=held, soft_cap=softcap
    )
    if mask:  # a query that sees no key gives zeros
        seen = (
            mask + _hiding(g.range(total) <= g.range(q.shape[2], I64, held).unsqueeze(1))
            if is_causal
            else mask
        )
        y = seen.reduce(ReduceOperation.Max, [-1]).eq(-math.inf).where(0, y)
    return [_merged(y) if flat else y, *_presents(past, k, v)]


def _presents(past: list[Value], *new: Value) -> list[Value]:
    return [concat([*past[index : index + 1], x], 2) for index, x in enumerate(new)]


def _written(past: Value, new: Value, starts: Value, length: Size) -> Value:
    """A cache of `length` positions: each sequence's past up to its start, then the new ones, then zeros."""
    g, held, count = past.builder, past.shape[2], new.shape[2]
    places, starts = g.range(length), starts.unsqueeze(1)
    sources = (places < starts).where(places, (places - starts).minimum(count) + held)
    blank = past.like(0).broadcast((*past.shape[:2], 1, past.shape[3]))
    return concat([past, new, blank], 2).take(sources, 2, batch_dims=1)


@operator("com.microsoft.GroupQueryAttention")
def _group_query_attention(
    g: Builder,
    query: Value,
    key: Value | None,
    value: Value | None,
    past_key: Value | None,
    past_value: Value | None,
    last_positions: Value,
    total_length: Value,
    cos: Value | None = None,
    sin: Value | None = None,
    positions: Value | None = None,
    bias: Value | None = None,
    head_sink: Value | None = None,
    k_scale: Value | None = None,
    v_scale: Value | None = None,
    q_norm_weight: Value | None = None,
    k_norm_weight: Value | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    causal: int = 1,
    local_window_size: int = -1,
    softcap: float = 0.0,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    qk_norm_epsilon: float = 1e-6,
    smooth_softmax: int = 0,
    qk_output: int = 0,
) -> list[Value]:
    """The past may be longer than a sequence's own: after a shorter prompt, or as a buffer of fixed size."""
    _refuse(head_sink=head_sink, smooth_softmax=smooth_softmax == 1, k_scale=k_scale, v_scale=v_scale)
    count, counts = query.shape[1], [num_heads, kv_num_heads]
    if key and value:
        groups, v = [_heads(query, num_heads), _heads(key, kv_num_heads)], _heads(value, kv_num_heads)
    else:  # queries and keys then stay together, and turn in one step
        *groups, v = _heads(query, num_heads + 2 * kv_num_heads).split(2, [sum(counts), kv_num_heads])
    if q_norm_weight and k_norm_weight:
        groups = [
            rms_normalization(x, weight, epsilon=qk_norm_epsilon)
            for x, weight in zip(_apart(groups, counts), (q_norm_weight, k_norm_weight), strict=True)
        ]
    starts = (last_positions.reshape((query.shape[0],)).cast(I64) + 1 - count).maximum(0)
    own = starts.unsqueeze(1) + g.range(count)  # [batch, count]
    if do_rotary:
        require(cos and sin, "do_rotary needs the tables of cosines and sines")
        angles = [table.take(positions or own).cast(F32) for table in (cos, sin) if table]
        groups = [
            rotated(x.cast(F32), angles[0], angles[1], bool(rotary_interleaved)).cast(x.dtype) for x in groups
        ]
    q, k, v = (x.move_axis(2, 1) for x in (*_apart(groups, counts), v))
    past = [past_key, past_value] if past_key and past_value else []
    held, window = past[0].shape[2] if past else 0, max(local_window_size, 0)
    masks: list[Value | None] = []
    if past:
        visible = g.range(held) < starts.along(0, 4)
        if window:  # the layer's own window would count the unused part of the past too
            visible = visible & (g.range(held) > (own - window).unsqueeze(1).unsqueeze(3))
        masks.append(_hiding(visible).pad([(0, 0)] * 3 + [(0, count)]))
    if not causal:
        known = own <= last_positions.cast(I64).along(0, 2)
        masks.append(_hiding(known.unsqueeze(1).unsqueeze(1)).pad([(0, 0)] * 3 + [(held, 0)]))
    if bias:  # its columns are positions in each sequence
        columns = concat([g.range(held).broadcast((own.shape[0], held)), own], 1).minimum(bias.shape[3] - 1)
        masks.append(bias.broadcast((own.shape[0], *bias.shape[1:])).take(columns, 3, batch_dims=1))
    if window and past:
        near = g.range(count) > g.range(count).unsqueeze(1) - window
        masks.append(_hiding(near).pad([(0, 0), (held, 0)]))
    fields = {"causal": bool(causal), "query_offset": held, "window": 0 if past else window}
    y = _merged(_attend(q, k, v, past, masks, scale, soft_cap=softcap, **fields))
    if not past:
        return [y, k, v]
    length = dims.maximum(total_length.sizes()[0], held) if any(g.node.wanted[1:]) else held
    return [y, *(_written(old, new, starts, length) for old, new in zip(past, (k, v), strict=True))]


def _apart(groups: list[Value], counts: list[int]) -> list[Value]:
    return groups if len(groups) == 2 else groups[0].split(2, counts)


def _padding_mask(g: Builder, mask: Value | None, batch: Size, total: Size, filler: float) -> Value | None:
    """From lengths [batch], ends and then starts [2 * batch], or flags [batch, (queries,) keys]."""
    if mask is None:
        return None
    if mask.rank == 1:
        places, ends = g.range(total, mask.dtype), mask.part(0, 0, batch).along(0, 4)
        visible = places < ends
        if mask.size == 2 * batch:
            visible = visible & (places >= mask.part(0, batch, batch).along(0, 4))
        else:
            require(dims.may_equal(mask.size, batch), f"a mask of shape {mask.shape} does not fit the batch")
        return _hiding(visible, filler)
    if mask.rank > 3:
        raise UnsupportedError(f"a mask of shape {mask.shape} is not supported")
    return _hiding(
        (mask > 0).unsqueeze(1) if mask.rank == 3 else (mask > 0).unsqueeze(1).unsqueeze(1), filler
    )


def _padded_attention(
    g: Builder,
    operands: list[Value],
    past: list[Value],
    mask: Value | None,
    bias: Value | None,
    *,
    scale: float = 0.0,
    unidirectional: int = 0,
    mask_filter_value: float = -10000.0,
) -> list[Value]:
    """The output, and the keys and values with their past."""
    q, k, v = operands
    held = past[0].shape[2] if past else 0
    masks = [_padding_mask(g, mask, q.shape[0], held + k.shape[2], mask_filter_value), bias]
    y = _attend(q, k, v, past, masks, scale, causal=bool(unidirectional), query_offset=held)
    return [_merged(y), *_presents(past, k, v)]


@operator("com.microsoft.MultiHeadAttention")
def _multi_head_attention(
    g: Builder,
    query: Value,
    key: Value | None = None,
    value: Value | None = None,
    bias: Value | None = None,
    mask: Value | None = None,
    attention_bias: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    past_sequence_length: Value | None = None,
    cache_indirection: Value | None = None,
    *,
    num_heads: int,
    **attributes: Any,
) -> list[Value]:
    _refuse(past_sequence_length=past_sequence_length, cache_indirection=cache_indirection)
    if key is None:
        operands = [query.at(index, 3) for index in range(3)]
    elif value is None:
        operands = [_heads(query, num_heads), key.at(0, 3), key.at(1, 3)]
    else:
        operands = [x.move_axis(1, 2) if x.rank == 4 else _heads(x, num_heads) for x in (query, key, value)]
    if bias:
        parts = bias.split(0, [x.shape[2] * x.shape[3] for x in operands])
        for index in range(1 if key and key.rank == 4 else 3):  # projected keys and values have theirs
            operands[index] += parts[index].reshape(operands[index].shape[2:])
    past = [past_key, past_value] if past_key and past_value else []
    return _padded_attention(
        g, [x.move_axis(2, 1) for x in operands], past, mask, attention_bias, **attributes
    )


@operator("com.microsoft.Attention")
def _projected_attention(
    g: Builder,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    past: Value | None = None,
    attention_bias: Value | None = None,
    past_sequence_length: Value | None = None,
    *,
    num_heads: int,
    qkv_hidden_sizes: list[int] | None = None,
    do_rotary: int = 0,
    rotary_embedding_dim: int = 0,
    past_present_share_buffer: int = 0,
    **attributes: Any,
) -> list[Value]:
    _refuse(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    projected = x @ weights + bias if bias else x @ weights
    parts = projected.split(2, qkv_hidden_sizes or [projected.shape[2] // 3] * 3)
    operands = [_heads(part, num_heads).move_axis(2, 1) for part in parts]
    pasts = [past.at(0), past.at(1)] if past else []
    y, *present = _padded_attention(g, operands, pasts, mask, attention_bias, **attributes)
    return [y, stack(present, 0)] if any(g.node.wanted[1:]) else [y]
