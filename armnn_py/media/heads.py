"""The forms of detectors' outputs: how each is told from the others, and the candidates in it."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..core.description import DetectionOutputs
from ..core.errors import InvalidArgumentError, require
from ..runtime.arguments import TensorSpec
from .outputs import real_values

LAYOUTS = ("yolov5", "yolov8", "end2end", "xyxy", "yxyx", "cxcywh")
_PYRAMIDS = ((8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32), (16, 32))  # the strides of YOLO's grids
_ANCHORS = 3  # in each cell of YOLOv5's
_WITH_FURTHER_COLUMNS = ("segment", "pose")  # Ultralytics' tasks whose masks or points follow the scores
_LARGEST_SHARE = 2  # coordinates are shares of the picture unless most boxes reach beyond this
# Where boxes, classes, scores and count are among outputs of these ranks.
_PLACES_BY_RANKS: dict[tuple[int, ...], tuple[int, ...]] = {
    (3, 2, 2, 1): (0, 1, 2, 3),
    (2, 3, 1, 2): (1, 3, 0, 2),
}
_USUAL_END_TO_END = 300, 6  # it may also be some small input's count of cells
_SAMPLED_BOXES = 64
_SCORE_SLACK = 0.02  # by which quantization may take a score, or a sum of them, beyond 0 or 1


class Candidates(NamedTuple):
    """Those that have passed the least score."""

    boxes: np.ndarray  # [count, 4]: left, top, right, bottom
    classes: np.ndarray
    scores: np.ndarray
    in_pixels: bool  # of the input; or else in shares of its sides
    class_count: int | None
    overlap: bool  # whether one object may still have several


def yolo_layout(
    shapes: Sequence[Sequence[int]], size: Sequence[int], entries: Mapping[str, str]
) -> str | None:
    """Tells a YOLO's head by its count of candidates, which follows from the input's size.

    `entries` is the metadata. Rows for each cell are left untold, since YOLOX's look so and are not decoded.
    """
    task = entries.get("task", "detect")
    if task not in ("detect", *_WITH_FURTHER_COLUMNS) or len(shapes) != 1 + (task == "segment"):
        return None
    if len(shape := min(shapes, key=len)) != 3:
        return None
    _, rows, columns = shape
    if (rows, columns) == _USUAL_END_TO_END:
        return "end2end"
    cells = {sum(math.prod(-(-side // x) for side in size) for x in strides) for strides in _PYRAMIDS}
    if columns in cells and rows > 4:
        return "yolov8"
    if rows / _ANCHORS in cells and columns > 5:
        return "yolov5"
    return "end2end" if rows not in cells and (columns == 6 or (task != "detect" and columns > 6)) else None


def roles_by_shape(outputs: Sequence[TensorSpec]) -> DetectionOutputs | None:
    """For TFLite's four outputs where no layer or metadata tells them: in TensorFlow 1's order, or in 2's."""
    places = _PLACES_BY_RANKS.get(tuple(len(spec.shape) for spec in outputs))
    if not places or outputs[places[0]].shape[-1] != 4 or outputs[places[1]].dtype.kind != "f":
        return None
    boxes, classes, scores, count = (outputs[place].name for place in places)
    return DetectionOutputs(boxes, classes, scores, count, "yxyx")


def picked(names: DetectionOutputs, real: Sequence[np.ndarray], least: float) -> Candidates:
    """Of a detector that picks its boxes itself. Takes its boxes, classes, scores and count."""
    boxes, classes, scores, count = (array.ravel() for array in real)
    if not (boxes.size == 4 * scores.size == 4 * classes.size and count.size == 1):
        shapes = [list(array.shape) for array in real]
        raise InvalidArgumentError(
            f"outputs of {shapes} are not one picture's boxes, classes, scores and count"
        )
    kept = np.flatnonzero((scores >= least) & (np.arange(scores.size) < count))
    whole = names.class_count is not None or (classes[kept] == classes[kept].round()).all()
    require(whole, f"output {names.classes!r} should hold the classes' numbers, but has fractions")
    rows = boxes.reshape(-1, 4)
    in_pixels = names.class_count is None and _in_pixels(rows)
    corners = _corners(rows[kept], names.order)
    return Candidates(corners, classes[kept], scores[kept], in_pixels, names.class_count, overlap=False)


