"""Compile a model ahead of time: into the cache, or with --output into a file that needs only numpy."""

from __future__ import annotations

import argparse
import logging.handlers
import sys
import time
from typing import Any

from ..ahead_of_time.files import Wanted, write_compiled
from ..ahead_of_time.warming import warm
from ..backend.registry import get_backend
from ..compiler.covering import MOST_DECIDED
from ..compiler.pictures import with_picture
from ..core.backend_options import DEFAULT_BACKENDS, BackendOptions
from ..core.cache import cache_folder
from ..core.errors import ArmnnError, require
from ..core.options import Options
from ..core.sources import Watched, files_of
from ..graph import graph_of
from . import options
from .inputs import add_input_arguments, input_words, job_for
from .picture_flag import add_picture_argument, picture_of
from .terminal import Report, amount, listening

_SYSTEMS = {"linux": "linux", "windows": "win32"}


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_model_arguments(parser)
    group = parser.add_argument_group(
        "what is compiled (-s takes ranges, as in ids=1..8,1..512 or 32..960/32)"
    )
    group.add_argument("-o", "--output", metavar="FILE", help="write a file for `armnn_py.load_compiled`")
    group.add_argument(
        "--target", nargs="+", action="extend", metavar="ISA", help="the file's; default: this CPU's"
    )
    group.add_argument("--system", choices=_SYSTEMS, help="the file's; default: linux, or windows on Windows")
    group.add_argument(
        "--context-length", type=options.positive, metavar="N", help="of a decoder's generators"
    )
    group.add_argument(
        "--most-decided", type=options.positive, default=MOST_DECIDED, metavar="N",
        help="the largest size that data may decide, such as a number of boxes (default: %(default)s)",
    )  # fmt: skip
    add_picture_argument(group)
    add_input_arguments(parser)
    options.add_engine_arguments(parser)


def execute(args: argparse.Namespace) -> Report:
    wanted = Wanted(options.given_shapes(args), args.context_length, args.most_decided)
    records, start = logging.handlers.BufferingHandler(sys.maxsize), time.perf_counter()
    with listening("armnn_py.compile", records):
        data, lines = (_into_file if args.output else _into_cache)(args, wanted)
    seconds, count = time.perf_counter() - start, sum(getattr(x, "compiled", 0) for x in records.buffer)
    done = f"compiled {count} kernel(s) in {seconds:.1f} s" if count else "no kernel was left to compile"
    return Report(
        {"model": args.model, "compiled": count, "seconds": seconds} | data,
        [f"{', '.join(data['backends'])}: {done}", *lines],
    )


def _into_cache(args: argparse.Namespace, wanted: Wanted) -> tuple[dict[str, Any], list[str]]:
    """For `ann.load` of the file, and for the commands, which fix its free dimensions."""
    require(not (args.target or args.system), "--target and --system need --output")
    backends = options.backends_of(args)
    get_backend(backends[0])
    picture = picture_of(args)
    jobs = [] if picture or options.has_range(wanted.shapes) else [job_for(options.read_network(args), args)]
    for job in jobs:
        model = options.load_model(job.network, backends, args)
        model.run(job.arrays)  # some drivers finish compiling at the first launch
    try:
        model = options.load_model(args.model, backends, args, picture)
    except ArmnnError:
        if not jobs:
            raise
    else:
        given = {name: x.shape for job in jobs if input_words(args) for name, x in job.arrays.items()}
        warm(model, wanted._replace(shapes=given | dict(wanted.shapes)))
    return {"backends": options.backends_used(model), "cache": str(cache_folder())}, [
        f"cache: {cache_folder()}"
    ]


def _into_file(args: argparse.Namespace, wanted: Wanted) -> tuple[dict[str, Any], list[str]]:
    require(
        options.backends_of(args)[0] == DEFAULT_BACKENDS[0], "only CpuAcc's code can be written to a file"
    )
    require(not input_words(args), "--output takes sizes with -s, and no input data")
    path = options.output_path(args)
    files = Watched(files_of(args.model))
    network = options.parse_with_shapes(args, options.with_ranges_free(wanted.shapes), files)
    settings = Options(
        precision=args.precision,
        backend_options=BackendOptions(threads=args.threads or None, fast_math=args.fast_math),
    )
    targets, system = options.split_commas(args.target) or [""], _SYSTEMS.get(args.system)
    graph, picture = graph_of(network), picture_of(args)
    graph = with_picture(graph, picture) if picture else graph
    builds = write_compiled(path, graph, files, wanted, targets, system, settings)
    names, size = list(dict.fromkeys(x.target for x in builds)), path.stat().st_size
    data = {"backends": ["CpuAcc"], "output": args.output, "bytes": size, "targets": names}
    return data, [f"wrote {args.output} ({amount(size, 'B')}) for {', '.join(names)}"]
