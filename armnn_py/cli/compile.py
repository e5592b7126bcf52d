"""Compile a model's kernels into the cache, so that later starts compile nothing."""

from __future__ import annotations

import argparse
import logging.handlers
import sys
import time

from ..backend.registry import get_backend
from ..cache import cache_folder
from . import options
from .inputs import add_input_arguments, read_job
from .terminal import Report, listening


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_model_arguments(parser)
    add_input_arguments(parser)
    options.add_engine_arguments(parser)


def execute(args: argparse.Namespace) -> Report:
    job = read_job(args)
    backends = options.backends_of(args)
    get_backend(backends[0])
    compiled, start = logging.handlers.BufferingHandler(sys.maxsize), time.perf_counter()
    with listening("armnn_py.compile", compiled):
        model = options.load_model(job.network, backends, args)
        model.run(job.arrays)  # some drivers finish compiling at the first launch
    seconds, count, used = (
        time.perf_counter() - start,
        sum(getattr(x, "compiled", 0) for x in compiled.buffer),
        options.backends_used(model),
    )
    data = {"model": args.model, "backends": used, "compiled": count, "seconds": seconds}
    done = f"compiled {count} kernel(s) in {seconds:.1f} s" if count else "nothing was left to compile"
    return Report(
        data | {"cache": str(cache_folder())}, [f"{', '.join(used)}: {done}", f"cache: {cache_folder()}"]
    )
