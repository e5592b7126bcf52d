"""Detection layers: sort, suppress, and look up the little that is kept."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from armnn_py import DetectionPostProcessDescriptor, LayerType, NonMaxSuppressionDescriptor, TensorInfo
from armnn_py.core.sizes import settled
from armnn_py.core.sizes.dims import minimum

from .. import expr as ex
from ..expr import Expr
from ..numbers import sized
from ..primitives import CumSum, Scatter, Suppress, TopK
from ..program import Operand, Program, lowers
from ..view import F32, I32, View, name_of


def _positions(p: Program, count: int, trailing: int = 0) -> Expr:
    """0, 1, 2 ... along the axis that has `trailing` axes after it."""
    return p.counting((count, *[1] * trailing))


def _best(p: Program, x: View, count: int) -> View:
    """For each row of x, the positions of its `count` largest values."""
    out = p.empty((x.shape[0], count, 1), I32)
    return p.emit(TopK(out, p.dense(x).reshape((*x.shape, 1)), True)).reshape(out.shape[:2])


def _ranked(p: Program, shape: tuple[int, int], scores: Expr, passed: Expr) -> View:
    """The scores, with minus infinity for those that are out."""
    return p.map(shape, ex.where(passed, scores, -math.inf))


def _suppress(p: Program, corners: View, scores: View, least: float, overlap: float, most: int) -> View:
    """For each row of scores, the kept boxes and then -1."""
    sets, count = scores.shape
    boxes = corners.reshape((corners.shape[0] // count, count, 4))
    kept = p.empty((sets, settled(minimum(most, count))), I32)
    return p.emit(Suppress(kept, boxes, p.dense(scores), least, overlap))


def _corners(p: Program, count: int, lower: Expr, upper: Expr) -> View:
    """Boxes [count, 4] from corners [2, count]: formulas run along the boxes, and are transposed after."""
    columns = p.map((2, 2, count), ex.where(_positions(p, 2, 2).eq(0), lower, upper))
    return p.dense(columns.reshape((4, count)).transpose((1, 0)))


def _halves(p: Program, boxes: Operand) -> tuple[Expr, Expr]:
    """The first and the second pair of each box's numbers, as [2, boxes]."""
    *sizes, width = boxes.view.shape
    columns = p.dense(p.reshape(boxes.view, (math.prod(sizes), width)).slice(1, 0, 4).transpose((1, 0)))
    return boxes.viewed(columns.slice(0, 0, 2)).real, boxes.viewed(columns.slice(0, 2, 2)).real


def _decoded(p: Program, d: DetectionPostProcessDescriptor, encodings: Operand, anchors: Operand) -> View:
    (move, growth), (place, size) = _halves(p, encodings), _halves(p, anchors)
    centre = move / p.numbers(np.array([[d.scale_y], [d.scale_x]], np.float32)) * size + place
    half = ex.apply("exp", growth / p.numbers(np.array([[d.scale_h], [d.scale_w]], np.float32))) * size * 0.5
    return _corners(p, anchors.view.shape[0], centre - half, centre + half)


class _Detections(NamedTuple):
    boxes: View  # [found], then -1
    classes: View  # [found, classes each]


_Selector = Callable[[Expr, tuple[int, int], int], View]


def _by_best_class(
    p: Program, d: DetectionPostProcessDescriptor, scores: Operand, select: _Selector
) -> _Detections:
    """Quantized scores are compared as stored, and only the kept boxes have their classes ranked."""
    (count, classes), wide = scores.view.shape, F32 if scores.info.data_type.is_float else I32
    best = p.reduce("max", scores.view, [1], wide).reshape((1, count))
    boxes = select(scores.viewed(best).real, (1, count), d.max_detections)
    boxes = boxes.reshape((boxes.size,))
    rows = p.gather(scores.view, 0, boxes)  # -1 reads the last box, which is never shown
    ranks = _best(p, p.map(rows.shape, ex.load(rows).cast(wide)), min(d.max_classes_per_detection, classes))
    return _Detections(boxes, ranks)


def _by_each_class(
    p: Program, d: DetectionPostProcessDescriptor, scores: Operand, select: _Selector
) -> _Detections:
    count, classes = scores.view.shape
    columns = p.map((classes, count), scores.viewed(scores.view.transpose((1, 0))).real)
    kept = select(ex.load(columns), (classes, count), d.detections_per_class)
    position = _positions(p, classes, 1) * sized(count, I32) + ex.maximum(ex.load(kept), 0)
    ranked = _ranked(p, (classes, kept.shape[1]), ex.lookup(p.dense(columns), position), ex.load(kept) >= 0)
    found = min(d.max_detections, kept.size)
    best = ex.load(_best(p, ranked.reshape((1, kept.size)), found).reshape((found,)))
    labels = p.map((found,), ex.apply("quot", best, sized(kept.shape[1], I32)))
    return _Detections(p.map((found,), ex.lookup(kept, best)), labels.reshape((found, 1)))


