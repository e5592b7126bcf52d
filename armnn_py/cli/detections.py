"""The boxes in a detector's outputs."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..core.errors import InvalidArgumentError, require
from ..layers import LayerType
from ..network import Network
from .photos import Photo

BOX_ORDERS = ("xyxy", "yxyx", "cxcywh")
_MOST_OVERLAP = 0.45  # intersection over union, between boxes of one class
_MOST_BOXES = 300
_LARGEST_SHARE = 2  # coordinates are shares of the picture unless most boxes reach beyond this


class Detections(NamedTuple):
    """The best first. A box is top, left, bottom and right, as shares of the picture."""

    boxes: np.ndarray
    classes: np.ndarray
    scores: np.ndarray
    class_count: int


def post_processed(network: Network, results: dict[str, np.ndarray]) -> Detections | None:
    """Of the first picture, if the network ends in its own post-processing."""
    names = {tensor: name for name, tensor in network.outputs.items()}
    for layer in network.layers:
        if layer.layer_type is LayerType.DetectionPostProcess and names.keys() >= set(layer.outputs):
            boxes, classes, scores, count = (results[names[tensor]][0] for tensor in layer.outputs)
            kept = slice(int(count))
            return Detections(
                boxes[kept], classes[kept].astype(int), scores[kept], layer.descriptor.num_classes
            )
    return None


def decoded(outputs: list[np.ndarray], order: str, photo: Photo | None, least_score: float) -> Detections:
    """Of a detector that gives every candidate: boxes and scores apart, or side by side as YOLO does."""
    boxes, scores = _candidates([output[0] if output.ndim == 3 else output for output in outputs])
    if order == "cxcywh":
        boxes = np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2])
    boxes = boxes if order == "yxyx" else boxes[:, [1, 0, 3, 2]]
    if np.median(boxes.max(axis=1)) > _LARGEST_SHARE:
        if photo is None:
            raise InvalidArgumentError("the boxes are in pixels, so the input must be a picture")
        boxes = boxes / np.tile(photo.seen[::-1], 2)
    require(((scores >= 0) & (scores <= 1)).all(), "--boxes needs scores from 0 to 1, and these are not")
    if scores.shape[1] > 1 and np.allclose(scores.sum(axis=1), 1, atol=0.02):
        # After a softmax one class is "nothing here", and it has most of the weight.
        scores = np.where(np.arange(scores.shape[1]) == scores.sum(axis=0).argmax(), -1, scores)
    classes, best = scores.argmax(axis=1), scores.max(axis=1)
    ranked = np.argsort(-best, kind="stable")
    kept = _without_overlaps(boxes, classes, ranked[best[ranked] >= least_score])
    return Detections(boxes[kept], classes[kept], best[kept], scores.shape[1])


def _candidates(tables: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """[count, 4] boxes and [count, classes] scores."""
    if all(table.ndim == 2 and table.size for table in tables):
        if len(tables) == 1 and min(tables[0].shape) > 4:
            table = tables[0] if len(tables[0]) > tables[0].shape[1] else tables[0].T
            return table[:, :4], table[:, 4:]
        if len(tables) == 2 and len(tables[0]) == len(tables[1]):
            for boxes, scores in (tables, tables[::-1]):
                if boxes.shape[1] == 4:
                    return boxes, scores
    raise InvalidArgumentError(
        "--boxes needs outputs of [count, 4] boxes and [count, classes] scores, or one with both, "
        f"not {[list(table.shape) for table in tables]}; --output-name picks outputs"
    )


def _without_overlaps(boxes: np.ndarray, classes: np.ndarray, ranked: np.ndarray) -> list[int]:
    areas, kept = (boxes[:, 2:] - boxes[:, :2]).prod(axis=1), list[int]()
    while ranked.size and len(kept) < _MOST_BOXES:
        best, ranked = ranked[0], ranked[1:]
        kept.append(best)
        sides = np.minimum(boxes[best, 2:], boxes[ranked, 2:]) - np.maximum(
            boxes[best, :2], boxes[ranked, :2]
        )
        shared = sides.clip(0).prod(axis=1)
        apart = shared <= _MOST_OVERLAP * (areas[best] + areas[ranked] - shared)
        ranked = ranked[apart | (classes[ranked] != classes[best])]
    return kept
