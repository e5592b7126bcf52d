"""What quantizing gives: a network, with an account of what was done."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from ..graph import Graph, Layer
from ..network import Network
from .products import has_weights, obstacle

FLOAT = "float"


class LayerOutcome(NamedTuple):
    name: str
    layer_type: str
    form: str  # "8 bits", "weights only" or "float"
    reason: str = ""  # why it stayed float


class QuantizationReport(NamedTuple):
    error: float | None  # on the samples set aside; None without samples
    samples: int
    set_aside: int
    target: str
    estimated_speedup: float | None  # of the layers with weights, on the target
    layers: tuple[LayerOutcome, ...]  # those with weights

    @property
    def changed(self) -> bool:
        return any(layer.form != FLOAT for layer in self.layers)


class QuantizedNetwork(Network):
    def __init__(self, graph: Graph, report: QuantizationReport) -> None:
        self._graph, self.report = graph, report


def outcomes(
    graph: Graph, forms: Mapping[Layer, str], reasons: Mapping[Layer, str], otherwise: str
) -> tuple[LayerOutcome, ...]:
    def outcome(layer: Layer) -> LayerOutcome:
        reason = "" if layer in forms else reasons.get(layer) or obstacle(layer) or otherwise
        name = layer.origins[0].name if layer.origins else layer.name
        return LayerOutcome(name, layer.layer_type.name, forms.get(layer, FLOAT), reason)

    return tuple(
        outcome(layer) for each in graph.with_inner_graphs() for layer in each.layers if has_weights(layer)
    )
