"""Cross-compiling a model into a file."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from .. import compiler
from ..backend.base import Backend
from ..backend.weights import Derivation, WeightCache
from ..compiler.covering import MOST_DECIDED, Ranges, cover
from ..core.backend_options import BackendOptions
from ..core.cache import report
from ..core.decoder_config import DecoderConfig, read_config
from ..core.errors import UnsupportedError
from ..core.input_shapes import stated_ranges, unstated
from ..core.options import Options
from ..core.resources import no_full_collections
from ..core.sources import Watched
from ..generation.decoder import HEAD_SIZE, LIMITS, NAMES, defaults
from ..generation.preparing import cover_steps, decoder_roles
from ..graph import Graph, graph_of
from ..graph.copying import copied
from ..media import suppression
from ..optimizer import OptimizedNetwork, optimize_for
from ..runtime.package import Package
from ..runtime.script import RunStage
from ..storing import compiled_file
from ..storing.compiled_file import Build
from ..storing.forms import FOR_FILES, form_of
from .shrinking import shrink

# Each gets plans of its own. Fewer threads share the tasks of the next count up well enough.
THREAD_COUNTS = (1, 4, 16)


class Wanted(NamedTuple):
    shapes: Mapping[str, tuple[Any, ...]]  # by input. A size is a number or a range.
    context_length: int | None = None
    most_decided: int = MOST_DECIDED


@no_full_collections()
def write_compiled(
    path: Path,
    graph: Graph,
    files: Watched,
    wanted: Wanted,
    targets: Sequence[str],
    system: str | None,
    options: Options,
) -> list[Build]:
    """Uses the graph up, which was read from `files`. The file appears whole or not at all."""
    model_bytes, derivations = files.bytes_read, list[Derivation]()
    asked, config = (
        options.backend_options,
        read_config(files.files, {name: x.info for name, x in graph.inputs.items()}),
    )
    backends = _backends(targets, system, asked)
    temporary = path.with_name(f".{path.name}.{os.urandom(8).hex()}.partial")
    try:
        with temporary.open("xb") as stream:
            weights, packages = WeightCache(derivations=derivations), {}  # each build finds earlier packings
            for build, optimized in _optimized(graph, backends, options):
                report(f"planning for {build.target} with {build.threads} thread(s)")
                packages[build] = compiler.package_of(optimized, options, weights)
                ranges = _cover(packages[build], config, wanted)
            stated = {name: (x.start, x[-1], x.step) for name, x in ranges.items()}
            if suppression.may_be_needed(next(iter(packages.values()))):
                _add_suppression(packages, _backends(targets, system, replace(asked, fast_math=False)))
            compiled_file.write(
                stream, packages, stated, partial(shrink, derivations=derivations, model_bytes=model_bytes)
            )
        os.replace(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)
    return list(backends)


def _backends(targets: Sequence[str], system: str | None, asked: BackendOptions) -> dict[Build, Backend]:
    return {
        Build(*host): backend
        for name in targets
        for count in sorted({*THREAD_COUNTS, asked.threads or 1})
        for backend, host in form_of(FOR_FILES).cross_backends(name, system, replace(asked, threads=count))
    }


def _add_suppression(packages: Mapping[Build, Package], backends: Mapping[Build, Backend]) -> None:
    """So that a `Detector` needs no compiler."""
    for build, optimized in _optimized(graph_of(suppression.suppressing_network()), backends, Options()):
        packages[build].derived[suppression.KEY] = network = compiler.package_of(optimized).network
        cover(network, suppression.THRESHOLDS)


def _optimized(
    graph: Graph, backends: Mapping[Build, Backend], options: Options
) -> Iterator[tuple[Build, OptimizedNetwork]]:
    """Targets share a graph, but for those that round to float16. The exact one comes last, to be stored."""
    kinds = sorted({backend._prefers_halves for backend in backends.values()}, reverse=True)
    for in_halves in kinds:
        alike = {build: x for build, x in backends.items() if x._prefers_halves == in_halves}
        own = graph if in_halves == kinds[-1] else copied(graph)
        optimized = optimize_for(own, {FOR_FILES: next(iter(alike.values()))}, compiler.settings(options))
        for build, backend in alike.items():
            optimized._backends = {FOR_FILES: backend}
            yield build, optimized


def _cover(package: Package, config: DecoderConfig, wanted: Wanted) -> Ranges:
    network = package.network
    if not network.is_data:
        raise UnsupportedError("the model has layers that CpuAcc runs in Python, such as Debug and MemCopy")
    ranges = stated_ranges(network.outline.shapes, wanted.shapes)
    if roles := decoder_roles(package, config):
        stop, length = defaults(package, roles, config)
        package.notes[LIMITS] = stop, (length := wanted.context_length or length)
        package.notes[HEAD_SIZE], package.notes[NAMES] = roles.head_size, config.names
        cover_steps(package, roles, ranges, length, wanted.most_decided)
    if not (roles and unstated(network.outline.shapes, ranges)):
        cover(network, ranges, wanted.most_decided)
    elif script := network.outline.script:  # opening the model prepares its stages of fixed sizes
        for action in script.actions:
            if isinstance(action, RunStage) and action.fixed is not None:
                network.stages[action.stage].layout(action.fixed)
    return ranges
