"""Every large matrix in blocks of 4 or 8 bits. A language model's time goes into reading its weights."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable

from ..backend.costs import Costs
from ..core.errors import InvalidArgumentError
from ..graph import Graph, graph_of
from ..layers.control import CONTROL
from .calibration import Calibration, log
from .judging import Judge, Metric, loaded
from .made_up import made_up_feeds
from .options import WEIGHTS
from .products import ProductLayer, products_of
from .report import QuantizationReport, QuantizedNetwork, outcomes
from .rounding import in_blocks
from .samples import Feed, part
from .writing import InBlocks, rewritten

_FEWEST_WEIGHTS = 1 << 12


def _matrices(graph: Graph) -> list[ProductLayer]:
    return [
        p for p in products_of(graph) if p.is_dense and p.is_plain and p.depth * p.filters >= _FEWEST_WEIGHTS
    ]


def weights_only(
    graph: Graph,
    feeds: Iterable[Feed] | None,
    bits: int,
    block_size: int,
    metric: Metric | None,
    costs: Costs,
) -> QuantizedNetwork:
    """Matrices inside branches and loops are rounded without samples."""
    products = [p for each in graph.with_inner_graphs() for p in _matrices(each)]
    calibration, kept = Calibration(graph, _matrices(graph)), None
    if feeds is not None:
        kept = part(feeds, calibration.add)
    elif bits == 4:
        with contextlib.suppress(InvalidArgumentError):  # the model wants other sizes than were guessed
            for number, feed in enumerate(made_up_feeds(graph)):
                calibration.add(number, feed)
    calibration.close()
    forms = []
    for number, p in enumerate(products):
        log.info("rounding matrix %d of %d", number + 1, len(products))
        moments = calibration.moments(p) if p.x in calibration.extremes and calibration.is_usable(p) else None
        # Beside the error of 4-bit weights, that of an input in 8 bits is small.
        forms.append(InBlocks(p, in_blocks(p.matrix()[0], bits, block_size, moments), rounds_input=bits == 4))
    del calibration

    def with_forms(source: Graph) -> Graph:
        result = rewritten(source, forms, costs.byte)
        controls = ([x for x in each.layers if x.layer_type in CONTROL] for each in (source, result))
        for old, new in zip(*controls, strict=True):
            for name, network in new.descriptor._networks().items():
                network._graph = with_forms(graph_of(old.descriptor._networks()[name]))
        return result

    result, error = with_forms(graph), None
    if kept:
        log.info("measuring the error")
        error = Judge(graph, kept.aside, metric).errors(loaded(result)).error
    layers = outcomes(graph, {p.layer: WEIGHTS for p in products}, {}, "it is no large matrix")
    counts = (kept.total, len(kept.aside)) if kept else (0, 0)
    return QuantizedNetwork(result, QuantizationReport(error, *counts, costs.target, None, layers))
