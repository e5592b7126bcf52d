"""Layers that pick the best of overlapping boxes. Equal scores keep the order of the boxes."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from ..core.errors import require
from ..core.sizes import dims
from ..core.tensor_info import DataType, TensorInfo
from .definition import Descriptor, Infos, define
from .layer_type import LayerType
from .shapes import require_rank, require_shape, require_sizes
from .type_rules import INTEGER, NARROW_FLOAT, QUANTIZED, one_of


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class DetectionPostProcessDescriptor(Descriptor):
    """Takes encodings [1, N, 4 or more], scores [1, N, classes] and anchors [N, 4]; boxes are y, x, h, w.

    Scores may have a first column more, for the background. Gives boxes [1, D, 4] (ymin, xmin, ymax, xmax),
    classes [1, D], scores [1, D] and their count [1], filled up with zeros; D is `max_detections` times
    `max_classes_per_detection`. A score equal to the threshold is kept.
    """

    max_detections: int = 0
    max_classes_per_detection: int = 1  # for the fast mode, which suppresses once, by each box's best score
    detections_per_class: int = 1  # for the regular mode, which suppresses within each class
    nms_score_threshold: float = 0.0
    nms_iou_threshold: float = 0.0
    num_classes: int = 0
    use_regular_nms: bool = False
    scale_x: float = 0.0
    scale_y: float = 0.0
    scale_w: float = 0.0
    scale_h: float = 0.0


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class NonMaxSuppressionDescriptor(Descriptor):
    """Takes boxes [B, N, 4] and scores [B, C, N]. Gives rows of (batch, class, box), and their count [1].

    The rows are filled up with zeros to the most that there can be. A score must exceed the threshold.
    """

    max_output_boxes_per_class: int = 0
    iou_threshold: float = 0.0
    score_threshold: float = -math.inf
    center_point_box: bool = False  # boxes are centre and size, not two opposite corners


def _detection_types(d: DetectionPostProcessDescriptor, inputs: Infos, outputs: Infos) -> Iterator[str]:
    for role, info in zip(("encodings", "scores", "anchors"), inputs, strict=True):
        yield from one_of(role, info, NARROW_FLOAT + QUANTIZED)
    for slot, info in enumerate(outputs):
        yield from one_of(f"output {slot}", info, (DataType.Float32,))


def _suppression_types(d: NonMaxSuppressionDescriptor, inputs: Infos, outputs: Infos) -> Iterator[str]:
    allowed = NARROW_FLOAT, NARROW_FLOAT, INTEGER, INTEGER
    yield from (
        reason
        for rule in zip(("boxes", "scores", "rows", "count"), (*inputs, *outputs), allowed, strict=True)
        for reason in one_of(*rule)
    )


@define(
    LayerType.DetectionPostProcess,
    DetectionPostProcessDescriptor,
    inputs=3,
    outputs=4,
    types=_detection_types,
)
def _detection(
    d: DetectionPostProcessDescriptor, encodings: TensorInfo, scores: TensorInfo, anchors: TensorInfo
) -> Infos:
    for name in ("max_detections", "max_classes_per_detection", "num_classes"):
        require_sizes(name, (getattr(d, name),), 1)
    require_sizes("detections_per_class", (d.detections_per_class,), int(d.use_regular_nms))
    require(0 <= d.nms_iou_threshold <= 1, f"nms_iou_threshold must be in [0, 1], not {d.nms_iou_threshold}")
    scales = d.scale_y, d.scale_x, d.scale_h, d.scale_w
    require(all(0 < abs(scale) < math.inf for scale in scales), f"the scales {scales} must not be zero")
    require_rank("the encodings", encodings, 3)
    require_rank("the scores", scores, 3)
    (_, count, width), columns = encodings.shape, scores.shape[2]
    require(dims.may_reach(width, 4), f"a box needs 4 numbers, found {width}")
    require(
        dims.may_equal(columns, d.num_classes) or dims.may_equal(columns, d.num_classes + 1),
        f"{columns} scores a box do not fit {d.num_classes} classes",
    )
    require_shape("the encodings", encodings, (1, count, width))
    require_shape("the scores", scores, (1, count, columns))
    require_shape("the anchors", anchors, (count, 4))
    most = d.max_detections * d.max_classes_per_detection
    return [TensorInfo(shape) for shape in ((1, most, 4), (1, most), (1, most), (1,))]


@define(
    LayerType.NonMaxSuppression, NonMaxSuppressionDescriptor, inputs=2, outputs=2, types=_suppression_types
)
def _suppression(d: NonMaxSuppressionDescriptor, boxes: TensorInfo, scores: TensorInfo) -> Infos:
    require_sizes("max_output_boxes_per_class", (d.max_output_boxes_per_class,))
    inside = dims.may_reach(d.iou_threshold, 0) and dims.may_reach(1, d.iou_threshold)
    require(inside, f"iou_threshold must be in [0, 1], not {d.iou_threshold}")
    require_rank("the scores", scores, 3)
    batch, classes, count = scores.shape
    require_shape("the boxes", boxes, (batch, count, 4))
    rows = batch * classes * dims.minimum(count, dims.minimum(d.max_output_boxes_per_class, 2**31))
    return TensorInfo((rows, 3), DataType.Signed64), TensorInfo((1,), DataType.Signed32)
