"""Operators whose data decides the size of their result."""

from __future__ import annotations

import math

from .... import layers
from ....layers import LayerType
from ....layers.shapes import checked_axis
from ...builder import Builder
from ...run_time import fraction, true_coordinates, true_positions
from ...unique import unique_rows
from ...values import Value
from ..table import operator


@operator("NonZero")
def _non_zero(x: Value) -> Value:
    return true_coordinates(x, 0)


@operator("Compress")
def _compress(x: Value, condition: Value, *, axis: int | None = None) -> Value:
    return (x.reshape((x.size,)) if axis is None else x).take(true_positions(condition), axis or 0)


@operator("Unique")
def _unique(x: Value, *, axis: int | None = None, sorted: int = 1) -> list[Value]:
    x, axis = (x.reshape((x.size,)), 0) if axis is None else (x, checked_axis(axis, x.rank))
    slices = x.move_axis(axis, 0)
    rows = slices.reshape((x.shape[axis], math.prod(slices.shape[1:])))
    firsts, inverse, counts = unique_rows(rows, bool(sorted))
    return [x.take(firsts, axis), firsts, inverse, counts]


@operator("NonMaxSuppression")
def _suppress(
    g: Builder,
    boxes: Value,
    scores: Value,
    most: Value | None = None,
    overlap: Value | None = None,
    least_score: Value | None = None,
    *,
    center_point_box: int = 0,
) -> Value:
    if least_score and least_score.known() is None:
        scores, least_score = (scores > least_score.reshape(())).where(scores, -math.inf), None
    descriptor = layers.NonMaxSuppressionDescriptor(
        max_output_boxes_per_class=most.clip(0, 2**31 - 1).sizes()[0] if most else 0,
        iou_threshold=fraction(overlap) if overlap else 0.0,
        score_threshold=least_score.item() if least_score else -math.inf,
        center_point_box=bool(center_point_box),
    )
    rows, count = g.add_layer(LayerType.NonMaxSuppression, [boxes, scores], descriptor)
    return rows.part(0, 0, g.measured(count))
