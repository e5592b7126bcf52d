"""Detection layers: greedy suppression of overlapping boxes."""

import numpy as np

from armnn_py import DetectionPostProcessDescriptor, LayerType, NonMaxSuppressionDescriptor, TensorInfo

from .table import RefOperand, computes


def _best_first(scores: np.ndarray) -> np.ndarray:
    return np.argsort(-scores, kind="stable")


def _suppress(boxes: np.ndarray, scores: np.ndarray, passed: np.ndarray, overlap: float, most: int) -> list:
    """The kept boxes, best first. Boxes are rows of lower corner, upper corner."""
    lower, upper = boxes[:, :2], boxes[:, 2:]
    areas = np.prod(upper - lower, 1)
    order = _best_first(scores)
    waiting = order[(passed & (scores > -np.inf))[order]]
    kept: list[int] = []
    while len(waiting) and len(kept) < most:
        best, waiting = waiting[0], waiting[1:]
        kept.append(best)
        sides = np.minimum(upper[best], upper[waiting]) - np.maximum(lower[best], lower[waiting])
        shared = np.prod(np.maximum(sides, 0), 1)
        waiting = waiting[~(shared / (areas[best] + areas[waiting] - shared) > np.float32(overlap))]
    return kept


@computes(LayerType.DetectionPostProcess)
def _detect(
    d: DetectionPostProcessDescriptor,
    outs: list[TensorInfo],
    encodings: RefOperand,
    class_scores: RefOperand,
    anchors: RefOperand,
) -> list[np.ndarray]:
    moves = encodings.real[0, :, :4] / np.array([d.scale_y, d.scale_x, d.scale_h, d.scale_w], np.float32)
    centres = moves[:, :2] * anchors.real[:, 2:] + anchors.real[:, :2]
    halves = np.exp(moves[:, 2:]) * anchors.real[:, 2:] / 2
    boxes = np.concatenate([centres - halves, centres + halves], 1)
    scores = class_scores.real[0, :, -d.num_classes :]

    def suppress(by: np.ndarray, most: int) -> list:
        return _suppress(boxes, by, by >= np.float32(d.nms_score_threshold), d.nms_iou_threshold, most)

    if d.use_regular_nms:
        pairs = [(b, c) for c in range(d.num_classes) for b in suppress(scores[:, c], d.detections_per_class)]
        found = dict(enumerate(sorted(pairs, key=lambda pair: -scores[pair])[: d.max_detections]))
        count = len(found)
    else:
        kept, each = suppress(scores.max(1), d.max_detections), d.max_classes_per_detection
        found = {
            each * position + rank: (box, label)
            for position, box in enumerate(kept)
            for rank, label in enumerate(_best_first(scores[box])[:each])
        }
        count = len(kept)
    results = [np.zeros(out.shape[1:], np.float32) for out in outs[:3]]
    for row, (box, label) in found.items():
        results[0][row], results[1][row], results[2][row] = boxes[box], label, scores[box, label]
    return [*results, np.array(count)]


@computes(LayerType.NonMaxSuppression)
def _non_max_suppression(
    d: NonMaxSuppressionDescriptor, outs: list[TensorInfo], boxes: RefOperand, scores: RefOperand
) -> list[np.ndarray]:
    first, second = boxes.real[..., :2], boxes.real[..., 2:]
    if d.center_point_box:
        first, second = first - second / 2, first + second / 2
    corners = np.concatenate([np.minimum(first, second), np.maximum(first, second)], -1)
    rows, count = np.zeros(outs[0].shape, np.int64), 0
    for batch, label in np.ndindex(scores.info.shape[:2]):
        by = scores.real[batch, label]
        passed = by > np.float32(d.score_threshold)
        for box in _suppress(corners[batch], by, passed, d.iou_threshold, d.max_output_boxes_per_class):
            rows[count] = batch, label, box
            count += 1
    return [rows, np.array(count)]
