"""Which of a graph's outputs are a detector's boxes, classes, scores and count."""

from __future__ import annotations

from ..core.description import DetectionOutputs
from ..layers import LayerType
from .structure import Graph


def detection_outputs(graph: Graph) -> DetectionOutputs | None:
    """A post-processing layer tells them in any order. Those that metadata names may have been cut off."""
    names = {tensor: name for name, tensor in graph.results.items()}
    for layer in (tensor.producer for tensor in names):
        if layer.layer_type is LayerType.DetectionPostProcess and names.keys() >= set(layer.outputs):
            boxes, classes, scores, count = (names[tensor] for tensor in layer.outputs)
            return DetectionOutputs(boxes, classes, scores, count, "yxyx", layer.descriptor.num_classes)
    stated = graph.description.detector
    return stated if stated and graph.outputs.keys() >= set(stated[:4]) else None
