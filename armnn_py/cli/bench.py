"""Time a model on each backend, and on LiteRT or ONNX Runtime if installed."""

from __future__ import annotations

import argparse
import functools
import importlib.util
import os
from collections.abc import Callable

import numpy as np

from ..backend.base import BackendOptions
from ..backend.registry import available_backends, get_backend
from ..errors import UnsupportedError
from . import options
from .inputs import Job, add_input_arguments, read_job
from .terminal import Report
from .timing import Runner, race, race_table


def add_timing_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seconds", type=float, default=1.0, help="to spend on each engine (default: 1)")
    parser.add_argument(
        "--iterations", "--runs", type=options.positive, metavar="N", help="or this many runs"
    )
    options.add_engine_arguments(parser)


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_model_arguments(parser, "each is timed alone (default: all that are available)")
    add_input_arguments(parser)
    add_timing_arguments(parser)
    parser.add_argument("--no-peers", action="store_true", help="leave out LiteRT and ONNX Runtime")


def our_engines(job: Job, args: argparse.Namespace) -> dict[str, Callable[[], Runner]]:
    """CpuRef comes first, so that the others are compared with it."""

    def load(backend: str) -> Runner:
        model, arrays = options.load_model(job.network, [backend], args), job.arrays
        return lambda: list(model.run(arrays).values())

    backends = options.backends_of(args, ()) or available_backends()
    for backend in backends:
        get_backend(backend)
    return {key: functools.partial(load, key) for key in sorted(backends, key=lambda key: key != "CpuRef")}


def execute(args: argparse.Namespace) -> Report:
    job = read_job(args)
    threads = BackendOptions(threads=args.threads or None).thread_count
    engines = our_engines(job, args)
    tolerated: dict[str, type[Exception]] = dict.fromkeys(engines, UnsupportedError)
    ours = len(engines)
    if not (args.no_peers or args.signature) and os.path.isfile(args.model):
        with open(args.model, "rb") as file:
            mark = file.read(8)[4:]
        name, package, load = _LITERT if mark == b"TFL3" else _ONNX_RUNTIME
        if mark != bytes(4) and importlib.util.find_spec(
            package
        ):  # zeros: a saved network, which has no peer
            engines[name] = functools.partial(load, args.model, job.arrays, threads)
            tolerated[name] = Exception  # their errors have no common type
    rows = race(engines, args.seconds, args.iterations, tolerated)
    if all("error" in row for row in rows[:ours]):
        raise UnsupportedError(rows[0]["error"])
    lines = [f"{args.model}, {threads} thread(s), numpy array in to numpy array out", *race_table(rows)]
    return Report({"model": args.model, "threads": threads, "results": rows}, lines)


def _litert(path: str, arrays: dict[str, np.ndarray], threads: int) -> Runner:
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(path, num_threads=threads)
    inputs = [(d["index"], x) for d, x in zip(interpreter.get_input_details(), arrays.values(), strict=True)]
    outputs = [details["index"] for details in interpreter.get_output_details()]
    for index, array in inputs:
        interpreter.resize_tensor_input(index, array.shape)
    interpreter.allocate_tensors()

    def run() -> list[np.ndarray]:
        for index, array in inputs:
            interpreter.set_tensor(index, array)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in outputs]

    return run


def _onnx_runtime(path: str, arrays: dict[str, np.ndarray], threads: int) -> Runner:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(path, settings, providers=["CPUExecutionProvider"])
    return lambda: session.run(None, arrays)


_LITERT = "LiteRT", "ai_edge_litert", _litert
_ONNX_RUNTIME = "ONNX Runtime", "onnxruntime", _onnx_runtime
