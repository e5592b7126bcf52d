"""From samples and a budget to the fastest network that keeps to it."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from ..backend.costs import Costs
from ..core.errors import require
from ..graph import Graph
from .calibration import Calibration, log
from .choosing import Chooser
from .costs import Estimator
from .judging import Metric
from .options import Survey
from .products import products_of
from .report import QuantizationReport, QuantizedNetwork, outcomes
from .samples import Feed, part

_LEAST_GAIN = 0.05  # of the products' time: less is not worth any error


def within_budget(
    graph: Graph, feeds: Iterable[Feed], budget: float, metric: Metric | None, costs: Costs
) -> QuantizedNetwork:
    products = products_of(graph)
    calibration = Calibration(graph, products)
    kept = part(feeds, calibration.add)
    calibration.close()
    usable = list(filter(calibration.is_usable, products))
    reasons = {p.layer: "its input was empty or not finite in the samples" for p in products}
    reasons |= {p.layer: f"it would be no faster on {costs.target}" for p in usable}
    log.info("estimating times on %s", costs.target)
    survey = Survey(graph, usable, calibration, Estimator(costs))
    cycles = sum(survey.float_cycles.values())
    chooser = Chooser(graph, costs.byte, kept, metric, cycles)
    if metric:
        least = chooser.tried([]).error
        require(
            least <= budget,
            f"the float model has {least:.3g} by the metric, which must be an error, not a score",
        )
    log.info("rounding the weights")
    choice = chooser.best(survey.options, budget)
    saved = sum(option.saved for option in survey.options if option in choice.options)
    if saved < _LEAST_GAIN * cycles:
        choice, saved = chooser.tried([]), 0
    for option in reversed(survey.options):
        if option in chooser.squares:
            error, share = np.sqrt(chooser.squares[option].max()), option.saved / cycles
            reason = f"in {option.kind} it adds an error of {error:.2g}, to save {share:.1%}"
            reasons |= {p.layer: reason for p in option.products}
    forms = {p.layer: option.kind for option in choice.options for p in option.products}
    layers = outcomes(graph, forms, reasons, "it is inside a branch or a loop")
    speedup = cycles / (cycles - saved) if saved else 1.0
    report = QuantizationReport(choice.error, kept.total, len(kept.aside), costs.target, speedup, layers)
    return QuantizedNetwork(chooser.graph_with(choice.options), report)
