"""Attention."""

import math

from armnn_py import AttentionDescriptor, LayerType, TensorInfo
from armnn_py.layers.attention import attention_inputs
from armnn_py.layers.shapes import replaced

from .. import expr as ex
from ..encoding import encode
from ..numbers import sized
from ..primitives import Attend, AttendToHalves, Softmax
from ..program import Operand, Program, lowers
from ..view import F16, F32, I32, View
from .products import float_sums


def _joined(p: Program, parts: list[View]) -> View:
    if len(parts) == 1:
        return parts[0]
    whole, start = p.empty(replaced(parts[0].shape, 2, sum(part.shape[2] for part in parts)), F32), 0
    for part in parts:
        p.store(whole.slice(2, start, part.shape[2]), part)
        start += part.shape[2]
    return whole


def _by_products(
    p: Program, d: AttentionDescriptor, query: View, key: View, value: View, mask: View | None
) -> View:
    """With a table of all scores. The heads that share their keys are more rows of one matrix."""
    (batch, heads, queries, depth), (_, shared, length, width) = query.shape, value.shape
    shape, rows = (batch, heads, queries, length), (batch, shared, heads // shared * queries)
    sums = p.map((*rows, length), float_sums(p, p.reshape(query, (*rows, depth)), key))
    scores = ex.load(p.reshape(sums, shape)) * ex.scalar(d.scale, F32)
    if d.soft_cap:
        scores = ex.scalar(d.soft_cap, F32) * ex.apply("tanh", scores / ex.scalar(d.soft_cap, F32))
    if mask:
        scores = scores + ex.load(mask)
    ahead = p.counting((length,)) - (p.counting((queries, 1)) + sized(d.query_offset, I32))
    if d.causal:
        scores = ex.where(ahead > 0, -math.inf, scores)
    if d.window:
        scores = ex.where(ahead <= ex.scalar(-d.window, I32), -math.inf, scores)
    table = p.dense(p.map(shape, scores)).reshape((math.prod(rows), length))
    weights = p.produce(Softmax, table.shape, F32, table, 1.0, False).reshape((*rows, length))
    return p.map((*rows, width), float_sums(p, weights, value.transpose((0, 1, 3, 2))))


def _in_blocks(
    p: Program, d: AttentionDescriptor, query: View, keys: list[View], values: list[View], mask: View | None
) -> View:
    """The result lies position by position, as the layer after it wants its heads."""

    def by_rows(view: View) -> View:
        return view if view.strides[3] == 1 or view.shape[3] == 1 else p.dense(view)

    (batch, heads, queries, _), length = query.shape, sum(key.shape[2] for key in keys)
    out = p.empty((batch, queries, heads, values[0].shape[3]), query.dtype).transpose((0, 2, 1, 3))
    past_key, past_value = (by_rows(parts[0]) if len(parts) == 2 else None for parts in (keys, values))
    mask = mask and mask.broadcast((batch, heads, queries, length))
    return p.emit(
        Attend(out, d, by_rows(query), by_rows(keys[-1]), by_rows(values[-1]), past_key, past_value, mask)
    )


@lowers(LayerType.Attention)
def _attention(p: Program, d: AttentionDescriptor, out: TensorInfo, *operands: Operand) -> View:
    rows, depth = operands[0].view.shape[2:]
    heads = operands[: len(operands) - d.mask_enabled]
    halves = out.dtype == F16 and all(x.view.dtype == F16 for x in heads)
    kept = F16 if halves and p.offers(AttendToHalves, rows) and depth else F32
    floats = [x.view if x.view.dtype in (kept, F32) else p.map(x.view.shape, x.real) for x in operands]
    query, keys, values, mask = attention_inputs(d, floats)
    keys, values = ([part for part in parts if part.shape[2]] for parts in (keys, values))
    if not keys:
        return p.filled(out.shape, 0, out.data_type)
    if p.offers(Attend, query.shape[2]) and query.shape[3]:
        result = _in_blocks(p, d, query, keys, values, mask)
        return result if out.dtype == kept else p.map(result.shape, encode(ex.load(result), out))
    result = _by_products(p, d, query, _joined(p, keys), _joined(p, values), mask)
    return p.map(result.shape, encode(ex.load(result), out))
