"""Operators that pick the best of overlapping boxes."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ...core.errors import UnsupportedError
from ...core.sizes import dims
from ...core.tensor_info import DataType
from ...graph import Tensor
from ...layers import (
    DetectionPostProcessDescriptor,
    LayerType,
    NonMaxSuppressionDescriptor,
    PadDescriptor,
)
from ..run_time import fraction
from ..values import I32
from .elementwise import binary
from .indexing import positions, take
from .node import CUSTOM, Node, converts
from .reader import expect
from .schema import flexible_numbers

_JUST_BELOW_ONE = 1 - 2.0**-24  # a float32 times this is the next lower one

# The descriptor's field for each option, and the value that a missing one has.
_DETECTION_OPTIONS = {
    "max_detections": ("max_detections", 0),
    "max_classes_per_detection": ("max_classes_per_detection", 0),
    "detections_per_class": ("detections_per_class", 100),
    "num_classes": ("num_classes", 0),
    "use_regular_nms": ("use_regular_nms", False),
    "nms_score_threshold": ("nms_score_threshold", 0.0),
    "nms_iou_threshold": ("nms_iou_threshold", 0.0),
    **{f"{axis}_scale": (f"scale_{axis}", 0.0) for axis in "xywh"},
}


@converts("TFLite_Detection_PostProcess", table=CUSTOM)
def _detection_post_process(node: Node) -> Sequence[Tensor]:
    options = flexible_numbers(node.record.custom_options, _DETECTION_OPTIONS)
    expect(all(map(math.isfinite, options.values())), f"its options must be finite, found {options}")
    fields = {
        field: type(default)(options.get(key, default))
        for key, (field, default) in _DETECTION_OPTIONS.items()
    }
    descriptor = DetectionPostProcessDescriptor(**fields)  # type: ignore[arg-type]
    # Old files declare the outputs, which are always float32, with the type of the inputs.
    for index in node.record.outputs:
        node.scope.declare(index, DataType.Float32)
    return node.emit_all(LayerType.DetectionPostProcess, node.inputs(), descriptor)


@converts("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5")
def _non_max_suppression(node: Node) -> Sequence[Tensor]:
    """Gives the chosen boxes' indices, for V5 their scores, and their count. Zeros fill the rest."""
    with_scores, most = node.operator.endswith("5"), node.sizes(2, 1)[0]
    if with_scores and node.number(5):
        raise UnsupportedError("soft suppression is not supported")
    boxes, scores = node.reshaped(node.input(), (1, -1, 4)), node.reshaped(node.input(1), (1, 1, -1))
    least = node.number(4) if node.is_known(4) else -math.inf
    if not node.is_known(4):
        scores = (node.value(1) > node.value(4)).where(node.value(1), -math.inf).reshape(scores.shape).tensor
    # TFLite suppresses a box whose overlap equals the threshold, so at 0 the best box suppresses all others.
    overlap = node.value(3)
    limit = dims.apply("where", node.builder.measured(overlap.eq(0).cast(I32)), dims.minimum(most, 1), most)
    descriptor = NonMaxSuppressionDescriptor(
        max_output_boxes_per_class=limit,
        iou_threshold=fraction(overlap * _JUST_BELOW_ONE),
        score_threshold=least,
    )
    rows, count = node.network.add_layer(
        LayerType.NonMaxSuppression, [boxes, scores], descriptor,
        outputs=[DataType.Signed32] * 2, name=node.name,
    ).outputs  # fmt: skip
    chosen = take(node, rows, node.constant(2, rows), axis=1)
    chosen = node.add(LayerType.Pad, chosen, PadDescriptor(((0, most - rows.shape[0]),)))
    if not with_scores:
        return chosen, node.reshaped(count, ())
    valid = binary(node, "LESS", positions(node, most, count), count)
    best = node.add(LayerType.Select, [valid, take(node, node.input(1), chosen), node.constant(0, scores)])
    return chosen, best, node.reshaped(count, ())
