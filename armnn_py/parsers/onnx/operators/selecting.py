"""Operators whose data decides the size of their result."""

from __future__ import annotations

import math

from .... import layers
from ....core.sizes import dims
from ....core.sizes.dims import Size
from ....layers import LayerType, ReduceOperation
from ....layers.shapes import checked_axis
from ...builder import GraphBuilder
from ...run_time import fraction, true_coordinates, true_positions
from ...unique import unique_rows
from ...values import I32, Value
from ..table import operator


@operator("NonZero")
def _non_zero(x: Value) -> Value:
    return true_coordinates(x, 0)


@operator("Compress")
def _compress(x: Value, condition: Value, *, axis: int | None = None) -> Value:
    x, axis = (x.reshape((x.size,)), 0) if axis is None else (x, checked_axis(axis, x.rank))
    condition = condition.reshape((condition.size,))
    return x.take(true_positions(condition.part(0, 0, dims.minimum(condition.size, x.shape[axis]))), axis)


@operator("Unique")
def _unique(x: Value, *, axis: int | None = None, sorted: int = 1) -> list[Value]:
    x, axis = (x.reshape((x.size,)), 0) if axis is None else (x, checked_axis(axis, x.rank))
    slices = x.move_axis(axis, 0)
    rows = slices.reshape((x.shape[axis], math.prod(slices.shape[1:])))
    firsts, inverse, counts = unique_rows(rows, bool(sorted))
    return [x.take(firsts, axis), firsts, inverse, counts]


def _is_few(limit: Size) -> bool:
    """The layer fills each class's rows to the limit. Past this, counting the candidates first pays."""
    return dims.is_fixed(limit) and limit <= 512


@operator("NonMaxSuppression")
def _suppress(
    g: GraphBuilder,
    boxes: Value,
    scores: Value,
    most: Value | None = None,
    overlap: Value | None = None,
    least_score: Value | None = None,
    *,
    center_point_box: int = 0,
) -> Value:
    (limit,) = most.clip(0, 2**31 - 1).sizes() if most else (0,)
    if least_score and scores.rank == 3 and scores.shape[:2] != (1, 1) and not _is_few(limit):
        passing = (scores > least_score.reshape(())).cast(I32).sum([2])
        limit = dims.minimum(limit, g.measured(passing.reduce(ReduceOperation.Max, [0, 1]).maximum(0)))
    if least_score and least_score.known() is None:
        scores, least_score = (scores > least_score.reshape(())).where(scores, -math.inf), None
    descriptor = layers.NonMaxSuppressionDescriptor(
        max_output_boxes_per_class=limit,
        iou_threshold=fraction(overlap) if overlap else 0.0,
        score_threshold=least_score.item() if least_score else -math.inf,
        center_point_box=bool(center_point_box),
    )
    rows, count = g.add_layer(LayerType.NonMaxSuppression, [boxes, scores], descriptor)
    return rows.part(0, 0, g.measured(count))
