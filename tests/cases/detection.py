"""Detection layers on six boxes whose overlaps are plain to see."""

import numpy as np
from conformance import F32, I32, I64, Case, encoded, stored, u8

import armnn_py as ann
from armnn_py import LayerType

# Boxes 0 to 2 overlap, so do 3 and 4, and 5 is alone. Only neighbours overlap by more than 0.7.
CORNERS = np.array([[0, x, 1, x + 1] for x in (0, 0.125, 0.25, 10, 10.125, 20)], float)
CENTRES = np.hstack([(CORNERS[:, :2] + CORNERS[:, 2:]) / 2, CORNERS[:, 2:] - CORNERS[:, :2]])
SCORES = np.array([[9, 14, 8], [9, 12, 13], [9, 10, 2], [9, 3, 15], [9, 15, 1], [9, 4, 4]]) / 16


def detection(name, found, count, element=F32, background=True, **fields):
    """`found` has a (box, class) or None for each output row."""
    fields = {"nms_iou_threshold": 0.7, "nms_score_threshold": 0.25, "max_detections": 5} | fields
    d = ann.DetectionPostProcessDescriptor(
        num_classes=2, scale_y=8, scale_x=4, scale_h=2, scale_w=1, **fields
    )
    moves = np.array([1, -0.5, 0.25, 0.5])
    sizes = CENTRES[:, 2:] / np.exp(moves[2:] / [2, 1])
    anchors = np.hstack([CENTRES[:, :2] - moves[:2] / [8, 4] * sizes, sizes])
    scores = SCORES[None, :, (0 if background else 1) :]
    inputs = [
        encoded(np.tile(moves, (1, 6, 1)), element),
        encoded(scores, element),
        encoded(anchors, F32, True),
    ]
    rows = [
        (CORNERS[row[0]], row[1], SCORES[row[0], row[1] + 1]) if row else ([0] * 4, 0, 0) for row in found
    ]
    expected = [stored([column]) for column in zip(*rows, strict=True)] + [stored([count])]
    return Case(name, LayerType.DetectionPostProcess, d, inputs, expected)


def suppression(name, boxes, scores, found, rows, **fields):
    d = ann.NonMaxSuppressionDescriptor(iou_threshold=0.7, **fields)
    padded = np.reshape(found + [(0, 0, 0)] * (rows - len(found)), (rows, 3))
    expected = [stored(padded, I64), stored([len(found)], I32)]
    return Case(name, LayerType.NonMaxSuppression, d, [stored(boxes), stored(scores)], expected)


def cases():
    # Box 1 falls to box 0, and so cannot take box 2 with it. Box 5 is at the threshold, its classes tied.
    fast = [(3, 1), (0, 0), (2, 0), (5, 0), None]
    yield detection("fast", fast, 4)
    yield detection("fast-uint8", fast, 4, u8(1 / 16, 100))
    yield detection("no-background", [*fast, None, None], 4, background=False, max_detections=7)
    yield detection("nothing-passes", [None] * 5, 0, nms_score_threshold=1.0)
    several = [(3, 1), (3, 0), None, (0, 0), (0, 1), None]
    yield detection("several-classes", several, 2, max_detections=2, max_classes_per_detection=3)
    regular = {"use_regular_nms": True, "detections_per_class": 2}
    yield detection("regular", [(4, 0), (3, 1), (0, 0), (1, 1), None], 4, **regular)
    yield detection("regular-cut", [(4, 0), (3, 1), (0, 0)], 3, max_detections=3, **regular)

    scores = SCORES.T[None, 1:]
    found = [(0, 0, 4), (0, 0, 0), (0, 0, 2), (0, 1, 3), (0, 1, 1)]
    limits = {"max_output_boxes_per_class": 2**62, "score_threshold": 0.25}
    yield suppression("nms-flipped", CORNERS[None, :, [2, 1, 0, 3]], scores, found, 12, **limits)
    yield suppression("nms-centres", CENTRES[None], scores, found, 12, center_point_box=True, **limits)
    found = [(0, 0, 4), (0, 0, 0), (1, 0, 3), (1, 0, 1)]
    boxes = [CORNERS, CORNERS[[5, 3, 2, 1, 4, 0]]]
    yield suppression("nms-batch", boxes, SCORES.T[1:, None], found, 4, max_output_boxes_per_class=2)
    yield suppression("nms-none-wanted", CORNERS[None], scores, [], 0)
