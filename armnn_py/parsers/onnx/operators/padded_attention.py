"""ONNX Runtime's Attention and MultiHeadAttention, which hide padding by adding a finite number to it."""

from __future__ import annotations

from typing import Any

from ....core.errors import UnsupportedError, require
from ....core.sizes import dims
from ....core.sizes.dims import Size
from ...builder import GraphBuilder
from ...values import Value, concat, stack
from ..table import operator
from .attention import LOWEST, attend, hiding, merge_heads, not_later, presents, split_heads


def _padding_mask(g: GraphBuilder, mask: Value, batch: Size, total: Size, filler: float) -> Value:
    """From flags [batch, (queries,) keys], or from a list that begins with the lengths.

    A list of 2 * batch goes on with the starts, and one of 3 * batch + 2 with offsets that only CUDA reads.
    """
    if mask.rank == 1:
        places, ends = g.range(total, mask.dtype), mask.part(0, 0, batch).along(0, 4)
        visible = places < ends
        if mask.size == 2 * batch:
            visible = visible & (places >= mask.part(0, batch, batch).along(0, 4))
        elif mask.size != 3 * batch + 2:
            require(dims.may_equal(mask.size, batch), f"a mask of shape {mask.shape} does not fit the batch")
            if mask.size != batch:  # only a run tells which list it is
                starts = mask.pad([(0, batch)]).part(0, batch, batch).along(0, 4)
                visible = visible & (places >= starts * dims.apply("equal", mask.size, 2 * batch))
        return hiding(visible, filler)
    if mask.rank > 3:
        raise UnsupportedError(f"a mask of shape {mask.shape} is not supported")
    return hiding((mask > 0).unsqueeze(1) if mask.rank == 3 else (mask > 0).unsqueeze(1).unsqueeze(1), filler)


def _padded_attention(
    g: GraphBuilder,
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
    count, held = q.shape[2], past[0].shape[2] if past else 0
    total, causal = held + k.shape[2], unidirectional == 1 and count != 1
    masks = [_padding_mask(g, mask, q.shape[0], total, mask_filter_value)] if mask else []
    # ONNX Runtime hides nothing from the last query, and gives later keys the lowest float. That is the
    # layer's causal mask unless there are more keys than queries, or other keys are as low.
    if causal and (count != k.shape[2] or bias or (mask and mask_filter_value <= LOWEST)):
        visible = not_later(g, count, total, held) | g.range(count).unsqueeze(1).eq(count - 1)
        masks, causal = [visible.where(masks[0] if masks else g.constant(0), LOWEST)], False
    y = attend(q, k, v, past, [*masks, bias] if bias else masks, scale, causal=causal, query_offset=held)
    return [merge_heads(y), *presents(past, k, v)]


@operator("com.microsoft.MultiHeadAttention")
def _multi_head_attention(
    g: GraphBuilder,
    query: Value,
    key: Value | None = None,
    value: Value | None = None,
    bias: Value | None = None,
    mask: Value | None = None,
    attention_bias: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    past_length: Value | None = None,
    cache_indirection: Value | None = None,
    *,
    num_heads: int,
    **attributes: Any,
) -> list[Value]:
    """With `past_length`, the past is the first part of a buffer, and the presents are that buffer."""
    if cache_indirection:
        raise UnsupportedError("cache_indirection is not supported")
    if key is None:
        operands = [query.at(index, 3) for index in range(3)]
    elif value is None:
        operands = [split_heads(query, num_heads), key.at(0, 3), key.at(1, 3)]
    else:
        operands = [
            x.move_axis(1, 2) if x.rank == 4 else split_heads(x, num_heads) for x in (query, key, value)
        ]
    if bias:
        parts = bias.split(0, [x.shape[2] * x.shape[3] for x in operands])
        for index in range(1 if key and key.rank == 4 else 3):  # projected keys and values have theirs
            operands[index] += parts[index].reshape(operands[index].shape[2:])
    buffers = [past_key, past_value] if past_key and past_value else []
    past = [x.part(2, 0, past_length.sizes()[0]) for x in buffers] if past_length else buffers
    operands = [x.move_axis(2, 1) for x in operands]
    y, *present = _padded_attention(g, operands, past, mask, attention_bias, **attributes)
    for index, buffer in enumerate(buffers if past_length else ()):
        written = present[index].shape[2]
        present[index] = concat([present[index], buffer.part(2, written, buffer.shape[2] - written)], 2)
    return [y, *present]


@operator("com.microsoft.Attention")
def _projected_attention(
    g: GraphBuilder,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    past: Value | None = None,
    attention_bias: Value | None = None,
    past_length: Value | None = None,
    *,
    num_heads: int,
    qkv_hidden_sizes: list[int] | None = None,
    do_rotary: int = 0,
    rotary_embedding_dim: int = 0,
    past_present_share_buffer: int = 0,
    **attributes: Any,
) -> list[Value]:
    """`rotary_embedding_dim` and `past_length` count only with the options that are refused here."""
    if do_rotary == 1 or past_present_share_buffer:
        raise UnsupportedError("do_rotary and past_present_share_buffer are not supported")
    projected = x @ weights + bias if bias else x @ weights
    parts = projected.split(2, qkv_hidden_sizes or [projected.shape[2] // 3] * 3)
    operands = [split_heads(part, num_heads).move_axis(2, 1) for part in parts]
    pasts = [past.at(0), past.at(1)] if past else []
    y, *present = _padded_attention(g, operands, pasts, mask, attention_bias, **attributes)
    return [y, stack(present, 0)] if any(g.node.wanted[1:]) else [y]
