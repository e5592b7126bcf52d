"""Cross-compiling a model into a file."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

from ..backend.options import BackendOptions
from ..backend.weights import WeightCache
from ..cache import report
from ..errors import UnsupportedError
from ..generation.decoder import LIMITS, defaults
from ..graph import Graph
from ..optimizer import OptimizedNetwork, OptimizerOptions, optimize_for
from ..resources import no_full_collections
from ..runtime.compiled import CompiledModel
from ..runtime.planner import compiled_network
from ..storing import records
from ..storing.compiled_file import Build, Terms, Writer
from .covering import cover
from .models import Wanted, cover_steps, decoder_roles, require_stated, stated_ranges, unstated

# Each gets plans of its own. Fewer threads share the tasks of the next count up well enough.
THREAD_COUNTS = (1, 4, 16)


@no_full_collections()
def write_compiled(
    path: Path,
    graph: Graph,
    address: str | None,
    wanted: Wanted,
    targets: Sequence[str],
    system: str | None,
    options: OptimizerOptions,
) -> list[Build]:
    """Uses the graph up. The file appears whole or not at all."""
    asked = options.backend_options
    counts = sorted({*THREAD_COUNTS, asked.threads or 1})
    backends = [
        records.backend_side().cross_backend(
            name, system, BackendOptions(threads=count, fast_math=asked.fast_math)
        )
        for name in targets
        for count in counts
    ]
    builds = {Build(*host): backend for backend, host in backends}
    temporary = path.with_name(f".{path.name}.{os.urandom(8).hex()}.partial")
    try:
        with temporary.open("xb") as stream:
            optimized = optimize_for(graph, {records.BACKEND: backends[0][0]}, options)
            _write(stream, optimized, address, wanted, builds, asked.fast_math)
        os.replace(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)
    return list(builds)


def _write(
    stream: BinaryIO,
    optimized: OptimizedNetwork,
    address: str | None,
    wanted: Wanted,
    builds: dict,
    fast_math: bool,
) -> None:
    writer, weights, models = Writer(stream), WeightCache(), []  # the models keep their packings for the next
    for build, backend in builds.items():
        report(f"planning for {build.target} with {build.threads} thread(s)")
        optimized._backends = {records.BACKEND: backend}
        network = compiled_network(optimized, weights)
        models.append(
            model := CompiledModel(network, optimized._graph.description, optimized.placement, {}, {})
        )
        ranges = stated_ranges(network.outline, wanted.shapes)
        if roles := decoder_roles(model):
            stop, length = defaults(model, roles, address)
            model.notes[LIMITS] = stop, (length := wanted.context_length or length)
            cover_steps(model, roles, ranges, length, wanted.most_decided)
        if not (roles and unstated(network.outline, ranges)):
            require_stated(network.outline, ranges)
            cover(network, ranges, wanted.most_decided)
        if not records.is_storable(model):
            raise UnsupportedError(
                "the model has layers that CpuAcc runs in Python, such as Debug and MemCopy"
            )
        writer.add_build(build, model)
    terms = Terms({name: (x.start, x[-1], x.step) for name, x in ranges.items()}, fast_math)
    writer.finish(terms, network.planner())
