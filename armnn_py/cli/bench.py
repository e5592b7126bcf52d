"""Time a model on each backend, and on LiteRT or ONNX Runtime if installed."""

from __future__ import annotations

import argparse
import functools
import importlib.util
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..api.model import Model
from ..backend.registry import available_backends, get_backend
from ..core.backend_options import BackendOptions
from ..core.errors import UnsupportedError
from . import options
from .compiled import CompiledModel, add_trust_argument, open_compiled
from .inputs import add_input_arguments, job_for
from .streams import read_stream
from .terminal import Report
from .timing import Runner, race, race_table

Arrays = dict[str, np.ndarray]


def add_timing_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seconds", type=float, default=1.0, help="to spend on each engine (default: 1)")
    parser.add_argument(
        "--iterations", "--runs", type=options.positive, metavar="N", help="or this many runs"
    )
    options.add_engine_arguments(parser)


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_model_arguments(parser, "each is timed alone (default: all that are available)")
    add_trust_argument(parser)
    add_input_arguments(parser)
    add_timing_arguments(parser)
    parser.add_argument("--no-peers", action="store_true", help="leave out LiteRT and ONNX Runtime")
    parser.add_argument(
        "--requests", type=options.positive, default=32, metavar="N",
        help="sizes to draw, for a shape with a range such as -s 1,4..64 (default: 32)",
    )  # fmt: skip


def _in_turn(run: Callable[[Arrays], Any], requests: Sequence[Arrays]) -> Runner:
    """Runs them all, and gives the last one's results."""
    *earlier, last = requests

    def runner() -> Sequence[np.ndarray]:
        for arrays in earlier:
            run(arrays)
        return run(last)

    return runner


def our_engines(
    network: options.Runnable, requests: Sequence[Arrays], args: argparse.Namespace
) -> dict[str, Callable[[], Runner]]:
    """CpuRef comes first, so that the others are compared with it."""

    def runner(model: Model) -> Runner:
        return _in_turn(lambda arrays: list(model.run(arrays).values()), requests)

    def load(backend: str) -> Runner:
        return runner(options.load_model(network, [backend], args))

    if isinstance(network, CompiledModel):
        # It is opened again, so that the time to load is told too.
        return {"CpuAcc": lambda: runner(open_compiled(args).model)}
    backends = options.backends_of(args, ()) or available_backends()
    for backend in backends:
        get_backend(backend)
    return {key: functools.partial(load, key) for key in sorted(backends, key=lambda key: key != "CpuRef")}


def execute(args: argparse.Namespace) -> Report:
    shapes = options.given_shapes(args)
    if options.has_range(shapes):
        network, requests = read_stream(args, shapes)
    else:
        job = job_for(options.read_runnable(args, shapes), args)
        network, requests = job.network, [job.arrays]
    threads = BackendOptions(threads=args.threads or None).thread_count
    engines = our_engines(network, requests, args)
    tolerated: dict[str, type[Exception]] = dict.fromkeys(engines, UnsupportedError)
    ours = len(engines)
    if not (args.no_peers or args.signature or isinstance(network, CompiledModel)) and os.path.isfile(
        args.model
    ):
        with open(args.model, "rb") as file:
            mark = file.read(8)[4:]
        name, package, load = _LITERT if mark == b"TFL3" else _ONNX_RUNTIME
        if mark != bytes(4) and importlib.util.find_spec(
            package
        ):  # zeros: a saved network, which has no peer
            engines[name] = lambda: _in_turn(load(args.model, threads), requests)
            tolerated[name] = Exception  # their errors have no common type
    rows = race(engines, args.seconds, args.iterations, tolerated, len(requests))
    if all("error" in row for row in rows[:ours]):
        raise UnsupportedError(rows[0]["error"])
    title = f"{args.model}, {threads} thread(s), numpy array in to numpy array out"
    title += f"; a run is {len(requests)} requests, and times are for one" * (len(requests) > 1)
    data = {"model": args.model, "threads": threads, "requests": len(requests), "results": rows}
    return Report(data, [title, *race_table(rows)])


def _litert(path: str, threads: int) -> Callable[[Arrays], Any]:
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(path, num_threads=threads)
    inputs = [details["index"] for details in interpreter.get_input_details()]
    outputs = [details["index"] for details in interpreter.get_output_details()]
    allocated = None

    def run(arrays: Arrays) -> list[np.ndarray]:
        nonlocal allocated
        if (shapes := [array.shape for array in arrays.values()]) != allocated:
            for index, shape in zip(inputs, shapes, strict=True):
                interpreter.resize_tensor_input(index, shape)
            interpreter.allocate_tensors()
            allocated = shapes
        for index, array in zip(inputs, arrays.values()):  # noqa: B905 - a keyword call is slow
            interpreter.set_tensor(index, array)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in outputs]

    return run


def _onnx_runtime(path: str, threads: int) -> Callable[[Arrays], Any]:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(path, settings, providers=["CPUExecutionProvider"])
    return functools.partial(session.run, None)


_LITERT = "LiteRT", "ai_edge_litert", _litert
_ONNX_RUNTIME = "ONNX Runtime", "onnxruntime", _onnx_runtime
