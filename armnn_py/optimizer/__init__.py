"""From a network to one that is simplified and assigned to backends."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from ..backend.base import Backend
from ..backend.registry import backend_ids, get_backend
from ..core.backend_options import DEFAULT_BACKENDS, BackendOptions
from ..core.errors import BackendUnavailableError, require
from ..core.resources import preparing
from ..graph import Graph, graph_of
from ..graph.copying import copied
from ..graph.detectors import detection_outputs
from ..network import Network
from .add_debug import add_debug
from .assignment import Placement, assign_backends, insert_copies
from .keep_counts import keep_counts
from .passes import PASSES, run_passes
from .reduce_precision import reduce_precision
from .rewriting import remove_dead_layers
from .round_weights import round_weights
from .share_constants import share_constants
from .subgraphs import substitute_subgraphs
from .widen_halves import widen_halves


@dataclass(frozen=True, kw_only=True)
class OptimizerOptions:
    reduce_fp32_to_fp16: bool = False  # allows half storage; inputs and outputs keep their types
    debug: bool = False  # prints each layer's outputs, a line of JSON each
    debug_to_file: str | os.PathLike[str] | None = None  # appends those lines to this file instead
    disabled_passes: Collection[str] = ()  # names of passes, "subgraphs", or "all"
    backend_options: BackendOptions = field(default_factory=BackendOptions)

    def __post_init__(self) -> None:
        path = self.debug_to_file
        require(path is None or isinstance(path, str | os.PathLike), f"debug_to_file is a path, not {path!r}")
        require(
            not isinstance(self.disabled_passes, str), "disabled_passes is a list of names, such as ['all']"
        )
        unknown = set(self.disabled_passes) - {*PASSES, "keep_counts", "subgraphs", "all"}
        require(
            not unknown,
            f"unknown passes {sorted(unknown)}; there are: {', '.join(PASSES)}, keep_counts, subgraphs",
        )

    def _runs(self, name: str) -> bool:
        return name not in self.disabled_passes and "all" not in self.disabled_passes


class OptimizedNetwork:
    """A network ready for `Runtime.load_network`. It still has its free dimensions."""

    def __init__(self, graph: Graph, backends: Mapping[str, Backend], placement: list[Placement]) -> None:
        self._graph = graph
        self._backends = backends
        self.placement = tuple(placement)


def optimize(
    network: Network, backends: Sequence[str] = DEFAULT_BACKENDS, options: OptimizerOptions | None = None
) -> OptimizedNetwork:
    """Works on a copy. `backends` is an order of preference; those without their hardware are passed over."""
    require(isinstance(network, Network), f"optimize takes a Network, not a {type(network).__name__}")
    return optimize_in_place(copied(graph_of(network)), backends, options or OptimizerOptions())


def optimize_in_place(graph: Graph, backends: Sequence[str], options: OptimizerOptions) -> OptimizedNetwork:
    """Uses the network up, so that each weight is freed as soon as its folded form exists."""
    require(graph.outputs, "the network has no outputs")
    chosen, unavailable = _open_backends(backends, options.backend_options)
    optimized = optimize_for(graph, chosen, options)
    if unavailable:
        optimized.placement = tuple(
            _with_unavailable(x, list(backends), unavailable) for x in optimized.placement
        )
    return optimized


@preparing()
def optimize_for(graph: Graph, chosen: Mapping[str, Backend], options: OptimizerOptions) -> OptimizedNetwork:
    graph.description = graph.description._replace(detector=detection_outputs(graph))
    graphs = list(graph.with_inner_graphs())
    for each in graphs:
        _simplify(each, chosen, options)
    if len(graphs) > 1:
        share_constants(graphs)
    elif options._runs("keep_counts") and (room := next(iter(chosen.values()))._room_for_counts):
        graphs = [graph := keep_counts(graph, room)]
    placement = [entry for each in graphs for entry in assign_backends(each, chosen)]
    for each in list(graph.with_inner_graphs())[len(graphs) :]:  # they only repeat layers of the graph
        assign_backends(each, chosen)
        graphs.append(each)
    for each in graphs:
        insert_copies(each, chosen)
    if options._runs("subgraphs"):
        substitute_subgraphs(graphs, chosen)
    return OptimizedNetwork(graph, chosen, placement)


def placed(graph: Graph, backends: Mapping[str, Backend]) -> OptimizedNetwork:
    """For a graph that is made from an optimized one: no pass runs again, and its backends stay."""
    graphs = list(graph.with_inner_graphs())
    placement = [entry for each in graphs for entry in assign_backends(each, backends)]
    for each in graphs:
        insert_copies(each, backends)
    substitute_subgraphs(graphs, backends)
    return OptimizedNetwork(graph, backends, placement)


def _simplify(graph: Graph, backends: Mapping[str, Backend], options: OptimizerOptions) -> None:
    remove_dead_layers(graph)
    if options.debug or options.debug_to_file:  # first, so that no layer's result is fused away
        add_debug(graph, os.fspath(options.debug_to_file) if options.debug_to_file else None)
    widen_halves(graph, backends.values(), at_load=True)  # before constants are folded
    run_passes(graph, backends.values(), options._runs)
    widen_halves(graph, backends.values(), at_load=False)  # after the passes, whose patterns have one type
    first = next(iter(backends.values()))
    if first._prefers_halves or (options.reduce_fp32_to_fp16 and not first._conversions_are_dear):
        reduce_precision(graph, backends.values())
    elif options.reduce_fp32_to_fp16:
        round_weights(graph)


def _open_backends(ids: Sequence[str], options: BackendOptions) -> tuple[dict[str, Backend], dict[str, str]]:
    require(isinstance(ids, list | tuple) and ids, f"backends must be a list such as ['CpuAcc'], not {ids!r}")
    chosen, unavailable = {}, {}
    for backend_id in ids:
        try:
            chosen[backend_id] = get_backend(backend_id, options)
        except BackendUnavailableError as error:
            if backend_id not in backend_ids():
                raise
            unavailable[backend_id] = str(error)
    if not chosen:
        raise BackendUnavailableError("\n".join(unavailable.values()))
    return chosen, unavailable


def _with_unavailable(entry: Placement, order: list[str], unavailable: dict[str, str]) -> Placement:
    preferred = order[: order.index(entry.backend)]
    return entry._replace(declined={k: entry.declined.get(k) or (unavailable[k],) for k in preferred})
