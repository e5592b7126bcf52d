"""From a model to a package. The runtime imports this only for a model that no stored package serves."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .. import parsers
from ..backend.weights import WeightCache
from ..core.description import Description
from ..core.options import Options
from ..core.sources import Files
from ..graph import Graph, Origin, graph_of
from ..graph.copying import copied, portable, with_input_shapes
from ..graph.cutting import cut_to
from ..network import Network, network_of
from ..optimizer import OptimizedNetwork, OptimizerOptions, optimize_in_place
from ..optimizer.passes import PASSES
from ..runtime.package import Package
from .covering import cover
from .pictures import with_picture
from .planner import Planner, compiled_network

__all__ = ["Network", "OptimizedNetwork", "Planner", "compiled", "cover", "package_of", "recipe"]


def compiled(source: Files | Network, options: Options) -> Package:
    """Parses and optimizes. The package has no plan yet."""
    return package_of(
        optimize_in_place(graph_from(source, options), options.backends, settings(options)), options
    )


def graph_from(source: Files | Network, options: Options) -> Graph:
    if isinstance(source, Network):
        graph = with_input_shapes(graph_of(source), options.input_shapes)
    else:
        graph = graph_of(parsers.read(source, options))
    if options.outputs:
        cut_to(graph, options.outputs)
    return with_picture(graph, options.picture) if options.picture else graph


def settings(options: Options) -> OptimizerOptions:
    return OptimizerOptions(
        reduce_fp32_to_fp16=options.precision == "float16", backend_options=options.backend_options
    )


def package_of(
    optimized: OptimizedNetwork, options: Options | None = None, weights: WeightCache | None = None
) -> Package:
    backends = optimized._backends
    options = options or Options(tuple(backends), next(iter(backends.values())).options)
    network = compiled_network(optimized, weights)
    return Package(network, optimized._graph.description, optimized.placement, {}, {}, options)


def recipe(package: Package) -> tuple[Callable[..., Package], tuple[Any, ...]]:
    """For the pickle of a package whose plans are no data: the graph that it runs, without its backends."""
    planner = package.network.planner()
    graph = portable(planner.graph)
    origins = [layer.origins for each in graph.with_inner_graphs() for layer in each.layers]
    options = package.options._replace(backends=tuple(planner.backends))
    return _cooked, (network_of(graph), package.description, origins, options)


def _cooked(
    network: Network, description: Description, origins: Sequence[tuple[Origin, ...]], options: Options
) -> Package:
    """Layers are assigned anew, for the machine that this is."""
    graph = copied(graph_of(network))
    graph.description = description
    layers = [layer for each in graph.with_inner_graphs() for layer in each.layers]
    for layer, layer_origins in zip(layers, origins, strict=True):
        layer.origins = layer_origins
    no_passes = OptimizerOptions(disabled_passes=PASSES, backend_options=options.backend_options)
    return package_of(optimize_in_place(graph, options.backends, no_passes), options)
