"""Attention, and products with block-quantized weights or with experts'."""

import numpy as np

from armnn_py import (
    AttentionDescriptor,
    BlockFullyConnectedDescriptor,
    ExpertFullyConnectedDescriptor,
    LayerType,
    TensorInfo,
)
from armnn_py.layers.attention import attention_inputs

from .indexing import checked_indices
from .table import RefOperand, computes, encode

_MOST_AT_ONCE = 1 << 22  # scores or weights


@computes(LayerType.Attention)
def _attention(d: AttentionDescriptor, out: TensorInfo, *operands: RefOperand) -> np.ndarray:
    query, keys, values, mask = attention_inputs(d, [x.real for x in operands])
    (batch, heads, queries, _), shared = query.shape, keys[0].shape[1]
    key, value = (np.concatenate(parts, 2).repeat(heads // shared, 1) for parts in (keys, values))
    length, result = key.shape[2], np.zeros(out.shape, np.float32)
    step = max(_MOST_AT_ONCE // max(batch * heads * length, 1), 1)
    for first in range(0, queries if length else 0, step):
        rows = slice(first, min(first + step, queries))
        scores = query[:, :, rows] @ key.swapaxes(2, 3) * np.float32(d.scale)
        if d.soft_cap:
            scores = np.float32(d.soft_cap) * np.tanh(scores / np.float32(d.soft_cap))
        if mask is not None:
            scores += np.broadcast_to(mask, (batch, heads, queries, length))[:, :, rows]
        ahead = np.arange(length) - (np.arange(rows.start, rows.stop)[:, None] + d.query_offset)
        scores[..., (d.causal & (ahead > 0)) | (bool(d.window) & (ahead <= -d.window))] = -np.inf
        weights = np.exp(scores - scores.max(-1, keepdims=True))
        result[:, :, rows] = weights @ value / weights.sum(-1, keepdims=True)
    return encode(result, out)


@computes(LayerType.LinearAttention)
def _linear_attention(d: None, out: list[TensorInfo], *operands: RefOperand) -> list[np.ndarray]:
    query, key, value, gate, rate, state = (x.real for x in operands)
    (batch, length, heads, depth), shared = query.shape, state.shape[1]
    result = np.zeros(out[0].shape, np.float32)
    for t in range(length):
        state = state * gate[:, t, :, :, None]
        change = value[:, t, :, None] - rate[:, t, :, None] * (key[:, t, :, None] @ state)
        state = state + key[:, t, :, :, None] * change
        groups = query[:, t].reshape(batch, shared, heads // shared, depth)
        result[:, t] = (groups @ state).reshape(result[:, t].shape)
    return [result, state]


@computes(LayerType.ExpertFullyConnected)
def _expert_fully_connected(
    d: ExpertFullyConnectedDescriptor,
    out: TensorInfo,
    x: RefOperand,
    chosen: RefOperand,
    *weights: RefOperand,
) -> np.ndarray:
    experts, result = weights[0].info.shape[0], np.zeros(out.shape, np.float32)
    checked_indices(np.where(chosen.stored < 0, experts, chosen.stored), experts)
    for expert in np.unique(chosen.stored):
        matrix, *per_block = (operand.stored[expert] for operand in weights)
        if per_block:
            scales, *zeros = (part[..., None] for part in per_block)
            codes = matrix[..., None] >> np.arange(0, 8, d.bits, dtype=np.uint8) & np.uint8(2**d.bits - 1)
            steps = codes.reshape(*matrix.shape[:2], -1) - np.float32(
                zeros[0] if zeros else 2 ** (d.bits - 1)
            )
            matrix = (steps * scales).reshape(len(matrix), -1)
        rows = chosen.stored == expert
        result[rows] = x.real[rows] @ matrix.T
    return result


@computes(LayerType.BlockFullyConnected)
def _block_fully_connected(
    d: BlockFullyConnectedDescriptor,
    out: TensorInfo,
    x: RefOperand,
    codes: RefOperand,
    scales: RefOperand,
    *zeros: RefOperand,
) -> np.ndarray:
    depth, result, real = x.info.shape[-1], np.zeros(out.shape, np.float32), x.real
    step, shifts = max(_MOST_AT_ONCE // max(depth, 1), 1), np.arange(0, 8, d.bits, dtype=np.uint8)
    for first in range(0, out.shape[-1] if depth else 0, step):
        columns = slice(first, first + step)
        packed = codes.stored[columns]
        steps = (packed[..., None] >> shifts & np.uint8(2**d.bits - 1)).reshape(*packed.shape[:2], -1)
        if d.levels:
            steps = np.array(d.levels, np.float32)[steps]
        else:
            steps = steps - (
                zeros[0].stored[columns, :, None].astype(np.float32)
                if zeros
                else np.float32(2 ** (d.bits - 1))
            )
        weights = (steps * scales.stored[columns, :, None]).reshape(len(packed), -1)
        result[..., columns] = real @ weights[:, :depth].T
    return encode(result, out)
