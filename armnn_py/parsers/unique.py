"""The distinct rows of a matrix, found by sorting."""

from __future__ import annotations

from .. import layers
from ..core.errors import UnsupportedError
from ..core.sizes import dims
from ..core.tensor_info import DataType
from ..layers import LayerType, ReduceOperation
from .run_time import true_positions
from .values import BOOL, I32, I64, Value, concat

_MOST_SORTS = 16  # one a column; wider rows are compared in pairs
_MOST_PAIRS = 1 << 28


def _ascending(keys: Value) -> Value:
    """The order of a vector; equal keys keep theirs."""
    keys = keys.cast(I32) if keys.dtype == BOOL else keys.plain()
    descriptor = layers.TopKDescriptor(keys.size, 0, False)
    return keys.builder.add_layer(LayerType.TopK, [keys], descriptor, [None, DataType.Signed64])[1]


def _rows_below(rows: Value) -> Value:
    """For each row, how many come before it in the order of a dictionary."""
    g, (count, width) = rows.builder, rows.shape
    if not dims.may_reach(_MOST_PAIRS, count * count * width):
        raise UnsupportedError(f"{count} slices of {width} elements are too many to compare")
    a, b = rows.unsqueeze(1), rows.unsqueeze(0)
    below, above = (mask.where(g.range(width), width) for mask in (b < a, a < b))
    decided = below.reduce(ReduceOperation.Min, [2], False) < above.reduce(ReduceOperation.Min, [2], False)
    return decided.cast(I64).sum([1], keep=False)


def unique_rows(rows: Value, ascending: bool) -> tuple[Value, Value, Value]:
    """Where each distinct row first occurs, each row's place among those, and their counts.

    They come in ascending order, or else in the order of their first occurrence.
    """
    g, (count, width) = rows.builder, rows.shape
    if not dims.is_fixed(width) or width > _MOST_SORTS:
        rows = _rows_below(rows).unsqueeze(1)
    order = g.range(count)
    for column in reversed(range(rows.shape[1])):
        order = order.take(_ascending(rows.at(column, 1).take(order)))
    earlier = order.take((g.range(count) - 1).maximum(0))
    differs = rows.take(order).ne(rows.take(earlier)).reduce(ReduceOperation.Any, [1], False)
    begins = differs | g.range(count).eq(0)
    starts = true_positions(begins)
    groups = begins.cast(I64).then(LayerType.CumSum, layers.CumSumDescriptor()) - 1
    firsts, inverse = order.take(starts), groups.take(_ascending(order))
    counts = concat([starts, g.vector([count])], 0).part(0, 1, starts.size) - starts
    if ascending:
        return firsts, inverse, counts
    by_occurrence = _ascending(firsts)
    return firsts.take(by_occurrence), _ascending(by_occurrence).take(inverse), counts.take(by_occurrence)
