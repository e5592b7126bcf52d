"""Run a built-in MobileNetV2 with seeded weights on every available backend."""

from __future__ import annotations

import argparse

import numpy as np

from ..core.backend_options import BackendOptions
from ..runtime.arguments import specs_of
from . import options
from .bench import add_timing_arguments, our_engines
from .devices import backend_problems
from .inputs import Given, Job, random_input
from .mobilenet import mobilenet_v2
from .terminal import Report
from .timing import race, race_table

_TITLE = "Built-in MobileNetV2 with seeded random weights (not trained: its classes mean nothing)"


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_backend_arguments(parser, "default: all that are available")
    parser.add_argument("--batch", type=options.positive, default=1, metavar="N", help="images a run")
    parser.add_argument(
        "--size", type=options.positive, default=224, metavar="N", help="their side in pixels"
    )
    add_timing_arguments(parser)


def execute(args: argparse.Namespace) -> Report:
    network = mobilenet_v2(args.batch, args.size)
    (spec,) = specs_of(network.inputs)
    job = Job(network, {spec.name: Given(random_input(spec, np.random.default_rng(0)), "random")})
    unavailable = {} if args.backends else {key: why for key, why in backend_problems().items() if why}
    if args.backends:
        args.backends.append("CpuRef")
    rows = race(our_engines(job.network, [job.arrays], args), args.seconds, args.iterations, {})
    tolerance, threads = (
        options.default_tolerance(args),
        BackendOptions(threads=args.threads or None).thread_count,
    )
    wrong = [row["name"] for row in rows if row["difference"] > tolerance]
    verdict = (
        f"{', '.join(wrong)} DISAGREE(S) with CpuRef by more than" if wrong else "All agree with CpuRef to"
    )
    lines = [
        _TITLE,
        f"float32{list(spec.shape)}, {threads} thread(s)",
        "",
        *race_table(rows),
        "",
        *(line for key, why in unavailable.items() for line in f"{key} is not available: {why}".splitlines()),
        f"{verdict} {tolerance:g} in relative L2 norm.",
    ]
    data = {
        "model": _TITLE,
        "threads": threads,
        "results": rows,
        "unavailable": unavailable,
        "agree": not wrong,
    }
    return Report(data, lines, failed=bool(wrong))
