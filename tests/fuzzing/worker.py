"""The process that loads and runs the fuzzer's files, under caps. Requests and verdicts travel as pickles."""

import contextlib
import faulthandler
import math
import os
import pickle
import resource
import signal
import sys
import traceback
import warnings

import numpy as np
from guard_pages import ENDS, guarding

import armnn_py as ann
from armnn_py.graph import graph_of
from armnn_py.layers.control import has_free_rank

ADDRESS_SPACE = 6 << 30  # LLVM and an OpenCL driver reserve much of it
CPU_SECONDS, WALL_SECONDS = 20, 300  # for one file on one backend, compiling included
# What a service that takes small models from strangers would set.
LIMITS = {
    "tensor_bytes": 4 << 20,
    "arena_bytes": 32 << 20,
    "folded_bytes": 16 << 20,
    "inlined_operators": 2000,
    "loop_steps": 200,
}


def _feed(rng, spec, free):
    shape = [free if size is None else size for size in spec.shape]
    if math.prod(filter(None, shape)) > LIMITS["tensor_bytes"]:
        shape = [size or 0 for size in spec.shape]
    if spec.dtype.kind == "f":
        return np.asarray(rng.standard_normal(shape) * 2, spec.dtype)
    if spec.dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    whole_range = spec.dtype.itemsize < 4 or rng.random() < 0.2  # otherwise most indices would be refused
    low, high = (np.iinfo(spec.dtype).min, np.iinfo(spec.dtype).max) if whole_range else (0, 1)
    return np.asarray(rng.integers(low, high, shape, endpoint=True), spec.dtype)


def _results(content, backend, number):
    """The outputs; None if the run is refused. A refused load raises."""
    rng = np.random.default_rng(number)
    with guarding(ENDS[number % 2]) if backend == "CpuAcc" else contextlib.nullcontext():
        model, free = ann.load(content, [backend]), int(rng.choice([0, 1, 2, 2, 3, 7]))
        feeds = {spec.name: _feed(rng, spec, free) for spec in model.inputs}
        try:
            results = model.run(feeds)
        except ann.ArmnnError:
            return None
    for spec, y, tensor in zip(
        model.outputs, results.values(), model._loaded.graph.results.values(), strict=True
    ):
        assert y.dtype == spec.dtype, (spec, y.dtype)
        assert y.ndim == len(spec.shape) or has_free_rank(tensor), (spec, y.shape)
        assert all(size in (None, found) for size, found in zip(spec.shape, y.shape, strict=False)), spec
    return results


def _is_exact(content):
    """Whether CpuRef's result must be met bit for bit: it has one, and no tensor is float or 16-bit."""
    layers = [x for graph in graph_of(ann.parse(content)).with_inner_graphs() for x in graph.layers]
    if any(layer.layer_type is ann.LayerType.PreCompiled for layer in layers):
        return False
    dtypes = {y.info.dtype for layer in layers for y in layer.outputs}
    return all(dtype.kind != "f" and dtype.itemsize != 2 for dtype in dtypes)


def verdict(content, backend, number):
    """ "refused", "run refused", "ran", or else a traceback."""
    try:
        try:
            results = _results(content, backend, number)
        except ann.ArmnnError:
            return "refused"
        if results and backend != "CpuRef" and _is_exact(content):
            for name, expected in (_results(content, "CpuRef", number) or {}).items():
                np.testing.assert_array_equal(results[name], expected, "the result is not CpuRef's")
        return "run refused" if results is None else "ran"
    except Exception:
        return traceback.format_exc()


def main():
    verdicts = os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Debug layers print
    resource.setrlimit(resource.RLIMIT_AS, (ADDRESS_SPACE, ADDRESS_SPACE))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    faulthandler.enable()
    faulthandler.register(signal.SIGPROF, chain=True)  # prints where it hangs, and then dies
    warnings.simplefilter("error", RuntimeWarning)
    for name, value in LIMITS.items():
        setattr(ann.limits, name, value)
    while sys.stdin.buffer.peek(1):
        request = pickle.load(sys.stdin.buffer)
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
        signal.alarm(WALL_SECONDS)
        answer = verdict(*request)
        signal.alarm(0)
        pickle.dump(answer, verdicts)
        verdicts.flush()


if __name__ == "__main__":
    main()
