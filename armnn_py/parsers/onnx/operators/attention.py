"""ONNX's Attention, and what all attention operators share. Operands are [batch, heads, positions, size]."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import TensorProto

from .... import layers
from ....core.errors import require
from ....core.sizes import dims
from ....core.sizes.dims import Size
from ....layers import LayerType, ReduceOperation
from ...builder import GraphBuilder
from ...values import BOOL, F16, F32, I64, Value, concat
from ..table import UseBody, operator

LOWEST = float(np.finfo(F32).min)
# Up to this opset ONNX Runtime has a kernel for Attention, which departs from the definition: a mask's lowest
# float hides a key, a negative cap is none, and a single query after a past sees all keys.
_LAST_KERNEL = 24


def split_heads(x: Value, count: int) -> Value:
    """From [batch, positions, hidden] to [batch, positions, heads, size]."""
    fits = x.rank == 3 and count > 0 and dims.may_equal(x.shape[2] % count, 0)
    require(fits, f"shape {x.shape} does not have {count} heads")
    return x.reshape((*x.shape[:2], count, x.shape[2] // count))


def merge_heads(y: Value) -> Value:
    """From the layer's output to [batch, positions, hidden]."""
    batch, heads, length, size = y.shape
    return y.move_axis(1, 2).reshape((batch, length, heads * size))


def attend(
    q: Value, k: Value, v: Value, past: list[Value], masks: Sequence[Value], scale: float, **fields: Any
) -> Value:
    """The Attention layer. A scale of 0 stands for the usual one."""
    descriptor = layers.AttentionDescriptor(
        scale=scale or 1 / math.sqrt(int(q.shape[3])),
        past_enabled=bool(past),
        mask_enabled=bool(masks),
        **fields,
    )
    return q.then(LayerType.Attention, descriptor, k, v, *past, *([_sum(masks)] if masks else []))


def _sum(masks: Sequence[Value]) -> Value:
    """In float32, since two float16 masks may overflow together."""
    return masks[0] if len(masks) == 1 else functools.reduce(Value.__add__, [x.cast(F32) for x in masks])


def hiding(visible: Value, filler: float = -math.inf) -> Value:
    return visible.where(visible.builder.constant(0), filler)


def not_later(g: GraphBuilder, queries: Size, keys: Size, offset: Size) -> Value:
    """The flags [queries, keys] of a causal mask, whose first query has the position `offset`."""
    return g.range(keys) <= g.range(queries, I64, offset).unsqueeze(1)


def zero_where_blind(y: Value, masks: Sequence[Value], hidden: float) -> Value:
    """A query gives zeros if the masks add `hidden` or less to all of its scores."""
    return (_sum(masks).reduce(ReduceOperation.Max, [-1]) <= hidden).where(0, y)


def in_use(x: Value, flags: Value) -> Value:
    """Keys or values, with zeros where `flags` [batch, 1, 1, positions] are false.

    The unused part of a cache may hold anything, and a mask does not hide NaN.
    """
    return flags.reshape((flags.shape[0], 1, flags.shape[3], 1)).where(x, 0)


def presents(past: list[Value], *new: Value) -> list[Value]:
    return [concat([*past[index : index + 1], x], 2) for index, x in enumerate(new)]


@operator("Attention")
def _attention(
    g: GraphBuilder,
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
    left_window_size: int = -1,
    right_window_size: int = -1,
    softmax_precision: int = TensorProto.FLOAT,
    qk_matmul_output_mode: int = 0,
) -> list[Value]:
    """Nodes that give their scores, or compute in another type than the layer, are expanded instead."""
    plain = {q.dtype, v.dtype} in ({F32}, {F16}) and dims.is_fixed(q.shape[-1]) and scale != 0
    if not plain or softmax_precision != TensorProto.FLOAT or any(g.node.wanted[3:]):
        raise UseBody
    if flat := q.rank == 3:
        counts = q_num_heads, kv_num_heads, kv_num_heads
        q, k, v = (split_heads(x, n).move_axis(2, 1) for x, n in zip((q, k, v), counts, strict=True))
    past = [past_key, past_value] if past_key and past_value else []
    require(not (past and lengths), "nonpad_kv_seqlen cannot be used with a past")
    count, held, present = q.shape[2], past[0].shape[2] if past else 0, presents(past, k, v)
    total, causal, masks = held + k.shape[2], is_causal == 1, []
    hidden, offset, cap = -math.inf, held, abs(softcap)
    if g.node.opset <= _LAST_KERNEL:
        hidden, cap = float(np.finfo(F16).min) if mask and mask.dtype == F16 else LOWEST, max(softcap, 0)
        if past and count != k.shape[2]:
            offset += dims.apply("equal", count, 1) * dims.minimum(held, 1) * k.shape[2]
    if mask:
        mask = hiding(mask) if mask.dtype == BOOL else mask if mask.dtype == F16 else mask.cast(F32)
        masks.append(mask.pad([(0, 0)] * (mask.rank - 1) + [(0, total - mask.shape[-1])], -math.inf))
    first = lengths.along(0, 4) - count if lengths else g.constant(held, I64)
    ahead = g.range(total) - (first + g.range(count).unsqueeze(1))  # of each key, from each query
    if lengths:
        used = g.range(total) < lengths.along(0, 4)
        k, v = in_use(k, used), in_use(v, used)
        masks.append(hiding(ahead <= 0 if causal else used))
        causal = False  # the layer has one offset for the whole batch
    if left_window_size >= 0:
        masks.append(hiding(ahead >= -left_window_size))
    if right_window_size >= 0:
        masks.append(hiding(ahead <= right_window_size))
    y = attend(q, k, v, past, masks, scale or 0, causal=causal, query_offset=offset, soft_cap=cap)
    if masks:
        later = [hiding(not_later(g, count, total, offset))] if causal else []
        y = zero_where_blind(y, masks + later, hidden)
    return [merge_heads(y) if flat else y, *present]