def _zeros(p: Program, outs: list[TensorInfo]) -> list[View]:
    return [p.filled(out.shape, 0, out.data_type) for out in outs]


@lowers(LayerType.DetectionPostProcess)
def _detect(
    p: Program,
    d: DetectionPostProcessDescriptor,
    outs: list[TensorInfo],
    encodings: Operand,
    all_scores: Operand,
    anchors: Operand,
) -> list[View]:
    _, count, columns = all_scores.view.shape
    if count == 0:
        return _zeros(p, outs)
    corners = _decoded(p, d, encodings, anchors)
    scores = p.dense(
        all_scores.view.reshape((count, columns)).slice(1, columns - d.num_classes, d.num_classes)
    )

    def select(by: Expr, shape: tuple[int, int], most: int) -> View:
        ranked = _ranked(p, shape, by, by >= ex.scalar(d.nms_score_threshold, F32))
        return _suppress(p, corners, ranked, -math.inf, d.nms_iou_threshold, most)

    found = (_by_each_class if d.use_regular_nms else _by_best_class)(p, d, all_scores.viewed(scores), select)
    rows, each = found.classes.shape
    slots = (outs[1].shape[1], 1) if d.use_regular_nms else (d.max_detections, d.max_classes_per_detection)

    def output(value: Expr, width: int) -> View:
        """`value` is [rows, each, width]; the rest is zero."""
        result = p.empty((*slots, width), F32)
        p.store(result.slice(0, rows, slots[0] - rows), ex.literal(0, F32))
        p.store(result.slice(0, 0, rows).slice(1, each, slots[1] - each), ex.literal(0, F32))
        p.store(result.box((0, 0, 0), (rows, each, width)), ex.where(shown, value, 0))
        return result

    box, label = ex.load(found.boxes.reshape((rows, 1, 1))), ex.load(found.classes.reshape((rows, each, 1)))
    shown, box = box >= 0, ex.maximum(box, 0)
    score = p.map((rows, each, 1), ex.lookup(scores, box * ex.scalar(d.num_classes, I32) + label))
    flags = p.map((rows,), (ex.load(found.boxes) >= 0).cast(F32))
    return [
        output(ex.lookup(corners, box * 4 + _positions(p, 4)), 4),
        output(label.cast(F32), 1),
        output(all_scores.viewed(score).real, 1),
        p.reduce("sum", flags, [0], F32),
    ]


@lowers(LayerType.NonMaxSuppression)
def _non_max_suppression(
    p: Program, d: NonMaxSuppressionDescriptor, outs: list[TensorInfo], boxes: Operand, scores: Operand
) -> list[View]:
    (batch, classes, count), rows = scores.view.shape, outs[0].shape[0]
    if rows == 0:
        return _zeros(p, outs)
    a, b = _halves(p, boxes)
    if d.center_point_box:
        a, b = a - b * 0.5, a + b * 0.5
    corners = _corners(p, batch * count, ex.minimum(a, b), ex.maximum(a, b))
    sets = batch * classes
    by = p.map((sets, count), scores.viewed(p.reshape(scores.view, (sets, count))).real)
    image, label = (
        ex.load(p.map((sets, 1), ex.apply(op, _positions(p, sets, 1), sized(classes, I32))))
        for op in ("quot", "rem")
    )
    kept = _suppress(p, corners, by, d.score_threshold, d.iou_threshold, d.max_output_boxes_per_class)

    # Kept rows move to the front in their order; the others all land on one spare row at the end.
    dtype = name_of(outs[0].dtype)
    triples = p.empty((*kept.shape, 3), dtype)
    for column, value in enumerate((image, label, ex.load(kept))):
        p.store(triples.slice(2, column, 1).reshape(kept.shape), value.cast(dtype))
    flags = p.map((1, rows, 1), (ex.load(kept.reshape((1, rows, 1))) >= 0).cast(I32))
    totals = p.emit(CumSum(p.empty(flags.shape, I32), flags))
    targets = p.map(flags.shape, ex.where(ex.load(flags).ne(0), ex.load(totals) - 1, sized(rows, I32)))
    result = p.store(p.empty((rows + 1, 3), dtype), ex.literal(0, dtype))
    p.emit(Scatter(result, "update", targets.reshape((rows,)), triples.reshape((rows, 3))))
    total = ex.load(totals.slice(1, rows - 1, 1).reshape((1,)))
    return [result.slice(0, 0, rows), p.map((1,), total.cast(name_of(outs[1].dtype)))]
