"""Operators whose data decides the size of their result."""

from __future__ import annotations

import math

import numpy as np

from .... import layers
from ....layers import LayerType
from ..builder import Builder
from ..table import operator
from ..values import BOOL, I32, I64, Value, stack
from .indexing import scatter


def _true_positions(g: Builder, mask: Value) -> Value:
    """Where the flattened mask is true."""
    mask = mask.cast(BOOL).reshape((mask.size,))
    if (known := mask.known()) is not None:
        return g.constant(np.flatnonzero(known), I64)
    ones = mask.cast(I32)
    slots = mask.where(ones.then(LayerType.CumSum, layers.CumSumDescriptor(exclusive=True)), mask.size)
    packed = scatter(g.constant(0, I64).broadcast((mask.size + 1,)), slots.unsqueeze(1), g.range(mask.size))
    return packed.part(0, 0, g.measured(ones.sum([0])))


@operator("NonZero")
def _non_zero(g: Builder, x: Value) -> Value:
    positions = _true_positions(g, x)
    coordinates = [positions // math.prod(x.shape[axis + 1 :]) % size for axis, size in enumerate(x.shape)]
    return stack(coordinates, 0) if coordinates else positions.unsqueeze(0).part(0, 0, 0)


@operator("Compress")
def _compress(g: Builder, x: Value, condition: Value, *, axis: int | None = None) -> Value:
    return (x.reshape((x.size,)) if axis is None else x).take(_true_positions(g, condition), axis or 0)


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
        max_output_boxes_per_class=max(most.item(), 0) if most else 0,
        iou_threshold=overlap.item() if overlap else 0.0,
        score_threshold=least_score.item() if least_score else -math.inf,
        center_point_box=bool(center_point_box),
    )
    rows, count = g.add_layer(LayerType.NonMaxSuppression, [boxes, scores], descriptor)
    return rows.part(0, 0, g.measured(count))