def candidates(
    layout: str,
    outputs: Sequence[tuple[np.ndarray, TensorSpec]],
    least: float,
    entries: Mapping[str, str],
    label_count: int,
) -> Candidates:
    """`label_count` is that of the model's own labels."""
    has_more = entries.get("task") in _WITH_FURTHER_COLUMNS
    outputs = [x for x in outputs if x[0].ndim < 4] if has_more else outputs
    (boxes, box_spec), (scores, spec) = _tables(outputs, layout)
    in_pixels = _in_pixels(real_values(boxes[:: len(boxes) // _SAMPLED_BOXES or 1], box_spec))
    order = {"yolov5": "cxcywh", "yolov8": "cxcywh", "end2end": "xyxy"}.get(layout, layout)
    if layout == "end2end":
        order = "cxcywh" if "RTDETR" in entries.get("head", "") else order
        best, classes = real_values(scores[:, :2], spec).T
        kept, count = np.flatnonzero(_checked(best) >= least), None
        best, classes = best[kept], classes[kept]
        whole = spec.quantization or (classes == classes.round()).all()
        require(whole, "the sixth column is no class's number, so this is not an end-to-end YOLO's output")
    else:
        first = int(layout == "yolov5")
        scores = scores[:, : first + label_count] if has_more and label_count else scores
        count = scores.shape[1] - first
        if layout == "yolov5":
            kept, classes, best = _with_objectness(scores, spec, least)
        else:
            kept, classes, best = _by_best_class(scores, spec, least, may_be_softmax=layout == order)
    corners = _corners(real_values(boxes[kept], box_spec), order)
    return Candidates(corners, classes, best, in_pixels, count, overlap=layout != "end2end")


def _tables(
    outputs: Sequence[tuple[np.ndarray, TensorSpec]], layout: str
) -> list[tuple[np.ndarray, TensorSpec]]:
    """[count, 4] boxes, and [count, columns] scores. They stay quantized if one scale serves all values."""
    tables = []
    for array, spec in outputs:
        if array.ndim == 3 and len(array) != 1:
            raise InvalidArgumentError(
                f"output {spec.name!r} is of {len(array)} pictures: read one at a time"
            )
        if spec.quantization and spec.quantization.axis is not None:
            array, spec = real_values(array, spec), spec._replace(quantization=None)
        tables.append((array[0] if array.ndim == 3 else array, spec))
    if all(table.ndim == 2 for table, _ in tables):
        if len(tables) == 1:
            table, spec = tables[0]
            has_rows = layout in ("yolov5", "end2end") or (layout != "yolov8" and len(table) > table.shape[1])
            if (table := table if has_rows else table.T).shape[1] > 4 + (layout in ("yolov5", "end2end")):
                return [(table[:, :4], spec), (table[:, 4:], spec)]
        elif len(tables) == 2 and len(tables[0][0]) == len(tables[1][0]) and layout in LAYOUTS[3:]:
            for boxes, scores in (tables, tables[::-1]):
                if boxes[0].shape[1] == 4 and scores[0].shape[1]:
                    return [boxes, scores]
    raise InvalidArgumentError(
        f"outputs of {[list(table.shape) for table, _ in tables]} do not have the layout {layout!r}: name "
        "one output with boxes and scores, or two of [count, 4] boxes and [count, classes] scores"
    )


def _by_best_class(scores: np.ndarray, spec: TensorSpec, least: float, may_be_softmax: bool) -> tuple:
    """Gives the rows that pass, their classes and their scores. All rows take only one pass, as stored."""
    if may_be_softmax and scores.shape[1] > 1 and len(scores):
        scores, spec = _checked(real_values(scores, spec)), spec._replace(quantization=None)
        if np.allclose(scores.sum(axis=1), 1, atol=_SCORE_SLACK):
            # After a softmax one class is "nothing here", and it has most of the weight.
            scores = np.where(np.arange(scores.shape[1]) == scores.sum(axis=0).argmax(), 0, scores)
    best = _checked(real_values(scores.max(axis=1), spec))
    kept = np.flatnonzero(best >= least)
    return kept, scores[kept].argmax(axis=1), best[kept]


def _with_objectness(scores: np.ndarray, spec: TensorSpec, least: float) -> tuple:
    """The first column says whether there is an object at all, and multiplies the others."""
    objectness = _checked(real_values(scores[:, 0], spec))
    likely = np.flatnonzero(objectness >= least)
    kept, classes, best = _by_best_class(scores[likely, 1:], spec, -math.inf, may_be_softmax=False)
    passed = (best := best * objectness[likely[kept]]) >= least
    return likely[kept][passed], classes[passed], best[passed]


def _checked(scores: np.ndarray) -> np.ndarray:
    if ((scores < -_SCORE_SLACK) | (scores > 1 + _SCORE_SLACK)).any():
        span = f"{np.nanmin(scores):g} to {np.nanmax(scores):g}"
        raise InvalidArgumentError(f"a detector's scores are from 0 to 1, and these are from {span}")
    return scores


def _in_pixels(boxes: np.ndarray) -> bool:
    """Rows of zeros, which fill an output up, have no say."""
    reach = boxes.max(axis=1)
    return bool(2 * np.count_nonzero(reach > _LARGEST_SHARE) > np.count_nonzero(reach))


def _corners(boxes: np.ndarray, order: str) -> np.ndarray:
    boxes = boxes.astype(np.float32)
    if order == "cxcywh":
        with np.errstate(invalid="ignore", over="ignore"):
            return np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2])
    return boxes[:, [1, 0, 3, 2]] if order == "yxyx" else boxes
