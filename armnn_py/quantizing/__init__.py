"""Makes a float model as fast as the error that its user allows. docs/quantizing.md has the method."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterable
from typing import Any

from ..backend.registry import get_backend
from ..compiler import graph_from
from ..core.errors import require
from ..core.options import InputShapes, Options
from ..core.sources import Source, Watched, files_of
from ..graph import Graph, Layer, is_static
from ..graph.copying import copied, portable
from ..layers import LayerType
from ..network import Network
from ..optimizer import OptimizerOptions, optimize_in_place
from .calibration import log
from .judging import Metric
from .products import has_weights
from .report import QuantizedNetwork
from .samples import feeds
from .weights_only import weights_only
from .within_budget import within_budget

DEFAULT_MAX_ERROR = 0.05
_BLOCK_SIZES = (16, 32, 64, 128, 256)


def quantize(
    source: Source | Network,
    samples: Iterable[Any] | None = None,
    max_error: float | None = None,
    *,
    metric: Metric | None = None,
    target: str | None = None,
    weights: int | None = None,
    block_size: int = 32,
    input_shapes: InputShapes | None = None,
    signature: str | None = None,
    outputs: list[str] | None = None,
) -> QuantizedNetwork:
    """Gives a network with the model's inputs and outputs, and a `report` of what was done.

    Each sample is an array, a tuple or a dict. `max_error`, by default 0.05, bounds the relative L2 distance
    of the worst output from the float model's, on samples that calibration has not seen. With a `metric` it
    bounds the mean of `metric(float outputs, quantized outputs)`. `target` names the CPU to be fast on.
    `weights=4` or `8` instead puts all large matrices in blocks of `block_size`, and needs no samples.
    `input_shapes`, `signature` and `outputs` are as for `load`.
    """
    require(metric is None or callable(metric), f"metric must be a function, not {metric!r}")
    require(target is None or isinstance(target, str), f"target must be a name, not {target!r}")
    budget = DEFAULT_MAX_ERROR if max_error is None else max_error
    valid = isinstance(budget, numbers.Real) and not isinstance(budget, bool) and 0 <= budget < math.inf
    require(valid, f"max_error must be a number from 0, such as 0.05, not {max_error!r}")
    if weights is None:
        require(
            samples is not None,
            "there are no samples: give some inputs like the real ones, or quantize only the weights",
        )
    else:
        require(type(weights) is int and weights in (4, 8), f"weights is 4 or 8 bits, not {weights!r}")
        require(
            type(block_size) is int and block_size in _BLOCK_SIZES,
            f"block_size is one of {_BLOCK_SIZES}, not {block_size!r}",
        )
        require(
            max_error is None, "quantizing only the weights takes every large matrix, so it has no max_error"
        )
        require(metric is None or samples is not None, "a metric needs samples")
    costs = get_backend("CpuAcc")._costs(target)
    options = Options(input_shapes=input_shapes, signature=signature, outputs=outputs)
    original = graph_from(source if isinstance(source, Network) else Watched(files_of(source)), options)
    graph = _simplified(original)
    if weights is None:
        result = within_budget(graph, feeds(graph, samples), float(budget), metric, costs)
    else:
        given = None if samples is None else feeds(graph, samples)
        result = weights_only(graph, given, weights, block_size, metric, costs)
    if not result.report.changed:
        cause = (
            "it has no large matrix"
            if weights
            else f"nothing makes it faster on {costs.target} within an error of {budget:g}"
        )
        log.warning("the model stays float: %s", cause)
        return QuantizedNetwork(original, result.report)
    return result


def _simplified(graph: Graph) -> Graph:
    """Normalizations and clamps become part of the products, and channels come last."""
    for each in graph.with_inner_graphs():
        for layer in each.layers:
            require(
                not _has_quantized_weights(layer),
                f"the model is quantized already, as {layer} shows: start from its float version",
            )
    return portable(optimize_in_place(copied(graph), ["CpuRef"], OptimizerOptions())._graph)


def _has_quantized_weights(layer: Layer) -> bool:
    if layer.layer_type is LayerType.Dequantize:
        return (
            is_static(layer.inputs[0])
            and layer.inputs[0].info.data_type.is_quantized
            and layer.inputs[0].info.rank > 1
        )
    if has_weights(layer):
        return layer.inputs[1].info.data_type.is_quantized
    return layer.layer_type in (LayerType.BlockFullyConnected, LayerType.DynamicQuantize)
